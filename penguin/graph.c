#include "penguin/graph.h"

#include "penguin/errors.h"

#include <string.h>

const OpInfo *op_info(OpKind kind) {
  static const OpInfo table[] = {
#define TENSOR_OP(name, xla_op, sources, results, rule, decomposer, keywords) {xla_op, keywords},
#include "penguin/ops.def"
#undef TENSOR_OP
  };
  return &table[kind];
}

const IndexKeywords *index_keywords(OpKind kind) {
  static const IndexKeywords GATHER = {"offset_dims", "collapsed_slice_dims",
                                       "operand_batching_dims", "start_indices_batching_dims",
                                       "start_index_map"};
  static const IndexKeywords SCATTER = {"update_window_dims", "inserted_window_dims",
                                        "input_batching_dims", "scatter_indices_batching_dims",
                                        "scatter_dims_to_operand_dims"};
  return kind == OP_GATHER ? &GATHER : &SCATTER;
}

Function *function_create(Context *context, const char *name) {
  Function *function = NEW(context, Function);
  function->name = name;
  function->cores = 1;
  return function;
}

// Without printf, since each schedule on trial names hundreds of tiles and axes.
static const char *numbered_name(Context *context, char letter, int number) {
  enum { LONGEST = 12 };
  char *start = NEW_ARRAY(context, char, LONGEST) + LONGEST - 1;
  do
    *--start = (char)('0' + number % 10);
  while (number /= 10);
  *--start = letter;
  return start;
}

Tensor *tensor_create(Context *context, Function *function, const char *name, DType dtype,
                      const Shape *shape) {
  Tensor *tensor = NEW(context, Tensor);
  tensor->id = function->tensors.count;
  tensor->name = name ? name : numbered_name(context, 't', tensor->id);
  tensor->dtype = dtype;
  tensor->shape = *shape;
  PUSH(context, function->tensors, tensor);
  return tensor;
}

Stmt *stmt_create(Context *context, Function *function, StmtKind kind, const Location *location) {
  Stmt *stmt = NEW(context, Stmt);
  stmt->kind = kind;
  stmt->id = function->stmt_count++;
  stmt->location = location;
  return stmt;
}

const AffineAxis *axis_create(Context *context, Function *function, const AffineExpr *lb,
                              const AffineExpr *ub, int64_t stride) {
  AffineAxis *axis = NEW(context, AffineAxis);
  int id = function->axis_count++;
  *axis = (AffineAxis){id, numbered_name(context, 'i', id), lb, ub, stride};
  return axis;
}

const Attribute *attribute_find(const Attributes *attributes, const char *name) {
  FOR_EACH (attribute, *attributes) {
    if (attribute->name && strcmp(attribute->name, name) == 0)
      return attribute;
  }
  return NULL;
}

ScalarOp callable_of(const TensorOp *op) {
  if (!op || op->kind != OP_ELEMENTWISE)
    return SCALAR_OP_COUNT;
  const Attribute *callable = attribute_find(&op->attributes, "op");
  return callable && callable->kind == ATTRIBUTE_CALLABLE ? callable->callable : SCALAR_OP_COUNT;
}

bool is_total_order(const TensorOp *compare) {
  const Attribute *type = attribute_find(&compare->attributes, "compare_type");
  return type && type->kind == ATTRIBUTE_STRING && strcmp(type->string, "TOTALORDER") == 0;
}

static _Noreturn void fail_keyword(Context *context, const Stmt *stmt, const char *name,
                                   const char *expected) {
  fail(context, stmt->location, NCC_BAD_KEYWORD, "%s needs the keyword %s, as %s",
       op_info(stmt->op.kind)->xla_op, name, expected);
}

static const Attribute *keyword(Context *context, const Stmt *stmt, const char *name,
                                AttributeKind kind, const char *expected) {
  const Attribute *attribute = attribute_find(&stmt->op.attributes, name);
  if (!attribute || attribute->kind != kind)
    fail_keyword(context, stmt, name, expected);
  return attribute;
}

int64_t op_int(Context *context, const Stmt *stmt, const char *name) {
  return keyword(context, stmt, name, ATTRIBUTE_INT, "an integer")->integer;
}

double op_float(Context *context, const Stmt *stmt, const char *name) {
  const Attribute *attribute = attribute_find(&stmt->op.attributes, name);
  if (attribute && attribute->kind == ATTRIBUTE_INT)
    return (double)attribute->integer;
  return keyword(context, stmt, name, ATTRIBUTE_FLOAT, "a number")->real;
}

const char *op_string(Context *context, const Stmt *stmt, const char *name) {
  return keyword(context, stmt, name, ATTRIBUTE_STRING, "a string")->string;
}

ScalarOp op_callable(Context *context, const Stmt *stmt, const char *name) {
  return keyword(context, stmt, name, ATTRIBUTE_CALLABLE, "a function such as np.add")->callable;
}

Shape op_ints(Context *context, const Stmt *stmt, const char *name) {
  const char *expected = "a list of at most 16 integers";
  Shape values = {0};
  const Attributes *list = &keyword(context, stmt, name, ATTRIBUTE_LIST, expected)->list;
  FOR_EACH (item, *list) {
    if (item->kind != ATTRIBUTE_INT || values.rank == MAX_RANK)
      fail_keyword(context, stmt, name, expected);
    values.dims[values.rank++] = item->integer;
  }
  return values;
}

CoreGroups op_groups(Context *context, const Stmt *stmt) {
  const Attributes *rows = &attribute_find(&stmt->op.attributes, "replica_groups")->list;
  CoreGroups groups = {rows->count, rows->count ? rows->items[0].list.count : 0};
  int *cores = NEW_ARRAY(context, int, (size_t)groups.count *groups.size);
  groups.cores = cores;
  FOR_EACH (row, *rows)
    FOR_EACH (core, row->list)
      *cores++ = (int)core->integer;
  return groups;
}
