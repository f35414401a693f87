#include "runtime/kernel.h"

#include "isel/isel.h"
#include "runtime/errors.h"
#include "support/literals.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

extern const EmbeddedFile NKI_MODULES[];

static bool has_word(const char *line, const char *end, const char *word) {
  size_t length = strlen(word);
  for (const char *at = line; (at = memmem(at, end - at, word, length)); at += length) {
    bool starts = at == line || !(isalnum((unsigned char)at[-1]) || at[-1] == '_');
    const char *after = at + length;
    if (starts && (after == end || !(isalnum((unsigned char)*after) || *after == '_')))
      return true;
  }
  return false;
}

bool kernel_detect(const char *text, size_t length) {
  const char *end = text + length;
  for (const char *line = text, *next = NULL; line < end; line = next) {
    next = memchr(line, '\n', end - line);
    next = next ? next + 1 : end;
    const char *comment = memchr(line, '#', next - line), *last = comment ? comment : next;
    if (!has_word(line, last, "import"))
      continue;
    if (has_word(line, last, "penguin"))
      return false;
    if (has_word(line, last, "nki"))
      return true;
  }
  return false;
}

static void print_item(Text *text, const char *before, const char *string) {
  text_puts(text, before);
  text_printf(text, "%s, ", string ? python_string(text->context, string, '"') : "None");
}

static void print_target(Text *text, const Target *target) {
  Text sources = text_create(text->context);
  text_printf(text, "target=dict(generation=%d, ", target->generation);
  for (const TargetField *field = TARGET_FIELDS; field->key; field++) {
    if (field->kind == TARGET_INTEGER)
      text_printf(text, "%s=%" PRId64 ", ", field->key,
                  *(const int64_t *)((const char *)target + field->offset));
    if (field->kind != TARGET_CAPABILITY)
      continue;
    text_printf(text, "%s=%d, ", field->key, target_has(target, field->offset));
    text_puts(&sources, field->key);
    print_item(&sources, "=", capability_sources(text->context, field->offset));
  }
  text_printf(text, "), capability_sources=dict(%s), ", sources.data);
}

// The argument is the fields of the Request in nki/_trace.py.
Function *kernel_trace(Context *context, const PythonScript *script, const Options *options,
                       const Target *target, HostArrays tensors) {
  Text text = text_create(context);
  text_printf(&text, "dict(lnc=%" PRId64 ", ranks=%" PRId64 ", ", options->lnc, options->ranks);
  print_target(&text, target);
  print_item(&text, "kernel_name=", options->kernel);
  text_puts(&text, "options=[");
  FOR_EACH (option, options->kernel_arguments)
    print_item(&text, "", *option);
  text_puts(&text, "], tensors=[");
  FOR_EACH (tensor, tensors) {
    print_item(&text, "(", tensor->name);
    text_puts(&text, "[");
    for (int d = 0; d < tensor->shape.rank; d++)
      text_printf(&text, "%" PRId64 ", ", tensor->shape.dims[d]);
    text_printf(&text, "], '%s'), ", dtype_name(tensor->dtype));
  }
  text_puts(&text, "])");
  return python_load(context, script, &(PythonLanguage){NKI_MODULES, "nki._script", text.data});
}

typedef struct Splice {
  Context *context;
  Function *model;
  const Function *kernel;
  int *tensors; // the model's id for each of the kernel's
} Splice;

// The name's digits find the kernel among those of this process's Python, and say nothing else.
static Function *trace_call(Context *context, const Stmt *call, const Target *target) {
  const char *key = call->instruction.attributes.call.name + strlen(KERNEL_CALL_PREFIX);
  if (!*key || key[strspn(key, "0123456789")])
    fail(context, call->location, NCC_BAD_KERNEL_CALL, "%s does not name an NKI kernel", key);
  const char *text = context_format(context, "import nki\nTONGA_KERNEL = %s\n", key);
  PythonScript pointer = {"<kernel>.py", text, strlen(text)};
  return kernel_trace(context, &pointer, &(Options){0}, target, (HostArrays){0});
}

static void bind_operands(const Splice *self, const Stmt *call, const Tensors *own,
                          const IsaOperand *operands, int count) {
  bool fits = own->count == count;
  for (int i = 0; fits && i < count; i++) {
    const Tensor *given = self->model->tensors.items[operands[i].access.tensor];
    fits = tensor_bytes(given) == tensor_bytes(own->items[i]);
    self->tensors[own->items[i]->id] = given->id;
  }
  if (!fits)
    fail(self->context, call->location, NCC_BAD_KERNEL_CALL,
         "the kernel %s has other tensors on this target than when the model was traced; give "
         "nki.jit the model's target as platform_target",
         self->kernel->name);
}

static void adopt_tensors(const Splice *self, const Stmt *call) {
  FOR_EACH (tensor, self->kernel->tensors) {
    if ((*tensor)->kind == TENSOR_INPUT || (*tensor)->kind == TENSOR_OUTPUT)
      continue;
    self->tensors[(*tensor)->id] = self->model->tensors.count;
    (*tensor)->id = self->model->tensors.count;
    PUSH(self->context, self->model->tensors, *tensor);
  }
  const IsaInstruction *isa = &call->instruction;
  bind_operands(self, call, &self->kernel->inputs, isa->ins, isa->in_count);
  bind_operands(self, call, &self->kernel->outputs, isa->outs, isa->out_count);
}

static void adopt_operands(const Splice *self, IsaOperand *operands, int count) {
  for (int i = 0; i < count; i++)
    if (operands[i].kind == OPERAND_ACCESS)
      operands[i].access.tensor = self->tensors[operands[i].access.tensor];
}

static void adopt_statements(const Splice *self, const Block *block) {
  FOR_EACH (each, *block) {
    Stmt *stmt = *each;
    stmt->id += self->model->stmt_count;
    if (stmt->kind == STMT_LOOP) // no other function has this axis
      ((AffineAxis *)stmt->loop.axis)->id += self->model->axis_count;
    if (stmt->kind == STMT_INSTRUCTION) {
      adopt_operands(self, stmt->instruction.ins, stmt->instruction.in_count);
      adopt_operands(self, stmt->instruction.outs, stmt->instruction.out_count);
    }
    for (int i = 0; stmt_block(stmt, i); i++)
      adopt_statements(self, stmt_block(stmt, i));
  }
}

static void inline_call(Context *context, Function *model, const Stmt *call, const Target *target,
                        Block *into) {
  const Function *kernel = trace_call(context, call, target);
  if (kernel->cores > 1)
    fail(context, call->location, NCC_UNSUPPORTED_NKI,
         "the kernel %s is launched on %d cores, and one inside a model runs on one; launch it "
         "without [2]",
         kernel->name, kernel->cores);
  Splice splice = {context, model, kernel, NEW_ARRAY(context, int, kernel->tensors.count)};
  adopt_tensors(&splice, call);
  adopt_statements(&splice, &kernel->body);
  model->stmt_count += kernel->stmt_count;
  model->axis_count += kernel->axis_count;
  FOR_EACH (edge, kernel->dep_edges)
    PUSH(context, model->dep_edges, *edge);
  FOR_EACH (stmt, kernel->body)
    PUSH(context, *into, *stmt);
}

static void inline_in_block(Context *context, Function *model, Block *block, const Target *target) {
  Block inlined = {0};
  FOR_EACH (stmt, *block) {
    for (int i = 0; stmt_block(*stmt, i); i++)
      inline_in_block(context, model, stmt_block(*stmt, i), target);
    if (calls_kernel(*stmt))
      inline_call(context, model, *stmt, target, &inlined);
    else
      PUSH(context, inlined, *stmt);
  }
  *block = inlined;
}

void inline_kernels(Context *context, Function *function, const CompileOptions *options) {
  inline_in_block(context, function, &function->body, options->target);
}
