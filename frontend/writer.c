#include "frontend/writer.h"

#include "support/dims.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char fixed_imports[] =
    "import neuronxcc.starfish.penguin.ir.ir as m0\n"
    "import neuronxcc.starfish.penguin.ir.DebugInfo as m1\n"
    "import neuronxcc.starfish.penguin.targets.tonga.APIndex as m2\n"
    "import neuronxcc.starfish.penguin.targets.tonga.TongaInst as m3\n"
    "import neuronxcc.starfish.penguin.targets.tonga.TongaISAInst as m4\n"
    "import neuronxcc.starfish.penguin.targets.tonga.TongaTensor as m5\n"
    "import numpy as np\n";
enum { FIXED_IMPORT_COUNT = 7 };

static const char *const module_paths[MODULE_COUNT] = {
    [MODULE_SUPPORT] = "neuronxcc.starfish.support",
    [MODULE_XLA_FRONTEND] = "neuronxcc.starfish.penguin.frontends.XlaFE",
    [MODULE_SCIPY_SPECIAL] = "scipy.special",
    [MODULE_DEPENDENCY] = "neuronxcc.starfish.penguin.ir.Dependency",
    [MODULE_INTRINSICS] = "neuronxcc.starfish.penguin.ir.Intrinsics",
};

ScriptWriter writer_create(Context *context, const char *constant_prefix) {
  ScriptWriter writer = {context, constant_prefix ? constant_prefix : "", text_create(context),
                         .import_count = FIXED_IMPORT_COUNT};
  writer_import(&writer, MODULE_SUPPORT);
  return writer;
}

int writer_import(ScriptWriter *writer, PythonModule module) {
  if (!writer->imports[module]) {
    writer->imports[module] = writer->import_count++;
    text_printf(&writer->body, "import %s as m%d\n", module_paths[module], writer->imports[module]);
  }
  return writer->imports[module];
}

int writer_new_variable(ScriptWriter *writer) { return ++writer->variable_count; }

const char *writer_new_name(ScriptWriter *writer, const char *base) {
  FOR_EACH (counter, writer->name_counters)
    if (strcmp(counter->base, base) == 0)
      return context_format(writer->context, "%s.%d", base, ++counter->used);
  PUSH(writer->context, writer->name_counters, (NameCounter){base, 1});
  return context_format(writer->context, "%s.1", base);
}

void writer_declare(ScriptWriter *writer, HloValue *value) {
  if (value->variable)
    return;
  bool is_constant = value->kind == VALUE_SPLAT || value->kind == VALUE_CONSTANT;
  if (is_constant)
    value->name = writer_new_name(writer, "constant");
  value->variable = writer_new_variable(writer);
  value->id = ++writer->id_count;
  value->parent = is_constant ? FUNCTION_VARIABLE : writer->scope;
  PUSH(writer->context, writer->declarations, (Declaration){writer->body.length, value});
}

const char *writer_values(ScriptWriter *writer, HloValues values) {
  Text text = text_create(writer->context);
  text_puts(&text, "[");
  for (int i = 0; i < values.count; i++) {
    writer_declare(writer, values.items[i]);
    text_printf(&text, "%sv%d", i ? ", " : "", values.items[i]->variable);
  }
  text_puts(&text, "]");
  return text.data;
}

const char *writer_dtype(ScriptWriter *writer, DType dtype) {
  if (dtype == DTYPE_BF16 || dtype_is_fp8(dtype) || dtype_is_sub_byte(dtype) ||
      dtype_info(dtype)->kind == KIND_PACKED)
    return context_format(writer->context, "m%d.dtype.%s", writer_import(writer, MODULE_SUPPORT),
                          dtype_name(dtype));
  return python_string(writer->context, dtype_name(dtype), '"');
}

const char *writer_callable(ScriptWriter *writer, const char *callable) {
  if (strncmp(callable, "np.", strlen("np.")) == 0)
    return callable;
  bool is_scipy = strncmp(callable, "scipy.", strlen("scipy.")) == 0;
  return context_format(writer->context, "m%d%s",
                        is_scipy ? writer_import(writer, MODULE_SCIPY_SPECIAL) : 0,
                        strrchr(callable, '.'));
}

void writer_order(ScriptWriter *writer, const HloValue *before, const HloValue *after) {
  int module = writer_import(writer, MODULE_DEPENDENCY);
  text_printf(&writer->body,
              "v0.add_dep_edge(m%d.DependencyEdge(src=v%d, dst=v%d, idx_map=[], "
              "kind=m%d.EdgeKind.ORDERED, predicates=[]))\n",
              module, before->variable, after->variable, module);
}

static void write_splat(Text *out, Scalar splat) {
  if (splat.dtype == DTYPE_BOOL)
    text_printf(out, ", value=%s", python_bool(splat.bits));
  else if (dtype_is_signed(splat.dtype))
    text_printf(out, ", value=%" PRId64, scalar_to_int(splat));
  else if (dtype_is_integer(splat.dtype))
    text_printf(out, ", value=%" PRIu64, splat.bits);
  else if (dtype_is_float(splat.dtype) && !isnan(scalar_to_double(splat)))
    text_printf(out, ", value=%s", python_float(out->context, scalar_to_double(splat)));
  else
    text_printf(out, ", bits=0x%" PRIx64, splat.bits);
}

static void write_view(Text *out, const Shape *shape, const char *shape_text) {
  static const char *const layouts[] = {"", "N", "NC", "NHC", "NHWC"};
  Shape identity = dims_range(0, shape->rank);
  text_printf(out, ", view=m0.TensorView(shape=%s, layout=\"%s\", transpose=%s)", shape_text,
              shape->rank < COUNT_OF(layouts) ? layouts[shape->rank] : "",
              python_tuple(out->context, &identity));
}

static void write_tensor(ScriptWriter *writer, Text *out, const HloValue *value,
                         PenguinSource *source) {
  Context *context = writer->context;
  const char *shape = python_tuple(context, &value->shape);
  text_printf(out, "v%d = m0.%s(name=%s, shape=%s, parent=v%d, id=%d, dtype=%s", value->variable,
              value->kind == VALUE_SPLAT ? "SingleValueTensor" : "Tensor",
              python_string(context, value->name, '"'), shape, value->parent, value->id,
              writer_dtype(writer, value->dtype));
  if (value->kind == VALUE_SPLAT)
    write_splat(out, value->splat);
  else
    write_view(out, &value->shape, shape);
  if (value->kind == VALUE_CONSTANT) {
    const char *file = context_format(context, "%s%s.npy", writer->constant_prefix, value->name);
    text_printf(out, ", value=weight_load(%s)", python_string(context, file, '"'));
    PUSH(context, source->constants, (HostArray){file, value->dtype, value->shape, value->data});
  }
  if (value->attrs)
    text_printf(out, ", attrs={%s}", value->attrs);
  text_printf(out, "%s)\n", value->is_non_local ? ", non_local=True" : "");
  if (value->kind == VALUE_ARGUMENT)
    text_printf(out, "v%d.markInput(v%d%s)\n", value->parent, value->variable,
                value->is_slow_changing && value->parent == FUNCTION_VARIABLE
                    ? ", is_parameter_tensor=True"
                    : "");
}

// Describes the model to a reader; no pass depends on these figures.
static void write_function(const ScriptWriter *writer, Text *out) {
  enum { COMPUTE_BOUND_MACS_PER_BYTE = 100 };
  int inputs = 0, outputs = 0;
  double input_bytes = 0, output_bytes = 0, constant_bytes = 0;
  FOR_EACH (declaration, writer->declarations) {
    const HloValue *value = declaration->value;
    double bytes = (double)(shape_elements(&value->shape) * dtype_bytes(value->dtype));
    bool is_input = value->kind == VALUE_ARGUMENT && value->parent == FUNCTION_VARIABLE;
    inputs += is_input;
    outputs += value->is_output;
    input_bytes += is_input ? bytes : 0;
    output_bytes += value->is_output ? bytes : 0;
    constant_bytes += value->kind == VALUE_CONSTANT ? bytes : 0;
  }
  double traffic = input_bytes + output_bytes + constant_bytes;
  text_printf(out,
              "v0 = m0.Function(id_=0, batch_ids=[], attrs=(\"model-type=%s-bound\","
              "\"mac-count=%.0f\",'hlo-metrics={\"ConstantSize\":%.0f,\"HloInputCount\":%d,"
              "\"HloMacCount\":%.0f,\"HloOutputCount\":%d,\"IfmapSize\":%.0f,\"OfmapSize\":%.0f,"
              "\"Traffic\":%.0f}')%s)\n",
              writer->mac_count > COMPUTE_BOUND_MACS_PER_BYTE * traffic ? "compute" : "memory",
              writer->mac_count, constant_bytes, inputs, writer->mac_count, outputs, input_bytes,
              output_bytes, traffic,
              writer->cores > 1 ? context_format(out->context, ", cores=%d", writer->cores) : "");
}

PenguinSource writer_finish(ScriptWriter *writer) {
  enum { USUAL_DECLARATION_BYTES = 256 };
  PenguinSource source = {0};
  Text out = text_create(writer->context);
  text_reserve(&out,
               writer->body.length + (size_t)writer->declarations.count * USUAL_DECLARATION_BYTES);
  text_puts(&out, fixed_imports);
  write_function(writer, &out);
  text_puts(&out, "def weight_load(p):\n  t = np.load(p)\n  return t\n");
  size_t written = 0;
  FOR_EACH (declaration, writer->declarations) {
    text_append(&out, writer->body.data + written, declaration->offset - written);
    written = declaration->offset;
    write_tensor(writer, &out, declaration->value, &source);
  }
  text_puts(&out, writer->body.data + written);
  text_printf(&out, "v0.id=%d\nir=v0\n", writer->id_count + 1);
  source.text = out.data;
  source.length = out.length;
  return source;
}
