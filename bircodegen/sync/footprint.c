#include "bircodegen/sync/footprint.h"

#include "support/numeric.h"

// Coordinates stay below this, so that sums and differences of them cannot overflow.
static const int64_t LARGEST = INT64_C(1) << 55;

// Narrows an axis by a guard of the form coefficient * axis + constant >= 0.
static void narrow(Interval *values, int64_t coefficient, int64_t constant) {
  if (coefficient > 0)
    values->low = max64(values->low, ceil_div(-constant, coefficient));
  else
    values->high = min64(values->high, floor_div(constant, -coefficient));
}

static int depth_of_axis(const Footprint *footprint, const AffineTerm *term) {
  for (int depth = 0; term->kind == TERM_AXIS && depth < footprint->site->depth; depth++)
    if (footprint->loops[depth]->stmt->loop.axis->id == term->axis->id)
      return depth;
  return -1;
}

static void apply_guard(const Footprint *footprint, Interval *visited,
                        const AffinePredicate *predicate, bool holds) {
  const AffineExpr *expr = predicate->expr;
  int depth = expr->term_count == 1 ? depth_of_axis(footprint, &expr->terms[0]) : -1;
  if (depth < 0)
    return;
  Interval values = visited[depth];
  if (holds)
    narrow(&values, expr->terms[0].coefficient, expr->constant);
  if (holds == predicate->is_equality)
    narrow(&values, -expr->terms[0].coefficient, -expr->constant - !holds);
  if (values.low <= values.high)
    visited[depth] = values;
}

Footprint footprint_frame(Context *context, const Site *site) {
  Interval *visited = NEW_ARRAY(context, Interval, site->depth);
  Footprint frame = {site, NULL, NEW_ARRAY(context, const Site *, site->depth), visited};
  for (const Site *loop = site->loop; loop; loop = loop->loop) {
    frame.loops[loop->depth] = loop;
    visited[loop->depth] =
        affine_term_range(&(AffineTerm){.kind = TERM_AXIS, .axis = loop->stmt->loop.axis});
  }
  for (const Site *inner = site; inner->loop; inner = inner->parent)
    if (inner->parent->stmt->kind == STMT_BRANCH)
      apply_guard(&frame, visited, &inner->parent->stmt->branch.condition.predicate,
                  inner->side == 0);
  return frame;
}

static OpaqueStride opaque_stride(Footprint *footprint, const AffineTerm *term, int64_t scale) {
  OpaqueStride stride = {term->coefficient * scale, affine_term_range(term), term};
  for (int depth = footprint->site->depth - 1; depth >= 0; depth--) {
    if (affine_inside_uses_axis(term, footprint->loops[depth]->stmt->loop.axis)) {
      stride.depth = max64(stride.depth, depth + 1);
      footprint->fixed_depth = min64(footprint->fixed_depth, depth);
    }
  }
  if (affine_term_registers(term))
    stride.depth = INT32_MAX;
  return stride;
}

static Coordinate start_at(Context *context, Footprint *footprint, const AffineExpr *start,
                           int64_t scale) {
  Coordinate coordinate = {start ? start->constant * scale : 0,
                           NEW_ARRAY(context, LoopStride, footprint->site->depth)};
  for (int i = 0; start && i < start->term_count; i++) {
    const AffineTerm *term = &start->terms[i];
    int depth = depth_of_axis(footprint, term);
    if (depth < 0) {
      PUSH(context, coordinate.opaque, opaque_stride(footprint, term, scale));
    } else {
      coordinate.loops[depth] =
          (LoopStride){term->coefficient * scale, footprint->visited[depth], 1, 1};
      footprint->fixed_depth = min64(footprint->fixed_depth, depth);
    }
  }
  return coordinate;
}

// Folds a dimension of min(width, limit - factor * axis) elements into the loop that tiles it.
static bool fold_ragged(const Footprint *footprint, Coordinate *coordinate, int64_t step,
                        const AffineExpr *count) {
  const AffineTerm *term = count->terms;
  if (count->term_count != 1 || term->kind != TERM_MIN || term->coefficient != 1)
    return false;
  const AffineExpr *rest = affine_is_constant(term->left) ? term->right : term->left;
  int depth = rest->term_count == 1 ? depth_of_axis(footprint, rest->terms) : -1;
  if (depth < 0)
    return false;
  LoopStride *loop = &coordinate->loops[depth];
  int64_t factor = -rest->terms[0].coefficient, width = count->range.high;
  if (factor <= 0 || loop->width != 1 || loop->factor != 1 || loop->step != step * factor)
    return false;
  int64_t end = min64(rest->constant + count->constant, factor * loop->span.high + width);
  *loop = (LoopStride){step, {factor * loop->span.low, end - 1}, factor, width};
  return true;
}

static void add_dimension(const Footprint *footprint, Coordinate *coordinate, int64_t step,
                          const AffineExpr *count) {
  if (step && count->range.high > 1 && !fold_ragged(footprint, coordinate, step, count))
    coordinate->dims[coordinate->dim_count++] = (Stride){step, {0, count->range.high - 1}};
}

// Returns false if the sum grows past LARGEST.
static bool add_stride(Interval *sum, int64_t step, Interval span) {
  if ((__int128)abs64(step) * max64(abs64(span.low), abs64(span.high)) > LARGEST)
    return false;
  sum->low += step * (step > 0 ? span.low : span.high);
  sum->high += step * (step > 0 ? span.high : span.low);
  return max64(-sum->low, sum->high) <= LARGEST;
}

static bool find_hull(Coordinate *coordinate, int depth) {
  Interval *hull = &coordinate->hull;
  *hull = (Interval){coordinate->constant, coordinate->constant};
  bool fits = true;
  for (int d = 0; d < depth; d++)
    fits = fits && add_stride(hull, coordinate->loops[d].step, coordinate->loops[d].span);
  FOR_EACH (opaque, coordinate->opaque)
    fits = fits && add_stride(hull, opaque->step, opaque->span);
  for (int d = 0; d < coordinate->dim_count; d++)
    fits = fits && add_stride(hull, coordinate->dims[d].step, coordinate->dims[d].span);
  return fits;
}

static Coordinate whole_range(Context *context, Footprint *footprint, int64_t first,
                              int64_t count) {
  Coordinate coordinate = start_at(context, footprint, NULL, 0);
  coordinate.constant = first;
  coordinate.dims[coordinate.dim_count++] = (Stride){1, {0, count - 1}};
  coordinate.hull = (Interval){first, first + count - 1};
  return coordinate;
}

static bool follow_pattern(Context *context, Footprint *footprint, const AccessPattern *pattern) {
  bool is_tile = footprint->tensor->placement.space != MEMORY_HBM;
  int64_t element = dtype_bytes(pattern->dtype);
  Coordinate *bytes = &footprint->bytes, *partitions = &footprint->partitions;
  *bytes = start_at(context, footprint, pattern->offset, element);
  *partitions = start_at(context, footprint, is_tile ? pattern->partition : NULL, 1);
  bytes->constant += footprint->tensor->placement.address;
  bytes->dims[bytes->dim_count++] = (Stride){1, {0, element - 1}};
  for (int d = 0; d < pattern->rank; d++) {
    const PatternDim *dim = &pattern->dims[d];
    if (is_tile && d == 0)
      add_dimension(footprint, partitions, dim->step, dim->count);
    else
      add_dimension(footprint, bytes, dim->step * element, dim->count);
  }
  return find_hull(bytes, footprint->site->depth) && find_hull(partitions, footprint->site->depth);
}

static void find_rotation(Context *context, Footprint *footprint, const AffineExpr *buffer,
                          const Site *loop) {
  int buffers = footprint->tensor->placement.buffers;
  const AffineExpr *iteration = loop_iteration(context, loop);
  for (int late = 0; late < buffers; late++) {
    if (affine_equal(buffer,
                     affine_modulo(context, affine_offset(context, iteration, -late), buffers))) {
      footprint->rotation = loop;
      footprint->shift = -late;
      return;
    }
  }
}

bool footprint_describe(Context *context, Footprint *footprint, const Tensor *tensor,
                        const AccessPattern *pattern, const Site *home_loop, const Target *target) {
  const Placement *placement = &tensor->placement;
  int64_t size =
      placement->space == MEMORY_HBM ? tensor_bytes(tensor) : buffer_bytes(tensor, target);
  footprint->tensor = tensor;
  footprint->fixed_depth = footprint->site->depth;
  for (int d = 0; pattern && d < pattern->rank; d++)
    if (pattern->dims[d].count->range.high <= 0)
      return false;
  if (!pattern || !follow_pattern(context, footprint, pattern)) {
    footprint->bytes = whole_range(context, footprint, placement->address, size);
    footprint->partitions = whole_range(context, footprint, 0, PARTITIONS);
  }
  int64_t last_buffer = max64(1, placement->buffers) - 1;
  if (pattern && pattern->buffer) {
    Interval range = pattern->buffer->range;
    footprint->buffers = (Stride){size, {max64(0, range.low), min64(last_buffer, range.high)}};
    if (home_loop)
      find_rotation(context, footprint, pattern->buffer, home_loop);
  }
  Interval *extent = &footprint->extent;
  *extent = footprint->bytes.hull;
  add_stride(extent, footprint->buffers.step, footprint->buffers.span);
  extent->low = max64(extent->low, placement->address);
  extent->high = min64(extent->high, placement->address + (last_buffer + 1) * size - 1);
  return extent->low <= extent->high;
}
