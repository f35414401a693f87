#include "support/affine.h"

#include <inttypes.h>

#include "support/numeric.h"

// Ranges saturate here, so that expressions read from a file cannot overflow them.
static const int64_t UNBOUNDED = INT64_C(1) << 61;

static int64_t saturate(__int128 value) {
  return value > UNBOUNDED ? UNBOUNDED : value < -UNBOUNDED ? -UNBOUNDED : (int64_t)value;
}

static int64_t multiply_add(int64_t sum, int64_t a, int64_t b) {
  return saturate((__int128)a * b + sum);
}

static Interval axis_range(const AffineAxis *axis) {
  int64_t low = axis->lb->range.low, high = max64(low, axis->ub->range.high - 1);
  if (affine_is_constant(axis->lb) && axis->stride > 1)
    high -= (high - low) % axis->stride;
  return (Interval){low, high};
}

Interval affine_term_range(const AffineTerm *term) {
  if (term->kind == TERM_AXIS)
    return axis_range(term->axis);
  if (term->kind == TERM_REGISTER)
    return (Interval){INT32_MIN, INT32_MAX};
  Interval left = term->left->range;
  if (term->kind == TERM_FLOOR_DIV)
    return (Interval){floor_div(left.low, term->divisor), floor_div(left.high, term->divisor)};
  if (term->kind == TERM_MODULO)
    return (Interval){0, term->divisor - 1};
  int64_t (*pick)(int64_t, int64_t) = term->kind == TERM_MIN ? min64 : max64;
  return (Interval){pick(left.low, term->right->range.low),
                    pick(left.high, term->right->range.high)};
}

static AffineExpr *allocate(Context *context, int64_t constant, int terms) {
  AffineExpr *expr = context_alloc(context, 1, sizeof *expr + terms * sizeof(AffineTerm));
  expr->constant = saturate(constant);
  return expr;
}

static Interval add_term_range(Interval sum, const AffineTerm *term) {
  Interval range = affine_term_range(term);
  int64_t scale = term->coefficient;
  return (Interval){multiply_add(sum.low, scale, scale > 0 ? range.low : range.high),
                    multiply_add(sum.high, scale, scale > 0 ? range.high : range.low)};
}

static const AffineExpr *finish(AffineExpr *expr) {
  Interval sum = {expr->constant, expr->constant};
  for (int i = 0; i < expr->term_count; i++) {
    sum = add_term_range(sum, &expr->terms[i]);
    expr->uses_registers |=
        expr->terms[i].kind != TERM_AXIS && affine_term_registers(&expr->terms[i]);
  }
  expr->range = sum;
  return expr;
}

static const AffineExpr *single_term(Context *context, AffineTerm term) {
  AffineExpr *expr = allocate(context, 0, 1);
  term.coefficient = 1;
  expr->terms[expr->term_count++] = term;
  return finish(expr);
}

// Most expressions are small numbers. Sharing these keeps a program's operands in the cache.
static const union {
  AffineExpr expr;
} SMALL_NUMBERS[] = {
#define NUMBER(n)                                                                                  \
  {                                                                                                \
    {                                                                                              \
      n, { n, n }                                                                                  \
    }                                                                                              \
  }
#define NUMBERS_4(n) NUMBER(n), NUMBER((n) + 1), NUMBER((n) + 2), NUMBER((n) + 3)
#define NUMBERS_16(n) NUMBERS_4(n), NUMBERS_4((n) + 4), NUMBERS_4((n) + 8), NUMBERS_4((n) + 12)
#define NUMBERS_64(n)                                                                              \
  NUMBERS_16(n), NUMBERS_16((n) + 16), NUMBERS_16((n) + 32), NUMBERS_16((n) + 48)
#define NUMBERS_256(n)                                                                             \
  NUMBERS_64(n), NUMBERS_64((n) + 64), NUMBERS_64((n) + 128), NUMBERS_64((n) + 192)
    NUMBERS_256(0), NUMBERS_256(256), NUMBER(512)};

const AffineExpr *affine_constant(Context *context, int64_t value) {
  if (value >= 0 && value < COUNT_OF(SMALL_NUMBERS))
    return &SMALL_NUMBERS[value].expr;
  return finish(allocate(context, value, 0));
}

const AffineExpr *affine_axis(Context *context, const AffineAxis *axis) {
  return single_term(context, (AffineTerm){.kind = TERM_AXIS, .axis = axis});
}

const AffineExpr *affine_register(Context *context, int reg) {
  return single_term(context, (AffineTerm){.kind = TERM_REGISTER, .reg = reg});
}

static int compare_integers(int64_t a, int64_t b) { return (a > b) - (a < b); }
static int compare_exprs(const AffineExpr *a, const AffineExpr *b);

// Orders terms without regard to their coefficients.
static int compare_terms(const AffineTerm *a, const AffineTerm *b) {
  if (a->kind != b->kind)
    return compare_integers(a->kind, b->kind);
  if (a->kind == TERM_AXIS)
    return compare_integers(a->axis->id, b->axis->id);
  if (a->kind == TERM_REGISTER)
    return compare_integers(a->reg, b->reg);
  int order = compare_exprs(a->left, b->left);
  if (order)
    return order;
  return a->kind >= TERM_MIN ? compare_exprs(a->right, b->right)
                             : compare_integers(a->divisor, b->divisor);
}

static int compare_exprs(const AffineExpr *a, const AffineExpr *b) {
  if (a == b)
    return 0;
  int order = compare_integers(a->term_count, b->term_count);
  for (int i = 0; !order && i < a->term_count; i++) {
    order = compare_terms(&a->terms[i], &b->terms[i]);
    if (!order)
      order = compare_integers(a->terms[i].coefficient, b->terms[i].coefficient);
  }
  return order ? order : compare_integers(a->constant, b->constant);
}

bool affine_terms_match(const AffineTerm *a, const AffineTerm *b) { return !compare_terms(a, b); }

bool affine_equal(const AffineExpr *a, const AffineExpr *b) { return !compare_exprs(a, b); }

const AffineExpr *affine_add_scaled(Context *context, const AffineExpr *a, const AffineExpr *b,
                                    int64_t scale) {
  if (!scale || (affine_is_constant(b) && !b->constant))
    return a;
  if (affine_is_constant(a) && affine_is_constant(b))
    return affine_constant(context, multiply_add(a->constant, b->constant, scale));
  if (scale == 1 && affine_is_constant(a))
    return affine_offset(context, b, a->constant);
  AffineExpr *sum = allocate(context, multiply_add(a->constant, b->constant, scale),
                             a->term_count + b->term_count);
  for (int i = 0, j = 0; i < a->term_count || j < b->term_count;) {
    int order = i == a->term_count   ? 1
                : j == b->term_count ? -1
                                     : compare_terms(&a->terms[i], &b->terms[j]);
    AffineTerm term = order <= 0 ? a->terms[i] : b->terms[j];
    term.coefficient = order <= 0 ? a->terms[i++].coefficient : 0;
    if (order >= 0)
      term.coefficient = multiply_add(term.coefficient, b->terms[j++].coefficient, scale);
    if (term.coefficient)
      sum->terms[sum->term_count++] = term;
  }
  return finish(sum);
}

const AffineExpr *affine_add(Context *context, const AffineExpr *a, const AffineExpr *b) {
  return affine_add_scaled(context, a, b, 1);
}

const AffineExpr *affine_sub(Context *context, const AffineExpr *a, const AffineExpr *b) {
  return affine_add_scaled(context, a, b, -1);
}

const AffineExpr *affine_offset(Context *context, const AffineExpr *a, int64_t offset) {
  if (!offset)
    return a;
  int64_t constant = multiply_add(a->constant, saturate(offset), 1);
  if (affine_is_constant(a))
    return affine_constant(context, constant);
  AffineExpr *sum = allocate(context, constant, a->term_count);
  for (; sum->term_count < a->term_count; sum->term_count++)
    sum->terms[sum->term_count] = a->terms[sum->term_count];
  return finish(sum);
}

const AffineExpr *affine_scale(Context *context, const AffineExpr *a, int64_t scale) {
  return scale == 1 ? a : affine_add_scaled(context, affine_constant(context, 0), a, scale);
}

// expr = quotient * divisor + rest, with as much as is plain to see in the quotient.
typedef struct Division {
  const AffineExpr *expr;
  int64_t divisor;
  int64_t quotient_constant, rest_constant;
  int rest_terms;
  bool is_exact; // whether the rest is always in [0, divisor)
} Division;

static Division divide(const AffineExpr *expr, int64_t divisor) {
  Division parts = {expr, divisor, floor_div(expr->constant, divisor),
                    floor_mod(expr->constant, divisor)};
  Interval range = {parts.rest_constant, parts.rest_constant};
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++) {
    if (term->coefficient % divisor) {
      range = add_term_range(range, term);
      parts.rest_terms++;
    }
  }
  int64_t period = floor_div(range.low, divisor);
  parts.is_exact = period == floor_div(range.high, divisor);
  if (parts.is_exact) {
    parts.quotient_constant = multiply_add(parts.quotient_constant, period, 1);
    parts.rest_constant = multiply_add(parts.rest_constant, -period, divisor);
  }
  return parts;
}

static const AffineExpr *part_of(Context *context, const Division *parts, bool is_rest) {
  const AffineExpr *expr = parts->expr;
  int64_t constant = is_rest ? parts->rest_constant : parts->quotient_constant;
  int count = is_rest ? parts->rest_terms : expr->term_count - parts->rest_terms;
  if (!count)
    return affine_constant(context, constant);
  if (is_rest && count == expr->term_count && constant == expr->constant)
    return expr;
  AffineExpr *part = allocate(context, constant, count);
  for (int i = 0; i < expr->term_count; i++) {
    AffineTerm term = expr->terms[i];
    if ((term.coefficient % parts->divisor != 0) != is_rest)
      continue;
    term.coefficient /= is_rest ? 1 : parts->divisor;
    part->terms[part->term_count++] = term;
  }
  return finish(part);
}

const AffineExpr *affine_floor_div(Context *context, const AffineExpr *a, int64_t divisor) {
  if (divisor == 1)
    return a;
  Division parts = divide(a, divisor);
  const AffineExpr *quotient = part_of(context, &parts, false);
  if (parts.is_exact)
    return quotient;
  AffineTerm term = {TERM_FLOOR_DIV, .left = part_of(context, &parts, true), .divisor = divisor};
  return affine_add(context, quotient, single_term(context, term));
}

const AffineExpr *affine_modulo(Context *context, const AffineExpr *a, int64_t divisor) {
  Division parts = divide(a, divisor);
  const AffineExpr *rest = part_of(context, &parts, true);
  if (parts.is_exact)
    return rest;
  return single_term(context, (AffineTerm){TERM_MODULO, .left = rest, .divisor = divisor});
}

Interval affine_difference_range(Context *context, const AffineExpr *a, const AffineExpr *b) {
  PoolMark mark = context_mark(context);
  Interval range = affine_sub(context, a, b)->range;
  context_rewind(context, mark);
  return range;
}

static const AffineExpr *extremum(Context *context, AffineTermKind kind, const AffineExpr *a,
                                  const AffineExpr *b) {
  Interval difference = affine_difference_range(context, a, b);
  if (difference.high <= 0)
    return kind == TERM_MIN ? a : b;
  if (difference.low >= 0)
    return kind == TERM_MIN ? b : a;
  bool in_order = compare_exprs(a, b) < 0;
  return single_term(
      context, (AffineTerm){.kind = kind, .left = in_order ? a : b, .right = in_order ? b : a});
}

const AffineExpr *affine_min(Context *context, const AffineExpr *a, const AffineExpr *b) {
  return extremum(context, TERM_MIN, a, b);
}

const AffineExpr *affine_max(Context *context, const AffineExpr *a, const AffineExpr *b) {
  return extremum(context, TERM_MAX, a, b);
}

typedef const AffineExpr *Replacement(const AffineAxis *, void *);

static const AffineExpr *map_term(Context *context, const AffineTerm *term,
                                  Replacement *replacement, void *data) {
  if (term->kind <= TERM_REGISTER) {
    const AffineExpr *value = term->kind == TERM_AXIS ? replacement(term->axis, data) : NULL;
    return value ? value : single_term(context, *term);
  }
  const AffineExpr *left = affine_map_axes(context, term->left, replacement, data);
  if (term->kind == TERM_FLOOR_DIV)
    return affine_floor_div(context, left, term->divisor);
  if (term->kind == TERM_MODULO)
    return affine_modulo(context, left, term->divisor);
  return extremum(context, term->kind, left,
                  affine_map_axes(context, term->right, replacement, data));
}

const AffineExpr *affine_map_axes(Context *context, const AffineExpr *expr,
                                  Replacement *replacement, void *data) {
  if (affine_is_constant(expr))
    return expr;
  const AffineExpr *sum = affine_constant(context, expr->constant);
  for (int i = 0; i < expr->term_count; i++)
    sum = affine_add_scaled(context, sum, map_term(context, &expr->terms[i], replacement, data),
                            expr->terms[i].coefficient);
  return sum;
}

const AffineExpr *affine_rename_axes(Context *context, const AffineExpr *expr,
                                     const AffineAxis *(*rename)(const AffineAxis *, void *),
                                     void *data) {
  if (affine_is_constant(expr))
    return expr;
  AffineExpr *copy =
      context_copy(context, expr, 1, sizeof *expr + expr->term_count * sizeof(AffineTerm));
  for (AffineTerm *term = copy->terms; term < copy->terms + copy->term_count; term++) {
    if (term->kind == TERM_AXIS)
      term->axis = rename(term->axis, data);
    if (term->kind > TERM_REGISTER)
      term->left = affine_rename_axes(context, term->left, rename, data);
    if (term->kind >= TERM_MIN)
      term->right = affine_rename_axes(context, term->right, rename, data);
  }
  return copy;
}

bool affine_uses_axis(const AffineExpr *expr, const AffineAxis *axis) {
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++)
    if (term->kind == TERM_AXIS ? term->axis->id == axis->id : affine_inside_uses_axis(term, axis))
      return true;
  return false;
}

bool affine_inside_uses_axis(const AffineTerm *term, const AffineAxis *axis) {
  return term->kind > TERM_REGISTER &&
         (affine_uses_axis(term->left, axis) ||
          (term->kind >= TERM_MIN && affine_uses_axis(term->right, axis)));
}

uint64_t affine_term_registers(const AffineTerm *term) {
  if (term->kind <= TERM_REGISTER) // a number out of range is for the verifiers to refuse
    return term->kind == TERM_REGISTER ? UINT64_C(1) << (unsigned)term->reg % 64 : 0;
  return affine_registers(term->left) |
         (term->kind >= TERM_MIN ? affine_registers(term->right) : 0);
}

uint64_t affine_registers(const AffineExpr *expr) {
  uint64_t mask = 0;
  for (int i = 0; expr->uses_registers && i < expr->term_count; i++)
    mask |= affine_term_registers(&expr->terms[i]);
  return mask;
}

// The simulator's inner loop: divisors are mostly powers of two.
static int64_t evaluate_compound(const AffineTerm *term, const AffineValues *values) {
  if (term->kind == TERM_REGISTER)
    return values->registers[term->reg];
  int64_t left = affine_evaluate(term->left, values);
  if (term->kind >= TERM_MIN)
    return (term->kind == TERM_MIN ? min64 : max64)(left, affine_evaluate(term->right, values));
  int64_t divisor = term->divisor;
  if (divisor & (divisor - 1))
    return term->kind == TERM_MODULO ? floor_mod(left, divisor) : floor_div(left, divisor);
  return term->kind == TERM_MODULO ? left & (divisor - 1) : left >> __builtin_ctzll(divisor);
}

int64_t affine_evaluate(const AffineExpr *expr, const AffineValues *values) {
  __int128 sum = expr->constant;
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++) {
    int64_t value =
        term->kind == TERM_AXIS ? values->axes[term->axis->id] : evaluate_compound(term, values);
    int64_t product = 0;
    if (__builtin_mul_overflow(term->coefficient, value, &product))
      product = multiply_add(0, term->coefficient, value);
    sum += product;
  }
  return saturate(sum);
}

static void print_term(Text *text, const AffineTerm *term) {
  if (term->kind == TERM_AXIS) {
    text_puts(text, term->axis->name);
  } else if (term->kind == TERM_REGISTER) {
    text_printf(text, "r%d", term->reg);
  } else if (term->kind >= TERM_MIN) {
    text_puts(text, term->kind == TERM_MIN ? "min(" : "max(");
    affine_print(text, term->left);
    text_puts(text, ", ");
    affine_print(text, term->right);
    text_puts(text, ")");
  } else {
    bool is_sum = term->left->term_count > 1 || term->left->constant;
    text_puts(text, is_sum ? "((" : "(");
    affine_print(text, term->left);
    text_printf(text, "%s %s %" PRId64 ")", is_sum ? ")" : "",
                term->kind == TERM_FLOOR_DIV ? "//" : "%", term->divisor);
  }
}

static const char *sign_of(int64_t value, bool is_first) {
  return is_first ? (value < 0 ? "-" : "") : (value < 0 ? " - " : " + ");
}

void affine_print(Text *text, const AffineExpr *expr) {
  for (int i = 0; i < expr->term_count; i++) {
    int64_t coefficient = expr->terms[i].coefficient;
    text_puts(text, sign_of(coefficient, i == 0));
    if (abs64(coefficient) != 1)
      text_printf(text, "%" PRId64 "*", abs64(coefficient));
    print_term(text, &expr->terms[i]);
  }
  if (expr->constant || !expr->term_count)
    text_printf(text, "%s%" PRId64, sign_of(expr->constant, !expr->term_count),
                abs64(expr->constant));
}
