#include "bircodegen/bir/retarget.h"

#include <inttypes.h>

#include "bircodegen/bir/errors.h"

static void require_same(Context *context, const char *key, int64_t saved, int64_t given,
                         const char *dependents) {
  if (saved != given)
    fail(context, NULL, NCC_BIR_WRONG_TARGET,
         "this program's %s were made for \"%s\": %" PRId64 ", and the target has %" PRId64
         "; leave out --target, or compile the original model for this target",
         dependents, key, saved, given);
}

void check_retargeting(Context *context, SavedForm form, const Target *saved,
                       const Target *target) {
  // Such as a Tensor engine transpose, which moves bits on v3 and multiplies on v2.
  for (const TargetField *field = TARGET_FIELDS; field->key; field++)
    if (field->kind == TARGET_CAPABILITY && target_has(saved, field->offset) &&
        !target_has(target, field->offset))
      fail(context, NULL, NCC_BIR_WRONG_TARGET,
           "this program's instructions were chosen for NeuronCore-v%d with %s, and some may act "
           "differently on %s without it; leave out --target, or compile the original model for "
           "this target",
           saved->generation, field->key, target->name);
  // A rotating tile's buffers are whole banks apart. BIR has those distances as plain numbers.
  if (form == SAVED_ADDRESSES)
    require_same(context, "psum_bank_bytes", saved->psum_bank_bytes, target->psum_bank_bytes,
                 "addresses");
  if (form == SAVED_SEMAPHORES)
    require_same(context, "dma_engines", saved->dma_engines, target->dma_engines,
                 "semaphore thresholds");
}
