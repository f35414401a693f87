// Ops that read or write at positions held in tensors.
#include "frontend/print/printers.h"
#include "frontend/printer.h"

#include <inttypes.h>

// The operands from `first` on are one start index for each dimension.
static void require_start_indices(const Op *op, int first) {
  int rank = operand(op, 0)->shape.rank;
  require_operands(op, first + rank, 0);
  for (int i = first; i < first + rank; i++) {
    REQUIRE(op, dtype_is_integer(operand(op, i)->dtype), "start indices must be integers");
    require_type(op, "a start index", operand(op, i), operand(op, first)->dtype, &(Shape){0});
  }
}

static void require_fits(const Op *op, const char *what, const Shape *part, const HloValue *whole) {
  bool fits = part->rank == whole->shape.rank;
  for (int i = 0; fits && i < part->rank; i++)
    fits = part->dims[i] >= 0 && part->dims[i] <= whole->shape.dims[i];
  REQUIRE(op, fits, "%s %s does not fit in %s", what, list_of(op, part),
          type_text(op, value_type(whole)));
}

void print_dynamic_slice(Op *op) {
  const HloValue *source = operand(op, 0);
  Shape sizes = attr_dims(op, "slice_sizes");
  require_start_indices(op, 1);
  require_fits(op, "a slice of", &sizes, source);
  YIELD_TENSOR(op, "mhlo.dynamic_slice", source->dtype, &sizes, "slice_sizes=%s",
               list_of(op, &sizes));
}

void print_dynamic_update_slice(Op *op) {
  require_start_indices(op, 2);
  const HloValue *source = operand(op, 0), *update = operand(op, 1);
  require_type(op, "the update", update, source->dtype, &update->shape);
  require_fits(op, "an update of", &update->shape, source);
  YIELD_TENSOR(op, "mhlo.dynamic_update_slice", source->dtype, &source->shape, "%s", "");
}

// Gather and scatter relate three tensors in the same way, under different names: the operand, the
// indices, and the slices (gather's result, scatter's updates).
typedef enum IndexList {
  WINDOW_DIMS,      // of the slices
  COLLAPSED_DIMS,   // of the operand
  OPERAND_BATCHING, // of the operand
  INDEX_BATCHING,   // of the indices
  INDEX_MAP,        // of the operand
  INDEX_LIST_COUNT
} IndexList;

static const char *const gather_names[INDEX_LIST_COUNT] = {
    "offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims",
    "start_index_map"};
static const char *const scatter_names[INDEX_LIST_COUNT] = {
    "update_window_dims", "inserted_window_dims", "input_batching_dims",
    "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};

typedef struct Indexing {
  const char *const *names;
  Shape lists[INDEX_LIST_COUNT];
  int64_t vector_dim;
} Indexing;

static Indexing read_indexing(Op *op, const char *attribute, const char *const *names) {
  attr_open(op, attribute);
  REQUIRE(op, op->fields->kind, "the attribute %s is missing", attribute);
  Indexing indexing = {names, .vector_dim = attr_int_or(op, "index_vector_dim", 0)};
  for (int i = 0; i < INDEX_LIST_COUNT; i++)
    indexing.lists[i] = attr_dims(op, names[i]);
  return indexing;
}

static const char *indexing_keywords(const Op *op, const Indexing *indexing) {
  Text text = text_create(op->context);
  for (int i = 0; i < INDEX_LIST_COUNT; i++)
    text_printf(&text, "%s=%s, ", indexing->names[i], list_of(op, &indexing->lists[i]));
  text_printf(&text, "index_vector_dim=%" PRId64, indexing->vector_dim);
  return text.data;
}

static uint32_t claim_list(const Op *op, const Indexing *indexing, IndexList list, int rank,
                           uint32_t set) {
  return dims_claim(op, indexing->names[list], &indexing->lists[list], rank, set);
}

// Gives the operand's dimensions that a slice keeps.
static Shape check_indexing(const Op *op, const Indexing *indexing, const HloValue *source,
                            const HloValue *indices) {
  const Shape *lists = indexing->lists, *index_shape = &indices->shape;
  int64_t vector_dim = indexing->vector_dim;
  REQUIRE(op, dtype_is_integer(indices->dtype), "the indices must be integers");
  REQUIRE(op, vector_dim >= 0 && vector_dim <= index_shape->rank,
          "index_vector_dim must be from 0 to %d", index_shape->rank);
  int64_t length = vector_dim < index_shape->rank ? index_shape->dims[vector_dim] : 1;
  REQUIRE(op, lists[INDEX_MAP].rank == length, "%s must have %" PRId64 " entries",
          indexing->names[INDEX_MAP], length);
  int rank = source->shape.rank;
  uint32_t batching = claim_list(op, indexing, OPERAND_BATCHING, rank, 0);
  uint32_t dropped = claim_list(op, indexing, COLLAPSED_DIMS, rank, batching);
  claim_list(op, indexing, INDEX_MAP, rank, batching);
  claim_list(op, indexing, INDEX_BATCHING, index_shape->rank, 1U << vector_dim);
  Shape operand_batch = dims_pick(source->shape, lists[OPERAND_BATCHING]);
  Shape index_batch = dims_pick(*index_shape, lists[INDEX_BATCHING]);
  REQUIRE(op, dims_equal(operand_batch, index_batch),
          "the operand's batch sizes are %s, but the indices' are %s", list_of(op, &operand_batch),
          list_of(op, &index_batch));
  Shape kept = dims_outside(dropped, rank);
  REQUIRE(op, kept.rank == lists[WINDOW_DIMS].rank, "%s must have %d entries",
          indexing->names[WINDOW_DIMS], kept.rank);
  for (int i = 1; i < kept.rank; i++)
    REQUIRE(op, lists[WINDOW_DIMS].dims[i - 1] < lists[WINDOW_DIMS].dims[i], "%s must be sorted",
            indexing->names[WINDOW_DIMS]);
  return kept;
}

// The window's sizes at WINDOW_DIMS, and the indices' batch sizes everywhere else.
static Shape slices_shape(const Op *op, const Indexing *indexing, const Shape *window,
                          const HloValue *indices) {
  Shape batch = dims_without(indices->shape, dims_range((int)indexing->vector_dim, 1));
  Shape shape = dims_extend(op, *window, batch);
  uint32_t in_window = claim_list(op, indexing, WINDOW_DIMS, shape.rank, 0);
  for (int i = 0, w = 0, b = 0; i < shape.rank; i++)
    shape.dims[i] = dims_contain(in_window, i) ? window->dims[w++] : batch.dims[b++];
  return shape;
}

static void print_gather_of(Op *op, const Indexing *indexing, const Shape *sizes) {
  HloValue *source = operand(op, 0), *indices = operand(op, 1);
  Shape kept = check_indexing(op, indexing, source, indices);
  require_fits(op, "a slice of", sizes, source);
  for (int list = COLLAPSED_DIMS; list <= OPERAND_BATCHING; list++)
    for (int i = 0; i < indexing->lists[list].rank; i++)
      REQUIRE(op, sizes->dims[indexing->lists[list].dims[i]] <= 1, "slice_sizes must be 1 at %s",
              gather_names[list]);
  Shape window = dims_pick(*sizes, kept), shape = slices_shape(op, indexing, &window, indices);
  yield_value(op, emit_tensor(op, "mhlo.gather", VALUES(source, indices), source->dtype, &shape,
                              "%s, slice_sizes=%s", indexing_keywords(op, indexing),
                              list_of(op, sizes)));
}

void print_gather(Op *op) {
  Indexing indexing = read_indexing(op, "dimension_numbers", gather_names);
  Shape sizes = integers_as_dims(op, attribute_or_operand(op, "slice_sizes", 2));
  print_gather_of(op, &indexing, &sizes);
}

// The index's dimensions after the batch take the place of the operand's dimension `dim`.
void print_torch_index_select(Op *op) {
  Shape sizes = operand(op, 0)->shape;
  int index_rank = operand(op, 1)->shape.rank;
  int dim = attr_axis(op, "dim", sizes.rank);
  int64_t batch = attr_int_or(op, "batch_dims", 0);
  REQUIRE(op, batch >= 0 && batch <= dim && batch <= index_rank, "batch_dims is out of range");
  Indexing indexing = {gather_names, .vector_dim = index_rank};
  indexing.lists[COLLAPSED_DIMS] = indexing.lists[INDEX_MAP] = dims_range(dim, 1);
  indexing.lists[OPERAND_BATCHING] = indexing.lists[INDEX_BATCHING] = dims_range(0, (int)batch);
  for (int i = 0; i < sizes.rank; i++) {
    if (i < batch || i == dim)
      sizes.dims[i] = sizes.dims[i] > 0;
    else
      dims_append(op, &indexing.lists[WINDOW_DIMS], i < dim ? i : i - 1 + index_rank - batch);
  }
  print_gather_of(op, &indexing, &sizes);
}

static Shape check_updates(const Op *op, const Indexing *indexing, int count) {
  const HloValue *source = operand(op, 0), *indices = operand(op, count);
  const Shape *updates = &operand(op, count + 1)->shape;
  Shape kept = check_indexing(op, indexing, source, indices);
  claim_list(op, indexing, WINDOW_DIMS, updates->rank, 0);
  Shape window = dims_pick(*updates, indexing->lists[WINDOW_DIMS]);
  for (int i = 0; i < window.rank; i++)
    REQUIRE(op, window.dims[i] <= source->shape.dims[kept.dims[i]],
            "an update window of %s does not fit in %s", list_of(op, &window),
            type_text(op, value_type(source)));
  return slices_shape(op, indexing, &window, indices);
}

void print_scatter(Op *op) {
  int count = op->operands.count / 2;
  REQUIRE(op, count && op->operands.count % 2,
          "it takes inputs, indices, and an update for each input");
  Indexing indexing = read_indexing(op, "scatter_dimension_numbers", scatter_names);
  Shape shape = operand(op, 0)->shape, updates = check_updates(op, &indexing, count);
  const IrRegion *body = printer_region(op, 0, 1);
  for (int i = 0; i < count; i++) {
    HloValue **input = &op->operands.items[i], **update = &op->operands.items[count + 1 + i];
    require_type(op, "an input", *input, (*input)->dtype, &shape);
    require_type(op, "an update", *update, (*input)->dtype, &updates);
    *input = widen_to_argument(op, *input, body, i);
    *update = widen_to_argument(op, *update, body, i);
  }
  HloValues inputs = values_range(op->operands, 0, count);
  const char *combiner = combiner_keyword(op, body, inputs, "scatter_kind");
  op->results = emit_results(op, "mhlo.scatter", op->operands, types_of(op, inputs),
                             "%s, unique_indices=%s, %s", indexing_keywords(op, &indexing),
                             python_bool(attr_int_or(op, "unique_indices", false)), combiner);
}
