#include "frontend/model_limits.h"
#include "frontend/printer.h"

#include <inttypes.h>
#include <string.h>

MlirAttribute attr_find(const Op *op, const char *name) {
  MlirAttribute attribute = mlir_op_attribute(op->mlir, name);
  return attribute.ptr ? attribute : mlir_dictionary_entry(op->fields, name);
}

static MlirAttribute require_attribute(const Op *op, const char *name) {
  MlirAttribute attribute = attr_find(op, name);
  REQUIRE(op, attribute.ptr, "the attribute %s is missing", name);
  return attribute;
}

const char *attr_dialect_text(const Op *op, MlirAttribute attribute) {
  if (!attribute.ptr || !mlirAttributeIsAOpaque(attribute))
    return NULL;
  MlirStringRef data = mlirOpaqueAttrGetData(attribute);
  char *text = context_strndup(op->context, data.length ? data.data : "", data.length);
  char *open = strchr(text, '<'), *close = strrchr(text, '>');
  if (!open || !close || close < open)
    return text;
  *close = '\0';
  return open + 1;
}

void attr_open(Op *op, const char *name) { attr_open_value(op, name, attr_find(op, name)); }

void attr_open_value(Op *op, const char *name, MlirAttribute attribute) {
  const char *text = attr_dialect_text(op, attribute);
  if (text) {
    text += span_starts_with(span_of(text), "raw") ? strlen("raw") : 0;
    const char *dictionary = context_format(op->context, "{%s}", text);
    attribute = mlirAttributeParseGet(op->printer->module->mlir,
                                      mlirStringRefCreateFromCString(dictionary));
    REQUIRE(op, attribute.ptr, "the fields of %s are malformed", name);
  }
  op->fields = attribute;
}

void attr_open_backend_config(Op *op) {
  attr_open(op,
            attr_find(op, "mhlo.backend_config").ptr ? "mhlo.backend_config" : "backend_config");
}

void integers_append(const Op *op, const char *name, Integers *integers, int64_t value) {
  if (value < -MAX_TENSOR_ELEMENTS || value > MAX_TENSOR_ELEMENTS)
    refuse(op, NCC_MODEL_LIMIT, "%s holds %" PRId64 ", which is past the limit of 2^40", name,
           value);
  PUSH(op->context, *integers, value);
}

static void append_integers(const Op *op, const char *name, MlirAttribute attribute, int depth,
                            Integers *integers) {
  if (mlirAttributeIsAInteger(attribute)) {
    integers_append(op, name, integers, scalar_to_int(constant_scalar(op, attribute)));
  } else if (mlirAttributeIsAArray(attribute) && depth < 2) {
    for (int i = 0; i < mlirArrayAttrGetNumElements(attribute); i++)
      append_integers(op, name, mlirArrayAttrGetElement(attribute, i), depth + 1, integers);
  } else if (mlirAttributeIsADenseI64Array(attribute)) {
    for (int i = 0; i < mlirDenseArrayGetNumElements(attribute); i++)
      integers_append(op, name, integers, mlirDenseI64ArrayGetElement(attribute, i));
  } else if (mlirAttributeIsADenseI32Array(attribute)) {
    for (int i = 0; i < mlirDenseArrayGetNumElements(attribute); i++)
      integers_append(op, name, integers, mlirDenseI32ArrayGetElement(attribute, i));
  } else if (mlirAttributeIsADenseBoolArray(attribute)) {
    for (int i = 0; i < mlirDenseArrayGetNumElements(attribute); i++)
      integers_append(op, name, integers, mlirDenseBoolArrayGetElement(attribute, i));
  } else {
    REQUIRE(op, mlirAttributeIsADenseIntElements(attribute) || mlirAttributeIsAOpaque(attribute),
            "%s must hold integers", name);
    Integers elements = constant_integers(op, name, constant_read(op, attribute));
    FOR_EACH (element, elements)
      PUSH(op->context, *integers, *element);
  }
}

Integers attr_integers(const Op *op, const char *name) {
  Integers integers = {0};
  MlirAttribute attribute = attr_find(op, name);
  if (attribute.ptr)
    append_integers(op, name, attribute, 0, &integers);
  return integers;
}

Shape attr_dims(const Op *op, const char *name) {
  return integers_as_dims(op, name, attr_integers(op, name));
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
  return attr_find(op, name).ptr ? attr_int(op, name) : absent;
}

double attr_float(const Op *op, const char *name) {
  return scalar_to_double(constant_scalar(op, require_attribute(op, name)));
}

const char *attr_string(const Op *op, const char *name) {
  return mlir_string(op->context, attr_find(op, name));
}

// An enumerator is the last word of "LT", #mhlo<"direction LT"> or #stablehlo.direction<LT>.
const char *attr_enum(const Op *op, const char *name, const char *choices, const char *absent) {
  if (absent && !attr_find(op, name).ptr)
    return absent;
  const char *text = attr_dialect_text(op, require_attribute(op, name));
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

int attr_axis(const Op *op, const char *what, int64_t axis, int rank) {
  REQUIRE(op, axis >= -rank && axis < rank, "%s is %" PRId64 ", but the rank is %d", what, axis,
          rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

static bool is_set(const Op *op, MlirAttribute flag) {
  const char *text = mlir_string(op->context, flag);
  if (text)
    return strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0;
  return !mlirAttributeIsAInteger(flag) || constant_scalar(op, flag).bits;
}

static const char *text_of(const Op *op, MlirAttribute attribute) {
  const char *text = mlir_string(op->context, attribute);
  if (text)
    return text;
  if (!mlirAttributeIsAInteger(attribute))
    return "";
  return context_format(op->context, "%" PRId64, scalar_to_int(constant_scalar(op, attribute)));
}

static MlirAttribute find_mark(const Op *op, MlirAttribute dictionary, const char *name) {
  return dictionary.ptr ? mlir_dictionary_entry(dictionary, name) : attr_find(op, name);
}

void attr_mark_tensor(const Op *op, MlirAttribute dictionary, Value *value) {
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
    MlirAttribute mark = find_mark(op, dictionary, marks[i].name);
    if (mark.ptr)
      value_add_attr(op->context, value, marks[i].key,
                     marks[i].is_flag ? python_bool(is_set(op, mark))
                                      : python_string(op->context, text_of(op, mark), '"'));
  }
  MlirAttribute non_local = find_mark(op, dictionary, "neuron.non_local");
  value->is_non_local |= non_local.ptr && is_set(op, non_local);
}
