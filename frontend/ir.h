// A model as plain, immutable data. MLIR parses it, and only ir.c calls MLIR.
#pragma once

#include "frontend/syntax/scanner.h"
#include "support/dtype.h"

typedef VECTOR(int64_t) Integers;

typedef struct IrType {
  bool is_tensor, is_tuple, is_dynamic;
  bool holds_double; // f64 or complex<f64>, anywhere inside
  DType dtype;       // of a tensor's elements, or of a number; DTYPE_NONE if Tonga has no such
  const char *text, *element_text; // cut short if long; a tuple has none
  const char *quantization;        // inside !quant.uniform<>, whose storage type is `dtype`
  uint32_t bounded;                // a bit for each dimension that is only a bound
  Integers dims;
  VECTOR(const struct IrType *) parts, leaves; // leaves are neither tuples nor tokens
  int depth;
} IrType;

typedef enum IrKind {
  IR_ABSENT,
  IR_INTEGER, // or a bool
  IR_FLOAT,
  IR_DICTIONARY,
  IR_DENSE,
  IR_DIALECT, // in a dialect's own syntax, or a constant that is hex or is kept elsewhere
  IR_TYPE,    // a function's type stands for the tuple of its results
  IR_LIST,
  IR_OTHER
} IrKind;

typedef struct IrEntry {
  const char *name; // NULL in a list
  const struct IrAttribute *value;
} IrEntry;

// What does not apply to its kind is zero. Equal attributes of a module are one object.
typedef struct IrAttribute {
  IrKind kind;
  const IrType *type;
  const char *string;  // or a symbol's name
  const char *dialect; // the text between the brackets
  Scalar number;       // of DTYPE_NONE if it is wider than 64 bits
  VECTOR(IrEntry) entries;
  const void *dense; // the elements, with a byte for each bool
  bool is_splat;     // there is only one of those
  TextSpan hex;
} IrAttribute;

typedef struct IrValue {
  const IrType *type;
  const struct IrOp *owner; // NULL for an argument
  const char *name;         // an argument's, if its location gives one
} IrValue;

typedef struct IrValues {
  const IrValue **items;
  int count;
  const IrType *type; // the tuple of their types
} IrValues;

typedef struct IrRegion {
  int blocks; // the rest describes the first
  IrValues arguments;
  VECTOR(const struct IrOp *) ops;
} IrRegion;

typedef struct IrOp {
  const char *name;
  const IrAttribute *attributes;
  IrValues operands, results;
  VECTOR(IrRegion) regions;
  Location location;    // as far as the op itself says
  bool is_users_source; // its source file is outside any installed library
} IrOp;

typedef struct IrModule {
  const char *path;
  const IrOp *root; // the innermost module that holds everything
  struct IrParse *parse;
} IrModule;

// The module lasts until the innermost context_protect ends.
IrModule ir_parse(Context *context, const char *path, TextSpan text);
// A function, global or mesh; NULL if there is none, or `name` is NULL.
const IrOp *ir_symbol(const IrModule *module, const char *name);
// What the op does not say of its position or the user's source comes from `outer`.
Location ir_locate(const IrOp *op, Location outer);

// These give an attribute of kind IR_ABSENT, never NULL, so that they can be chained.
const IrAttribute *ir_parse_attribute(Context *context, const IrModule *module, const char *text);
const IrAttribute *ir_entry(const IrAttribute *dictionary, const char *name);
const IrAttribute *ir_element(const IrAttribute *list, int index);

// The first region, if there is an op and that has a block; otherwise NULL.
static inline const IrRegion *ir_body(const IrOp *op) {
  return op && op->regions.count && op->regions.items->blocks ? op->regions.items : NULL;
}

// The position of a tuple's part among its leaves.
static inline int ir_first_leaf(const IrType *tuple, int64_t part) {
  int first = 0;
  for (int i = 0; i < part; i++)
    first += tuple->parts.items[i]->leaves.count;
  return first;
}
