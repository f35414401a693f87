#include "frontend/model_limits.h"
#include "frontend/op.h"

#include <inttypes.h>
#include <string.h>

const IrAttribute *attr_find(const Op *op, const char *name) {
  const IrAttribute *attribute = ir_entry(op->attributes, name);
  return attribute->kind || !op->fields ? attribute : ir_entry(op->fields, name);
}

static const IrAttribute *require_attribute(const Op *op, const char *name) {
  REQUIRE(op, attr_find(op, name)->kind, "the attribute %s is missing", name);
  return attr_find(op, name);
}

static const IrAttribute *fields_of(const Op *op, const IrAttribute *attribute) {
  const char *text = attribute->dialect;
  if (!text)
    return attribute;
  text += span_starts_with(span_of(text), "raw") ? strlen("raw") : 0;
  attribute = ir_parse_attribute(op->context, &op->printer->module,
                                 context_format(op->context, "{%s}", text));
  REQUIRE(op, attribute->kind, "the fields <%.100s> are malformed", text);
  return attribute;
}

void attr_open(Op *op, const char *name) { op->fields = fields_of(op, attr_find(op, name)); }

void attr_open_backend_config(Op *op) {
  attr_open(op,
            attr_find(op, "mhlo.backend_config")->kind ? "mhlo.backend_config" : "backend_config");
}

Op *attr_view(const Op *op, const IrAttribute *attribute) {
  Op *view = context_copy(op->context, op, 1, sizeof *op);
  view->attributes = view->fields = fields_of(op, attribute);
  return view;
}

void integers_append(const Op *op, const char *name, Integers *integers, int64_t value) {
  if (value < -MAX_TENSOR_ELEMENTS || value > MAX_TENSOR_ELEMENTS)
    refuse(op, NCC_MODEL_LIMIT, "%s holds %" PRId64 ", which is past the limit of 2^40", name,
           value);
  PUSH(op->context, *integers, value);
}

static void append_integers(const Op *op, const char *name, const IrAttribute *attribute, int depth,
                            Integers *integers) {
  if (attribute->kind == IR_INTEGER) {
    integers_append(op, name, integers, scalar_to_int(constant_scalar(op, attribute)));
  } else if (attribute->kind == IR_LIST && depth < 2) {
    FOR_EACH (entry, attribute->entries)
      append_integers(op, name, entry->value, depth + 1, integers);
  } else if (attribute->kind) {
    REQUIRE(op, attribute->kind == IR_DENSE || attribute->dialect, "%s must hold integers", name);
    Integers elements = constant_integers(op, name, constant_read(op, attribute));
    FOR_EACH (element, elements)
      PUSH(op->context, *integers, *element);
  }
}

Integers attr_integers(const Op *op, const char *name) {
  Integers integers = {0};
  append_integers(op, name, attr_find(op, name), 0, &integers);
  return integers;
}

Shape attr_dims(const Op *op, const char *name) {
  return integers_as_dims(op, attr_integers(op, name));
}

Shape attr_factors(const Op *op, const char *name, int count) {
  Shape factors = attr_dims(op, name);
  if (!factors.rank)
    return dims_repeat(1, count);
  REQUIRE(op, factors.rank == count, "%s has %d entries, but must have %d", name, factors.rank,
          count);
  for (int i = 0; i < count; i++)
    REQUIRE(op, factors.dims[i] > 0, "%s must be positive", name);
  return factors;
}

int64_t attr_int(const Op *op, const char *name) {
  require_attribute(op, name);
  Integers integers = attr_integers(op, name);
  REQUIRE(op, integers.count == 1, "%s must be one integer", name);
  return integers.items[0];
}

int64_t attr_int_or(const Op *op, const char *name, int64_t absent) {
  return attr_find(op, name)->kind ? attr_int(op, name) : absent;
}

double attr_float(const Op *op, const char *name) {
  return scalar_to_double(constant_scalar(op, require_attribute(op, name)));
}

const char *attr_string(const Op *op, const char *name) { return attr_find(op, name)->string; }

// An enumerator is the last word of "LT", #mhlo<"direction LT"> or #stablehlo.direction<LT>.
const char *attr_enum(const Op *op, const char *name, const char *choices, const char *absent) {
  if (absent && !attr_find(op, name)->kind)
    return absent;
  const char *text = require_attribute(op, name)->dialect;
  text = text ? text : attr_string(op, name);
  REQUIRE(op, text, "%s must be one of: %s", name, choices);
  const char *word = strrchr(text, ' ') ? strrchr(text, ' ') + 1 : text;
  word = context_strndup(op->context, word, strcspn(word, "\""));
  REQUIRE(op,
          strstr(context_format(op->context, " %s ", choices),
                 context_format(op->context, " %s ", word)),
          "%s is %s, but must be one of: %s", name, word, choices);
  return word;
}

int checked_axis(const Op *op, const char *what, int64_t axis, int rank) {
  REQUIRE(op, axis >= -rank && axis < rank, "%s is %" PRId64 ", but the rank is %d", what, axis,
          rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

int attr_axis(const Op *op, const char *name, int rank) {
  return checked_axis(op, name, attr_int(op, name), rank);
}

bool attr_flag(const Op *op, const char *name) {
  const IrAttribute *flag = attr_find(op, name);
  if (flag->string)
    return strcasecmp(flag->string, "false") != 0 && strcmp(flag->string, "0") != 0;
  return flag->kind == IR_INTEGER ? flag->number.bits != 0 : flag->kind != IR_ABSENT;
}

void attr_mark_tensor(const Op *op, HloValue *value) {
  static const struct {
    const char *name, *key;
    bool is_flag;
  } marks[] = {
      {"neuron.CrossPassTensor", "CrossPassTensor"},
      {"neuron.no_opt", "no-opt"},
      {"neuron.remat.value", "remat.value"},
      {"neuron.transposable", "transposable", true},
  };
  for (int i = 0; i < COUNT_OF(marks); i++) {
    const IrAttribute *mark = attr_find(op, marks[i].name);
    const char *text = mark->string ? mark->string : "";
    if (mark->kind == IR_INTEGER)
      text = context_format(op->context, "%" PRId64, scalar_to_int(constant_scalar(op, mark)));
    if (mark->kind)
      value_add_attr(op->context, value, marks[i].key,
                     marks[i].is_flag ? python_bool(attr_flag(op, marks[i].name))
                                      : python_string(op->context, text, '"'));
  }
  value->is_non_local |= attr_flag(op, "neuron.non_local");
}
