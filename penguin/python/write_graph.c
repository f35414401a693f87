// IRWriter: the file's skeleton, tensors and tensor ops.
#include "penguin/python/writer.h"

#include <inttypes.h>
#include <string.h>

#define VENDOR "neuronxcc.starfish.penguin"

// Statements near each other share locations, so only this many recent ones are searched.
enum { RECENT_LOCATIONS = 64 };

void write_line(Writer *writer) { text_printf(writer->out, "\n%*s", 2 * writer->depth, ""); }

void write_tensor(Writer *writer, const Tensor *tensor) {
  writer->uses_tensor[tensor->id] = true;
  text_printf(writer->out, "v%d", tensor->id + 1);
}

static void write_tensors(Writer *writer, const char *keyword, const Tensors *tensors) {
  text_printf(writer->out, "%s=[", keyword);
  FOR_EACH (tensor, *tensors) {
    text_puts(writer->out, tensor == tensors->items ? "" : ", ");
    write_tensor(writer, *tensor);
  }
  text_puts(writer->out, "]");
}

void write_callable(Writer *writer, ScalarOp op) {
  static const char own[] = "penguin.";
  const char *name = scalar_op_info(op)->callable;
  bool is_own = strncmp(name, own, sizeof own - 1) == 0;
  text_printf(writer->out, "%s%s", is_own ? "m0." : "", is_own ? name + sizeof own - 1 : name);
}

static void print_string_keyword(Text *text, const char *prefix, const char *string) {
  text_puts(text, prefix);
  print_python_string(text, string ? string : "");
}

static bool same_string(const char *a, const char *b) {
  return a == b || (a && b && strcmp(a, b) == 0);
}

static bool same_location(const Location *a, const Location *b) {
  return a == b || (a && b && a->line == b->line && a->column == b->column &&
                    a->source_line == b->source_line && same_string(a->op_name, b->op_name) &&
                    same_string(a->file, b->file) && same_string(a->source_file, b->source_file) &&
                    same_string(a->module, b->module) && a->is_backward == b->is_backward &&
                    same_location(a->parent, b->parent));
}

static int declare_location(Writer *writer, const Location *location) {
  int count = writer->locations.count;
  for (int i = count - 1; i >= 0 && i >= count - RECENT_LOCATIONS; i--)
    if (same_location(writer->locations.items[i], location))
      return i;
  int parent = location->parent ? declare_location(writer, location->parent) : -1;
  Text *text = &writer->preamble;
  text_printf(text, "d%d = m1.DebugLocation(", writer->locations.count);
  print_string_keyword(text, "tensor_op_name=", location->op_name);
  if (location->source_file) {
    print_string_keyword(text, ", file=", location->source_file);
    text_printf(text, ", line=%d", location->source_line);
  }
  if (location->file)
    print_string_keyword(text, ", model_file=", location->file);
  text_printf(text, ", model_line=%d, model_column=%d", location->line, location->column);
  if (location->module)
    print_string_keyword(text, ", module=", location->module);
  if (location->is_backward)
    text_puts(text, ", backward=1");
  if (parent >= 0)
    text_printf(text, ", parent=d%d", parent);
  text_puts(text, ")\n");
  PUSH(writer->context, writer->locations, location);
  return writer->locations.count - 1;
}

void write_location(Writer *writer, const Location *location) {
  if (location)
    text_printf(writer->out, ", dl=d%d", declare_location(writer, location));
}

static void write_value(Writer *writer, const Attribute *value) {
  switch (value->kind) {
  case ATTRIBUTE_NONE: text_puts(writer->out, "None"); break;
  case ATTRIBUTE_INT: text_printf(writer->out, "%" PRId64, value->integer); break;
  case ATTRIBUTE_FLOAT:
    text_puts(writer->out, python_short_float(writer->context, value->real, DTYPE_F64));
    break;
  case ATTRIBUTE_STRING: print_python_string(writer->out, value->string); break;
  case ATTRIBUTE_CALLABLE: write_callable(writer, value->callable); break;
  case ATTRIBUTE_LIST:
    text_puts(writer->out, "[");
    FOR_EACH (item, value->list) {
      text_puts(writer->out, item == value->list.items ? "" : ", ");
      write_value(writer, item);
    }
    text_puts(writer->out, "]");
  }
}

static void write_dict(Writer *writer, const char *prefix, const Attributes *attributes) {
  FOR_EACH (attribute, *attributes) {
    print_string_keyword(writer->out, attribute == attributes->items ? prefix : ", ",
                         attribute->name);
    text_puts(writer->out, ": ");
    write_value(writer, attribute);
  }
  text_puts(writer->out, attributes->count ? "}" : "");
}

static void write_keyword(Writer *writer, Attribute *attribute) {
  const char *name = attribute->name;
  if (name[strspn(name, "abcdefghijklmnopqrstuvwxyz_")] || !*name) {
    write_dict(writer, ", **{", &(Attributes){attribute, 1});
    return;
  }
  text_printf(writer->out, ", %s=", name);
  write_value(writer, attribute);
}

static void write_op(Writer *writer, const TensorOp *op) {
  write_tensors(writer, "m8.NeuronTensorOp(srcs", &op->srcs);
  write_tensors(writer, ", dsts", &op->dsts);
  print_string_keyword(writer->out, ", xla_op=", op_info(op->kind)->xla_op);
  FOR_EACH (attribute, op->attributes) {
    write_keyword(writer, attribute);
  }
  FOR_EACH (region, op->regions) {
    text_puts(writer->out, region == op->regions.items ? ", regions=[" : ", ");
    write_tensors(writer, "m0.Region(parameters", &(*region)->parameters);
    write_block(writer, ", body", &(*region)->body);
    write_tensors(writer, ", results", &(*region)->results);
    text_puts(writer->out, ")");
  }
  text_puts(writer->out, op->regions.count ? "]" : "");
}

static void write_stmt(Writer *writer, const Stmt *stmt) {
  bool is_named = writer->is_edge_end[stmt->id], is_nested = writer->depth > 0;
  if (is_named)
    text_printf(writer->out, is_nested ? "s%d := " : "s%d = ", stmt->id);
  if (stmt->kind == STMT_OP)
    write_op(writer, &stmt->op);
  else
    write_lowered_stmt(writer, stmt);
  if (stmt->stage)
    text_printf(writer->out, ", stage=%d", stmt->stage);
  if (stmt->keeps_place)
    text_puts(writer->out, ", keeps_place=True");
  if (!is_nested || stmt->kind == STMT_OP)
    text_puts(writer->out, is_nested ? ", parent=None" : ", parent=v0");
  write_location(writer, stmt->location);
  text_puts(writer->out, ")");
}

void write_block(Writer *writer, const char *keyword, const Block *block) {
  text_printf(writer->out, "%s=[", keyword);
  writer->depth++;
  FOR_EACH (stmt, *block) {
    write_line(writer);
    write_stmt(writer, *stmt);
    text_puts(writer->out, ",");
  }
  writer->depth--;
  if (block->count)
    write_line(writer);
  text_puts(writer->out, "]");
}

static void write_body(Writer *writer, Text *body) {
  Text line = text_create(writer->context);
  writer->out = &line;
  FOR_EACH (stmt, writer->function->body) {
    line.length = writer->preamble.length = 0;
    write_stmt(writer, *stmt);
    text_append(body, writer->preamble.data, writer->preamble.length);
    text_append(body, line.data, line.length);
    text_puts(body, "\n");
  }
  writer->out = body;
}

static void write_call(Writer *writer, const char *before, const Tensor *first, const char *between,
                       const Tensor *second, const char *after) {
  text_puts(writer->out, before);
  write_tensor(writer, first);
  text_puts(writer->out, between);
  if (second)
    write_tensor(writer, second);
  text_puts(writer->out, after);
}

static void mark_stmts(Stmt *stmt, bool *exists) {
  exists[stmt->id] = true;
  for (int i = 0; stmt_block(stmt, i); i++)
    FOR_EACH (inner, *stmt_block(stmt, i)) {
      mark_stmts(*inner, exists);
    }
}

// Leaves out edges whose statements a pass has dropped.
static void write_edges(Writer *writer) {
  static const char *const kinds[] = {"ORDERED", "ANTI", "OUTPUT", "FLOW"};
  const Function *function = writer->function;
  bool *exists = NEW_ARRAY(writer->context, bool, function->stmt_count);
  FOR_EACH (stmt, function->body) {
    mark_stmts(*stmt, exists);
  }
  FOR_EACH (edge, function->dep_edges) {
    if (!exists[edge->src->id] || !exists[edge->dst->id])
      continue;
    writer->is_edge_end[edge->src->id] = writer->is_edge_end[edge->dst->id] = true;
    text_printf(writer->out,
                "v0.add_dep_edge(m0.DependencyEdge(src=s%d, dst=s%d, kind=m0.EdgeKind.%s))\n",
                edge->src->id, edge->dst->id, kinds[edge->kind]);
  }
}

static void write_trailer(Writer *writer) {
  const Function *function = writer->function;
  write_edges(writer);
  FOR_EACH (order, function->orders) {
    write_call(writer, "v0.add_dep_edge(m0.DependencyEdge(src=", order->before,
               ", dst=", order->after, "))\n");
  }
  FOR_EACH (input, function->inputs) {
    write_call(writer, "v0.markInput(", *input,
               (*input)->is_parameter ? ", is_parameter_tensor=True" : "", NULL, ")\n");
  }
  FOR_EACH (alias, function->aliases) {
    write_call(writer, "v0.aliasTensors(", alias->output, ", ", alias->input, ", \"must\")\n");
  }
  FOR_EACH (output, function->outputs) {
    write_call(writer, "v0.markOutput(", *output, "", NULL, ")\n");
  }
  text_puts(writer->out, "ir = v0\n");
}

// The vendor's "{attr}{dtype} {shape} {name}{init}".
static void write_tensor_comment(Text *text, const Tensor *tensor) {
  text_puts(text, "  # ");
  if (tensor->kind != TENSOR_INTERNAL)
    text_printf(text, "%s ", enum_name(&TENSOR_KIND_NAMES, tensor->kind));
  text_printf(text, "%s ", dtype_name(tensor->dtype));
  print_python_tuple(text, tensor->shape.dims, tensor->shape.rank);
  text_puts(text, " ");
  print_python_comment(text, tensor->name);
  if (tensor->kind == TENSOR_SPLAT) {
    text_puts(text, " = ");
    if (!print_python_number(text, tensor->value))
      text_printf(text, "0x%" PRIx64, tensor->value.bits);
  }
  text_puts(text, "\n");
}

static void write_placement(Text *text, const Tensor *tensor) {
  const Placement *placement = &tensor->placement;
  if (placement->space != MEMORY_HBM)
    print_string_keyword(text, ", memory=", enum_name(&MEMORY_TITLES, placement->space));
  if (placement->buffers)
    text_printf(text, ", buffers=%d", placement->buffers);
  if (placement->allocated)
    text_printf(text, ", address=%" PRId64, placement->address);
  if (tensor->is_carried)
    text_puts(text, ", is_carried=True");
  if (tensor->is_parameter && tensor->kind != TENSOR_INPUT)
    text_puts(text, ", is_parameter=True");
}

static void declare_tensor(Writer *writer, const Tensor *tensor, const char *stem,
                           WrittenPython *written) {
  Text *text = writer->out;
  text_printf(text, "v%d = m0.%sTensor(", tensor->id + 1,
              tensor->kind == TENSOR_SPLAT ? "SingleValue" : "");
  print_string_keyword(text, "name=", tensor->name);
  text_puts(text, ", shape=");
  print_python_tuple(text, tensor->shape.dims, tensor->shape.rank);
  print_string_keyword(text, ", parent=v0, dtype=", dtype_name(tensor->dtype));
  if (tensor->kind == TENSOR_SPLAT) {
    text_puts(text, ", ");
    print_python_scalar(text, tensor->value);
  } else if (tensor->kind == TENSOR_CONSTANT && tensor->data) {
    const char *file = add_constant_file(writer->context, written, stem, tensor);
    print_string_keyword(text, ", value=weight_load(", file);
    text_puts(text, ")");
  } else if (tensor->kind == TENSOR_CONSTANT) {
    text_puts(text, ", elided=True");
  }
  write_placement(text, tensor);
  write_dict(writer, ", attrs={", &tensor->attributes);
  text_puts(text, ")");
  write_tensor_comment(text, tensor);
}

static void write_header(Writer *writer) {
  const Function *function = writer->function;
  text_puts(writer->out, "import " VENDOR ".ir.ir as m0\n"
                         "import " VENDOR ".ir.DebugInfo as m1\n"
                         "import " VENDOR ".targets.tonga.APIndex as m2\n"
                         "import " VENDOR ".targets.tonga.TongaISAInst as m4\n"
                         "import " VENDOR ".frontends.XlaFE as m8\n"
                         "import numpy as np\n"
                         "import scipy.special\n");
  if (function->level >= LEVEL_NEST)
    text_puts(writer->out, "from " VENDOR ".ir.ir import affine_max as max, affine_min as min\n");
  if (function->level >= LEVEL_ISA)
    text_printf(writer->out, "globals().update({f\"r{n}\": m0.Register(n) for n in range(%d)})\n",
                REGISTER_COUNT);
  text_puts(writer->out, "\ndef weight_load(p):\n  return np.load(p)\n\n");
  print_string_keyword(writer->out, "v0 = m0.Function(name=", function->name);
  text_printf(writer->out, ", level=\"%s\", cores=%d, format_version=%d",
              enum_name(&LEVEL_NAMES, function->level), function->cores, PENGUIN_FORMAT_VERSION);
  write_dict(writer, ", attrs={", &function->attributes);
  text_puts(writer->out, ")\n");
}

WrittenPython write_penguin(Context *context, const Function *function, const char *stem) {
  Text file = text_create(context), body = text_create(context), trailer = text_create(context);
  Writer writer = {context, function, &trailer, text_create(context)};
  writer.uses_tensor = NEW_ARRAY(context, bool, function->tensors.count);
  writer.uses_axis = NEW_ARRAY(context, bool, function->axis_count);
  writer.is_edge_end = NEW_ARRAY(context, bool, function->stmt_count);
  write_trailer(&writer);
  write_body(&writer, &body);
  writer.out = &file;
  write_header(&writer);
  WrittenPython written = {0};
  FOR_EACH (tensor, function->tensors) {
    if (writer.uses_tensor[(*tensor)->id])
      declare_tensor(&writer, *tensor, stem, &written);
  }
  text_puts(&file, "\n");
  text_append(&file, body.data, body.length);
  text_puts(&file, "\n");
  text_append(&file, trailer.data, trailer.length);
  written.text = file.data;
  written.length = file.length;
  return written;
}
