// What the rules for tensor ops share.
#pragma once

#include "penguin/errors.h"
#include "penguin/graph.h"
#include "support/dims.h"

typedef struct OpCheck {
  Context *context;
  const Stmt *stmt;
  Tensor **srcs, **dsts;
  int src_count, dst_count;
} OpCheck;

typedef void OpRule(const OpCheck *check);

// Fails with the op's signature, unless `holds`. The rule completes "it needs ...".
void require_that(const OpCheck *check, bool holds, const char *rule);
void require_tensor(const OpCheck *check, const Tensor *tensor, DType dtype, const Shape *shape,
                    const char *role);
// A keyword's integers: exactly `count` of them, each at least `least`. An absent optional one
// reads as `least` throughout.
Shape keyword_sizes(const OpCheck *check, const char *name, int count, int64_t least);
// Distinct axes below `rank`, which join the set `seen` and must not be in it already.
Shape keyword_axes(const OpCheck *check, const char *name, int rank, unsigned *seen);
int keyword_axis(const OpCheck *check, const char *name, int rank);
// The region takes scalars of the types of the first `count` of `like`, twice over, and returns
// them once.
void require_combiner(const OpCheck *check, int index, Tensor *const *like, int count);
void require_regions(const OpCheck *check, int count);
// The region takes `parameters` scalars and returns one bool.
void require_comparator(const OpCheck *check, int index, int parameters);

OpRule check_reduce, check_reduce_window, check_select_and_scatter, check_convolution, check_dot,
    check_ragged_dot, check_gather, check_scatter;
OpRule check_quantize_mx, check_quantize_columns, check_scaled_dot, check_matmul_mx,
    check_sparse_dot, check_matmul_sparse;
OpRule check_solver, check_reflections, check_lu, check_pivot_order, check_eigh, check_svd;
OpRule check_core_id, check_groups, check_exchange, check_collective;

void verify_op(Context *context, const Stmt *stmt);
