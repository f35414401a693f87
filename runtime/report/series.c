#include "runtime/report/series.h"

#include "support/isa_table.h"

#include <math.h>

double series_cover(Series *series, double ns) {
  for (; ldexp(SERIES_BINS, series->doublings) < ns; series->doublings++)
    for (size_t bin = 0; bin < SERIES_BINS; bin++)
      series->sums[bin] =
          bin < SERIES_BINS / 2 ? series->sums[2 * bin] + series->sums[2 * bin + 1] : 0;
  return ldexp(1, series->doublings);
}

void series_add(Series *series, double from_ns, double to_ns, double level) {
  double width = series_cover(series, to_ns);
  for (int bin = (int)(from_ns / width); bin < SERIES_BINS && bin * width < to_ns; bin++)
    series->sums[bin] += level * (fmin(to_ns, (bin + 1) * width) - fmax(from_ns, bin * width));
}

void series_append(Series *series, const Series *run, double start_ns, double length_ns) {
  double width = ldexp(1, run->doublings);
  for (int bin = 0; bin < SERIES_BINS && bin * width < length_ns; bin++) {
    double from_ns = bin * width, to_ns = fmin(from_ns + width, length_ns);
    if (run->sums[bin] > 0)
      series_add(series, start_ns + from_ns, start_ns + to_ns, run->sums[bin] / (to_ns - from_ns));
  }
}

typedef struct Tenancy {
  bool is_tenant;
  double from_ns, to_ns;
} Tenancy;

void occupancy_start(Occupancy *occupancy, Context *context, const BirModule *module) {
  *occupancy = (Occupancy){context, module, NEW_ARRAY(context, Tenancy, module->allocations.count)};
}

static void end_tenancy(Occupancy *occupancy, int allocation, double latest_ns) {
  Tenancy *tenancy = &occupancy->tenancies[allocation];
  double to_ns = fmin(tenancy->to_ns, latest_ns);
  if (tenancy->from_ns < to_ns)
    series_add(&occupancy->bytes, tenancy->from_ns, to_ns,
               (double)occupancy->module->allocations.items[allocation].bytes * PARTITIONS);
  tenancy->is_tenant = false;
}

static void begin_tenancy(Occupancy *occupancy, int allocation, double ns) {
  const BirAllocation *all = occupancy->module->allocations.items, *tile = &all[allocation];
  int kept = 0;
  FOR_EACH (tenant, occupancy->tenants) {
    const BirAllocation *other = &all[*tenant];
    if (other->address < tile->address + tile->bytes &&
        tile->address < other->address + other->bytes)
      end_tenancy(occupancy, *tenant, ns);
    else
      occupancy->tenants.items[kept++] = *tenant;
  }
  occupancy->tenants.count = kept;
  PUSH(occupancy->context, occupancy->tenants, allocation);
  occupancy->tenancies[allocation] = (Tenancy){true, ns, ns};
}

void occupancy_add(Occupancy *occupancy, const SimSlice *slice) {
  const IsaInstruction *isa = &slice->stmt->instruction.isa;
  for (int i = 0; i < isa->in_count + isa->out_count && !slice->core; i++) {
    const AccessPattern *access = isa_operand(isa, i);
    if (!access || occupancy->module->allocations.items[access->tensor].space != MEMORY_SBUF)
      continue;
    Tenancy *tenancy = &occupancy->tenancies[access->tensor];
    if (!tenancy->is_tenant)
      begin_tenancy(occupancy, access->tensor, slice->start_ns);
    tenancy->to_ns = fmax(tenancy->to_ns, slice->done_ns);
  }
}

void occupancy_finish(Occupancy *occupancy) {
  FOR_EACH (tenant, occupancy->tenants)
    end_tenancy(occupancy, *tenant, INFINITY);
  occupancy->tenants.count = 0;
}
