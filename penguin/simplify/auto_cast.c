// --auto-cast: computes float32 ops in a narrower type. Tensors keep their types; simplify_ops then
// cancels the conversions between neighbouring narrowed ops.
#include "penguin/errors.h"
#include "penguin/simplify/rewriter.h"

#include <fnmatch.h>
#include <string.h>

// Conversions and ops on a float's bits mean something else in another type.
static bool is_arithmetic(const Stmt *stmt) {
  ScalarOp op = scalar_op_of(stmt);
  return op != SCALAR_OP_COUNT && op != SCALAR_CONVERT && op != SCALAR_BITCAST &&
         op != SCALAR_NEXT_AFTER && op != SCALAR_COMPLEX;
}

// Data that was only just widened may as well move narrow.
static bool moves_widened_data(const Rewriter *r, const TensorOp *op, DType narrow) {
  if (!op_only_moves(op->kind) || op->srcs.count != 1 || op->dsts.items[0]->dtype != DTYPE_F32)
    return false;
  Tensor *const *widened = operands_of(r, op->srcs.items[0], SCALAR_CONVERT);
  return widened && widened[0]->dtype == narrow;
}

// Whether the pattern matches some of the name's parts in a row, which dots or slashes separate.
static bool matches_parts(Context *context, const char *pattern, const char *name) {
  return name && !fnmatch(context_format(context, "*[./]%s[./]*", pattern),
                          context_format(context, ".%s.", name), 0);
}

static bool names_op(Context *context, const char *pattern, const Location *at) {
  if (!at)
    return false;
  const char *file = at->source_file ? at->source_file : at->file;
  int line = at->source_file ? at->source_line : at->line;
  return matches_parts(context, pattern, at->op_name) ||
         matches_parts(context, pattern, at->module) ||
         (file && strchr(pattern, ':') &&
          matches_parts(context, pattern, context_format(context, "%s:%d", file, line))) ||
         names_op(context, pattern, at->parent);
}

// NULL after the last.
static const char *take_pattern(Context *context, const char **rest) {
  if (!*rest || !**rest)
    return NULL;
  size_t length = strcspn(*rest, ",");
  const char *pattern = context_strndup(context, *rest, length);
  *rest += length + ((*rest)[length] == ',');
  return pattern;
}

static bool is_kept(Context *context, const Stmt *stmt, const char *patterns) {
  for (const char *pattern; (pattern = take_pattern(context, &patterns));)
    if (names_op(context, pattern, stmt->location))
      return true;
  return false;
}

static bool names_any_op(Context *context, const char *pattern, const Block *block) {
  FOR_EACH (stmt, *block) {
    if (names_op(context, pattern, (*stmt)->location))
      return true;
    FOR_EACH (region, (*stmt)->op.regions)
      if (names_any_op(context, pattern, &(*region)->body))
        return true;
  }
  return false;
}

// Only the Tensor engine computes in tf32 and fp8.
static bool narrows_all(const CompileOptions *options) {
  return options->auto_cast == AUTO_CAST_ALL && dtype_bytes(options->auto_cast_type) == 2;
}

DType auto_cast_of(Context *context, const Stmt *stmt, const CompileOptions *options) {
  bool reads_f32 = false;
  FOR_EACH (src, stmt->op.srcs)
    reads_f32 |= (*src)->dtype == DTYPE_F32;
  bool is_meant = op_is_matmul(stmt->op.kind) ? options->auto_cast != AUTO_CAST_NONE
                                              : narrows_all(options) && is_arithmetic(stmt);
  return reads_f32 && is_meant && !is_kept(context, stmt, options->kept_f32)
             ? options->auto_cast_type
             : DTYPE_NONE;
}

static Tensor *narrow_op(Rewriter *r, const Stmt *stmt) {
  Builder *b = r->b;
  DType narrow = b->options->auto_cast_type;
  if (!auto_cast_of(b->context, stmt, b->options) &&
      !(narrows_all(b->options) && moves_widened_data(r, &stmt->op, narrow)))
    return NULL;
  Tensors srcs = {0};
  FOR_EACH (src, stmt->op.srcs)
    PUSH(b->context, srcs, (*src)->dtype == DTYPE_F32 ? build_convert(b, *src, narrow) : *src);
  const Tensor *dst = stmt->op.dsts.items[0];
  DType dtype = narrows_all(b->options) && dst->dtype == DTYPE_F32 ? narrow : dst->dtype;
  return build_convert(b, rebuild_op(b, stmt, dtype, dst->shape, srcs), dst->dtype);
}

void apply_auto_cast(Context *context, Function *function, const CompileOptions *options) {
  if (options->auto_cast == AUTO_CAST_NONE)
    return;
  const char *rest = options->kept_f32;
  for (const char *pattern; (pattern = take_pattern(context, &rest));)
    if (!names_any_op(context, pattern, &function->body))
      warn(context, NULL, NCC_NOTHING_KEPT,
           "--keep-f32 names '%s', which is no op, module or line of the model; --json lists them",
           pattern);
  rewrite_function(context, function, options, narrow_op, NULL);
  simplify_ops(context, function, options);
}
