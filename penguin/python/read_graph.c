// Functions, tensors and tensor ops.
#include "penguin/python/reader.h"

#include "penguin/errors.h"

#include <inttypes.h>

// No product of a tensor's sizes and its element's may overflow.
#define MAX_ELEMENTS (INT64_C(1) << 56)

static const char *const NOTHING[] = {NULL};

static void read_debug_location(Reader *reader, Field node, Location *location) {
  const char *op_name = read_string(reader, node_field(reader, node, "tensor_op_name"));
  location->op_name = op_name && *op_name ? op_name : NULL;
  const char *source = read_string(reader, node_field(reader, node, "file"));
  location->source_file = source && *source ? source : NULL;
  location->source_line = read_small_int(reader, node_field(reader, node, "line"), 0);
  location->module = read_string(reader, node_field(reader, node, "module"));
  location->is_backward = read_small_int(reader, node_field(reader, node, "backward"), 0);
  if (reader->script->is_generated) {
    const char *model = read_string(reader, node_field(reader, node, "model_file"));
    location->file = model ? model : location->file;
    location->line = read_small_int(reader, node_field(reader, node, "model_line"), 0);
    location->column = read_small_int(reader, node_field(reader, node, "model_column"), 0);
  }
  Field parent = node_field(reader, node, "parent");
  if (value_is(parent, "DebugLocation")) {
    Location *outer = NEW(reader->context, Location);
    *outer = (Location){location->file, location->line};
    reader_descend(reader);
    read_debug_location(reader, parent, outer);
    reader->depth--;
    location->parent = outer;
  }
}

const Location *read_location(Reader *reader, Field node) {
  Location *location = NEW(reader->context, Location);
  location->file = reader->script->path;
  Field position = node_field(reader, node, "_position"), debug = node_field(reader, node, "dl");
  if (position.object) {
    location->file = read_string(reader, list_item(reader, position, 0));
    location->line = read_small_int(reader, list_item(reader, position, 1), 0);
  }
  reader->where = location;
  if (debug.object)
    read_debug_location(reader, debug, location);
  return location;
}

Tensor *read_tensor(Reader *reader, Field value) {
  if (!value_is(value, "Tensor"))
    fail_value(reader, value, "a tensor");
  Field index = node_field(reader, value, "index");
  int64_t id = read_int(reader, index);
  if (id < 0 || id >= reader->function->tensors.count)
    fail_value(reader, value, "a tensor of this function");
  return reader->function->tensors.items[id];
}

static Tensor *tensor_at(Reader *reader, Field list, int index) {
  return read_tensor(reader, list_item(reader, list, index));
}

static Tensors read_tensors(Reader *reader, Field list) {
  Tensors tensors = {0};
  for (int i = 0; i < list_length(reader, list); i++)
    PUSH(reader->context, tensors, tensor_at(reader, list, i));
  return tensors;
}

static Shape read_shape(Reader *reader, Field list) {
  Shape shape = {0};
  shape.rank = read_ints(reader, list, shape.dims, MAX_RANK);
  int64_t elements = 1;
  for (int i = 0; i < shape.rank; i++) {
    if (shape.dims[i] < 0 || shape.dims[i] > MAX_ELEMENTS / elements)
      fail_value(reader, list, "sizes of 0 or more, with at most 2^56 elements in all");
    elements *= shape.dims[i] ? shape.dims[i] : 1;
  }
  return shape;
}

static HostArray read_array(Reader *reader, Field node) {
  if (value_is(node, "LoadedArray"))
    return reader->script->constants[read_int(reader, node_field(reader, node, "index"))];
  Field bytes = node_field(reader, node, "data");
  HostArray array = {.dtype = read_dtype(reader, node_field(reader, node, "dtype"))};
  Py_ssize_t size = PyBytes_Size(bytes.object);
  array.shape = (Shape){1, {size / dtype_bytes(array.dtype)}};
  array.data = context_copy(reader->context, PyBytes_AsString(bytes.object), size, 1);
  return array;
}

static const void *read_constant(Reader *reader, Field node, const Tensor *tensor) {
  if (!node.object)
    return NULL;
  HostArray array = read_array(reader, node);
  int64_t count = shape_elements(&array.shape);
  if (count != tensor_elements(tensor))
    fail(reader->context, reader->where, NCC_BAD_OPERANDS,
         "%s has %" PRId64 " elements, and its value has %" PRId64, tensor->name,
         tensor_elements(tensor), count);
  if (array.dtype == tensor->dtype || !array.data)
    return array.data;
  if (dtype_info(array.dtype)->kind > KIND_FLOAT || dtype_info(tensor->dtype)->kind > KIND_FLOAT)
    fail(reader->context, reader->where, NCC_BAD_OPERANDS, "%s is %s, and its value is %s",
         tensor->name, dtype_name(tensor->dtype), dtype_name(array.dtype));
  char *converted = context_alloc(reader->context, count, dtype_bytes(tensor->dtype));
  for (int64_t i = 0; i < count; i++) {
    Scalar element = scalar_load(array.dtype, (char *)array.data + i * dtype_bytes(array.dtype));
    scalar_store(scalar_convert(element, tensor->dtype),
                 converted + i * dtype_bytes(tensor->dtype));
  }
  return converted;
}

static PyObject *read_dict(Reader *reader, Field value) {
  if (value.object && !PyDict_Check(value.object))
    fail_value(reader, value, "a dict");
  return value.object;
}

static void read_placement(Reader *reader, Field node, Placement *placement) {
  Field address = node_field(reader, node, "address");
  placement->space = read_choice(reader, node_field(reader, node, "memory"), &MEMORY_TITLES);
  placement->buffers = read_small_int(reader, node_field(reader, node, "buffers"), 0);
  placement->allocated = address.object != NULL;
  placement->address = read_int_or(reader, address, 0);
}

static void declare_tensor(Reader *reader, Field node) {
  read_location(reader, node);
  Shape shape = read_shape(reader, node_field(reader, node, "shape"));
  Tensor *tensor = tensor_create(reader->context, reader->function,
                                 read_string(reader, node_field(reader, node, "name")),
                                 read_dtype(reader, node_field(reader, node, "dtype")), &shape);
  if (tensor->dtype == DTYPE_F64 || tensor->dtype == DTYPE_C128)
    fail(reader->context, reader->where, NCC_BAD_OPERANDS,
         "%s is %s, which a NeuronCore lacks; use float32 or complex64", tensor->name,
         dtype_name(tensor->dtype));
  tensor->kind = read_choice(reader, node_field(reader, node, "kind"), &TENSOR_KIND_NAMES);
  if (tensor->kind == TENSOR_SPLAT)
    tensor->value = read_scalar(reader, node, tensor->dtype);
  if (tensor->kind == TENSOR_CONSTANT)
    tensor->data = read_constant(reader, node_field(reader, node, "value"), tensor);
  tensor->is_parameter = read_bool(reader, node_field(reader, node, "is_parameter"));
  tensor->is_carried = read_bool(reader, node_field(reader, node, "is_carried"));
  tensor->attributes =
      read_attributes(reader, read_dict(reader, node_field(reader, node, "attrs")), NOTHING);
  read_placement(reader, node, &tensor->placement);
}

// Tensors that an op's own class adds have no id.
static void declare_tensors(Reader *reader, Field list) {
  const Tensors *tensors = &reader->function->tensors;
  for (int i = 0; i < list_length(reader, list); i++) {
    Field node = list_item(reader, list, i);
    if (reader->echoes && !node.object) {
      echoes_make_tensor(reader->echoes, reader->function);
      continue;
    }
    declare_tensor(reader, node);
    if (reader->echoes && node_field(reader, node, "id").object)
      echoes_note_tensor(reader->echoes, tensors->items[tensors->count - 1]);
  }
}

static Region *read_region(Reader *reader, Field node) {
  if (!value_is(node, "Region"))
    fail_value(reader, node, "a list of Regions");
  Region *region = NEW(reader->context, Region);
  region->parameters = read_tensors(reader, node_field(reader, node, "parameters"));
  region->results = read_tensors(reader, node_field(reader, node, "results"));
  region->body = read_block(reader, node_field(reader, node, "body"));
  return region;
}

static void read_op(Reader *reader, Field node, TensorOp *op) {
  static const char *const structural[] = {"srcs",  "dsts",  "regions",   "xla_op", "dl",
                                           "stage", "_kind", "_position", "_stmt",  NULL};
  op->kind = read_int(reader, node_field(reader, node, "_kind"));
  op->srcs = read_tensors(reader, node_field(reader, node, "srcs"));
  op->dsts = read_tensors(reader, node_field(reader, node, "dsts"));
  op->attributes = read_attributes(reader, node_keywords(reader, node), structural);
  Field regions = node_field(reader, node, "regions");
  for (int i = 0; i < list_length(reader, regions); i++)
    PUSH(reader->context, op->regions, read_region(reader, list_item(reader, regions, i)));
}

// Dependency edges find the statement through its node.
static void remember_stmt(Reader *reader, Field node, Stmt *stmt) {
  PyObject *pointer = PyLong_FromVoidPtr(stmt);
  int status = pointer ? PyDict_SetItemString(node_keywords(reader, node), "_stmt", pointer) : -1;
  Py_XDECREF(pointer);
  if (status < 0)
    fail_value(reader, node, "small enough for this computer's memory");
}

static Stmt *recall_stmt(Reader *reader, Field node) {
  Field pointer = node_field(reader, node, "_stmt");
  if (!pointer.object)
    fail_value(reader, node, "a statement of this function");
  return PyLong_AsVoidPtr(pointer.object);
}

static Stmt *read_stmt(Reader *reader, Field node) {
  Stmt *stmt = stmt_create(reader->context, reader->function, STMT_OP, NULL);
  stmt->location = read_location(reader, node);
  stmt->stage = read_small_int(reader, node_field(reader, node, "stage"), 0);
  stmt->keeps_place = read_bool(reader, node_field(reader, node, "keeps_place"));
  if (value_is(node, "NeuronTensorOp"))
    read_op(reader, node, &stmt->op);
  else
    read_lowered_stmt(reader, node, stmt);
  remember_stmt(reader, node, stmt);
  return stmt;
}

Block read_block(Reader *reader, Field list) {
  Block block = {0};
  const Location *outer = reader->where;
  Echoes *echoes = reader->depth ? NULL : reader->echoes;
  reader_descend(reader);
  for (int i = 0; i < list_length(reader, list); i++) {
    Field node = list_item(reader, list, i);
    Stmt *stmt =
        echoes && !node.object ? echoes_make_op(echoes, reader->function) : read_stmt(reader, node);
    if (echoes && node.object)
      echoes_note_op(echoes, stmt);
    PUSH(reader->context, block, stmt);
  }
  reader->depth--;
  reader->where = outer;
  return block;
}

static void read_edges(Reader *reader, Field node) {
  Function *function = reader->function;
  Field edges = node_field(reader, node, "dep_edges");
  for (int i = 0; i < list_length(reader, edges); i++) {
    Field edge = list_item(reader, edges, i), kind = node_field(reader, edge, "kind");
    if (read_int(reader, kind) < EDGE_ORDERED || read_int(reader, kind) > EDGE_FLOW)
      fail_value(reader, kind, "an EdgeKind");
    PUSH(reader->context, function->dep_edges,
         (DependencyEdge){recall_stmt(reader, node_field(reader, edge, "src")),
                          recall_stmt(reader, node_field(reader, edge, "dst")),
                          read_int(reader, kind)});
  }
  Field orders = node_field(reader, node, "orders"), aliases = node_field(reader, node, "aliases");
  for (int i = 0; i < list_length(reader, orders); i++) {
    Field pair = list_item(reader, orders, i);
    PUSH(reader->context, function->orders,
         (TensorOrder){tensor_at(reader, pair, 0), tensor_at(reader, pair, 1)});
  }
  for (int i = 0; i < list_length(reader, aliases); i++) {
    Field pair = list_item(reader, aliases, i);
    PUSH(reader->context, function->aliases,
         (TensorAlias){tensor_at(reader, pair, 0), tensor_at(reader, pair, 1)});
  }
}

Function *read_function(Context *context, const PythonScript *script, Echoes *echoes,
                        PyObject *object) {
  Function *function = function_create(context, NULL);
  Reader *reader = &(Reader){context, script, function, echoes};
  Field node = {object, "ir"};
  const Location *where = read_location(reader, node);
  function->name = read_string(reader, node_field(reader, node, "name"));
  function->level = read_choice(reader, node_field(reader, node, "level"), &LEVEL_NAMES);
  function->cores = read_small_int(reader, node_field(reader, node, "cores"), 1);
  function->attributes =
      read_attributes(reader, read_dict(reader, node_field(reader, node, "attrs")), NOTHING);
  Field axes = node_field(reader, node, "axes"), tensors = node_field(reader, node, "tensors");
  reader->axis_nodes = axes.object;
  reader->axes = NEW_ARRAY(context, const AffineAxis *, list_length(reader, axes));
  declare_tensors(reader, tensors);
  reader->where = where;
  function->inputs = read_tensors(reader, node_field(reader, node, "inputs"));
  function->outputs = read_tensors(reader, node_field(reader, node, "outputs"));
  function->body = read_block(reader, node_field(reader, node, "body"));
  read_edges(reader, node);
  return function;
}
