// A value that depends only on constants and on a few tests of position has a small truth table.
// Where just one of its cases differs, it is a mask: one value within some margins, and another
// outside. Every rewrite here keeps the bits.
#include "penguin/nest/masks.h"

#include "penguin/nest/edit.h"
#include "penguin/nest/terms.h"
#include "penguin/simplify/rewriter.h"

enum { CASES = 1 << MOST_MARGINS, MOST_CONJUNCTS = 8, LEAST_SPREAD = 64, MOST_MASK_MAPS = 10 };

// Bit i of a case tells whether margin i holds.
typedef struct TruthTable {
  bool is_known;
  uint64_t bits[CASES];
} TruthTable;

typedef struct Masks {
  Context *context;
  LoopNest *nest;
  Support tests;
  TruthTable *tables; // of the nodes that the nest began with
} Masks;

// The tests that matter, and how each must come out.
typedef struct Corner {
  unsigned tests, outcomes;
  uint64_t inside, outside;
} Corner;

static bool tabulate_test(Masks *masks, Access margin, TruthTable *table) {
  bool is_negated = margin.strides[last_axis(access_axes(&margin))] < 0;
  if (is_negated)
    negate_margin(&margin);
  int test = support_add_margin(&masks->tests, &margin);
  for (int c = 0; test >= 0 && c < CASES; c++)
    table->bits[c] = (c >> test & 1) != is_negated;
  return test >= 0;
}

static bool tabulate_map(const Masks *masks, const Node *node, TruthTable *table) {
  for (int c = 0; c < CASES; c++) {
    Scalar operands[NODE_MAX_ARGS] = {0}, result;
    for (int i = 0; i < node->arg_count; i++) {
      if (!masks->tables[node->args[i]].is_known)
        return false;
      operands[i] =
          (Scalar){nest_arg(masks->nest, node, i)->dtype, masks->tables[node->args[i]].bits[c]};
    }
    if (node->op == SCALAR_SELECT)
      result = operands[operands[0].bits ? 1 : 2];
    else if (!fold_scalars(node->op, operands, node->dtype, &result))
      return false;
    table->bits[c] = result.bits;
  }
  return true;
}

static void tabulate(Masks *masks, const Node *node, TruthTable *table) {
  Access margin;
  for (int c = 0; node->kind == NODE_CONSTANT && c < CASES; c++)
    table->bits[c] = node->bits;
  if (match_position_test(masks->nest, node, &margin))
    table->is_known = tabulate_test(masks, margin, table);
  else
    table->is_known =
        node->kind == NODE_MAP ? tabulate_map(masks, node, table) : node->kind == NODE_CONSTANT;
}

// Whether the table has the value `inside` in one corner, and one other value everywhere else.
static bool find_corner(const TruthTable *table, uint64_t inside, Corner *corner) {
  unsigned always = CASES - 1, ever = 0;
  for (unsigned c = 0; c < CASES; c++) {
    always &= table->bits[c] == inside ? c : ~0U;
    ever |= table->bits[c] == inside ? c : 0;
  }
  unsigned tests = ~(always ^ ever) & (CASES - 1);
  *corner = (Corner){tests, always, inside, table->bits[~always & (CASES - 1)]};
  for (unsigned c = 0; c < CASES; c++)
    if (table->bits[c] != ((c & tests) == always ? inside : corner->outside))
      return false;
  return tests && inside != corner->outside;
}

static int push_map(Masks *masks, const Node *like, ScalarOp op, int a, int b, int c) {
  return nest_push(masks->context, masks->nest,
                   (Node){NODE_MAP,
                          like->dtype,
                          op,
                          scalar_op_info(op)->operands,
                          {a, b, c},
                          .location = like->location});
}

static int push_constant(Masks *masks, DType dtype, uint64_t bits) {
  return nest_push(masks->context, masks->nest, (Node){NODE_CONSTANT, dtype, .bits = bits});
}

static int push_test(Masks *masks, const Node *like, int test, bool holds) {
  Access *margin = context_copy(masks->context, &masks->tests.margins[test], 1, sizeof *margin);
  if (!holds)
    negate_margin(margin);
  Node index = {NODE_INDEX, DTYPE_I32, .access = margin, .location = like->location};
  int position = nest_push(masks->context, masks->nest, index);
  return push_map(masks, &(Node){.dtype = DTYPE_BOOL, .location = like->location},
                  SCALAR_GREATER_EQUAL, position, push_constant(masks, DTYPE_I32, 0), 0);
}

static int push_masked(Masks *masks, const Node *like, const Corner *corner, int kept, int fill) {
  for (int test = 0; test < masks->tests.count; test++)
    if (corner->tests >> test & 1)
      kept = push_map(masks, like, SCALAR_SELECT,
                      push_test(masks, like, test, corner->outcomes >> test & 1), kept, fill);
  return kept;
}

static int restate_float(Masks *masks, const Node *node, const TruthTable *table) {
  Corner corner;
  for (int c = CASES - 1; c >= 0; c--)
    if (find_corner(table, table->bits[c], &corner))
      return push_masked(masks, node, &corner, push_constant(masks, node->dtype, corner.inside),
                         push_constant(masks, node->dtype, corner.outside));
  return -1;
}

// Conditions that must all have the given truth.
typedef struct Conjuncts {
  int count;
  struct Conjunct {
    int node;
    bool truth;
  } items[MOST_CONJUNCTS];
} Conjuncts;

// The bool of which a condition is a copy, if that has been through another type; else -1.
static int retyped_condition(const LoopNest *nest, const Node *node) {
  bool tests_number =
      node_is_map(node, SCALAR_CONVERT) ||
      (node_is_map(node, SCALAR_NOT_EQUAL) && node_constant(nest_arg(nest, node, 1)) == 0);
  const Node *number = tests_number ? nest_arg(nest, node, 0) : node;
  return tests_number && node_is_map(number, SCALAR_CONVERT) &&
                 nest_arg(nest, number, 0)->dtype == DTYPE_BOOL
             ? number->args[0]
             : -1;
}

static bool add_conjuncts(const Masks *masks, int index, bool truth, Conjuncts *all) {
  const LoopNest *nest = masks->nest;
  const Node *node = &nest->nodes.items[index];
  if (!masks->tables[index].is_known) {
    if (retyped_condition(nest, node) >= 0)
      return add_conjuncts(masks, retyped_condition(nest, node), truth, all);
    if (node_is_map(node, SCALAR_XOR) && node_constant(nest_arg(nest, node, 1)) == 1)
      return add_conjuncts(masks, node->args[0], !truth, all);
    if (node_is_map(node, truth ? SCALAR_AND : SCALAR_OR) ||
        (truth && node_is_map(node, SCALAR_SELECT) && node_constant(nest_arg(nest, node, 2)) == 0))
      return add_conjuncts(masks, node->args[0], truth, all) &&
             add_conjuncts(masks, node->args[1], truth, all);
  }
  if (all->count == MOST_CONJUNCTS)
    return false;
  all->items[all->count++] = (struct Conjunct){index, truth};
  return true;
}

// The tests of position go outermost, where they can spare all the rest.
static int restate_select(Masks *masks, const Node *select) {
  bool truth = nest_arg(masks->nest, select, 2)->kind == NODE_CONSTANT;
  int value = select->args[truth ? 1 : 2], fill = select->args[truth ? 2 : 1];
  Conjuncts all = {0};
  if (masks->nest->nodes.items[fill].kind != NODE_CONSTANT ||
      !add_conjuncts(masks, select->args[0], truth, &all))
    return -1;
  Corner corners[MOST_CONJUNCTS];
  int count = 0;
  for (const struct Conjunct *part = all.items; part < all.items + all.count; part++) {
    const TruthTable *table = &masks->tables[part->node];
    if (table->is_known && find_corner(table, part->truth, &corners[count]))
      count++;
    else
      value = push_map(masks, select, SCALAR_SELECT, part->node, part->truth ? value : fill,
                       part->truth ? fill : value);
  }
  for (int i = 0; i < count; i++)
    value = push_masked(masks, select, &corners[i], value, fill);
  return count ? value : -1;
}

// max(a, b) < c is a < c and b < c, as in a window of |row - column| < width.
static bool split_distance_tests(Context *context, LoopNest *nest) {
  int count = nest->nodes.count;
  for (int i = 0; i < count; i++) {
    Node test = nest->nodes.items[i];
    if (test.kind != NODE_MAP || test.op < SCALAR_GREATER || test.op > SCALAR_LESS_EQUAL)
      continue;
    Node greater = *nest_arg(nest, &test, 0), part = test;
    if (!node_is_map(&greater, SCALAR_MAXIMUM) || nest_arg(nest, &test, 1)->kind != NODE_CONSTANT ||
        nest_arg(nest, &greater, 0)->kind != NODE_INDEX ||
        nest_arg(nest, &greater, 1)->kind != NODE_INDEX)
      continue;
    test.op = test.op >= SCALAR_LESS ? SCALAR_AND : SCALAR_OR;
    for (int side = 0; side < 2; side++) {
      part.args[0] = greater.args[side];
      test.args[side] = nest_push(context, nest, part);
    }
    nest->nodes.items[i] = test;
  }
  return nest->nodes.count > count;
}

static int push_clamp(Context *context, LoopNest *nest, int value, ScalarOp op, int64_t limit) {
  int bound = nest_push(context, nest, (Node){NODE_CONSTANT, DTYPE_I64, .bits = (uint64_t)limit});
  return nest_push(context, nest,
                   (Node){NODE_MAP,
                          DTYPE_I64,
                          op,
                          2,
                          {value, bound},
                          .location = nest->nodes.items[value].location});
}

// A position compares with an int64 length as it does with the nearest int32.
static bool narrow_length_tests(Context *context, LoopNest *nest) {
  int count = nest->nodes.count;
  for (int i = 0; i < 2 * count && nest->nodes.count < NEST_MAX_NODES / 2; i++) {
    Node test = nest->nodes.items[i / 2];
    int side = i % 2;
    if (test.kind != NODE_MAP || !scalar_op_compares(test.op))
      continue;
    const Node *wide = nest_arg(nest, &test, side);
    if (wide->dtype != DTYPE_I64 || !node_is_map(wide, SCALAR_CONVERT) ||
        nest_arg(nest, wide, 0)->kind != NODE_INDEX ||
        !(wide->axes & ~nest_arg(nest, &test, !side)->axes))
      continue;
    Interval positions = access_range(nest, nest_arg(nest, wide, 0)->access);
    if (positions.low <= INT32_MIN || positions.high >= INT32_MAX)
      continue;
    test.args[side] = wide->args[0];
    int length = push_clamp(context, nest, test.args[!side], SCALAR_MAXIMUM, INT32_MIN);
    length = push_clamp(context, nest, length, SCALAR_MINIMUM, INT32_MAX);
    test.args[!side] = nest_push(
        context, nest,
        (Node){NODE_MAP, DTYPE_I32, SCALAR_CONVERT, 1, {length}, .location = test.location});
    nest->nodes.items[i / 2] = test;
  }
  return nest->nodes.count > count;
}

void nest_simplify_masks(Context *context, LoopNest *nest) {
  // One node may become a select, a test and its two operands for each margin of each conjunct.
  enum { MOST_ADDED = 4 * MOST_MARGINS * MOST_CONJUNCTS };
  int count = nest->nodes.count;
  if (!nest_count(nest, NODE_INDEX) || nest_tidied_size(nest) > NEST_MAX_NODES / 4)
    return;
  if (split_distance_tests(context, nest))
    nest_tidy(context, nest, count - 1);
  count = nest->nodes.count;
  if (narrow_length_tests(context, nest))
    nest_tidy(context, nest, count - 1);
  count = nest->nodes.count;
  LoopNest *result = nest_clone(context, nest);
  Masks masks = {context, result, .tables = NEW_ARRAY(context, TruthTable, count)};
  int *restated = NEW_ARRAY(context, int, count);
  bool has_changed = false;
  for (int i = 0; i < count; i++) {
    const Node *node = &nest->nodes.items[i];
    tabulate(&masks, node, &masks.tables[i]);
    restated[i] = -1;
    if (node->kind != NODE_MAP || !dtype_is_float(node->dtype) || dtype_is_fp8(node->dtype) ||
        result->nodes.count + MOST_ADDED > NEST_MAX_NODES / 2)
      continue;
    if (masks.tables[i].is_known)
      restated[i] = restate_float(&masks, node, &masks.tables[i]);
    else if (node->op == SCALAR_SELECT)
      restated[i] = restate_select(&masks, node);
    has_changed |= restated[i] >= 0;
  }
  for (int i = 0; i < count; i++)
    if (restated[i] >= 0)
      result->nodes.items[i] = result->nodes.items[restated[i]];
  if (has_changed) {
    *nest = *result;
    nest_tidy(context, nest, count - 1);
  }
}

bool nest_is_mask(const LoopNest *nest) {
  int64_t volume = nest_volume(nest, nest_store(nest)->axes);
  bool tests_position = false;
  int whole_loads = 0; // one of truths costs each user no more than loading the result would
  FOR_EACH (node, nest->nodes) {
    Access margin;
    bool is_whole =
        node->kind == NODE_LOAD && nest_volume(nest, node->axes) > volume / LEAST_SPREAD;
    if (node->along || (node->kind == NODE_MAP && node->op >= SCALAR_RECIPROCAL) ||
        (node->kind == NODE_LOAD && node->arg_count) ||
        (is_whole && (node->dtype != DTYPE_BOOL || whole_loads++)))
      return false;
    Limit limit;
    tests_position |=
        match_position_test(nest, node, &margin) ||
        ((find_limit(nest, node, true, &limit) || find_limit(nest, node, false, &limit)) &&
         nest_volume(nest, access_axes(&limit.margin)) >= LEAST_LIMITED_ROW);
  }
  const Node *value = nest_arg(nest, nest_store(nest), 0);
  bool is_truth = value->dtype == DTYPE_BOOL || (node_is_map(value, SCALAR_CONVERT) &&
                                                 nest_arg(nest, value, 0)->dtype == DTYPE_BOOL);
  return tests_position && (is_truth || node_is_map(value, SCALAR_SELECT)) &&
         nest_count(nest, NODE_MAP) <= MOST_MASK_MAPS;
}
