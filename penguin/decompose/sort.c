// Sorts: ARGSORT on integer keys where it reaches, and a bitonic network beyond. Top-k: TOP_PLACES
// where that is cheaper.
#include "penguin/decompose/sort.h"

#include <math.h>

#include "penguin/decompose/indexing.h"

// x[row, order[row, i]]
static Tensor *permute_rows(Builder *b, Tensor *x, Tensor *order) {
  return build_indirect_load(
      b, x, &(Addressing){order, 1, DIMS(x->shape.dims[1], 0), .places = x->shape.dims[1]});
}

// What a network sorts by. Its last operand holds each element's first position, which breaks ties.
typedef struct Network {
  const Region *comparator; // NULL: the operands are integer keys
  int64_t length;           // positions from here on are padding
} Network;

static Tensor *compare_by_region(Builder *b, const Region *comparator, Tensors x, Tensors y) {
  Tensors arguments = {0};
  for (int i = 0; i < comparator->parameters.count; i++)
    PUSH(b->context, arguments, (i % 2 ? y : x).items[i / 2]);
  return build_mapped_region(b, comparator, arguments).items[0];
}

static Tensor *precedes(Builder *b, const Network *network, Tensors x, Tensors y) {
  int last = x.count - 1;
  Tensor *before = build_binary(b, SCALAR_LESS, x.items[last], y.items[last]);
  if (!network->comparator) {
    for (int i = last - 1; i >= 0; i--) {
      Tensor *ties = build_binary(b, SCALAR_EQUAL, x.items[i], y.items[i]);
      before = build_select(b, ties, before, build_binary(b, SCALAR_LESS, x.items[i], y.items[i]));
    }
    return before;
  }
  Tensor *forward = compare_by_region(b, network->comparator, x, y);
  Tensor *decided =
      build_binary(b, SCALAR_XOR, forward, compare_by_region(b, network->comparator, y, x));
  Tensor *later = build_binary(b, SCALAR_MAXIMUM, x.items[last], y.items[last]);
  decided =
      build_binary(b, SCALAR_AND, decided, build_with_int(b, SCALAR_LESS, later, network->length));
  return build_select(b, decided, forward, before);
}

// Orders each element of the first half of axis 1 with its partner in the second, and puts the two
// side by side. Every step of a bitonic merge is then the same, so a loop can run them.
static Tensors exchange_and_shuffle(Builder *b, const Network *network, Tensors operands) {
  Shape shape = operands.items[0]->shape, kept = DIMS(0, 1, 3);
  int64_t half = shape.dims[1] / 2;
  Shape pairs = DIMS(shape.dims[0], half, 2, shape.dims[2]);
  Tensors low = slice_each(b, operands, 1, 0, half, 1);
  Tensors high = slice_each(b, operands, 1, half, half, 1);
  Tensor *swaps = build_broadcast(b, precedes(b, network, high, low), pairs, kept);
  Tensor *is_second = build_with_int(b, SCALAR_EQUAL, build_iota(b, DTYPE_F32, pairs, 2), 1);
  for (int i = 0; i < operands.count; i++) {
    low.items[i] = build_broadcast(b, low.items[i], pairs, kept);
    high.items[i] = build_broadcast(b, high.items[i], pairs, kept);
  }
  Tensor *takes_high = build_binary(b, SCALAR_XOR, swaps, is_second);
  return reshape_each(b, select_each(b, takes_high, high, low), shape);
}

// From sorted runs, as [row, element, run], to half as many of twice the length.
static Tensors merge_runs(Builder *b, const Network *network, Tensors runs, int steps) {
  int64_t half = runs.items[0]->shape.dims[2] / 2;
  Tensors bitonic = slice_each(b, runs, 2, 0, half, 1);
  for (int i = 0; i < runs.count; i++) {
    Tensor *falling = build_reverse(b, build_slice(b, runs.items[i], 2, half, half, 1), DIMS(1));
    bitonic.items[i] = build_concatenate(b, TENSORS(bitonic.items[i], falling), 1);
  }
  CountedLoop loop = build_loop_begin(b, steps, bitonic);
  return build_loop_end(b, &loop, exchange_and_shuffle(b, network, loop.carried));
}

static int ceil_log2(int64_t n) { return n <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)n - 1); }

// Pads the rows to a power of two, and appends a tensor of their positions.
static Tensors pad_for_network(Builder *b, const Network *network, Tensors operands) {
  Shape shape = DIMS(first_of(operands)->shape.dims[0], INT64_C(1) << ceil_log2(network->length));
  Tensors padded = {0};
  FOR_EACH (x, operands) {
    Scalar filler = network->comparator ? (Scalar){(*x)->dtype} : integer_maximum((*x)->dtype);
    PUSH(b->context, padded,
         build_pad_axis(b, *x, build_splat(b, filler, NO_DIMS), 1, 0,
                        shape.dims[1] - network->length));
  }
  PUSH(b->context, padded, build_iota(b, counting_type(b, shape.dims[1]), shape, 1));
  return padded;
}

// Takes sorted runs as merge_runs does, and gives sorted rows without their padding.
static Tensors merge_all(Builder *b, const Network *network, Tensors runs) {
  Shape shape = first_of(runs)->shape;
  for (int steps = ceil_log2(shape.dims[1]) + 1; steps <= ceil_log2(network->length); steps++)
    runs = merge_runs(b, network, runs, steps);
  runs = reshape_each(b, runs, DIMS(shape.dims[0], shape.dims[1] * shape.dims[2]));
  return slice_each(b, runs, 1, 0, network->length, 1);
}

static Tensors sort_by_network(Builder *b, const Region *comparator, Tensors rows) {
  Network network = {comparator, first_of(rows)->shape.dims[1]};
  Tensors runs = pad_for_network(b, &network, rows);
  Shape shape = first_of(runs)->shape;
  return merge_all(b, &network, reshape_each(b, runs, DIMS(shape.dims[0], 1, shape.dims[1])));
}

// ARGSORT makes the first runs, and a network merges them.
static Tensor *order_long_rows(Builder *b, Tensors keys) {
  Network network = {.length = first_of(keys)->shape.dims[1]};
  Tensors runs = pad_for_network(b, &network, keys);
  int64_t rows = first_of(runs)->shape.dims[0],
          count = first_of(runs)->shape.dims[1] / ARGSORT_LIMIT;
  runs = reshape_each(b, runs, DIMS(rows * count, ARGSORT_LIMIT));
  Tensor *order = build_order(b, tensors_range(runs, 0, keys.count));
  FOR_EACH (run, runs)
    *run = build_reshape(b, permute_rows(b, *run, order), DIMS(rows, count, ARGSORT_LIMIT));
  runs = merge_all(b, &network, transpose_each(b, runs, DIMS(0, 2, 1)));
  return build_convert(b, runs.items[keys.count], DTYPE_I32);
}

Tensor *build_order(Builder *b, Tensors keys) {
  Shape shape = first_of(keys)->shape;
  if (shape.dims[1] > ARGSORT_LIMIT)
    return order_long_rows(b, keys);
  Tensor *order = NULL;
  for (int i = keys.count - 1; i >= 0; i--) {
    Tensor *key = order ? permute_rows(b, keys.items[i], order) : keys.items[i];
    Tensor *moves = build_op(b, OP_ARGSORT, DTYPE_I32, shape, TENSORS(key), NO_KEYWORDS);
    order = order ? permute_rows(b, order, moves) : moves;
  }
  return order;
}

// In cycles for each element of a row. TOP_PLACES takes three passes for each eight places.
static int64_t top_cycles(int64_t count) { return 3 * ceil_div(count, TOP_AT_ONCE); }
static int64_t argsort_cycles(int64_t length) {
  return (int64_t)ceil_log2(length) * (ceil_log2(length) + 1);
}

static bool suits_top_places(const Tensor *x, int64_t count) {
  int64_t length = x->shape.dims[1];
  return length >= TOP_AT_ONCE && length <= ARGSORT_LIMIT && dtype_bytes(x->dtype) <= 4 &&
         top_cycles(count) < argsort_cycles(length);
}

// Rows are cut into chunks to fit, and to fill idle partitions if that pays for a second round.
static int64_t count_chunks(Shape shape, int64_t count) {
  enum { ROUND_CYCLES = 1 << 15 };
  int64_t length = shape.dims[1], needed = ceil_div(length, ARGSORT_LIMIT);
  if (count > ARGSORT_LIMIT / 4)
    return 1;
  int64_t useful = min64(PARTITIONS / shape.dims[0], (int64_t)sqrt((double)length / (double)count));
  int64_t cycles = length * min64(top_cycles(count), argsort_cycles(length));
  return max64(needed, needed > 1 || cycles > 2 * ROUND_CYCLES ? useful : 1);
}

// Some elements of each row, and where they are in it.
typedef struct Picks {
  Tensor *places, *values;
} Picks;

static Picks pick_greatest(Builder *b, Tensor *x, int64_t count);

// The greatest of finalists[row, part, n], and of x from `first` on, which no part took.
static Picks pick_among(Builder *b, Picks finalists, Tensor *x, int64_t first, int64_t count) {
  int64_t rows = x->shape.dims[0], rest = x->shape.dims[1] - first;
  Shape listed = DIMS(rows, tensor_elements(finalists.places) / rows);
  Tensor *places = build_reshape(b, finalists.places, listed);
  Tensor *values = build_reshape(b, finalists.values, listed);
  if (rest) {
    Tensor *last = build_iota(b, DTYPE_I32, DIMS(rows, rest), 1);
    places = build_concatenate(b, TENSORS(places, build_with_int(b, SCALAR_ADD, last, first)), 1);
    values = build_concatenate(b, TENSORS(values, build_slice(b, x, 1, first, rest, 1)), 1);
  }
  Picks winners = pick_greatest(b, values, count);
  return (Picks){permute_rows(b, places, winners.places), winners.values};
}

static Picks pick_in_whole_rows(Builder *b, Tensor *x, int64_t count) {
  if (suits_top_places(x, count)) {
    Stmt *top = build_stmt(b, OP_TOP_PLACES, TENSORS(x), NO_KEYWORDS);
    Tensor *places = build_result(b, top, DTYPE_I32, DIMS(x->shape.dims[0], count));
    return (Picks){places, build_result(b, top, x->dtype, places->shape)};
  }
  Tensor *order = build_order(b, TENSORS(build_key(b, x, true, true)));
  Tensor *places = build_slice(b, order, 1, 0, count, 1);
  return (Picks){places, permute_rows(b, x, places)};
}

// Only the greatest of a chunk can be among those of all, so they meet again.
static Picks pick_greatest(Builder *b, Tensor *x, int64_t count) {
  int64_t rows = x->shape.dims[0], length = x->shape.dims[1];
  int64_t chunks = count_chunks(x->shape, count), chunk = length / chunks;
  if (chunks == 1)
    return pick_in_whole_rows(b, x, count);
  require_int32(b, length);
  Tensor *cut = build_slice(b, x, 1, 0, chunks * chunk, 1);
  Picks local = pick_greatest(b, build_reshape(b, cut, DIMS(rows * chunks, chunk)), count);
  Tensor *within = build_reshape(b, local.places, DIMS(rows, chunks, count));
  Tensor *base =
      build_with_int(b, SCALAR_MULTIPLY, build_iota(b, DTYPE_I32, within->shape, 1), chunk);
  local.places = build_binary(b, SCALAR_ADD, base, within);
  return pick_among(b, local, x, chunks * chunk, count);
}

// The length of the blocks whose maxima should be searched first, or 0 if that would not pay.
static int64_t choose_block(const Tensor *x, int64_t count) {
  enum { SHORTEST = 8, GATHER_CYCLES = 400, STEPS_CYCLES = 20000 };
  int64_t rows = x->shape.dims[0], length = x->shape.dims[1], block = SHORTEST;
  while (2 * block * block * count <= length)
    block *= 2;
  int64_t searched = length / block + (count + 1) * block, passes = top_cycles(count) - 1;
  int64_t whole = rows * length / PARTITIONS;
  int64_t by_blocks = whole * dtype_bytes(x->dtype) / 2 +
                      ceil_div(rows, PARTITIONS) * searched * (passes + 4) +
                      ceil_div(rows * count, PARTITIONS) * GATHER_CYCLES + STEPS_CYCLES;
  bool is_plain = dtype_is_float(x->dtype) && dtype_bytes(x->dtype) > 1;
  return is_plain && length / block > count && by_blocks < whole * passes ? block : 0;
}

// A row's greatest lie in its blocks with the greatest maxima. Taken in their own order, those
// blocks break ties as the row does. A maximum says nothing of a block that holds a NaN.
static Picks pick_by_blocks(Builder *b, Tensor *x, int64_t count, int64_t block) {
  int64_t rows = x->shape.dims[0], length = x->shape.dims[1], blocks = length / block;
  require_int32(b, length);
  Tensor *cut = build_slice(b, x, 1, 0, blocks * block, 1);
  Tensor *maxima =
      build_fold(b, SCALAR_MAXIMUM, build_reshape(b, cut, DIMS(rows, blocks, block)), DIMS(2));
  Tensor *chosen = pick_greatest(b, maxima, count).places;
  chosen = permute_rows(b, chosen, build_order(b, TENSORS(chosen)));
  Addressing at = {chosen, block, DIMS(length, 0), DIMS(block), DIMS(1), blocks};
  Tensor *picked = build_indirect_load(b, x, &at);
  Tensor *starts =
      build_spread(b, build_with_int(b, SCALAR_MULTIPLY, chosen, block), picked->shape, DIMS(2));
  Tensor *places = build_binary(b, SCALAR_ADD, starts, build_iota(b, DTYPE_I32, picked->shape, 2));
  Picks found = pick_among(b, (Picks){places, picked}, x, blocks * block, count);
  Tensor *most = build_fold(b, SCALAR_MAXIMUM, maxima, DIMS(0, 1));
  RareCase rare = build_rare_begin(b, build_binary(b, SCALAR_EQUAL, most, most));
  Picks careful = pick_greatest(&rare.builder, x, count);
  Tensors results = build_rare_end(b, &rare, TENSORS(careful.places, careful.values),
                                   TENSORS(found.places, found.values));
  return (Picks){results.items[0], results.items[1]};
}

static Shape axis_last(Builder *b, int rank, int axis) {
  return dims_join(b, dims_others(rank, DIMS(axis)), DIMS(axis));
}

static Tensors to_rows(Builder *b, Tensors list, int axis) {
  Shape shape = list.items[0]->shape;
  return reshape_each(b, transpose_each(b, list, axis_last(b, shape.rank, axis)),
                      DIMS(dims_product(shape) / shape.dims[axis], shape.dims[axis]));
}

static bool set_from_rows(Builder *b, const Stmt *stmt, Tensor **results, Tensors rows, int axis) {
  Shape shape = dims_with(src_of(stmt, 0)->shape, axis, rows.items[0]->shape.dims[1]);
  Shape order = axis_last(b, shape.rank, axis);
  rows = reshape_each(b, rows, dims_pick(shape, order));
  return set_results(b, stmt, results, transpose_each(b, rows, dims_inverse(order)));
}

static Tensors keys_of(Builder *b, const Stmt *stmt, Tensors rows) {
  static const char *const DIRECTIONS[] = {"lt", "le", "gt", "ge", NULL};
  if (stmt->op.regions.count)
    return build_comparator_keys(b, stmt->op.regions.items[0], rows);
  require(b, stmt, rows.items[0]->dtype != DTYPE_C64, "complex numbers need a comparator region");
  Tensors keys = {0};
  bool descends = op_choice(b, stmt, "comparison_dir", DIRECTIONS) >= 2;
  PUSH(b->context, keys, build_key(b, rows.items[0], descends, false));
  return keys;
}

bool decompose_sort(Builder *b, const Stmt *stmt, Tensor **results) {
  Shape shape = src_of(stmt, 0)->shape;
  int axis = op_axis(b, stmt, "dimension");
  if (shape.dims[axis] == 1)
    return set_results(b, stmt, results, stmt->op.srcs);
  Tensors rows = to_rows(b, stmt->op.srcs, axis), keys = keys_of(b, stmt, rows);
  if (!keys.count)
    return set_from_rows(b, stmt, results, sort_by_network(b, stmt->op.regions.items[0], rows),
                         axis);
  Tensor *order = build_order(b, keys);
  FOR_EACH (row, rows)
    *row = permute_rows(b, *row, order);
  return set_from_rows(b, stmt, results, rows, axis);
}

bool decompose_top_k(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *x = src_of(stmt, 0);
  int axis = op_axis(b, stmt, "axis");
  int64_t count = op_int(b->context, stmt, "k");
  require(b, stmt, x->dtype != DTYPE_C64, "complex numbers have no order");
  x = to_rows(b, TENSORS(x), axis).items[0];
  bool ascends = optional_int(b, stmt, "is_ascend", false);
  Tensor *key = ascends || dtype_bytes(x->dtype) == 1 ? build_key(b, x, ascends, true) : x;
  int64_t block = choose_block(key, count);
  Picks top = block ? pick_by_blocks(b, key, count, block) : pick_greatest(b, key, count);
  Tensor *values = key == x ? top.values : permute_rows(b, x, top.places);
  return set_from_rows(b, stmt, results, TENSORS(values, top.places), axis);
}
