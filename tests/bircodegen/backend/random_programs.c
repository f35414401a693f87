// Seeded random loop programs. TONGA_BACKEND_SEEDS="first count" runs others.
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"
#include "support/numeric.h"

enum { ROWS = 4, HBM_ROWS = 16, HBM_COLUMNS = 30, MOST_DEPTH = 4 };

// What is in scope. Every tensor here has been written in full.
typedef struct Names {
  Tensor *tiles[64], *arrays[64];
  const AffineExpr *axes[MOST_DEPTH + 2];
  int tile_count, array_count, depth;
} Names;

typedef struct Generator {
  Kernel *k;
  uint64_t state;
  int budget, registers;
} Generator;

static int pick(Generator *g, int64_t choices) {
  g->state = g->state * 6364136223846793005U + 1442695040888963407U;
  return (int)((g->state >> 33) % (uint64_t)choices);
}

// From 0 to `most`, and often in steps of `step`.
static const AffineExpr *random_index(Generator *g, const Names *names, int64_t step,
                                      int64_t most) {
  Context *context = g->k->context;
  const AffineExpr *index = number(g->k, 0);
  for (int tries = pick(g, 3); tries > 0 && names->depth; tries--) {
    const AffineExpr *axis = names->axes[pick(g, names->depth)];
    if (!pick(g, 6))
      axis = pick(g, 2) ? affine_floor_div(context, axis, 2) : affine_modulo(context, axis, 2);
    index = affine_add_scaled(context, index, axis, pick(g, 5) ? step : pick(g, 7) - 3);
    step *= 1 + pick(g, 3);
  }
  int64_t slack = most - (index->range.high - index->range.low);
  if (slack < 0)
    return affine_modulo(context, index, most + 1);
  return affine_offset(context, index, (pick(g, 2) ? 0 : pick(g, slack + 1)) - index->range.low);
}

static IsaOperand random_part(Generator *g, const Names *names, const Tensor *tensor,
                              int64_t columns) {
  return part(g->k, tensor, random_index(g, names, ROWS, tensor->shape.dims[0] - ROWS), ROWS,
              random_index(g, names, columns, tensor->shape.dims[1] - columns),
              number(g->k, columns));
}

static Tensor *random_array(Generator *g, const Names *names, bool is_written) {
  // The first is the input.
  return names->arrays[is_written + pick(g, names->array_count - is_written)];
}

static Tensor *random_tile(Generator *g, const Names *names, const Tensor *other, bool in_sbuf) {
  Tensor *tensor =
      names->tile_count
          ? names->tiles[names->tile_count - 1 - pick(g, pick(g, 2) ? 1 : names->tile_count)]
          : NULL;
  return tensor && tensor != other && !(in_sbuf && tensor->placement.space != MEMORY_SBUF) ? tensor
                                                                                           : NULL;
}

// Writes ROWS columns of a tile.
static void write_piece(Generator *g, const Names *names, const Tensor *to, IsaOperand piece) {
  Kernel *k = g->k;
  bool in_psum = to->placement.space == MEMORY_PSUM;
  Tensor *any = random_tile(g, names, to, false), *near = random_tile(g, names, to, true);
  int choice = pick(g, 8);
  if (in_psum && near && choice < 6)
    transpose(k, piece, random_part(g, names, near, ROWS));
  else if (any && near && choice < 2)
    subtract(k, ENGINE_VECTOR, piece, random_part(g, names, any, ROWS),
             random_part(g, names, near, ROWS));
  else if (any && choice < 4)
    negate(k, piece, random_part(g, names, any, ROWS));
  else if (any && choice == 5)
    subtract_from(k, piece, k->line, random_part(g, names, any, ROWS));
  else if (in_psum)
    fill(k, piece, scalar_from_double(DTYPE_F32, k->line));
  else if (near && choice == 4)
    dma(k, piece, random_part(g, names, near, ROWS));
  else
    dma(k, piece, random_part(g, names, random_array(g, names, false), ROWS));
}

static void define_tile(Generator *g, Names *names) {
  int pieces = pick(g, 2) ? 1 : 2 + pick(g, 3);
  Tensor *tensor = tile(g->k, pick(g, 5) ? MEMORY_SBUF : MEMORY_PSUM, ROWS, pieces * ROWS);
  Names inner = *names;
  const AffineExpr *column = NULL;
  if (pieces > 1)
    column = times(g->k, inner.axes[inner.depth++] = begin_loop(g->k, pieces), ROWS);
  write_piece(g, &inner, tensor, part(g->k, tensor, NULL, ROWS, column, number(g->k, ROWS)));
  if (pieces > 1)
    end(g->k);
  names->tiles[names->tile_count++] = tensor;
}

static void update_tile(Generator *g, Names *names) {
  Tensor *to = random_tile(g, names, NULL, false), *from = random_tile(g, names, to, true);
  if (!to)
    return;
  IsaOperand piece = random_part(g, names, to, ROWS);
  if (from)
    subtract(g->k, to->placement.space == MEMORY_SBUF && pick(g, 2) ? ENGINE_GPSIMD : ENGINE_VECTOR,
             piece, piece, random_part(g, names, from, ROWS));
  else
    write_piece(g, names, to, piece);
}

static void store(Generator *g, Names *names) {
  Kernel *k = g->k;
  Tensor *from = random_tile(g, names, NULL, true), *to = random_array(g, names, true);
  if (!from)
    return;
  if (pick(g, 4)) {
    dma(k, random_part(g, names, to, ROWS), random_part(g, names, from, ROWS));
    return;
  }
  const AffineExpr *width = number(k, to->shape.dims[1]);
  const AffineExpr *column = times(k, begin_loop(k, ceil_div(width->constant, ROWS)), ROWS);
  const AffineExpr *count =
      affine_min(k->context, number(k, ROWS), affine_sub(k->context, width, column));
  dma(k, part(k, to, random_index(g, names, ROWS, to->shape.dims[0] - ROWS), ROWS, column, count),
      part(k, from, NULL, ROWS, NULL, count));
  end(k);
}

static void generate_body(Generator *g, Names names);

static void generate_perfect_nest(Generator *g, Names names) {
  if (names.depth == MOST_DEPTH)
    return;
  names.axes[names.depth++] = begin_loop(g->k, 2 + pick(g, 2));
  generate_body(g, names);
  end(g->k);
}

static void generate_loop(Generator *g, Names *names) {
  Kernel *k = g->k;
  if (names->depth == MOST_DEPTH)
    return;
  const AffineExpr *lb = pick(g, 6) ? number(k, 0) : random_index(g, names, 1, 3);
  const AffineExpr *ub =
      pick(g, 4) ? number(k, 1 + pick(g, names->depth ? 5 : 12)) : random_index(g, names, 1, 6);
  Names inner = *names;
  inner.axes[inner.depth++] = begin_range(k, lb, ub, pick(g, 8) ? 1 : 2);
  (pick(g, 4) ? generate_body : generate_perfect_nest)(g, inner);
  end(k);
}

static void generate_sides(Generator *g, const Names *names, AffinePredicate predicate,
                           void (*generate)(Generator *, Names)) {
  Stmt *stmt = begin(g->k, STMT_BRANCH);
  stmt->branch.condition.predicate = predicate;
  generate(g, *names);
  g->k->block = &stmt->branch.on_false;
  if (pick(g, 2))
    generate(g, *names);
  end(g->k);
}

static void generate_branch(Generator *g, Names *names) {
  const AffineExpr *expr = affine_offset(g->k->context, random_index(g, names, 1, 12), -pick(g, 3));
  generate_sides(g, names, (AffinePredicate){times(g->k, expr, pick(g, 2) ? 1 : -1), !pick(g, 3)},
                 generate_body);
}

static Tensor *counter(Generator *g, int value) {
  Tensor *tensor = tile(g->k, MEMORY_SBUF, 1, 1);
  tensor->dtype = DTYPE_I32;
  fill(g->k, whole(g->k, tensor), scalar_from_int(DTYPE_I32, value));
  return tensor;
}

// A load or a negation at a column that a register gives.
static void define_through_register(Generator *g, Names *names) {
  Kernel *k = g->k;
  Tensor *near = pick(g, 2) ? random_tile(g, names, NULL, false) : NULL;
  Tensor *from = near ? near : random_array(g, names, false),
         *to = tile(k, MEMORY_SBUF, ROWS, ROWS);
  load_register(k, REGISTER_COUNT - 1,
                whole(k, counter(g, pick(g, from->shape.dims[1] - ROWS + 1))));
  const AffineExpr *column = affine_register(k->context, REGISTER_COUNT - 1);
  (near ? negate : dma)(k, whole(k, to), part(k, from, NULL, ROWS, column, number(k, ROWS)));
  names->tiles[names->tile_count++] = to;
}

static void generate_body(Generator *g, Names names) {
  static void (*const steps[])(Generator *, Names *) = {
      define_tile,   define_tile,   define_tile,     define_tile,
      update_tile,   update_tile,   store,           store,
      generate_loop, generate_loop, generate_branch, define_through_register};
  for (int count = 1 + pick(g, 8); count > 0 && g->budget > 0; count--, g->budget--)
    steps[pick(g, COUNT_OF(steps))](g, &names);
  store(g, &names);
}

static const AffineExpr *read_counter(Generator *g, const Tensor *tensor) {
  load_register(g->k, g->registers, whole(g->k, tensor));
  return affine_register(g->k->context, g->registers++);
}

static void generate_scopes(Generator *g, Names names);

static void generate_while(Generator *g, const Names *names) {
  Kernel *k = g->k;
  Tensor *left = counter(g, pick(g, 4));
  Stmt *stmt = begin(k, STMT_WHILE);
  stmt->repeat.expected_trips = -1;
  stmt->repeat.condition.predicate.expr = affine_offset(k->context, read_counter(g, left), -1);
  k->block = &stmt->repeat.body;
  subtract(k, ENGINE_VECTOR, whole(k, left), whole(k, left), whole(k, counter(g, 1)));
  generate_scopes(g, *names);
  end(k);
}

static void generate_copy(Generator *g, Names *names) {
  Tensor *from = random_array(g, names, false), *to = random_array(g, names, true);
  if (to == from || tensor_bytes(to) != tensor_bytes(from) ||
      to->shape.dims[0] != from->shape.dims[0] || pick(g, 2))
    to = names->arrays[names->array_count++] =
        hbm(g->k, TENSOR_INTERNAL, from->shape.dims[0], from->shape.dims[1]);
  begin(g->k, STMT_SCOPE);
  dma(g->k, whole(g->k, to), whole(g->k, from));
  end(g->k);
}

// A result that is written tile by tile, and so may stay in SBUF.
static void generate_result(Generator *g, Names *names) {
  Kernel *k = g->k;
  int blocks = 1 + pick(g, 2), pieces = 1 + pick(g, 3);
  Tensor *result = hbm(k, TENSOR_INTERNAL, blocks * ROWS, pieces * ROWS);
  Tensor *carrier = tile(k, MEMORY_SBUF, ROWS, ROWS);
  Names inner = *names;
  begin(k, STMT_SCOPE);
  const AffineExpr *row = inner.axes[inner.depth++] = begin_loop(k, blocks);
  const AffineExpr *column = inner.axes[inner.depth++] = begin_loop(k, pieces);
  define_tile(g, &inner);
  write_piece(g, &inner, carrier, whole(k, carrier));
  dma(k, part(k, result, times(k, row, ROWS), ROWS, times(k, column, ROWS), number(k, ROWS)),
      whole(k, carrier));
  end(k);
  end(k);
  end(k);
  names->arrays[names->array_count++] = result;
}

static void generate_scope(Generator *g, Names names, bool is_dynamic) {
  Kernel *k = g->k;
  begin(k, STMT_SCOPE);
  if (is_dynamic)
    names.axes[names.depth++] =
        begin_range(k, number(k, 0), read_counter(g, counter(g, pick(g, 7))), 1);
  else if (pick(g, 2))
    names.axes[names.depth++] = begin_loop(k, 2 + pick(g, 6));
  generate_body(g, names);
  if (names.depth)
    end(k);
  end(k);
}

static void generate_scopes(Generator *g, Names names) {
  for (int count = 1 + pick(g, 7); count > 0 && g->budget-- > 0; count--) {
    int choice = pick(g, 20);
    if (choice == 0)
      generate_while(g, &names);
    else if (choice == 1)
      generate_sides(g, &names, (AffinePredicate){read_counter(g, counter(g, pick(g, 2))), true},
                     generate_scopes);
    else if (choice < 4)
      (choice == 2 ? define_tile : update_tile)(g, &names);
    else if (choice < 11)
      (choice < 7 ? generate_copy : generate_result)(g, &names);
    else
      generate_scope(g, names, choice == 11);
  }
}

static void generate_program(Generator *g) {
  Kernel *k = g->k;
  Names names = {.arrays = {hbm(k, TENSOR_INPUT, HBM_ROWS, HBM_COLUMNS)}, .array_count = 3};
  for (int i = 1; i < names.array_count; i++) {
    names.arrays[i] = hbm(k, TENSOR_INTERNAL, HBM_ROWS, HBM_COLUMNS);
    dma(k, whole(k, names.arrays[i]), whole(k, names.arrays[0]));
  }
  generate_scopes(g, names);
  for (int i = 1; i < names.array_count; i++)
    dma(k, whole(k, hbm(k, TENSOR_OUTPUT, HBM_ROWS, HBM_COLUMNS)), whole(k, names.arrays[i]));
  if (pick(g, 2))
    PUSH(k->context, k->function->aliases,
         (TensorAlias){k->function->outputs.items[pick(g, 2)], names.arrays[0]});
}

Test(backend, random_programs_are_race_free_and_keep_their_values) {
  const char *seeds = getenv("TONGA_BACKEND_SEEDS");
  char *rest = NULL;
  long first = seeds ? strtol(seeds, &rest, 10) : 0, count = seeds ? strtol(rest, NULL, 10) : 600;
  long checked = 0;
  for (long seed = first; seed < first + count; seed++) {
    Generator g = {kernel_create(), (uint64_t)seed * 0x9E3779B97F4A7C15U};
    g.budget = 5 + pick(&g, 50);
    g.k->function->name = context_format(g.k->context, "seed %ld", seed);
    // A small SBUF makes tiles share addresses.
    g.k->target.sbuf_partition_bytes = 256 << pick(&g, 5);
    g.k->has_peepholes = seed % 3 == 0;
    generate_program(&g);
    checked += try_check(g.k, pick(&g, 6) ? 2 : 0);
    kernel_destroy(g.k);
  }
  cr_assert_gt(checked, count * 3 / 4);
}
