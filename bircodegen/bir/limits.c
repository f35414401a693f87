#include "bircodegen/bir/limits.h"

#include <math.h>

#include "bircodegen/bir/errors.h"

enum { MAX_COUNT = UINT16_MAX, MAX_TILE_ELEMENTS = 1 << 16 };

// Doubles cannot overflow, and are exact for every size that passes.
typedef struct Extremes {
  double low, high;
} Extremes;

typedef struct Limits {
  const BirCheck *check;
  const IsaInstruction *isa;
  bool is_proved;
} Limits;

const char *bir_describe(Context *context, const BirStmt *stmt) {
  if (stmt->kind != BIR_INSTRUCTION)
    return context_format(context, "I-%d (%s)", stmt->id,
                          stmt->kind == BIR_BRANCH ? "branch" : "loop");
  const IsaInstruction *isa = &stmt->instruction.isa;
  const char *opcode = enum_name(&OPCODE_NAMES, (int)isa->opcode);
  const char *engine = enum_name(&ENGINE_TITLES, (int)isa->engine);
  if (!opcode || !engine)
    return context_format(context, "I-%d", stmt->id);
  if (isa->engine == ENGINE_DMA)
    return context_format(context, "I-%d (%s on queue %d)", stmt->id, opcode, isa->queue);
  return context_format(context, "I-%d (%s on %s)", stmt->id, opcode, engine);
}

const char *bir_operand_name(const IsaInstruction *isa, const AccessPattern *access) {
  const OpcodeInfo *info = opcode_info(isa->opcode);
  for (int i = 0; i < isa->in_count; i++)
    if (access == isa_input(isa, i))
      return info->ins[info->is_variadic ? 0 : i].name;
  return info->outs[info->is_variadic || access == isa_output(isa, 0) ? 0 : 1].name;
}

void bir_fail(const BirCheck *check, const char *code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = context_vformat(check->context, format, arguments);
  va_end(arguments);
  fail(check->context, check->stmt->location, code, "%s: %s",
       bir_describe(check->context, check->stmt), message);
}

static Extremes exactly(double value) { return (Extremes){value, value}; }

static Extremes span_of(const Limits *limits, const AffineExpr *expr) {
  if (!expr)
    return exactly(0);
  if (limits->check->values && !affine_is_constant(expr))
    return exactly((double)affine_evaluate(expr, limits->check->values));
  return (Extremes){(double)expr->range.low, (double)expr->range.high};
}

bool bir_is_empty(const BirCheck *check) {
  const IsaInstruction *isa = &check->stmt->instruction.isa;
  Limits limits = {check, isa};
  FOR_EACH_ACCESS (access, i, isa)
    for (int d = 0; d < access->rank; d++)
      if (span_of(&limits, access->dims[d].count).high <= 0)
        return true;
  return false;
}

// An instruction with an empty operand does nothing, so only positive counts matter.
static Extremes count_of(const Limits *limits, const AccessPattern *access, int dim) {
  Extremes count = span_of(limits, access->dims[dim].count);
  return (Extremes){count.low < 1 ? 1 : count.low, count.high < 1 ? 1 : count.high};
}

static Extremes product_of(const Limits *limits, const AccessPattern *access, int first, int end) {
  Extremes product = exactly(1);
  for (int d = first; d < end; d++) {
    Extremes count = count_of(limits, access, d);
    product = (Extremes){product.low * count.low, product.high * count.high};
  }
  return product;
}

static Extremes partitions_of(const Limits *limits, const AccessPattern *access) {
  return count_of(limits, access, 0);
}

static Extremes elements_of(const Limits *limits, const AccessPattern *access) {
  return product_of(limits, access, 1, access->rank);
}

static Extremes total_of(const Limits *limits, const AccessPattern *access) {
  return product_of(limits, access, 0, access->rank);
}

static const BirAllocation *allocation_of(const Limits *limits, const AccessPattern *access) {
  return &limits->check->module->allocations.items[access->tensor];
}

static bool exceeds(Limits *limits, Extremes value, double most) {
  limits->is_proved &= value.high <= most;
  return value.low > most;
}

static void at_most(Limits *limits, const AccessPattern *access, const char *what, Extremes value,
                    double most) {
  if (exceeds(limits, value, most))
    bir_fail(limits->check, NCC_BIR_LIMIT, "%s has %.0f %s, and the limit is %.0f; split the tile",
             bir_operand_name(limits->isa, access), value.low, what, most);
}

static void same(Limits *limits, const AccessPattern *access, const char *what, Extremes value,
                 const char *other, Extremes expected) {
  limits->is_proved &= value.low == value.high && expected.low == expected.high;
  if (value.low > expected.high || value.high < expected.low)
    bir_fail(limits->check, NCC_BIR_SHAPE, "%s has %.0f %s, but must have %.0f%s%s",
             bir_operand_name(limits->isa, access), value.low, what, expected.low,
             other ? " to match " : "", other ? other : "");
}

static void has_shape(Limits *limits, const AccessPattern *access, Extremes partitions,
                      Extremes elements, const char *other) {
  same(limits, access, "partitions", partitions_of(limits, access), other, partitions);
  same(limits, access, "elements per partition", elements_of(limits, access), other, elements);
}

static void check_operand_size(Limits *limits, const AccessPattern *access, SlotShape shape) {
  const Target *target = limits->check->target;
  MemorySpace space = allocation_of(limits, access)->space;
  if (space == MEMORY_HBM) {
    at_most(limits, access, "elements", total_of(limits, access), (double)target->hbm_bytes);
    return;
  }
  Extremes elements = elements_of(limits, access);
  at_most(limits, access, "partitions", partitions_of(limits, access), PARTITIONS);
  if (limits->isa->engine == ENGINE_DMA) {
    at_most(limits, access, "elements per partition", elements, (double)target->hbm_bytes);
    return;
  }
  for (int d = 1; d < access->rank; d++)
    at_most(limits, access, "elements in one dimension", count_of(limits, access, d), MAX_COUNT);
  if (space == MEMORY_PSUM && limits->isa->engine != ENGINE_TENSOR)
    at_most(limits, access, "elements per partition in PSUM", elements,
            (double)target_capacity(target, MEMORY_PSUM) / sizeof(float));
  at_most(limits, access, "elements per partition", elements, MAX_TILE_ELEMENTS);
  const AccessPattern *dst = isa_output(limits->isa, 0);
  if (shape == SHAPE_TILE && access != dst)
    has_shape(limits, access, partitions_of(limits, dst), elements_of(limits, dst), "dst");
  if (shape == SHAPE_COLUMN)
    has_shape(limits, access, partitions_of(limits, dst), exactly(1), "a column of dst");
}

static double matmul_psum_bytes(const Target *target) {
  return (double)(target->matmul_psum_banks * target->psum_bank_bytes);
}

static Extremes scaled(Extremes span, double factor) {
  return (Extremes){span.low * factor, span.high * factor};
}

static void multiple_of(Limits *limits, const AccessPattern *access, const char *what,
                        Extremes value, int unit) {
  limits->is_proved &= value.low == value.high || unit == 1;
  if (value.low == value.high && fmod(value.low, unit) != 0)
    bir_fail(limits->check, NCC_BIR_LIMIT, "%s has %.0f %s, but must have a multiple of %d",
             bir_operand_name(limits->isa, access), value.low, what, unit);
}

static void at_least(Limits *limits, const AccessPattern *access, const char *what, Extremes value,
                     Extremes least) {
  if (exceeds(limits, (Extremes){least.low - value.high, least.high - value.low}, 0))
    bir_fail(limits->check, NCC_BIR_SHAPE, "%s has %.0f %s, but needs at least %.0f",
             bir_operand_name(limits->isa, access), value.high, what, ceil(least.low));
}

// The operand that a quantity measures; NULL if there is none.
static const AccessPattern *measured(const IsaInstruction *isa, const Quantity *quantity) {
  if (quantity->measure == MEASURE_ONE || quantity->measure == MEASURE_ATTRIBUTE)
    return NULL;
  return quantity->index < ISA_MAX_INS ? isa_input(isa, quantity->index)
                                       : isa_output(isa, quantity->index - ISA_MAX_INS);
}

// False if it measures an absent operand.
static bool measure(const Limits *limits, const Quantity *quantity, Extremes *span) {
  const IsaInstruction *isa = limits->isa;
  const AccessPattern *access = measured(isa, quantity);
  if (quantity->measure == MEASURE_ONE)
    *span = exactly(1);
  else if (quantity->measure == MEASURE_ATTRIBUTE)
    *span = exactly(*(const int *)isa_attribute(
        &isa->attributes, &opcode_info(isa->opcode)->attributes[quantity->index]));
  else if (access)
    *span = product_of(limits, access, quantity->measure == MEASURE_WIDTH,
                       quantity->measure == MEASURE_ROWS ? 1 : access->rank);
  else
    return false;
  *span = scaled(*span, quantity->times ? quantity->times : 1);
  *span = (Extremes){span->low + quantity->plus, span->high + quantity->plus};
  return true;
}

static void check_size_rule(Limits *limits, const SizeRule *rule) {
  Extremes size, bound;
  if (!measure(limits, &rule->size, &size) || !measure(limits, &rule->bound, &bound))
    return;
  const AccessPattern *access = measured(limits->isa, &rule->size);
  const AccessPattern *other = measured(limits->isa, &rule->bound);
  const char *what = enum_name(&MEASURE_NAMES, rule->size.measure);
  switch (rule->relation) {
  case SIZE_SAME:
    same(limits, access, what, size, other ? bir_operand_name(limits->isa, other) : NULL, bound);
    break;
  case SIZE_AT_MOST: at_most(limits, access, what, size, bound.low); break;
  case SIZE_AT_LEAST: at_least(limits, access, what, size, bound); break;
  case SIZE_MULTIPLE: multiple_of(limits, access, what, size, (int)bound.low); break;
  }
}

static void check_product(Limits *limits, const AccessPattern *moving, const AccessPattern *dst) {
  const AccessPattern *stationary = isa_input(limits->isa, 1);
  if (!stationary) {
    at_most(limits, moving, "elements per partition", elements_of(limits, moving), PARTITIONS);
    has_shape(limits, dst, elements_of(limits, moving), partitions_of(limits, moving),
              "the transposed tile");
    return;
  }
  const IsaInstruction *isa = limits->isa;
  bool is_sparse = isa->opcode == OPCODE_MATMUL_SPARSE;
  int weights = is_sparse || isa->attributes.matmul.double_row ? 2 : 1;
  int depth = is_sparse ? 4 : weights;
  multiple_of(limits, stationary, "elements per partition", elements_of(limits, stationary),
              weights);
  multiple_of(limits, moving, "elements per partition", elements_of(limits, moving), depth);
  at_most(limits, stationary, "elements per partition", elements_of(limits, stationary),
          weights * PARTITIONS);
  at_most(limits, moving, "elements per partition", elements_of(limits, moving),
          depth * matmul_psum_bytes(limits->check->target) / dtype_bytes(dst->dtype));
  same(limits, moving, "partitions", partitions_of(limits, moving), "stationary",
       partitions_of(limits, stationary));
  has_shape(limits, dst, scaled(elements_of(limits, stationary), 1.0 / weights),
            scaled(elements_of(limits, moving), 1.0 / depth), "the product");
}

static void check_kept_dims(Limits *limits, const AccessPattern *data, const AccessPattern *dst,
                            int dims) {
  has_shape(limits, dst, partitions_of(limits, data),
            product_of(limits, data, 1, data->rank - dims), "the reduced tile");
}

static void check_reduction(Limits *limits, const AccessPattern *data, const AccessPattern *dst) {
  check_kept_dims(limits, data, dst, limits->isa->attributes.reduce.dims);
}

// Either one block of any size, or whole blocks.
static void check_blocks(Limits *limits, const AccessPattern *data, const AccessPattern *dst) {
  Extremes rows = partitions_of(limits, data), columns = elements_of(limits, data);
  if (rows.low != rows.high || columns.low != columns.high) {
    limits->is_proved = false;
  } else if (rows.low <= QUADRANT && columns.low <= QUADRANT) {
    has_shape(limits, dst, columns, rows, "the transposed tile");
  } else if (fmod(rows.low, QUADRANT) == 0 && fmod(columns.low, QUADRANT) == 0) {
    has_shape(limits, dst, rows, columns, "data");
  } else {
    bir_fail(limits->check, NCC_BIR_LIMIT,
             "data is %.0f x %.0f, but must be at most 32 x 32 or made of whole 32 x 32 blocks",
             rows.low, columns.low);
  }
}

static void check_routine_tiles(Limits *limits, const AccessPattern *first,
                                const AccessPattern *dst) {
  const RoutineAttributes *attributes = &limits->isa->attributes.routine;
  if (attributes->routine == ROUTINE_REDUCE) {
    check_kept_dims(limits, first, dst, attributes->dims);
    return;
  }
  for (int i = 0; i < limits->isa->in_count; i++)
    if (isa_input(limits->isa, i))
      has_shape(limits, isa_input(limits->isa, i), partitions_of(limits, dst),
                elements_of(limits, dst), "dst");
}

// Each partition that dst takes must be one of src's.
static void check_shuffle(Limits *limits, const AccessPattern *src, const AccessPattern *dst) {
  Extremes rows = partitions_of(limits, dst), needed = exactly(1);
  for (int row = 0; row < rows.high && row < PARTITIONS; row++) {
    int64_t source = scalar_to_int(limits->isa->attributes.call.arguments[row % QUADRANT]);
    if (source < QUADRANT)
      needed.high = fmax(needed.high, (double)(row - row % QUADRANT + source + 1));
    if (row < rows.low)
      needed.low = needed.high;
  }
  at_least(limits, src, "partitions", partitions_of(limits, src), needed);
}

static void check_index_list(Limits *limits, const AccessPattern *src, const AccessPattern *dst) {
  (void)src;
  const AccessPattern *index = isa_input(limits->isa, 1);
  at_least(limits, index, "indices for each 16 partitions", scaled(elements_of(limits, index), 16),
           scaled(elements_of(limits, dst), 1.0 / limits->isa->attributes.gather_elements));
}

// The last group may be short, and then has only the offsets of its first column.
static void check_offsets(Limits *limits, const AccessPattern *src, const AccessPattern *dst) {
  const AccessPattern *index = isa_input(limits->isa, 1);
  int group = limits->isa->attributes.indirection.group;
  Extremes count = elements_of(limits, limits->isa->opcode == OPCODE_GATHER_COLUMNS ? dst : src);
  Extremes rows = count_of(limits, index, 0);
  double spare_rows = fmod(rows.low, group);
  Extremes listed = spare_rows ? exactly(spare_rows) : scaled(elements_of(limits, index), group);
  limits->is_proved &= rows.low == rows.high;
  if (rows.low == rows.high)
    at_least(limits, index, "offsets for each group of partitions", listed, count);
}

static void check_random_state(Limits *limits, const AccessPattern *src, const AccessPattern *dst) {
  const AccessPattern *state = src ? src : dst;
  same(limits, state, "elements per partition", elements_of(limits, state), "the engine's state",
       exactly(limits->isa->engine == ENGINE_VECTOR ? 24 : 6));
}

// Each is given the first input and the first output.
static const struct {
  void (*check)(Limits *, const AccessPattern *, const AccessPattern *);
} NAMED_RULES[OPCODE_COUNT] = {
#define SIZE_RULE(function) function
#include "support/isa.def"
};

bool bir_check_sizes(const BirCheck *check) {
  const IsaInstruction *isa = &check->stmt->instruction.isa;
  const OpcodeInfo *info = opcode_info(isa->opcode);
  Limits limits = {check, isa, true};
  for (int i = 0; i < isa->out_count; i++)
    if (isa_output(isa, i))
      check_operand_size(&limits, isa_output(isa, i), info->outs[info->is_variadic ? 0 : i].shape);
  for (int i = 0; i < isa->in_count; i++)
    if (isa_input(isa, i))
      check_operand_size(&limits, isa_input(isa, i), info->ins[info->is_variadic ? 0 : i].shape);
  for (const SizeRule *rule = info->sizes; rule->relation; rule++)
    check_size_rule(&limits, rule);
  if (NAMED_RULES[isa->opcode].check)
    NAMED_RULES[isa->opcode].check(&limits, isa_input(isa, 0), isa_output(isa, 0));
  return limits.is_proved;
}

static void check_first_partition(Limits *limits, const AccessPattern *access, Extremes first) {
  if (first.high == 0)
    return;
  Extremes count = partitions_of(limits, access);
  limits->is_proved &= first.low == first.high && count.low == count.high;
  int alignment = count.low > 2 * QUADRANT ? PARTITIONS
                  : count.low > QUADRANT   ? 2 * QUADRANT
                                           : QUADRANT;
  if (first.low == first.high && (int64_t)first.low % alignment != 0)
    bir_fail(limits->check, NCC_BIR_LIMIT,
             "%s starts at partition %.0f, but a tile of %.0f partitions must start at a multiple "
             "of %d; move it with a DMA",
             bir_operand_name(limits->isa, access), first.low, count.low, alignment);
}

static void check_partitions(Limits *limits, const AccessPattern *access) {
  const BirAllocation *allocation = allocation_of(limits, access);
  Extremes first = span_of(limits, access->partition);
  Extremes count = access->dims[0].step ? partitions_of(limits, access) : exactly(1);
  Extremes end = {first.low + count.low, first.high + count.high};
  if (exceeds(limits, (Extremes){-first.high, -first.low}, 0) ||
      exceeds(limits, end, allocation->partitions))
    bir_fail(limits->check, NCC_BIR_OUT_OF_RANGE,
             "%s covers partitions %.0f to %.0f, but %s has partitions 0 to %d",
             bir_operand_name(limits->isa, access), first.low, end.low - 1, allocation->name,
             allocation->partitions - 1);
  if (limits->isa->engine != ENGINE_DMA && limits->isa->engine != ENGINE_COLLECTIVE &&
      limits->isa->opcode != OPCODE_REGISTER_LOAD && !isa_is_mx_scale(limits->isa, access))
    check_first_partition(limits, access, first);
}

// The bytes over which an operand's offset ranges, if it only moves by whole banks; otherwise 0.
static double bank_travel(const Limits *limits, const AccessPattern *access) {
  const AffineExpr *offset = access->offset;
  int64_t bank = limits->check->target->psum_bank_bytes / dtype_bytes(access->dtype);
  if (!offset || limits->check->values || (offset->range.low - offset->constant) % bank)
    return 0;
  for (int i = 0; i < offset->term_count; i++)
    if (offset->terms[i].coefficient % bank)
      return 0;
  return (double)(offset->range.high - offset->range.low) * dtype_bytes(access->dtype);
}

static void check_banks(Limits *limits, const AccessPattern *access, Extremes first, Extremes end) {
  const Target *target = limits->check->target;
  const BirAllocation *allocation = allocation_of(limits, access);
  first.high -= bank_travel(limits, access);
  end.high -= bank_travel(limits, access);
  double bank = (double)target->psum_bank_bytes, base = (double)allocation->address;
  double room = floor((base + first.low) / bank) * bank + matmul_psum_bytes(target) - base;
  if (first.low != first.high)
    limits->is_proved &= end.high <= room;
  else if (exceeds(limits, end, room))
    bir_fail(limits->check, NCC_BIR_LIMIT,
             "dst covers PSUM bytes %.0f to %.0f, but one matmul may write only %.0f bytes from "
             "the start of a bank",
             base + first.low, base + end.low - 1, matmul_psum_bytes(target));
}

bool bir_check_placement(const BirCheck *check, const AccessPattern *access) {
  Limits limits = {check, &check->stmt->instruction.isa, true};
  const BirAllocation *allocation = allocation_of(&limits, access);
  Opcode opcode = limits.isa->opcode;
  bool is_hbm = allocation->space == MEMORY_HBM;
  // Indices decide where an indirect pattern lands. It need only start near enough not to overflow.
  bool is_indirect = is_hbm && (opcode == OPCODE_INDIRECT_LOAD || opcode == OPCODE_INDIRECT_SAVE);
  double slack = is_indirect ? 0x1p44 : 0;
  if (!is_hbm)
    check_partitions(&limits, access);
  Extremes first = span_of(&limits, access->offset), last = first;
  for (int d = !is_hbm; d < access->rank; d++) {
    Extremes count = count_of(&limits, access, d);
    double step = (double)access->dims[d].step;
    if (step < 0)
      first = (Extremes){first.low + step * (count.high - 1), first.high + step * (count.low - 1)};
    else
      last = (Extremes){last.low + step * (count.low - 1), last.high + step * (count.high - 1)};
  }
  double bytes = dtype_bytes(access->dtype);
  Extremes end = {(last.low + 1) * bytes, (last.high + 1) * bytes};
  first = (Extremes){first.low * bytes, first.high * bytes};
  if (exceeds(&limits, (Extremes){-first.high, -first.low}, slack) ||
      exceeds(&limits, end, (double)allocation->bytes + slack))
    bir_fail(check, NCC_BIR_OUT_OF_RANGE, "%s covers bytes %.0f to %.0f of %s, which has %.0f%s",
             bir_operand_name(limits.isa, access), first.high, end.low - 1, allocation->name,
             (double)allocation->bytes, is_hbm ? "" : " per partition");
  if (opcode_is_matmul(opcode) && allocation->space == MEMORY_PSUM)
    check_banks(&limits, access, first, end);
  return limits.is_proved;
}
