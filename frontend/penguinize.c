// The five actions are find_entry, name_inputs, stripping the slow-changing markers (which the walk
// does as it meets them, so that it sees through calls), mark_slow_changing and flat_outputs.
#include "frontend/penguinize.h"

#include "frontend/sharding.h"

#include <stdlib.h>
#include <string.h>

typedef struct Boundary {
  Op entry;
  MlirBlock body;
  Values inputs, outputs;
  VECTOR(int) argument_of; // by input, since a tuple argument is several inputs
} Boundary;

// @main, or else the one public function, or else the one function.
static MlirOperation find_entry(const SourceModule *module) {
  MlirOperation main = source_module_symbol(module, "main"), any = {0}, public = {0};
  if (main.ptr && mlir_op_block(main, 0).ptr)
    return main;
  int functions = 0, public_functions = 0;
  FOR_EACH_MLIR_OP(op, mlir_op_block(module->root, 0)) {
    if (!mlir_op_attribute(op, "function_type").ptr || !mlir_op_block(op, 0).ptr)
      continue;
    const char *visibility = mlir_string(module->context, mlir_op_attribute(op, "sym_visibility"));
    any = op;
    functions++;
    if (!visibility || strcmp(visibility, "public") == 0) {
      public = op;
      public_functions++;
    }
  }
  if (public_functions != 1 && functions != 1)
    fail(module->context, &(Location){module->file.path, 1, 1}, NCC_BAD_SYMBOL,
         "the model has no function @main, and %d public functions; name the one to run @main",
         public_functions);
  return public_functions ? public : any;
}

bool takes_platform_index(const SourceModule *module) {
  MlirAttribute first = mlir_array_element(mlir_op_attribute(find_entry(module), "arg_attrs"), 0);
  const char *name =
      mlir_string(module->context, mlir_dictionary_entry(first, "jax.global_constant"));
  return name && strcmp(name, "_platform_index") == 0;
}

static MlirAttribute argument_attributes(const Boundary *boundary, int input) {
  return mlir_array_element(attr_find(&boundary->entry, "arg_attrs"),
                            boundary->argument_of.items[input]);
}

// An entry of input_names or output_names, which are on the function or on the module.
static const char *listed_name(const Boundary *boundary, const char *list, int index) {
  MlirAttribute names = attr_find(&boundary->entry, list);
  if (!names.ptr)
    names = mlir_op_attribute(boundary->entry.printer->module->root, list);
  return mlir_string(boundary->entry.context, mlir_array_element(names, index));
}

static const char *model_input_name(const Boundary *boundary, int input) {
  Context *context = boundary->entry.context;
  MlirAttribute attributes = argument_attributes(boundary, input);
  const char *name = listed_name(boundary, "input_names", input);
  if (!name)
    name = mlir_string(context, mlir_dictionary_entry(attributes, "jax.arg_info"));
  if (!name)
    name = mlir_string(context, mlir_dictionary_entry(
                                    mlir_dictionary_entry(attributes, "mhlo.frontend_attributes"),
                                    "neff_input_names"));
  MlirLocation where = mlirValueGetLocation(
      mlirBlockGetArgument(boundary->body, boundary->argument_of.items[input]));
  if (!name && mlirLocationIsAName(where))
    name = context_strdup(context, mlirIdentifierStr(mlirLocationNameGetName(where)).data);
  return name;
}

static int compare_names(const void *a, const void *b) {
  return strcmp((*(Value *const *)a)->name, (*(Value *const *)b)->name);
}

// Files and aliases refer to these tensors by name, so if two clash, all are numbered instead.
static void make_names_unique(const Boundary *boundary) {
  Context *context = boundary->entry.context;
  Values all = {0};
  FOR_EACH (input, boundary->inputs)
    PUSH(context, all, *input);
  FOR_EACH (output, boundary->outputs)
    PUSH(context, all, *output);
  if (all.count)
    qsort((void *)all.items, all.count, sizeof(Value *), compare_names);
  bool clash = false;
  for (int i = 1; i < all.count; i++)
    clash |= strcmp(all.items[i - 1]->name, all.items[i]->name) == 0;
  for (int i = 0; clash && i < boundary->inputs.count; i++)
    boundary->inputs.items[i]->name = context_format(context, "input%d", i);
  for (int i = 0; clash && i < boundary->outputs.count; i++)
    boundary->outputs.items[i]->name = context_format(context, "output%d", i);
}

static Value *add_input(Boundary *boundary, int argument, const TensorType *type) {
  Op *entry = &boundary->entry;
  int index = boundary->inputs.count;
  PUSH(entry->context, boundary->argument_of, argument);
  const char *name = model_input_name(boundary, index);
  Value *input = NEW(entry->context, Value);
  *input = (Value){VALUE_ARGUMENT, type->dtype, type->shape,
                   name && *name ? name : context_format(entry->context, "input%d", index)};
  value_add_attr(entry->context, input, "CrossPassTensor", "\"\"");
  if (argument_attributes(boundary, index).ptr)
    attr_mark_tensor(entry, argument_attributes(boundary, index), input);
  writer_declare(&entry->printer->writer, input);
  PUSH(entry->context, boundary->inputs, input);
  return entry->printer->partitions > 1 ? value_in_blocks(entry, input, NULL) : input;
}

static Value *platform_index(const Op *entry, const TensorType *type) {
  Value *index = constant_splat(entry, scalar_from_int(type->dtype, entry->printer->platform.index),
                                &type->shape);
  index->platform_depth = 1;
  return index;
}

// Gives the values of the body's arguments.
static Values name_inputs(Boundary *boundary) {
  Op *entry = &boundary->entry;
  Values arguments = {0};
  for (int i = 0; i < mlirBlockGetNumArguments(boundary->body); i++) {
    TensorTypes leaves =
        type_leaves(entry, mlirValueGetType(mlirBlockGetArgument(boundary->body, i)));
    FOR_EACH (leaf, leaves)
      PUSH(entry->context, arguments,
           !i && takes_platform_index(entry->printer->module) ? platform_index(entry, leaf)
                                                              : add_input(boundary, i, leaf));
  }
  return arguments;
}

static void check_signature(const Op *entry, Values returned) {
  MlirAttribute signature = attr_find(entry, "function_type");
  REQUIRE(entry,
          signature.ptr && mlirAttributeIsAType(signature) &&
              mlirTypeIsAFunction(mlirTypeAttrGetValue(signature)),
          "it has no function_type");
  MlirType type = mlirTypeAttrGetValue(signature);
  TensorTypes declared = {0};
  for (int i = 0; i < mlirFunctionTypeGetNumResults(type); i++) {
    TensorTypes leaves = type_leaves(entry, mlirFunctionTypeGetResult(type, i));
    FOR_EACH (leaf, leaves)
      PUSH(entry->context, declared, *leaf);
  }
  require_types(entry, "returned value", types_of(entry, returned), declared);
}

// Each output is a tensor of its own that an op writes; anything else is copied into one.
static void flat_outputs(Boundary *boundary, Values returned) {
  Op *entry = &boundary->entry;
  for (int i = 0; i < returned.count; i++) {
    const Tiling *tiling = returned.items[i]->tiling;
    Value *output = tiling ? returned.items[i]->block : whole_value(entry, returned.items[i]);
    if (output->kind != VALUE_RESULT || output->is_output) {
      entry->statements = 0;
      output = emit_memcpy(entry, output, output->dtype, &output->shape);
      output->is_slow_changing = returned.items[i]->is_slow_changing;
    }
    const char *name = listed_name(boundary, "output_names", i);
    output->name = name && *name ? name : context_format(entry->context, "output%d", i);
    place_on_host(entry, output, tiling);
    output->is_output = true;
    PUSH(entry->context, boundary->outputs, output);
  }
}

static Value *indexed(const Op *entry, const char *what, Values values, int64_t index) {
  REQUIRE(entry, index >= 0 && index < values.count, "%s holds an index that is not below %d", what,
          values.count);
  return values.items[index];
}

// Adds the indices that an earlier run of this pass stamped on the function.
static void mark_slow_changing(const Op *entry, const char *attribute, Values values) {
  Integers indices = attr_integers(entry, attribute);
  FOR_EACH (index, indices)
    indexed(entry, attribute, values, *index)->is_slow_changing = true;
}

static bool may_alias(const Value *output, const Value *input) {
  return !output->is_aliased && !input->is_aliased && output->dtype == input->dtype &&
         dims_equal(output->shape, input->shape);
}

static void write_alias(const Op *entry, Value *output, Value *input) {
  if (!may_alias(output, input))
    return;
  output->is_aliased = input->is_aliased = true;
  text_printf(&entry->printer->writer.body, "v0.aliasTensors(%s, %s, \"must\")\n",
              python_string(entry->context, output->name, '"'),
              python_string(entry->context, input->name, '"'));
}

// XLA's spelling: [{alias = {parameter_number = 0, ...}, output_index = array<i64: 1>}, ...].
static void write_module_aliases(const Boundary *boundary) {
  Op entry = boundary->entry;
  MlirAttribute list = mlir_op_attribute(entry.printer->module->root, "mhlo.input_output_alias");
  for (int i = 0; (entry.fields = mlir_array_element(list, i)).ptr; i++) {
    Integers output = attr_integers(&entry, "output_index");
    attr_open(&entry, "alias");
    if (output.count <= 1 && !attr_integers(&entry, "parameter_index").count)
      write_alias(
          &entry, indexed(&entry, "an alias", boundary->outputs, output.count ? *output.items : 0),
          indexed(&entry, "an alias", boundary->inputs, attr_int(&entry, "parameter_number")));
  }
}

// A donor that names no output goes to the first free one of its type.
static void write_aliases(const Boundary *boundary) {
  Op entry = boundary->entry;
  write_module_aliases(boundary);
  for (int i = 0; i < boundary->inputs.count; i++) {
    entry.fields = argument_attributes(boundary, i);
    if (attr_find(&entry, "tf.aliasing_output").ptr)
      write_alias(&entry,
                  indexed(&entry, "tf.aliasing_output", boundary->outputs,
                          attr_int(&entry, "tf.aliasing_output")),
                  boundary->inputs.items[i]);
  }
  for (int i = 0; i < boundary->inputs.count; i++) {
    entry.fields = argument_attributes(boundary, i);
    if (attr_int_or(&entry, "jax.buffer_donor", false))
      FOR_EACH (output, boundary->outputs)
        write_alias(&entry, *output, boundary->inputs.items[i]);
  }
}

static void write_outputs(const Boundary *boundary) {
  FOR_EACH (output, boundary->outputs) {
    if ((*output)->is_slow_changing)
      value_add_attr(boundary->entry.context, *output, "slow_changing", "True");
    text_printf(&boundary->entry.printer->writer.body, "v0.markOutput(v%d)\n", (*output)->variable);
  }
}

static void place_inputs(const Boundary *boundary, Values arguments) {
  int next = 0;
  FOR_EACH (argument, arguments)
    if ((*argument)->kind == VALUE_ARGUMENT)
      place_on_host(&boundary->entry, boundary->inputs.items[next++], (*argument)->tiling);
}

void penguinize_and_print(Printer *printer) {
  Context *context = printer->context;
  MlirOperation function = find_entry(printer->module);
  source_module_check_calls(printer->module, function);
  Boundary boundary = {{printer, context, function}, mlir_op_block(function, 0)};
  Op *entry = &boundary.entry;
  const char *name = attr_string(entry, "sym_name");
  entry->name = context_format(context, "@%s", name ? name : "main");
  entry->location = source_module_locate(printer->module, function, (Location){0});
  text_printf(&printer->writer.body, "model_file = %s\n",
              python_string(context, printer->module->file.path, '"'));

  count_cores(entry);
  Values arguments = name_inputs(&boundary);
  Values returned = printer_inline(entry, boundary.body, arguments);
  place_inputs(&boundary, arguments);
  check_signature(entry, returned);
  flat_outputs(&boundary, returned);
  mark_slow_changing(entry, "slowChangingIns", boundary.inputs);
  mark_slow_changing(entry, "slowChangingOuts", boundary.outputs);
  make_names_unique(&boundary);
  write_aliases(&boundary);
  write_outputs(&boundary);
}
