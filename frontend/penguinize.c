// The five actions are find_entry, name_inputs, stripping the slow-changing markers (which the walk
// does as it meets them, so that it sees through calls), mark_slow_changing and flat_outputs.
#include "frontend/penguinize.h"

#include "frontend/annotations.h"
#include "frontend/bounded.h"
#include "frontend/print/printers.h"
#include "frontend/sharding.h"

#include <stdlib.h>
#include <string.h>

typedef struct Boundary {
  Op entry;
  const IrRegion *body;
  HloValues inputs, outputs;
  const Tiling **input_tilings, **output_tilings; // if XLA has partitioned the module
  VECTOR(const Op *) marks;                       // by input, a view of its argument's attributes
} Boundary;

const IrOp *find_entry(Context *context, const IrModule *module) {
  const IrOp *main = ir_symbol(module, "main"), *any = NULL, *public = NULL;
  if (ir_body(main))
    return main;
  int functions = 0, public_functions = 0;
  FOR_EACH (op, ir_body(module->root)->ops) {
    if (!ir_entry((*op)->attributes, "function_type")->kind || !ir_body(*op))
      continue;
    const char *visibility = ir_entry((*op)->attributes, "sym_visibility")->string;
    any = *op;
    functions++;
    if (!visibility || strcmp(visibility, "public") == 0) {
      public = *op;
      public_functions++;
    }
  }
  if (public_functions != 1 && functions != 1)
    fail(context, &(Location){module->path, 1, 1}, NCC_BAD_SYMBOL,
         "the model has no function @main, and %d public functions; name the one to run @main",
         public_functions);
  return public_functions ? public : any;
}

bool takes_platform_index(const IrOp *entry) {
  const IrAttribute *first = ir_element(ir_entry(entry->attributes, "arg_attrs"), 0);
  const char *name = ir_entry(first, "jax.global_constant")->string;
  return name && strcmp(name, "_platform_index") == 0;
}

// An entry of input_names or output_names, which are on the function or on the module.
static const char *listed_name(const Op *entry, const char *list, int index) {
  const IrAttribute *names = attr_find(entry, list);
  names = names->kind ? names : ir_entry(entry->printer->module.root->attributes, list);
  return ir_element(names, index)->string;
}

static const Op *argument_marks(const Op *entry, int argument) {
  return attr_view(entry, ir_element(attr_find(entry, "arg_attrs"), argument));
}

const char *input_name(const Op *entry, int argument, int input) {
  const Op *marks = argument_marks(entry, argument);
  const char *name = listed_name(entry, "input_names", input);
  name = name ? name : attr_string(marks, "jax.arg_info");
  name = name ? name
              : ir_entry(attr_find(marks, "mhlo.frontend_attributes"), "neff_input_names")->string;
  name = name ? name : ir_body(entry->ir)->arguments.items[argument]->name;
  return name && *name ? name : context_format(entry->context, "input%d", input);
}

static int compare_names(const void *a, const void *b) {
  return strcmp((*(HloValue *const *)a)->name, (*(HloValue *const *)b)->name);
}

// Files and aliases refer to these tensors by name, so if two clash, all are numbered instead.
static void make_names_unique(const Boundary *boundary) {
  Context *context = boundary->entry.context;
  HloValues all = {0};
  FOR_EACH (input, boundary->inputs)
    PUSH(context, all, *input);
  FOR_EACH (output, boundary->outputs)
    PUSH(context, all, *output);
  if (all.count)
    qsort((void *)all.items, all.count, sizeof(HloValue *), compare_names);
  bool clash = false;
  for (int i = 1; i < all.count; i++)
    clash |= strcmp(all.items[i - 1]->name, all.items[i]->name) == 0;
  for (int i = 0; clash && i < boundary->inputs.count; i++)
    boundary->inputs.items[i]->name = context_format(context, "input%d", i);
  for (int i = 0; clash && i < boundary->outputs.count; i++)
    boundary->outputs.items[i]->name = context_format(context, "output%d", i);
}

static HloValue *add_input(Boundary *boundary, int argument, const TensorType *type) {
  Op *entry = &boundary->entry;
  const Op *marks = argument_marks(entry, argument);
  PUSH(entry->context, boundary->marks, marks);
  const char *name = input_name(entry, argument, boundary->inputs.count);
  HloValue *input =
      value_create(entry->context, (HloValue){VALUE_ARGUMENT, type->dtype, type->shape, name});
  value_add_attr(entry->context, input, "CrossPassTensor", "\"\"");
  attr_mark_tensor(marks, input);
  writer_declare(&entry->printer->writer, input);
  PUSH(entry->context, boundary->inputs, input);
  bool is_whole = entry->printer->partitions > 1 && !is_partitioned(&entry->printer->module);
  return is_whole ? value_in_blocks(entry, input, NULL) : input;
}

static HloValue *platform_index(const Op *entry, const TensorType *type) {
  HloValue *index = constant_splat(
      entry, scalar_from_int(type->dtype, entry->printer->platform.index), &type->shape);
  index->platform_depth = 1;
  return index;
}

// Gives the values of the body's arguments.
static HloValues name_inputs(Boundary *boundary) {
  Op *entry = &boundary->entry;
  HloValues arguments = {0};
  for (int i = 0; i < boundary->body->arguments.count; i++) {
    TensorTypes leaves = type_leaves(entry, boundary->body->arguments.items[i]->type);
    FOR_EACH (leaf, leaves)
      PUSH(entry->context, arguments,
           !i && takes_platform_index(entry->ir) ? platform_index(entry, leaf)
                                                 : add_input(boundary, i, leaf));
  }
  return arguments;
}

static void check_signature(const Op *entry, HloValues returned) {
  const IrAttribute *signature = attr_find(entry, "function_type");
  REQUIRE(entry, signature->kind == IR_TYPE, "it has no function_type");
  require_types(entry, "returned value", types_of(entry, returned),
                type_leaves(entry, signature->type));
}

// Each output is a tensor of its own that an op writes; anything else is copied into one.
static void flat_outputs(Boundary *boundary, HloValues returned) {
  Op *entry = &boundary->entry;
  for (int i = 0; i < returned.count; i++) {
    const Tiling *tiling = returned.items[i]->tiling;
    HloValue *output = tiling ? returned.items[i]->block : whole_value(entry, returned.items[i]);
    if (output->sizes) {
      warn(entry->context, &entry->location, NCC_PADDED_OUTPUT,
           "output%d has a bounded size, and comes back at its bound, with zeros past the size", i);
      output = padded_with_zeros(entry, output);
    }
    if (output->kind != VALUE_RESULT || output->is_output) {
      entry->statements = 0;
      output = emit_memcpy(entry, output, output->dtype, &output->shape);
      output->is_slow_changing = returned.items[i]->is_slow_changing;
    }
    const char *name = listed_name(entry, "output_names", i);
    output->name = name && *name ? name : context_format(entry->context, "output%d", i);
    place_on_host(entry, output, boundary->output_tilings ? boundary->output_tilings[i] : tiling);
    output->is_output = true;
    PUSH(entry->context, boundary->outputs, output);
  }
}

static HloValue *indexed(const Op *entry, const char *what, HloValues values, int64_t index) {
  REQUIRE(entry, index >= 0 && index < values.count, "%s holds an index that is not below %d", what,
          values.count);
  return values.items[index];
}

// Adds the indices that an earlier run of this pass stamped on the function.
static void mark_slow_changing(const Op *entry, const char *attribute, HloValues values) {
  Integers indices = attr_integers(entry, attribute);
  FOR_EACH (index, indices)
    indexed(entry, attribute, values, *index)->is_slow_changing = true;
}

static bool may_alias(const HloValue *output, const HloValue *input) {
  return !output->is_aliased && !input->is_aliased && output->dtype == input->dtype &&
         dims_equal(output->shape, input->shape);
}

static void write_alias(const Op *entry, HloValue *output, HloValue *input) {
  if (!may_alias(output, input))
    return;
  output->is_aliased = input->is_aliased = true;
  text_printf(&entry->printer->writer.body, "v0.aliasTensors(%s, %s, \"must\")\n",
              python_string(entry->context, output->name, '"'),
              python_string(entry->context, input->name, '"'));
}

// XLA's spelling: [{alias = {parameter_number = 0, ...}, output_index = array<i64: 1>}, ...].
static void write_module_aliases(const Boundary *boundary) {
  const Op *entry = &boundary->entry;
  const IrAttribute *list =
      ir_entry(entry->printer->module.root->attributes, "mhlo.input_output_alias");
  FOR_EACH (element, list->entries) {
    Op *alias = attr_view(entry, element->value);
    Integers output = attr_integers(alias, "output_index");
    attr_open(alias, "alias");
    if (output.count <= 1 && !attr_integers(alias, "parameter_index").count)
      write_alias(
          entry, indexed(entry, "an alias", boundary->outputs, output.count ? *output.items : 0),
          indexed(entry, "an alias", boundary->inputs, attr_int(alias, "parameter_number")));
  }
}

// A donor that names no output goes to the first free one of its type.
static void write_aliases(const Boundary *boundary) {
  static const char key[] = "tf.aliasing_output";
  const Op *entry = &boundary->entry, *const *marks = boundary->marks.items;
  write_module_aliases(boundary);
  for (int i = 0; i < boundary->inputs.count; i++)
    if (attr_find(marks[i], key)->kind)
      write_alias(entry, indexed(entry, key, boundary->outputs, attr_int(marks[i], key)),
                  boundary->inputs.items[i]);
  for (int i = 0; i < boundary->inputs.count; i++)
    if (attr_flag(marks[i], "jax.buffer_donor"))
      FOR_EACH (output, boundary->outputs)
        write_alias(entry, *output, boundary->inputs.items[i]);
}

static void write_outputs(const Boundary *boundary) {
  FOR_EACH (output, boundary->outputs) {
    if ((*output)->is_slow_changing)
      value_add_attr(boundary->entry.context, *output, "slow_changing", "True");
    text_printf(&boundary->entry.printer->writer.body, "v0.markOutput(v%d)\n", (*output)->variable);
  }
}

static void place_inputs(const Boundary *boundary, HloValues arguments) {
  int next = 0;
  FOR_EACH (argument, arguments)
    if ((*argument)->kind == VALUE_ARGUMENT) {
      const Tiling *tiling =
          boundary->input_tilings ? boundary->input_tilings[next] : (*argument)->tiling;
      place_on_host(&boundary->entry, boundary->inputs.items[next++], tiling);
    }
}

// Comes after the signature's check.
static void read_tilings(Boundary *boundary) {
  const Op *entry = &boundary->entry;
  if (!is_partitioned(&entry->printer->module))
    return;
  boundary->input_tilings =
      boundary_tilings(entry, INPUT_SHARDINGS, boundary->body->arguments.type);
  boundary->input_tilings += takes_platform_index(entry->ir);
  boundary->output_tilings =
      boundary_tilings(entry, OUTPUT_SHARDINGS, attr_find(entry, "function_type")->type);
}

Op entry_op(Printer *printer) {
  const IrOp *function = find_entry(printer->context, &printer->module);
  Op entry = {printer, printer->context, function, .attributes = function->attributes};
  const char *name = attr_string(&entry, "sym_name");
  entry.name = context_format(entry.context, "@%s", name ? name : "main");
  entry.location = ir_locate(function, (Location){0});
  return entry;
}

void penguinize_and_print(Printer *printer) {
  Context *context = printer->context;
  Boundary boundary = {entry_op(printer)};
  Op *entry = &boundary.entry;
  boundary.body = ir_body(entry->ir);
  printer_check_calls(entry);
  text_printf(&printer->writer.body, "model_file = %s\n",
              python_string(context, printer->module.path, '"'));

  count_cores(entry);
  HloValues arguments = name_inputs(&boundary);
  HloValues returned = printer_inline(entry, boundary.body, arguments);
  check_signature(entry, returned);
  read_tilings(&boundary);
  place_inputs(&boundary, arguments);
  flat_outputs(&boundary, returned);
  mark_slow_changing(entry, "slowChangingIns", boundary.inputs);
  mark_slow_changing(entry, "slowChangingOuts", boundary.outputs);
  make_names_unique(&boundary);
  write_aliases(&boundary);
  write_outputs(&boundary);
}
