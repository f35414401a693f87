#include "runtime/report/band.h"

#include <string.h>

static const ErrorBand BANDS[] = {
#include "runtime/report/bands.def"
};

// Decoding does about one operation for each byte and sequence of its batch.
static const double DECODE_FLOPS_PER_BYTE = 25, MATMUL_SHARE = 0.85;
// Up to this, the error of the hardware's model can explain a longer measured time.
static const double CLEARLY_SLOWER = 1.15;

static const char *kind_of(const Program *program, const SimReport *sim, const double *path_ns,
                           double work_ns) {
  if (!sim->flops && path_ns[ACTIVITY_COLLECTIVE] > work_ns / 4)
    return "collective";
  if (program->model->kind == MODEL_NKI)
    return "kernel";
  if (!sim->flops)
    return "elementwise";
  if ((double)sim->flops <
      DECODE_FLOPS_PER_BYTE * (double)(sim->hbm_read_bytes + sim->hbm_write_bytes))
    return "decode";
  if (sim->busy_ns[ENGINE_TENSOR] + path_ns[ACTIVITY_THROTTLE] > MATMUL_SHARE * work_ns)
    return "matmul";
  return program->module->cores > program->device_cores ? "sharded model" : "model";
}

ErrorBand error_band(const Program *program, const SimReport *sim, const Profile *profile,
                     double launch_ns) {
  const Target *target = program->target;
  const char *kind = kind_of(program, sim, profile->total.path_ns, sim->time_ns - launch_ns);
  for (const ErrorBand *band = BANDS; band < BANDS + COUNT_OF(BANDS) && !target->is_altered; band++)
    if (!strcmp(band->chip, target->chip) && !strcmp(band->kind, kind))
      return *band;
  return (ErrorBand){target->is_altered ? "this target" : target->chip, kind};
}

const char *error_band_text(Context *context, const ErrorBand *band) {
  if (!band->measurements)
    return context_format(context, "unvalidated: too few measurements of its kind (%s) on %s",
                          band->kind, band->chip);
  bool beats_vendor = strstr(band->kind, "model") && band->median > CLEARLY_SLOWER;
  return context_format(context,
                        "a real %s took %.2f to %.2f times Tonga's time, in %d measurements of its "
                        "kind (%s)%s",
                        band->chip, band->low, band->high, band->measurements, band->kind,
                        beats_vendor ? "; Tonga's schedules mostly beat neuronx-cc's" : "");
}
