#include "isel/pipeline/pipeline.h"

#include "isel/isel.h"

// A statement that runs some trips late uses the buffer of the trip that it stands for.
static void rotate(Context *context, const Tensor *tile, const TensorUses *uses) {
  const AffineExpr *iteration = loop_iteration(context, uses->loop), *buffer = NULL;
  int buffer_stage = -1;
  FOR_EACH (use, uses->uses) {
    int stage = stage_in(uses->loop, use->site);
    if (!buffer || stage != buffer_stage)
      buffer = affine_modulo(context, affine_offset(context, iteration, -stage),
                             tile->placement.buffers);
    buffer_stage = stage;
    if (!use->pattern->buffer)
      use->pattern->buffer = buffer;
  }
}

void pipeline_loops(Context *context, Function *function, const CompileOptions *options) {
  if (options->level > 0)
    narrow_register_loads(function);
  Sites sites = index_sites(context, function);
  if (options->level > 0) {
    Pipeliner pipeliner = {context,
                           function,
                           &sites,
                           options->target,
                           NEW_ARRAY(context, int, function->tensors.count),
                           NEW_ARRAY(context, bool, function->stmt_count),
                           find_twins(context, function, &sites, options->target)};
    pipeliner.forecaster = forecaster_create(context, function, &sites, pipeliner.spares,
                                             &pipeliner.twins, options->target);
    wish_for_buffers(&pipeliner);
    choose_stages(&pipeliner);
    fit_buffers(&pipeliner);
    apply_stages(&pipeliner);
    sites = index_sites(context, function);
    if (!is_kernel(function))
      split_instructions(&pipeliner);
    sites = index_sites(context, function);
  } else {
    FOR_EACH (loop, sites.loops)
      cancel_stages(*loop);
  }
  FOR_EACH (item, function->tensors) {
    const TensorUses *uses = &sites.tensors[(*item)->id];
    if ((*item)->placement.buffers > 1 && can_rotate(*item, uses))
      rotate(context, *item, uses);
  }
  FOR_EACH (loop, sites.loops)
    cancel_stages(*loop);
}
