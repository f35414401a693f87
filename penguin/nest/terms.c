#include "penguin/nest/terms.h"

#include <math.h>

#include "penguin/nest/edit.h"

// Half of this is far enough below a shift for its exponential to be zero.
static const double HIDING_SCORE = -1000;
// A score closer than this to its type's largest value is taken to have overflowed.
static const double FINITE_SHARE = 0.99;
// Keeps the walks below linear, in graphs that share much.
enum { MOST_VISITS = 256 };

double node_constant(const Node *node) {
  return node->kind == NODE_CONSTANT ? scalar_to_double((Scalar){node->dtype, node->bits}) : NAN;
}

static bool is_wide_float(DType dtype) { return dtype_is_float(dtype) && dtype_bytes(dtype) >= 2; }

const Node *past_converts(const LoopNest *nest, const Node *node) {
  while (node_is_map(node, SCALAR_CONVERT) && is_wide_float(node->dtype) &&
         is_wide_float(nest_arg(nest, node, 0)->dtype))
    node = nest_arg(nest, node, 0);
  return node;
}

void nest_mark_sources(const LoopNest *nest, const Node *node, bool *is_source) {
  is_source[node - nest->nodes.items] = true;
  for (; node >= nest->nodes.items; node--)
    for (int i = 0; is_source[node - nest->nodes.items] && i < node->arg_count; i++)
      is_source[node->args[i]] = true;
}

bool nest_depends_on(const LoopNest *nest, const Node *node, const Node *source) {
  bool is_source[NEST_MAX_NODES] = {0};
  nest_mark_sources(nest, node, is_source);
  return is_source[source - nest->nodes.items];
}

static AxisSet folded_axes(const LoopNest *nest, const Node *node) {
  bool is_source[NEST_MAX_NODES] = {0};
  nest_mark_sources(nest, node, is_source);
  AxisSet along = 0;
  for (int i = 0; i < nest->nodes.count; i++)
    along |= is_source[i] ? nest->nodes.items[i].along : 0;
  return along;
}

bool nest_needs_folds(const LoopNest *nest, const Node *node) { return folded_axes(nest, node); }

bool match_exponential(const LoopNest *nest, const Node *node, ShiftedExp *found) {
  if (!node_is_map(node, SCALAR_EXP))
    return false;
  const Node *difference = past_converts(nest, nest_arg(nest, node, 0));
  if (!node_is_map(difference, SCALAR_SUBTRACT))
    return false;
  *found = (ShiftedExp){node, nest_arg(nest, difference, 0), nest_arg(nest, difference, 1)};
  return found->shift->axes != found->score->axes && !(found->shift->axes & ~found->score->axes);
}

bool is_shifted_by_peak(const LoopNest *nest, const ShiftedExp *exponential) {
  return node_is_fold(exponential->shift, SCALAR_MAXIMUM) &&
         nest_arg(nest, exponential->shift, 0) == exponential->score;
}

bool find_exponential(const LoopNest *nest, const Node *node, ShiftedExp *found) {
  bool is_source[NEST_MAX_NODES] = {0};
  const Node *nodes = nest->nodes.items;
  is_source[node - nodes] = true;
  for (const Node *at = node; at >= nodes; at--) {
    if (!is_source[at - nodes] || (at != node && at->kind != NODE_MAP))
      continue;
    if (match_exponential(nest, at, found))
      return true;
    for (int i = 0; i < at->arg_count; i++)
      is_source[at->args[i]] = true;
  }
  return false;
}

// A term as the exponential times other factors.
typedef struct Product {
  const LoopNest *nest;
  const ShiftedExp *exponential;
  double gain; // of the constant factors
  int unknowns;
} Product;

// Every other fold along the row, the maximum among them, needs a pass of its own.
static bool is_apart(const Product *product, const Node *node) {
  return !(folded_axes(product->nest, node) & product->exponential->shift->along);
}

static bool take_factors(Product *product, const Node *node) {
  const LoopNest *nest = product->nest;
  node = past_converts(nest, node);
  if (node == product->exponential->node)
    return true;
  if (node_is_map(node, SCALAR_SELECT))
    return is_apart(product, nest_arg(nest, node, 0)) &&
           node_constant(nest_arg(nest, node, 2)) == 0 &&
           take_factors(product, nest_arg(nest, node, 1));
  if (!node_is_map(node, SCALAR_MULTIPLY) && node->kind != NODE_CONTRACT)
    return false;
  int side = is_apart(product, nest_arg(nest, node, 0));
  const Node *factor = nest_arg(nest, node, !side), *rest = nest_arg(nest, node, side);
  if (factor->kind == NODE_CONSTANT)
    product->gain *= fabs(node_constant(factor));
  else // float32 sums any number of float16's values
    product->unknowns += factor->dtype != DTYPE_F16;
  return is_apart(product, factor) && past_converts(nest, rest)->kind == NODE_MAP &&
         take_factors(product, rest);
}

bool sum_follows_peak(const LoopNest *nest, const Node *sum, const ShiftedExp *exponential) {
  Product product = {nest, exponential, 1};
  if (!node_is_sum(sum) || sum->along != exponential->shift->along ||
      !is_apart(&product, exponential->score) ||
      !take_factors(&product, sum->kind == NODE_CONTRACT ? sum : nest_arg(nest, sum, 0)))
    return false;
  return product.unknowns <= 1 &&
         product.gain * (product.unknowns ? (double)nest_volume(nest, sum->along) : 1) <= 1;
}

void negate_margin(Access *margin) {
  Access negated = {.offset = -1};
  access_add_scaled(&negated, margin, -1);
  *margin = negated;
}

bool match_position_test(const LoopNest *nest, const Node *test, Access *margin) {
  if (test->kind != NODE_MAP || test->op < SCALAR_GREATER || test->op > SCALAR_LESS_EQUAL ||
      nest_arg(nest, test, 0)->kind != NODE_INDEX || node_constant(nest_arg(nest, test, 1)) != 0)
    return false;
  *margin = *nest_arg(nest, test, 0)->access;
  margin->offset -= test->op == SCALAR_GREATER || test->op == SCALAR_LESS_EQUAL;
  if (test->op == SCALAR_LESS || test->op == SCALAR_LESS_EQUAL)
    negate_margin(margin);
  return true;
}

bool find_limit(const LoopNest *nest, const Node *test, bool truth, Limit *limit) {
  if (node_is_map(test, SCALAR_XOR) && node_constant(nest_arg(nest, test, 1)) == 1)
    return find_limit(nest, nest_arg(nest, test, 0), !truth, limit);
  if (node_is_map(test, truth ? SCALAR_AND : SCALAR_OR))
    return find_limit(nest, nest_arg(nest, test, 0), truth, limit) ||
           find_limit(nest, nest_arg(nest, test, 1), truth, limit);
  if (test->kind != NODE_MAP || test->op < SCALAR_GREATER || test->op > SCALAR_LESS_EQUAL)
    return false;
  int side = (test->op >= SCALAR_LESS) != truth; // of the lesser operand
  bool is_strict = (test->op == SCALAR_LESS || test->op == SCALAR_GREATER) == truth;
  const Node *index = nest_arg(nest, test, side), *bound = nest_arg(nest, test, !side);
  if (index->kind != NODE_INDEX || bound->dtype != DTYPE_I32 || bound->kind == NODE_CONSTANT ||
      bound->kind == NODE_INDEX || nest_needs_folds(nest, bound))
    return false;
  *limit = (Limit){{.offset = -is_strict}, bound};
  access_add_scaled(&limit->margin, index->access, -1);
  return true;
}

// Of two constants, the lower is the fill.
static int kept_side(const LoopNest *nest, const Node *select) {
  double on_true = node_constant(nest_arg(nest, select, 1));
  double on_false = node_constant(nest_arg(nest, select, 2));
  return !isnan(on_true) && !(on_false <= on_true) ? 2 : 1;
}

bool match_position_mask(const LoopNest *nest, const Node *node, PositionMask *mask) {
  if (!node_is_map(node, SCALAR_SELECT) ||
      !match_position_test(nest, nest_arg(nest, node, 0), &mask->margin))
    return false;
  int side = kept_side(nest, node);
  if (side == 2)
    negate_margin(&mask->margin);
  mask->kept = nest_arg(nest, node, side);
  mask->fill = nest_arg(nest, node, 3 - side);
  return mask->fill->kind == NODE_CONSTANT;
}

typedef struct SupportSearch {
  const LoopNest *nest;
  Checks checks;
  int visits;
} SupportSearch;

static bool margins_equal(const Access *a, const Access *b) {
  Access difference = *a;
  access_add_scaled(&difference, b, -1);
  return !difference.offset && !access_axes(&difference);
}

int support_find_margin(const Support *support, const Access *margin) {
  for (int i = 0; i < support->count; i++)
    if (margins_equal(&support->margins[i], margin))
      return i;
  return -1;
}

int support_add_margin(Support *support, const Access *margin) {
  int found = support_find_margin(support, margin);
  if (found >= 0 || support->count == MOST_MARGINS)
    return found;
  support->margins[support->count] = *margin;
  return support->count++;
}

// Whether a bound that holds for one may be taken to hold for both.
static bool take_check(Support *support, const Node *shift, double least_shift) {
  if (!shift || (support->shift && support->shift != shift))
    return !shift;
  support->least_shift = support->shift ? fmax(support->least_shift, least_shift) : least_shift;
  support->shift = shift;
  return true;
}

Support support_common(const Support *a, const Support *b) {
  Support common = {.shift = a->shift, .least_shift = a->least_shift};
  for (int i = 0; i < a->count; i++)
    if (support_find_margin(b, &a->margins[i]) >= 0)
      support_add_margin(&common, &a->margins[i]);
  if (a->limit.bound == b->limit.bound && margins_equal(&a->limit.margin, &b->limit.margin))
    common.limit = a->limit;
  bool hides = common.count || common.limit.bound;
  return hides && take_check(&common, b->shift, b->least_shift) ? common : (Support){0};
}

// No finite value of the node is greater.
static double upper_bound(SupportSearch *search, const Node *node) {
  const LoopNest *nest = search->nest;
  node = past_converts(nest, node);
  if (node->kind == NODE_CONSTANT)
    return node_constant(node);
  double largest = node->dtype == DTYPE_F16 ? 0x1.ffcp15 : 0x1.fep127;
  if (node->kind != NODE_MAP || search->visits++ > MOST_VISITS)
    return FINITE_SHARE * largest;
  if (node->op == SCALAR_TANH)
    return 1;
  if (node->op == SCALAR_SELECT)
    return fmax(upper_bound(search, nest_arg(nest, node, 1)),
                upper_bound(search, nest_arg(nest, node, 2)));
  for (int side = 0; node->op == SCALAR_MULTIPLY && side < 2; side++)
    if (node_constant(nest_arg(nest, node, side)) > 0)
      return node_constant(nest_arg(nest, node, side)) *
             upper_bound(search, nest_arg(nest, node, !side));
  return FINITE_SHARE * largest;
}

// Whether some row has no position within the margin.
static bool empties_a_row(const LoopNest *nest, const Access *margin, AxisSet rows) {
  int64_t best = margin->offset;
  FOR_EACH_AXIS (axis, access_axes(margin)) {
    if ((margin->strides[axis] < 0) == has_axis(rows, axis))
      best += margin->strides[axis] * (nest->extents[axis] - 1);
  }
  return best < 0;
}

// Whether the scores depend on a test that is the same all along a row, as for padded queries.
static bool tests_whole_rows(const LoopNest *nest, const ShiftedExp *exponential) {
  FOR_EACH (node, nest->nodes) {
    if (node->dtype == DTYPE_BOOL && node->axes && !(node->axes & ~exponential->shift->axes) &&
        nest_depends_on(nest, exponential->score, node))
      return true;
  }
  return false;
}

// A score is at most scale * node + slack.
typedef struct ScorePart {
  const Node *node;
  double scale, slack;
} ScorePart;

static void add_hidden(SupportSearch *search, const ShiftedExp *exponential, ScorePart part,
                       Support *support) {
  const LoopNest *nest = search->nest;
  const Node *node = past_converts(nest, part.node), *shift = exponential->shift;
  if (node->kind != NODE_MAP || search->visits++ > MOST_VISITS)
    return;
  for (int side = 0; node->arg_count == 2 && side < 2; side++) {
    const Node *other = nest_arg(nest, node, !side);
    ScorePart inner = {nest_arg(nest, node, side), part.scale, part.slack};
    if (node->op == SCALAR_ADD)
      inner.slack += part.scale * upper_bound(search, other);
    else if (node->op == SCALAR_MULTIPLY && node_constant(other) > 0)
      inner.scale *= node_constant(other);
    else
      continue;
    add_hidden(search, exponential, inner, support);
  }
  if (node->op != SCALAR_SELECT)
    return;
  int side = kept_side(nest, node);
  double hidden = part.scale * node_constant(nest_arg(nest, node, 3 - side)) + part.slack;
  bool can_check =
      shift == search->checks.peak || (search->checks.of_loads && !nest_needs_folds(nest, shift));
  Support inner = *support;
  if (hidden != -INFINITY &&
      !(hidden <= HIDING_SCORE && can_check && take_check(&inner, shift, hidden / 2)))
    return;
  PositionMask mask;
  if (match_position_mask(nest, node, &mask) && !empties_a_row(nest, &mask.margin, shift->axes))
    support_add_margin(&inner, &mask.margin);
  // Rows that are hidden wholly would fail the check, and have the nest run twice.
  if (!inner.limit.bound && (hidden == -INFINITY || !tests_whole_rows(nest, exponential)))
    find_limit(nest, nest_arg(nest, node, 0), side == 1, &inner.limit);
  part.node = nest_arg(nest, node, side);
  add_hidden(search, exponential, part, &inner);
  if (inner.count > support->count || inner.limit.bound != support->limit.bound)
    *support = inner;
}

static void add_zeros(SupportSearch *search, const Node *node, Support *support);

// A sum or difference is zero where both of its operands are.
static void add_common_zeros(SupportSearch *search, const Node *node, Support *support) {
  Support sides[2] = {0};
  for (int side = 0; side < 2; side++)
    add_zeros(search, nest_arg(search->nest, node, side), &sides[side]);
  Support common = support_common(&sides[0], &sides[1]);
  for (int i = 0; i < common.count && take_check(support, common.shift, common.least_shift); i++)
    support_add_margin(support, &common.margins[i]);
}

static void add_zeros(SupportSearch *search, const Node *node, Support *support) {
  const LoopNest *nest = search->nest;
  ShiftedExp exponential;
  PositionMask mask;
  if (node->kind != NODE_MAP || !dtype_is_float(node->dtype) || search->visits++ > MOST_VISITS)
    return;
  if (match_exponential(nest, node, &exponential)) {
    add_hidden(search, &exponential, (ScorePart){exponential.score, 1}, support);
  } else if (node->op == SCALAR_SELECT) {
    int side = kept_side(nest, node);
    if (node_constant(nest_arg(nest, node, 3 - side)) != 0)
      return;
    if (match_position_mask(nest, node, &mask))
      support_add_margin(support, &mask.margin);
    add_zeros(search, nest_arg(nest, node, side), support);
  } else if (node->op == SCALAR_ADD || node->op == SCALAR_SUBTRACT) {
    add_common_zeros(search, node, support);
  } else if (node->op == SCALAR_MULTIPLY || node->op == SCALAR_CONVERT) {
    for (int i = 0; i < node->arg_count; i++)
      add_zeros(search, nest_arg(nest, node, i), support);
  }
}

Support nest_support(const LoopNest *nest, const Node *node, Checks checks) {
  SupportSearch search = {nest, checks};
  Support support = {0};
  if (!node_is_sum(node))
    add_zeros(&search, node, &support);
  for (int i = 0; node_is_sum(node) && i < node->arg_count; i++)
    add_zeros(&search, nest_arg(nest, node, i), &support);
  return support;
}

bool nest_has_limit(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    ShiftedExp exponential;
    if (match_exponential(nest, node, &exponential) && is_shifted_by_peak(nest, &exponential) &&
        nest_volume(nest, exponential.shift->along) >= LEAST_LIMITED_ROW &&
        nest_support(nest, node, (Checks){.peak = exponential.shift}).limit.bound)
      return true;
  }
  return false;
}

bool nest_hides_by_shift(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    ShiftedExp exponential;
    if (match_exponential(nest, node, &exponential) &&
        nest_support(nest, node, (Checks){true, exponential.shift}).shift)
      return true;
  }
  return false;
}

int nest_scored_axis(const LoopNest *nest, bool *is_rows_own) {
  FOR_EACH (node, nest->nodes) {
    ShiftedExp exponential;
    if (!node_is_sum(node) || !find_exponential(nest, node, &exponential) ||
        !nest_needs_folds(nest, exponential.score) || (node->along & nest_store(nest)->axes))
      continue;
    int longest = first_axis(node->along);
    FOR_EACH_AXIS (axis, node->along)
      longest = nest->extents[axis] > nest->extents[longest] ? axis : longest;
    *is_rows_own = !has_axis(exponential.shift->axes, longest);
    return longest;
  }
  return -1;
}
