// Tensors as the printer sees them. A tuple is the list of its leaves, and a token has none.
#pragma once

#include "support/context.h"
#include "support/shape.h"

typedef struct TensorType {
  DType dtype;
  Shape shape;
} TensorType;

typedef VECTOR(TensorType) TensorTypes;

typedef enum ValueKind {
  VALUE_RESULT,
  VALUE_ARGUMENT, // of the function or of a region
  VALUE_SPLAT,
  VALUE_CONSTANT
} ValueKind;

typedef struct Tiling Tiling;

typedef struct HloValue {
  ValueKind kind;
  DType dtype;
  Shape shape;
  const char *name;
  int variable, id, parent; // in the Python text; a constant has none until it is used
  const char *attrs;        // the entries of its `attrs` dictionary, or NULL
  bool is_non_local, is_slow_changing, is_output, is_aliased;
  Scalar splat;
  void *data;       // a constant's elements; NULL if they were elided
  DType mx_element; // what a ui32 from QuantizeMX holds four of
  // For a splat that the platform decides: 1 for its index, and one more for each case since.
  int platform_depth;
  // If the value only stands for the whole of which each core has `block`: see sharding.h.
  struct HloValue *block, *gathered;
  const Tiling *tiling;
  bool is_placed;
  struct HloValue **sizes; // by dimension, if any has a size at run time: see bounded.h
} HloValue;

typedef VECTOR(HloValue *) HloValues;

static inline HloValue *value_create(Context *context, HloValue value) {
  return context_copy(context, &value, 1, sizeof value);
}

// A list that lasts to the end of the block.
#define VALUES(...)                                                                                \
  ((HloValues){(HloValue *[]){__VA_ARGS__}, COUNT_OF(((HloValue *[]){__VA_ARGS__}))})

static inline HloValues values_range(HloValues values, int first, int count) {
  return (HloValues){first ? values.items + first : values.items, count, count};
}

// `literal` is Python text.
static inline void value_add_attr(Context *context, HloValue *value, const char *key,
                                  const char *literal) {
  value->attrs = context_format(context, "%s%s'%s': %s", value->attrs ? value->attrs : "",
                                value->attrs ? ", " : "", key, literal);
}

static inline TensorType value_type(const HloValue *value) {
  return (TensorType){value->dtype, value->shape};
}
