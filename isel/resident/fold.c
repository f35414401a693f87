#include "isel/resident/resident.h"
#include "support/numeric.h"

int64_t highest_value(Context *context, const AffineExpr *expr) {
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++) {
    if (term->kind != TERM_MIN || term->coefficient < 0)
      continue;
    int64_t scale = term->coefficient;
    const AffineExpr *rest =
        affine_add_scaled(context, expr, affine_min(context, term->left, term->right), -scale);
    if (rest->term_count < expr->term_count)
      return min64(highest_value(context, affine_add_scaled(context, rest, term->left, scale)),
                   highest_value(context, affine_add_scaled(context, rest, term->right, scale)));
  }
  return expr->range.high;
}

bool fold_pattern(Context *context, AccessPattern *pattern, Folding folding) {
  int64_t period = folding.row * folding.partitions;
  const AffineExpr *offset = pattern->offset ? pattern->offset : affine_constant(context, 0);
  pattern->dims[0].step = pattern->dims[0].step != 0 || pattern->dims[0].count->range.high == 1;
  pattern->offset = offset;
  if (folding.partitions == 1)
    return true;
  const AffineExpr *first = affine_modulo(context, offset, period), *last = first;
  pattern->offset =
      affine_add_scaled(context, first, affine_floor_div(context, offset, period), folding.row);
  for (PatternDim *dim = pattern->dims + 1; dim < pattern->dims + pattern->rank; dim++) {
    int64_t periods = floor_div(dim->step + period / 2, period);
    int64_t within = dim->step - periods * period;
    const AffineExpr **end = within < 0 ? &first : &last;
    *end = affine_add_scaled(context, *end, affine_offset(context, dim->count, -1), within);
    dim->step = periods * folding.row + within;
  }
  return first->range.low >= 0 && highest_value(context, last) < folding.row;
}

static bool is_plain_transfer(const Function *function, const Tensor *tensor, const Use *use) {
  if (use->site->stmt->instruction.opcode != OPCODE_DMA_COPY || !far_side(use))
    return false;
  const AccessPattern *own = use->pattern, *far = far_side(use);
  return pattern_space(function, far) == MEMORY_SBUF && own->rank > 0 &&
         affine_equal(own->dims[0].count, far->dims[0].count) &&
         dtype_bytes(own->dtype) == dtype_bytes(tensor->dtype);
}

bool choose_folding(Context *context, const Function *function, const Tensor *tensor,
                    const TensorUses *uses, Folding *folding) {
  FOR_EACH (use, uses->uses) {
    bool is_test = use->site->stmt->instruction.opcode == OPCODE_REGISTER_LOAD &&
                   use->pattern->rank > 0 && tensor_elements(tensor) == 1;
    if (!is_test && !is_plain_transfer(function, tensor, use))
      return false;
    const PatternDim *rows = use->pattern->dims;
    if (rows->count->range.high <= 1 || (rows->step == 0 && !use->is_write))
      continue;
    if (rows->step <= 0 || (folding->partitions > 1 && rows->step != folding->row))
      return false;
    *folding = (Folding){rows->step, max64(folding->partitions, rows->count->range.high)};
  }
  FOR_EACH (use, uses->uses) {
    AccessPattern trial = *use->pattern;
    if (!fold_pattern(context, &trial, *folding))
      return false;
  }
  return folding->row > 0;
}

Shape folded_shape(const Tensor *tensor, Folding folding) {
  int64_t rows = ceil_div(tensor_elements(tensor), folding.row * folding.partitions);
  return (Shape){2, {folding.partitions, rows * folding.row}};
}
