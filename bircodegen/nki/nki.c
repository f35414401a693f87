// The kernel around the calls: its signature, declarations, loops and branches.
#include "bircodegen/nki/nki.h"

#include "bircodegen/nki/calls.h"
#include "penguin/python/literal.h"
#include "support/isa_table.h"

#include <inttypes.h>
#include <string.h>

// Python allows 20 blocks inside one another in a function.
enum { BLOCKS_PER_FUNCTION = 16 };

typedef struct Place {
  const Stmt *stmt;
  struct Place *parent;
  bool is_finished;
} Place;

typedef struct NkiWriter {
  Context *context;
  const Function *function;
  Text text;
  Place **anchors;       // by tensor id: the statement that it is declared before
  Tensors *declarations; // the same, by statement id
  bool uses_register[REGISTER_COUNT];
  int indent, blocks;
  const char *stem;
  WrittenPython written;
} NkiWriter;

static void emit_block(NkiWriter *emitter, const Block *block);

// A scratch tile is declared in the innermost block around all its uses, and the rest outside all.
static void note_use(NkiWriter *emitter, const AccessPattern *access, Place *place) {
  if (!access)
    return;
  const Tensor *tensor = emitter->function->tensors.items[access->tensor];
  bool is_scratch = tensor->placement.space != MEMORY_HBM && !tensor->is_carried;
  Place **anchor = &emitter->anchors[tensor->id];
  if (!*anchor)
    *anchor = place;
  while ((*anchor)->parent && (!is_scratch || (*anchor)->parent->is_finished))
    *anchor = (*anchor)->parent;
}

static void note_uses(NkiWriter *emitter, const Block *block, Place *parent) {
  FOR_EACH (stmt, *block) {
    Place *place = NEW(emitter->context, Place);
    *place = (Place){*stmt, parent};
    for (int i = 0; stmt_block(*stmt, i); i++)
      note_uses(emitter, stmt_block(*stmt, i), place);
    place->is_finished = true;
    if ((*stmt)->kind != STMT_INSTRUCTION)
      continue;
    const IsaInstruction *isa = &(*stmt)->instruction;
    for (int i = 0; i < isa->in_count + isa->out_count; i++)
      note_use(emitter, isa_operand(isa, i), place);
    if (isa->opcode == OPCODE_REGISTER_LOAD || isa->opcode == OPCODE_REGISTER_ALU ||
        isa->opcode == OPCODE_CORE_ID)
      emitter->uses_register[isa->attributes.reg.reg] = true;
  }
}

static Text *new_line(NkiWriter *emitter) {
  text_printf(&emitter->text, "\n%*s", 4 * emitter->indent, "");
  return &emitter->text;
}

static void print_type(Text *text, const Tensor *tensor) {
  print_python_tuple(text, tensor->shape.dims, tensor->shape.rank);
  text_puts(text, ", ");
  print_nki_dtype(text, tensor->dtype);
}

// How it lies over several cores.
static void print_layout(NkiWriter *emitter, const Tensor *tensor) {
  static const char *const keys[] = {"shared", "global_shape", "shard_offsets"};
  Text keywords = text_create(emitter->context);
  for (int i = 0; emitter->function->cores > 1 && i < COUNT_OF(keys); i++) {
    const Attribute *attribute = attribute_find(&tensor->attributes, keys[i]);
    if (!attribute)
      continue;
    bool is_list = attribute->kind == ATTRIBUTE_LIST;
    text_printf(&keywords, ", %s=%s", keys[i], is_list ? "[" : "1");
    for (int at = 0; is_list && at < attribute->list.count; at++)
      text_printf(&keywords, "%s%" PRId64, at ? ", " : "", attribute->list.items[at].integer);
    text_puts(&keywords, is_list ? "]" : "");
  }
  if (keywords.length)
    text_printf(new_line(emitter), "tonga_nki.place(t%d%s)", tensor->id, keywords.data);
}

static void declare(NkiWriter *emitter, const Tensor *tensor) {
  static const char *const buffers[MEMORY_COUNT] = {"private_hbm", "sbuf", "psum"};
  const Placement *placement = &tensor->placement;
  bool is_constant = tensor->kind == TENSOR_CONSTANT || tensor->kind == TENSOR_SPLAT;
  bool has_copies = placement->buffers > 1;
  Text *text = new_line(emitter);
  text_printf(text, "t%d = %s(", tensor->id,
              is_constant  ? "tonga_nki.constant"
              : has_copies ? "tonga_nki.tile"
                           : "nl.ndarray");
  print_type(text, tensor);
  if (tensor->kind == TENSOR_SPLAT) {
    text_puts(text, ", ");
    print_python_scalar(text, tensor->value);
  } else if (is_constant && tensor->data) {
    text_puts(text, ", ");
    print_python_string(
        text, add_constant_file(emitter->context, &emitter->written, emitter->stem, tensor));
  } else if (!is_constant) {
    text_printf(text, ", buffer=nl.%s",
                tensor->kind == TENSOR_OUTPUT ? "shared_hbm" : buffers[placement->space]);
  }
  if (has_copies)
    text_printf(text, ", buffers=%d", placement->buffers);
  text_puts(text, ")  # ");
  print_python_comment(text, tensor->name);
  print_layout(emitter, tensor);
}

static void emit_indented(NkiWriter *emitter, const Block *block) {
  emitter->indent++;
  size_t before = emitter->text.length;
  emit_block(emitter, block);
  if (emitter->text.length == before)
    text_puts(new_line(emitter), "pass");
  emitter->indent--;
}

static void emit_loop(NkiWriter *emitter, const Loop *loop) {
  const AffineAxis *axis = loop->axis;
  bool is_static = affine_is_constant(axis->lb) && affine_is_constant(axis->ub);
  Text *text = new_line(emitter);
  text_printf(text, "for %s in %s(", axis->name, is_static ? "range" : "tonga_nki.loop");
  affine_print(text, axis->lb);
  text_puts(text, ", ");
  affine_print(text, axis->ub);
  text_printf(text, axis->stride > 1 ? ", %" PRId64 "):" : "):", axis->stride);
  emit_indented(emitter, &loop->body);
}

static void emit_test(NkiWriter *emitter, const char *before, const Condition *condition,
                      const char *after) {
  Text *text = new_line(emitter);
  text_puts(text, before);
  affine_print(text, condition->predicate.expr);
  text_printf(text, "%s%s", condition->predicate.is_equality ? ", is_equality=True" : "", after);
}

static void emit_branch(NkiWriter *emitter, const Branch *branch) {
  emit_test(emitter, "with tonga_nki.when(", &branch->condition,
            branch->is_rare ? ", is_rare=True):" : "):");
  emit_indented(emitter, &branch->on_true);
  if (!branch->on_false.count)
    return;
  text_puts(new_line(emitter), "with tonga_nki.otherwise():");
  emit_indented(emitter, &branch->on_false);
}

static void emit_while(NkiWriter *emitter, const While *repeat) {
  text_printf(new_line(emitter),
              "with tonga_nki.repeat(expected_trips=%" PRId64 "):", repeat->expected_trips);
  emitter->indent++;
  emit_block(emitter, &repeat->test);
  emit_test(emitter, "tonga_nki.continue_when(", &repeat->condition, ")");
  emit_block(emitter, &repeat->body);
  emitter->indent--;
}

static void emit_compound(NkiWriter *emitter, const Stmt *stmt) {
  bool needs_function = ++emitter->blocks % BLOCKS_PER_FUNCTION == 0;
  if (needs_function)
    text_printf(new_line(emitter), "def inner%d():", emitter->blocks);
  emitter->indent += needs_function;
  if (stmt->kind == STMT_LOOP)
    emit_loop(emitter, &stmt->loop);
  else if (stmt->kind == STMT_BRANCH)
    emit_branch(emitter, &stmt->branch);
  else
    emit_while(emitter, &stmt->repeat);
  emitter->indent -= needs_function;
  if (needs_function)
    text_printf(new_line(emitter), "inner%d()", emitter->blocks);
  emitter->blocks--;
}

static void emit_block(NkiWriter *emitter, const Block *block) {
  FOR_EACH (item, *block) {
    const Stmt *stmt = *item;
    if (stmt->kind == STMT_SCOPE && stmt->scope.count && stmt->location &&
        stmt->location->op_name) {
      text_puts(new_line(emitter), "# ");
      print_python_comment(&emitter->text, stmt->location->op_name);
    }
    FOR_EACH (tensor, emitter->declarations[stmt->id])
      declare(emitter, *tensor);
    if (stmt->kind == STMT_INSTRUCTION)
      print_nki_call(new_line(emitter), emitter->function, &stmt->instruction);
    else if (stmt->kind == STMT_SCOPE)
      emit_block(emitter, &stmt->scope);
    else
      emit_compound(emitter, stmt);
  }
}

static void print_variables(Text *text, const Tensors *tensors) {
  FOR_EACH (tensor, *tensors)
    text_printf(text, "%st%d", tensor == tensors->items ? "" : ", ", (*tensor)->id);
}

static void emit_kernel(NkiWriter *emitter) {
  const Function *function = emitter->function;
  Text *text = &emitter->text;
  text_printf(text, "@nki.jit\ndef %s(", function_is_load_part(function) ? "load" : "kernel");
  print_variables(text, &function->inputs);
  text_puts(text, "):");
  emitter->indent = 1;
  for (int reg = 0; reg < REGISTER_COUNT; reg++)
    if (emitter->uses_register[reg])
      text_printf(new_line(emitter), "r%d = tonga_nki.register(%d)", reg, reg);
  FOR_EACH (input, function->inputs)
    print_layout(emitter, *input);
  FOR_EACH (output, function->outputs)
    declare(emitter, *output);
  emit_block(emitter, &function->body);
  text_puts(new_line(emitter), "return [");
  print_variables(text, &function->outputs);
  text_puts(text, "]\n");
}

static int position_in(const Tensors *tensors, const Tensor *tensor) {
  int position = 0;
  while (position < tensors->count && tensors->items[position] != tensor)
    position++;
  return position;
}

// The text as a big-endian number, modulo a prime.
static int64_t checksum(const Text *text) {
  int64_t sum = 0;
  for (size_t i = 0; i < text->length; i++)
    sum = (sum * 256 + (unsigned char)text->data[i]) % 1000000007;
  return sum;
}

static void print_signature(Text *text, const Function *function, const Text *kernel) {
  text_puts(text,
            "\n# For Tonga: the tensors that this was compiled for. While the kernel's text has\n"
            "# the checksum in uniform_loops, each loop's body is traced only once.\n"
            "TONGA_SIGNATURE = {\n    \"inputs\": [\n");
  FOR_EACH (input, function->inputs) {
    text_puts(text, "        (");
    print_python_string(text, (*input)->name);
    text_puts(text, ", ");
    print_type(text, *input);
    text_puts(text, "),\n");
  }
  text_puts(text, "    ],\n    \"outputs\": [");
  FOR_EACH (output, function->outputs) {
    text_puts(text, output == function->outputs.items ? "" : ", ");
    print_python_string(text, (*output)->name);
  }
  text_puts(text, "],\n    \"aliases\": [");
  FOR_EACH (alias, function->aliases)
    text_printf(text, "(%d, %d), ", position_in(&function->outputs, alias->output),
                position_in(&function->inputs, alias->input));
  if (function->cores > 1)
    text_printf(text, "],\n    \"cores\": %d,\n", function->cores);
  else
    text_puts(text, "],\n");
  text_printf(text, "    \"uniform_loops\": %" PRId64 ",\n}\n\n\n", checksum(kernel));
}

WrittenPython write_nki(Context *context, const Function *function, const char *stem) {
  NkiWriter emitter = {context, function, text_create(context), .stem = stem};
  emitter.anchors = NEW_ARRAY(context, Place *, function->tensors.count);
  emitter.declarations = NEW_ARRAY(context, Tensors, function->stmt_count);
  note_uses(&emitter, &function->body, NULL);
  FOR_EACH (tensor, function->tensors) {
    const Place *anchor = emitter.anchors[(*tensor)->id];
    if (anchor && (*tensor)->kind != TENSOR_INPUT && (*tensor)->kind != TENSOR_OUTPUT)
      PUSH(context, emitter.declarations[anchor->stmt->id], *tensor);
  }
  emit_kernel(&emitter);
  Text file = text_create(context);
  text_puts(&file, "import nki\nimport nki.isa as nisa\nimport nki.language as nl\n");
  if (strstr(emitter.text.data, "tonga_nki."))
    text_puts(&file, "import tonga_nki  # Tonga's own, for what nki.isa cannot spell\n");
  print_signature(&file, function, &emitter.text);
  text_append(&file, emitter.text.data, emitter.text.length);
  emitter.written.text = file.data;
  emitter.written.length = file.length;
  return emitter.written;
}
