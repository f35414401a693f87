#include "penguin/simplify/rewriter.h"

static Tensor *simplify_op(Rewriter *r, const Stmt *stmt) {
  Tensor *points = r->b->options->level > 0 ? simplify_points(r, stmt) : NULL;
  if (points)
    return points;
  if (stmt->op.kind == OP_ELEMENTWISE)
    return simplify_elementwise(r, stmt);
  return op_only_moves(stmt->op.kind) ? simplify_view(r, stmt) : NULL;
}

void simplify_ops(Context *context, Function *function, const CompileOptions *options) {
  rewrite_function(context, function, options, simplify_op, NULL);
}
