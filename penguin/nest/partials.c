// A sum of (x - c)^2 or of exp(x - c) need not wait for c. Each piece of a row takes a pivot p of
// its own, and c corrects the pieces' sums afterwards:
//
//   sum (x - c)^2  = sum (x - p)^2 + (p - c) (2 sum (x - p) + n (p - c))     p is the piece's mean
//   sum exp(x - c) = exp(p - c) sum exp(x - p)                               p is its maximum
//
// Both hold for any p, so a pivot's own rounding costs no accuracy.
#include "penguin/nest/partials.h"

#include <float.h>
#include <math.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/spread.h"
#include "penguin/simplify/rewriter.h"

enum { SHORTEST_PIECE = 64, LONGEST_PIECE = 8192, NODES_PER_REDUCTION = 32 };

typedef struct Splitter {
  Context *context;
  const LoopNest *original;
  LoopNest *nest; // a copy, which grows
  AxisSet along, inner;
  const Node *reduction; // the one being split
  VECTOR(int) partials;  // the folds along `inner`
} Splitter;

static int push(Splitter *s, Node node) {
  node.location = s->reduction->location;
  return nest_push(s->context, s->nest, node);
}

static int number(Splitter *s, double value) {
  return push(s,
              (Node){NODE_CONSTANT, DTYPE_F32, .bits = scalar_from_double(DTYPE_F32, value).bits});
}

static int apply(Splitter *s, ScalarOp op, int a, int b) {
  DType dtype = scalar_op_result(op, s->nest->nodes.items[a].dtype);
  return push(s, (Node){NODE_MAP, dtype, op, 2, {a, b}});
}

static int apply_to(Splitter *s, ScalarOp op, int a) {
  return push(s, (Node){NODE_MAP, DTYPE_F32, op, 1, {a}});
}

static int partial(Splitter *s, ScalarOp op, int value) {
  FOR_EACH (known, s->partials) {
    if (s->nest->nodes.items[*known].op == op && s->nest->nodes.items[*known].args[0] == value)
      return *known;
  }
  Node fold = {NODE_REDUCE, s->reduction->dtype, op, 1, {value}, s->inner};
  fold.axes = nest_arg(s->original, s->reduction, 0)->axes & ~s->inner;
  int index = push(s, fold);
  PUSH(s->context, s->partials, index);
  return index;
}

// An infinite pivot would make NaN of a piece's finite elements.
static int clamped(Splitter *s, int pivot) {
  int below = apply(s, SCALAR_MINIMUM, pivot, number(s, FLT_MAX));
  return apply(s, SCALAR_MAXIMUM, below, number(s, -FLT_MAX));
}

static int piece_of_exponentials(Splitter *s, int x, int centre) {
  int pivot = clamped(s, partial(s, SCALAR_MAXIMUM, x));
  int sum = partial(s, SCALAR_ADD, apply_to(s, SCALAR_EXP, apply(s, SCALAR_SUBTRACT, x, pivot)));
  return apply(s, SCALAR_MULTIPLY, sum,
               apply_to(s, SCALAR_EXP, apply(s, SCALAR_SUBTRACT, pivot, centre)));
}

static int piece_of_squares(Splitter *s, int x, int centre) {
  double count = (double)nest_volume(s->nest, s->inner);
  int sum = partial(s, SCALAR_ADD, x);
  int pivot = clamped(s, apply(s, SCALAR_MULTIPLY, sum, number(s, 1 / count)));
  int offset = apply(s, SCALAR_SUBTRACT, x, pivot),
      shift = apply(s, SCALAR_SUBTRACT, pivot, centre);
  int residual = partial(s, SCALAR_ADD, offset);
  int squares = partial(s, SCALAR_ADD, apply(s, SCALAR_MULTIPLY, offset, offset));
  // Where finite elements' squares overflow, the residual must not take that back.
  int infinity = number(s, INFINITY);
  int is_finite = apply(s, SCALAR_LESS, apply_to(s, SCALAR_FLOAT_ABS, sum), infinity);
  int overflows = apply(s, SCALAR_AND, is_finite, apply(s, SCALAR_EQUAL, squares, infinity));
  int zero = number(s, 0), twice = apply(s, SCALAR_ADD, residual, residual);
  twice = push(s, (Node){NODE_MAP, DTYPE_F32, SCALAR_SELECT, 3, {overflows, zero, twice}});
  int slope = apply(s, SCALAR_ADD, twice, apply(s, SCALAR_MULTIPLY, shift, number(s, count)));
  int total = apply(s, SCALAR_ADD, squares, apply(s, SCALAR_MULTIPLY, shift, slope));
  return apply(s, SCALAR_MAXIMUM, total, zero);
}

static bool is_map(const Node *node, ScalarOp op) {
  return node->kind == NODE_MAP && node->op == op;
}

// The value of `result` if `sum` is `value`; no type if that does not settle it.
static Scalar value_given(const LoopNest *nest, int sum, double value, int result) {
  Scalar values[NEST_MAX_NODES] = {0};
  for (int i = 0; i <= result; i++) {
    const Node *node = &nest->nodes.items[i];
    Scalar args[NODE_MAX_ARGS] = {0};
    bool is_known = node->kind == NODE_MAP;
    for (int arg = 0; arg < node->arg_count; arg++)
      is_known &= (args[arg] = values[node->args[arg]]).dtype != DTYPE_NONE;
    if (i == sum || (is_map(node, SCALAR_ADD) && node->args[0] == sum && !is_known))
      values[i] = scalar_from_double(DTYPE_F32, value); // the rest of a row cannot make it finite
    else if (node->kind == NODE_CONSTANT)
      values[i] = (Scalar){node->dtype, node->bits};
    else if (is_known && node->op == SCALAR_SELECT)
      values[i] = args[args[0].bits ? 1 : 2];
    else if (is_known && !fold_scalars(node->op, args, node->dtype, &values[i]))
      values[i] = (Scalar){0};
  }
  return values[result];
}

// Rows that are not finite come out as written only if their centre is not finite either.
static bool is_like_mean(const Splitter *s, int x, int centre) {
  static const double PROBES[] = {INFINITY, -INFINITY, NAN};
  const LoopNest *nest = s->original;
  FOR_EACH (sum, nest->nodes) {
    if (sum->kind != NODE_REDUCE || sum->op != SCALAR_ADD || sum->args[0] != x ||
        sum->along != s->along)
      continue;
    for (int i = 0; i < COUNT_OF(PROBES); i++) {
      Scalar mean = value_given(nest, (int)(sum - nest->nodes.items), PROBES[i], centre);
      if (!mean.dtype ||
          (isnan(PROBES[i]) ? !isnan(scalar_to_double(mean)) : scalar_to_double(mean) != PROBES[i]))
        return false;
    }
    return true;
  }
  return false;
}

// What each piece adds to a sum that waits for another reduction, or -1.
static int corrected_piece(Splitter *s, const bool *waits) {
  const LoopNest *nest = s->original;
  const Node *term = nest_arg(nest, s->reduction, 0);
  bool is_square = is_map(term, SCALAR_MULTIPLY) && term->args[0] == term->args[1];
  if (s->reduction->op != SCALAR_ADD || term->dtype != DTYPE_F32 ||
      !(is_square || is_map(term, SCALAR_EXP)))
    return -1;
  const Node *offset = nest_arg(nest, term, 0);
  if (!is_map(offset, SCALAR_SUBTRACT) || waits[offset->args[0]] ||
      nest_arg(nest, offset, 0)->axes != offset->axes ||
      (nest_arg(nest, offset, 1)->axes & s->along))
    return -1;
  int x = offset->args[0], centre = offset->args[1];
  return !is_square                   ? piece_of_exponentials(s, x, centre)
         : is_like_mean(s, x, centre) ? piece_of_squares(s, x, centre)
                                      : -1;
}

// Returns whether all could be split, and one of them had to wait for another.
static bool split_reductions(Splitter *s) {
  const LoopNest *nest = s->original;
  bool waits[NEST_MAX_NODES] = {0}, has_gained = false;
  FOR_EACH (node, nest->nodes)
    waits[node - nest->nodes.items] = node->along & s->along;
  nest_mark_dependents(nest, waits);
  FOR_EACH (node, nest->nodes) {
    if (node->along != s->along)
      continue;
    s->reduction = node;
    bool rounds = dtype_is_float(node->dtype) && node->dtype != DTYPE_F32 &&
                  (node->op == SCALAR_ADD || node->op == SCALAR_MULTIPLY);
    int piece =
        waits[node->args[0]] ? corrected_piece(s, waits) : partial(s, node->op, node->args[0]);
    if (piece < 0 || rounds)
      return false;
    has_gained |= waits[node->args[0]];
    Node *outer = &s->nest->nodes.items[node - nest->nodes.items];
    outer->args[0] = piece;
    outer->along &= ~s->inner;
  }
  return has_gained;
}

static Access *access_for(const Splitter *s, Function *function, const Node *fold) {
  Shape shape = {1, {nest_volume(s->nest, fold->axes)}};
  Tensor *tensor = tensor_create(s->context, function, NULL, fold->dtype, &shape);
  Access *access = access_create(s->context, tensor, 0);
  FOR_EACH_AXIS (axis, fold->axes)
    access->strides[axis] = nest_volume(s->nest, fold->axes & ~(axis_bit(axis + 1) - 1));
  return access;
}

static TwoLevels separate(const Splitter *s, Function *function) {
  TwoLevels levels = {nest_clone(s->context, s->nest), s->nest};
  FOR_EACH_STORE (store, levels.pieces)
    nest_drop_store(store);
  FOR_EACH (index, s->partials) {
    Node *fold = &levels.rest->nodes.items[*index];
    Access *access = access_for(s, function, fold);
    nest_push(s->context, levels.pieces,
              (Node){NODE_STORE, fold->dtype, .arg_count = 1, .args = {*index},
                     .access = context_copy(s->context, access, 1, sizeof *access),
                     .location = fold->location});
    *fold = (Node){NODE_LOAD, fold->dtype, .access = access, .location = fold->location};
  }
  nest_tidy(s->context, levels.pieces, levels.pieces->nodes.count - 1);
  nest_tidy(s->context, levels.rest, s->original->nodes.count - 1);
  return levels;
}

TwoLevels nest_take_partials(Context *context, Function *function, const LoopNest *nest) {
  const LoopNest *spread = nest_spread_rows(context, nest);
  nest = spread ? spread : nest;
  AxisSet along = 0;
  FOR_EACH (node, nest->nodes) {
    if (node->along && node->kind != NODE_REDUCE)
      return (TwoLevels){0};
    along = nest_volume(nest, node->along) > nest_volume(nest, along) ? node->along : along;
  }
  AxisSet inner = axis_bit(nest_finest_axis(nest, along));
  int64_t length = nest_volume(nest, inner);
  if (along == inner || length < SHORTEST_PIECE || length > LONGEST_PIECE ||
      nest_tidied_size(nest) + NODES_PER_REDUCTION * nest_count(nest, NODE_REDUCE) > NEST_MAX_NODES)
    return (TwoLevels){0};
  Splitter splitter = {context, nest, nest_clone(context, nest), along, inner};
  return split_reductions(&splitter) ? separate(&splitter, function) : (TwoLevels){0};
}

double nest_two_level_cost(Context *context, const LoopNest *nest, const CompileOptions *options) {
  if (options->level < 2 || nest_count(nest, NODE_REDUCE) < 2)
    return INFINITY;
  TwoLevels levels = nest_take_partials(context, function_create(context, "trial"), nest);
  return !levels.pieces ? INFINITY
                        : nest_best_cost(context, levels.pieces, options) +
                              nest_best_cost(context, levels.rest, options);
}
