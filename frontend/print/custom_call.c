// Dispatches custom calls on their target's name.
#include "frontend/print/printers.h"
#include "frontend/printer.h"
#include "frontend/sharding.h"

#include <fnmatch.h>
#include <string.h>

// AwsNeuronControlDep(predecessors..., value) gives the value, whose users wait for the rest.
static void print_control_dep(Op *op) {
  int waited = op->operands.count - op->declared.count;
  REQUIRE(op, waited >= 0, "it has more results than operands");
  op->results = values_range(op->operands, waited, op->declared.count);
  for (int i = 0; i < (waited ? waited : op->operands.count); i++)
    PUSH(op->context, op->after, operand(op, i));
}

static void print_slow_changing_marker(Op *op) {
  FOR_EACH (value, op->operands)
    (*value)->is_slow_changing = true;
  print_forward(op);
}

// (operands..., initial values...) with a comparator. An exact answer is a valid approximate one.
static void print_approximate_top_k(Op *op) {
  int count = op->operands.count / 2;
  REQUIRE(op, count && count == op->declared.count,
          "it needs an initial value and a result for each input");
  attr_open_backend_config(op);
  Shape limits = operand(op, 0)->shape, starts = {limits.rank},
        strides = dims_repeat(1, limits.rank);
  int axis = attr_axis(op, "reduction_dim", limits.rank);
  const IrRegion *comparator =
      printer_callee(op, ir_element(attr_find(op, "called_computations"), 0));
  limits.dims[axis] = op->declared.items[0].shape.dims[axis];
  HloValues sorted = emit_sort(op, values_range(op->operands, 0, count), axis, comparator);
  FOR_EACH (value, sorted)
    yield_value(op, emit_slice(op, *value, &starts, &limits, &strides));
}

// Its contents are unspecified.
static void print_allocation(Op *op) {
  FOR_EACH (type, op->declared)
    yield_value(op, constant_zeros(op, *type));
}

#define LAPACK(routines) "lapack_[sdcz]@(" routines ")_ffi"
#define GPU_SOLVER(routines) "@(cu|hip)solver_@(" routines ")_ffi"
#define SOLVER(routines) "@(" LAPACK(routines) "|" GPU_SOLVER(routines) ")"

// A name is an extended shell pattern, and the first that matches wins.
static const SourceOp targets[] = {
    {"AwsNeuronErf", NULL, print_activation, 1, ON_FLOAT, SCALAR_ERF},
    {"AwsNeuronGelu", NULL, print_activation, 1, ON_FLOAT, SCALAR_GELU},
    {"AwsNeuronGeluApprxTanh", NULL, print_activation, 1, ON_FLOAT, SCALAR_GELU_TANH},
    {"AwsNeuronGeluBackward", NULL, print_activation, 1, ON_FLOAT, SCALAR_GELU_DX},
    {"AwsNeuronSilu", NULL, print_activation, 1, ON_FLOAT, SCALAR_SILU},
    {"AwsNeuronSiluBackward", NULL, print_activation, 1, ON_FLOAT, SCALAR_SILU_DX},
    {"AwsNeuronSoftmax", NULL, print_softmax, 1, ON_FLOAT},
    {"AwsNeuronSoftmaxBackward", NULL, print_softmax_backward, 2, ON_FLOAT},
    {"AwsNeuronRmsNorm", NULL, print_rms_norm, 3, ON_FLOAT},
    {"AwsNeuronTopK", NULL, print_neuron_top_k, 1},
    {"AwsNeuronArgMax", NULL, print_arg_extreme, 1},
    {"AwsNeuronArgMin", NULL, print_arg_extreme, 1},
    {"ResizeNearest", NULL, print_resize_nearest, 1},
    {"ResizeNearestGrad", NULL, print_resize_nearest_gradient, 1, ON_FLOAT},
    {"ResizeBilinear", NULL, print_resize_bilinear, 1, ON_FLOAT},
    {"ResizeBilinearGrad", NULL, print_resize_bilinear_gradient, 1, ON_FLOAT},
    {"AwsNeuronIntMatmult", NULL, print_integer_matmul, 2, ON_INTEGER},
    {"AwsNeuronDropout", NULL, print_dropout, 3, ON_FLOAT},
    {"AwsNeuronDevicePrint", NULL, print_device_print, STRUCTURED},
    {"AwsNeuronControlDep", NULL, print_control_dep, STRUCTURED},
    {"AwsNeuronTransferWithStaticRing", NULL, print_slow_changing_marker, STRUCTURED},
    {"AwsNeuronCustomOp", NULL, print_neuron_custom_op, STRUCTURED},
    {"AwsNeuronModuleMarker*", NULL, print_forward, STRUCTURED},
    {"NeuronBoundaryMarker-*", NULL, print_forward, STRUCTURED},
    {"AwsNeuronLNCShardingConstraint", NULL, print_forward, STRUCTURED},
    {"QuantizeMX", NULL, print_quantize_mx, STRUCTURED},
    {"__op$block_scaled_dot", NULL, print_block_scaled_dot, STRUCTURED},
    {"TongaSparseMatmul", NULL, print_sparse_matmul, 3, ON_FLOAT},

    {"TopK", NULL, print_neuron_top_k, 1},
    {"ApproxTopK", NULL, print_approximate_top_k, STRUCTURED},
    {"Sharding", NULL, print_forward, STRUCTURED},
    {"xla.sdy.FuncResultSharding", NULL, print_forward, STRUCTURED},
    {"xla.sdy.*", NULL, refuse_collective, STRUCTURED},
    {"SPMDFullToShardShape", NULL, print_full_to_shard, 1},
    {"SPMDShardToFullShape", NULL, print_shard_to_full, 1},
    {"LayoutConstraint", NULL, print_forward, STRUCTURED},
    {"annotate_device_placement", NULL, print_forward, STRUCTURED},
    {"AllocateBuffer", NULL, print_allocation, 0},
    {"xla_ffi*_python_[cg]pu_callback", NULL, print_callback, STRUCTURED},

    {"@(Qr|" SOLVER("geqrf") ")", NULL, print_qr, 1, ON_INEXACT},
    {"@(ProductOfElementaryHouseholderReflectors|" SOLVER("orgqr|ungqr") ")", NULL,
     print_householder_product, 2, ON_INEXACT},
    {"LuDecomposition", NULL, print_lu, 1, ON_INEXACT},
    {SOLVER("getrf"), NULL, print_getrf, 1, ON_INEXACT},
    {"@(cu|hip)_lu_pivots_to_permutation", NULL, print_pivot_order, 1, ON_INTEGER},
    {SOLVER("potrf"), NULL, print_potrf, 1, ON_INEXACT},
    {LAPACK("trsm"), NULL, print_trsm, VARIADIC},
    {"Eigh", NULL, print_eigh, 1, ON_INEXACT},
    {SOLVER("syevd|heevd"), NULL, print_syevd, 1, ON_INEXACT},
    {LAPACK("gesdd|gesvd"), NULL, print_gesdd, 1, ON_INEXACT},
    {GPU_SOLVER("gesvd|gesdd"), NULL, print_gpu_gesvd, 1, ON_INEXACT},
    {GPU_SOLVER("gesvdj|gesvdp"), NULL, print_gpu_gesvdj, 1, ON_INEXACT},
};

// Looked at only for a target that is not above. Each is an extended shell pattern.
static const struct {
  const char *pattern, *code, *reason;
} refusals[] = {
    // torch-neuronx passes it the norm's output, which does not determine the input's gradient.
    {"AwsNeuronRmsNormBackward", NCC_PRIVATE_CALL,
     "how neuronx-cc finds the gradients from the norm's output is not public; write the norm "
     "with plain ops, and let the framework differentiate it"},
    {"AwsNeuron@(CustomNativeKernel|MLPNKI|CollectiveMatmul)", NCC_NATIVE_KERNEL,
     "a native kernel's payload is not public; run the kernel's NKI source, or export the "
     "model without it"},
    {"@(AwsNeuron*|TorchNeuron*|FusedSend|FusedRecv)", NCC_PRIVATE_CALL,
     "what neuronx-cc computes for it is not public; export the model with plain ops instead"},
    {"xla_*python_*callback", NCC_HOST_ONLY_CALL,
     "it calls back into Python as old versions of JAX did; export it with a newer one"},
    {"@(tpu_custom_call|lapack_*|blas_?trsm*|*ducc_fft|cusolver_*|cusparse_*|"
     "hipsolver_*|cu_threefry2x32*|__cublas*|__cudnn*)",
     NCC_HOST_ONLY_CALL,
     "it calls a library of another platform; export without it, by "
     "jax.export.export(jax.jit(f), platforms=[\"neuron\"])"},
};

static void require_users_target(const Op *op, const char *target) {
  for (int i = 0; i < COUNT_OF(refusals); i++)
    if (fnmatch(refusals[i].pattern, target, FNM_EXTMATCH) == 0)
      refuse(op, refusals[i].code, "%s", refusals[i].reason);
  if (strstr(target, "hlo."))
    source_op_refuse(op->context, &op->location, op->name);
}

// JAX wraps an op that is newer than the export's StableHLO as a call of its name: @mhlo.erf.
static const SourceOp *wrapped_op(Op *op, const char *target) {
  if (!strstr(target, "hlo."))
    return NULL;
  const SourceOp *kind = source_op_find(target);
  if (!kind || !kind->print || kind->operands < 0)
    return NULL;
  attr_open(op, "mhlo.attributes");
  return kind;
}

void print_custom_call(Op *op) {
  const char *target = attr_string(op, "call_target_name");
  REQUIRE(op, target, "the attribute call_target_name is missing");
  op->name = context_format(op->context, "%s @%s", op->name, target);
  const SourceOp *kind = wrapped_op(op, target);
  for (int i = 0; !kind && i < COUNT_OF(targets); i++)
    if (fnmatch(targets[i].name, target, FNM_EXTMATCH) == 0)
      kind = &targets[i];
  if (!kind) {
    require_users_target(op, target);
    make_whole(op, op->operands);
    print_user_call(op);
    return;
  }
  op->kind = kind;
  if (kind->operands >= 0) { // gathered again, now that it is known which ones only order the call
    op->operands = (HloValues){0};
    printer_gather_operands(op);
  }
  if (!source_op_keeps_blocks(kind))
    make_whole(op, op->operands);
  kind->print(op);
}
