// The printers that frontend/source_ops.def names, by file, and the pieces that they share.
#pragma once

#include "frontend/op.h"

typedef void OpPrinter(Op *op);

static inline bool prints_with(const IrOp *op, OpPrinter *printer) {
  const SourceOp *kind = source_op_find(op->name);
  return kind && kind->print == printer;
}

// sources.c
OpPrinter print_constant, print_constant_like, print_global, print_iota, print_dimension_size;

// movement.c
OpPrinter print_broadcast_in_dim, print_broadcast, print_reshape, print_bitcast_convert,
    print_transpose, print_reverse, print_slice, print_pad, print_concatenate,
    print_set_dimension_size;
HloValue *emit_broadcast(Op *op, HloValue *source, const Shape *shape, const Shape *dims);
HloValue *emit_slice(Op *op, HloValue *source, const Shape *starts, const Shape *limits,
                     const Shape *strides);
// An attribute of the static op, which its dynamic twin has as a constant operand.
Integers attribute_or_operand(const Op *op, const char *name, int index);

// elementwise.c
OpPrinter print_elementwise, print_complex, print_compare, print_multiply_high, print_select,
    print_clamp, print_convert, print_reduce_precision, print_map, print_broadcasting;
// The result has the shape of the first source that is not a scalar.
HloValue *emit_elementwise(Op *op, ScalarOp function, HloValues sources);
HloValue *emit_convert(Op *op, HloValue *source, DType dtype);
// "lt", "le", "gt", "ge", "eq" or "ne", if the block only compares its first two arguments so.
const char *comparator_direction(const Op *op, const IrRegion *block);

// indexing.c
OpPrinter print_dynamic_slice, print_dynamic_update_slice, print_gather, print_torch_index_select,
    print_scatter;

// contraction.c
OpPrinter print_dot_general, print_dot, print_ragged_dot, print_einsum;

// window.c
OpPrinter print_convolution, print_reduce_window, print_select_and_scatter;
HloValue *emit_running_sum(Op *op, HloValue *source, int axis);

// reduction.c
OpPrinter print_reduce, print_sort, print_top_k;
HloValue *emit_sum(Op *op, HloValue *source, Shape dims);
// Checks the inputs against their initial values, widens all to the body's types, gives the inputs.
HloValues reduction_inputs(Op *op, const IrRegion *body);
// The keyword for a body that combines two scalars of each source's type: `<name>=<callable>` if
// one op does so, and otherwise `regions=[...]`.
const char *combiner_keyword(Op *op, const IrRegion *body, HloValues sources, const char *name);
// The op of a body that does nothing but apply it to its first two arguments, or NULL.
const IrOp *sole_binary_op(const IrRegion *body, bool in_either_order);
// A scalar of each source's type, `times` over: a b a b.
TensorTypes scalar_types(const Op *op, HloValues sources, int times);
#define PREDICATE_TYPE ((TensorTypes){&(TensorType){DTYPE_BOOL}, 1})
HloValue *widen_to_argument(Op *op, HloValue *source, const IrRegion *body, int argument);
TensorTypes types_with_shape(const Op *op, HloValues sources, const Shape *shape);
HloValues emit_sort(Op *op, HloValues sources, int dimension, const IrRegion *comparator);
// The same values under a mapping that reverses their order, and undoes itself.
HloValue *emit_reversed_order(Op *op, HloValue *value);
HloValues emit_top_k(Op *op, HloValue *source, int64_t k, int axis);

// routines.c
OpPrinter print_fft, print_batch_norm_inference, print_batch_norm_training, print_batch_norm_grad,
    print_rng, print_rng_bit_generator;

// matrices.c
OpPrinter print_cholesky, print_potrf, print_triangular_solve, print_trsm, print_qr,
    print_householder_product, print_lu, print_getrf, print_pivot_order, print_eigh, print_syevd,
    print_gesdd, print_gpu_gesvd, print_gpu_gesvdj;

// control.c
OpPrinter print_nothing, print_return, print_forward, print_barrier, print_get_tuple_element,
    print_call, print_inline_region, print_while, print_if, print_case, refuse_collective;

// scan.c
OpPrinter print_scan;

// collective.c
OpPrinter print_all_reduce, print_all_gather, print_reduce_scatter, print_all_to_all, print_permute,
    print_collective_broadcast, print_send, print_recv, print_replica_id, print_partition_id;
// Whether an op of this kind makes sense only if the partitions are cores of their own.
bool is_collective(OpPrinter *print);
// Whether the ids in the op's groups are not those of replicas.
bool names_partitions(const Op *op);
// The text of groups that are given as a mesh's axes; NULL if they are listed.
const char *groups_by_mesh(const Op *op, const char *name);

// partitions.c
// Sets the printer's replicas, partitions and cores.
void count_cores(const Op *entry);
void require_cores(const Op *entry, int64_t replicas, int64_t partitions);
OpPrinter print_manual_computation, print_full_to_shard, print_shard_to_full;

// composite.c
OpPrinter print_composite, print_fusion;

// custom_call.c
OpPrinter print_custom_call;

// host_calls.c
OpPrinter print_callback, print_infeed, print_outfeed;

// user_call.c
OpPrinter print_user_call, print_neuron_custom_op;

// low_precision.c
OpPrinter print_quantize_mx, print_block_scaled_dot, print_sparse_matmul;
// Prints a composite as an MX matmul, if it is one and the target has them.
bool print_as_scaled_dot(Op *op);

// neuron_calls.c
OpPrinter print_activation, print_arg_extreme, print_neuron_top_k, print_softmax,
    print_softmax_backward, print_rms_norm, print_resize_nearest, print_resize_nearest_gradient,
    print_resize_bilinear, print_resize_bilinear_gradient, print_integer_matmul, print_dropout,
    print_device_print;
