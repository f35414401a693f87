// select_and_scatter, the gradient of a max pool.
#include "penguin/decompose/window.h"

// Merges (value, place) pairs by the op's `select`. Padding, whose place is negative, never wins.
static Region *selection_region(Builder *b, const Combiner *select, DType value, DType place) {
  Region *region = NEW(b->context, Region);
  Builder inner = *b;
  inner.block = &region->body;
  for (int i = 0; i < 4; i++)
    build_parameter(b, region, i % 2 ? place : value, NO_DIMS);
  Tensors earlier = tensors_range(region->parameters, 0, 2);
  Tensors later = tensors_range(region->parameters, 2, 2);
  Tensor *keeps =
      build_combine(&inner, select, TENSORS(earlier.items[0]), TENSORS(later.items[0])).items[0];
  keeps = build_binary(&inner, SCALAR_AND, keeps,
                       build_with_int(&inner, SCALAR_GREATER_EQUAL, earlier.items[1], 0));
  keeps = build_binary(&inner, SCALAR_OR, keeps,
                       build_with_int(&inner, SCALAR_LESS, later.items[1], 0));
  region->results = select_each(&inner, keeps, earlier, later);
  return region;
}

// The operand, with its low padding and enough after it to be whole cells of one stride each.
typedef struct WindowGrid {
  Shape shape, cells, strides;
  Shape crop_low, crop_high; // the padding that turns it back into the operand
} WindowGrid;

static WindowGrid grid_of(const Window *window, Shape operand, Shape positions) {
  WindowGrid grid = {operand, operand, window->strides, operand, operand};
  for (int i = 0; i < operand.rank; i++) {
    int64_t length = max64(window->low.dims[i] + operand.dims[i], 1);
    if (positions.dims[i] == 1)
      grid.strides.dims[i] = length;
    grid.cells.dims[i] = ceil_div(length, grid.strides.dims[i]);
    grid.shape.dims[i] = grid.cells.dims[i] * grid.strides.dims[i];
    grid.crop_low.dims[i] = -window->low.dims[i];
    grid.crop_high.dims[i] = window->low.dims[i] + operand.dims[i] - grid.shape.dims[i];
  }
  return grid;
}

static Tensor *crop(Builder *b, const WindowGrid *grid, Tensor *x, Tensor *filler) {
  return build_pad(b, x, filler, grid->crop_low, grid->crop_high, dims_repeat(0, x->shape.rank));
}

// Views x, which has an element for each window, by the places of the grid and then by the few
// windows that may cover each. `inside` receives the latter axes.
static Tensor *covering_windows(Builder *b, const WindowGrid *grid, const Window *window, Tensor *x,
                                Tensor *filler, Shape *inside) {
  int rank = x->shape.rank;
  Shape before = {rank}, after = {rank};
  for (int i = 0; i < rank; i++) {
    if (x->shape.dims[i] > 1)
      before.dims[i] = ceil_div(window->extents.dims[i], grid->strides.dims[i]) - 1;
    after.dims[i] = grid->cells.dims[i] - x->shape.dims[i];
  }
  x = build_pad(b, x, filler, before, after, dims_repeat(0, rank));
  Shape strides = dims_strides(x->shape);
  ViewAxes view = {0};
  *inside = NO_DIMS;
  for (int i = 0; i < rank; i++) {
    view_add(b, &view, grid->cells.dims[i], strides.dims[i]);
    if (grid->strides.dims[i] > 1)
      view_add(b, &view, grid->strides.dims[i], 0);
  }
  for (int i = 0; i < rank; i++)
    if (before.dims[i])
      dims_push(b, inside, view_add(b, &view, before.dims[i] + 1, strides.dims[i]));
  return build_view(b, x, view.extents, 0, view.strides);
}

// Each place folds the sources of the windows that chose it, so nothing is scattered.
static Tensor *collect_chosen(Builder *b, const WindowGrid *grid, const Window *window, ScalarOp op,
                              Tensor *chosen, Tensor *source) {
  Shape inside;
  Tensor *identity = build_identity(b, op, source->dtype);
  chosen = covering_windows(b, grid, window, chosen, build_int(b, chosen->dtype, -1), &inside);
  source = covering_windows(b, grid, window, source, identity, &inside);
  Tensor *places = build_positions(b, chosen->dtype, dims_without(chosen->shape, inside));
  Tensor *is_mine =
      build_binary(b, SCALAR_EQUAL, chosen, build_spread(b, places, chosen->shape, inside));
  Tensor *folded = build_fold(b, op, build_select(b, is_mine, source, identity), inside);
  return crop(b, grid, build_reshape(b, folded, grid->shape), identity);
}

static Tensor *scatter_chosen(Builder *b, const WindowGrid *grid, const Combiner *combiner,
                              Tensor *chosen, Tensor *source, Tensor *initial) {
  Shape list = DIMS(tensor_elements(source));
  Tensor *blank = build_fill(b, initial, DIMS(dims_product(grid->shape)));
  Tensor *index = build_reshape(b, build_convert(b, chosen, DTYPE_I32), list);
  Stmt *scatter = build_stmt(b, OP_SCATTER, TENSORS(blank, index, build_reshape(b, source, list)),
                             KEYWORDS(keyword_ints(b, "update_window_dims", NO_DIMS),
                                      keyword_ints(b, "inserted_window_dims", DIMS(0)),
                                      keyword_ints(b, "scatter_dims_to_operand_dims", DIMS(0)),
                                      keyword_int("index_vector_dim", 1)));
  if (combiner->region)
    PUSH(b->context, scatter->op.regions, (Region *)combiner->region);
  else
    PUSH(b->context, scatter->op.attributes, keyword_callable("scatter_kind", combiner->op));
  Tensor *scattered = build_result(b, scatter, blank->dtype, blank->shape);
  return crop(b, grid, build_reshape(b, scattered, grid->shape), initial);
}

bool decompose_select_and_scatter(Builder *b, const Stmt *stmt, Tensor **results) {
  DType dtype = dst_of(stmt, 0)->dtype;
  Tensor *x = src_of(stmt, 0), *source = build_convert(b, src_of(stmt, 1), dtype);
  Tensor *initial = build_convert(b, src_of(stmt, 2), dtype);
  Combiner select = combiner_of(b, stmt, 0, NULL);
  Combiner scatter = combiner_of(b, stmt, 1, NULL);
  Window window = window_of(b, stmt);
  if (!tensor_elements(source))
    return set_results(b, stmt, results, TENSORS(initial));

  WindowGrid grid = grid_of(&window, x->shape, source->shape);
  DType place = counting_type(b, dims_product(grid.shape));
  Tensor *nowhere = build_int(b, place, -1);
  Reduction selection = {{selection_region(b, &select, x->dtype, place)},
                         TENSORS(x, crop(b, &grid, build_positions(b, place, grid.shape), nowhere)),
                         TENSORS(build_int(b, x->dtype, 0), nowhere)};
  Tensor *chosen = build_reduce_window(b, selection, window, source->shape).items[1];
  if (!combiner_folds(&scatter))
    return set_results(b, stmt, results,
                       TENSORS(scatter_chosen(b, &grid, &scatter, chosen, source, initial)));
  Tensor *collected = collect_chosen(b, &grid, &window, scatter.op, chosen, build_widen(b, source));
  return set_results(b, stmt, results,
                     TENSORS(build_binary(b, scatter.op, build_widen(b, initial), collected)));
}
