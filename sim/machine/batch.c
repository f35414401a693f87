#include "sim/machine/batch.h"

#include "sim/machine/semantics.h"
#include "support/numeric.h"

// The elements of an average job's band: enough to repay the calls.
enum { LEAST_BAND_WORK = 1 << 13 };

// Other patterns spread the cost of each run, or of each group of a reduction, over many rows.
static bool is_one_run_or_short(const HostTile *tile, int64_t width) {
  return !tile->data || tile->length < MAX_LANES ||
         (tile->length == width && tile_is_one_run(tile));
}

static bool suits_bands(const Job *job) {
  bool suits = job->semantics.sharing == SHARE_ROWS && !job->semantics.by_columns;
  for (int i = 0; suits && i < ISA_MAX_INS; i++)
    suits = is_one_run_or_short(&job->ins[i], job_width(job));
  return suits && is_one_run_or_short(&job->outs[0], job_width(job));
}

static bool is_plain_matmul(const Job *job) {
  return job->semantics.run == run_matmul && tile_is_one_run(&job->outs[0]);
}

static bool can_run_together(const Job *a, const Job *b) {
  const HostTile *first = &a->outs[0], *second = &b->outs[0];
  return is_plain_matmul(a) && is_plain_matmul(b) && a->core == b->core &&
         a->partition == b->partition && a->rows == b->rows && a->ins[0].dtype == b->ins[0].dtype &&
         a->ins[0].rows == b->ins[0].rows && tiles_have_same_elements(&a->ins[0], &b->ins[0]) &&
         (first->data + first->length * first->bytes <= second->data ||
          second->data + second->length * second->bytes <= first->data);
}

static bool can_join(const Batch *batch, const Job *job, int lanes) {
  if (batch->is_in_bands)
    return batch->count < MOST_BATCH_JOBS && suits_bands(job);
  for (int i = 0; i < batch->count; i++)
    if (!can_run_together(batch->jobs[i], job))
      return false;
  return batch->count < lanes;
}

bool batch_add(Batch *batch, const Job *job, int lanes) {
  if (!batch->count) {
    batch->is_in_bands = suits_bands(job);
    batch->width = 0;
  } else if (!can_join(batch, job, lanes)) {
    return false;
  }
  batch->jobs[batch->count++] = job;
  batch->width += job_width(job);
  return true;
}

bool batch_has_parts(const Batch *batch) {
  return batch->is_in_bands || batch->jobs[0]->semantics.sharing == SHARE_PARTS;
}

static int band_partitions(const Lane *lane, const Batch *batch) {
  int size = 1;
  while (size < lane_partitions(lane) &&
         size * batch->width < (int64_t)LEAST_BAND_WORK * batch->count)
    size *= 2;
  return size;
}

static bool is_transfer(const Job *job) {
  return job->stmt->instruction.isa.opcode == OPCODE_DMA_COPY &&
         job->ins[0].is_padded != job->outs[0].is_padded;
}

static void run_band(Lane *lane, const Batch *batch, int partition, int size) {
  for (int i = 0, transfer = 0; i < batch->count; i++) {
    while (transfer < batch->count && (transfer <= i || !is_transfer(batch->jobs[transfer])))
      transfer++;
    lane->successor = transfer < batch->count ? batch->jobs[transfer] : NULL;
    run_partitions(lane, batch->jobs[i], partition, size);
    transfer += !lane->successor;
  }
}

void batch_run(Lane *lane, const Batch *batch) {
  if (!batch->is_in_bands) {
    for (int i = 1; i < batch->count; i++)
      lane->companions.items[lane->companions.count++] = batch->jobs[i];
    lane_run(lane, batch->jobs[0]);
    return;
  }
  int size = band_partitions(lane, batch), bands = lane_partitions(lane) / size;
  for (int band = NO_PART; (band = claim_part(lane, bands, band)) != NO_PART;)
    run_band(lane, batch, first_partition(lane) + band * size, size);
}
