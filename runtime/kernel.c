#include "runtime/kernel.h"

#include "isel/isel.h"
#include "isel/select/exchange.h"
#include "penguin/cores/pair.h"
#include "penguin/splice.h"
#include "runtime/errors.h"
#include "support/literals.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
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

// After its prefix, a call's name has the digits that find the kernel among those of this process's
// Python. Then ".R=O" says that result R is operand O as the kernel leaves it.
static const char *key_of(const Stmt *call) {
  return call->instruction.attributes.call.name +
         strlen(calls_pair_kernel(call) ? PAIR_KERNEL_PREFIX : KERNEL_CALL_PREFIX);
}

static _Noreturn void refuse_name(Context *context, const Stmt *call) {
  fail(context, call->location, NCC_BAD_KERNEL_CALL, "%s does not name an NKI kernel",
       key_of(call));
}

static Stmt *create_copy(Context *context, Function *model, const Stmt *call, Tensor *from,
                         Tensor *to) {
  Stmt *copy = stmt_create(context, model, STMT_INSTRUCTION, call->location);
  copy->instruction = (IsaInstruction){OPCODE_DMA_COPY,
                                       ENGINE_DMA,
                                       .in_count = 1,
                                       .out_count = 1,
                                       .ins = whole_tensors(context, &from, 1, from->dtype),
                                       .outs = whole_tensors(context, &to, 1, from->dtype)};
  Stmt *scope = stmt_create(context, model, STMT_SCOPE, call->location);
  PUSH(context, scope->scope, copy);
  return scope;
}

static void copy_updates(Context *context, Function *model, Stmt *call, const Target *target,
                         Block *into) {
  (void)target;
  IsaInstruction *isa = &call->instruction;
  for (char *at = strchr(key_of(call), '.'); at && *at;) {
    unsigned long result = *at == '.' ? strtoul(at + 1, &at, 10) : ULONG_MAX;
    unsigned long operand = *at == '=' ? strtoul(at + 1, &at, 10) : ULONG_MAX;
    if (result >= (unsigned)isa->out_count || operand >= (unsigned)isa->in_count)
      refuse_name(context, call);
    Tensor *from = model->tensors.items[isa->ins[operand].access.tensor];
    Tensor *to = model->tensors.items[isa->outs[result].access.tensor];
    if (tensor_bytes(from) != tensor_bytes(to))
      refuse_name(context, call);
    if (tensor_bytes(from))
      PUSH(context, *into, create_copy(context, model, call, from, to));
    isa->ins[operand] = isa->outs[result];
  }
  PUSH(context, *into, call);
}

static Function *trace_call(Context *context, const Function *model, const Stmt *call,
                            const Target *target) {
  const char *key = key_of(call);
  int digits = (int)strspn(key, "0123456789");
  if (!digits || (key[digits] && key[digits] != '.'))
    refuse_name(context, call);
  int device_cores = function_is_paired(model) ? LOGICAL_CORE_SIZE : 1;
  Options launch = {.lnc = calls_pair_kernel(call) ? LOGICAL_CORE_SIZE : 1, .ranks = model->cores};
  if (launch.lnc > device_cores)
    fail(context, call->location, NCC_BAD_KERNEL_CALL,
         "this kernel is launched on 2 cores, and the model's devices have 1; compile the model "
         "for trn2 or trn3 with --lnc 2, or launch the kernel without [2]");
  const char *text =
      context_format(context, "import nki\nTONGA_KERNEL = %.*s\nTONGA_DEVICE_CORES = %d\n", digits,
                     key, device_cores);
  PythonScript pointer = {"<kernel>.py", text, strlen(text)};
  return kernel_trace(context, &pointer, &launch, target, (HostArrays){0});
}

static void bind_operands(const Splice *self, const Stmt *call, const Tensors *own,
                          const IsaOperand *operands, int count) {
  bool fits = own->count == count;
  for (int i = 0; fits && i < count; i++) {
    const Tensor *given = self->whole->tensors.items[operands[i].access.tensor];
    fits = tensor_bytes(given) == tensor_bytes(own->items[i]);
    self->tensors[own->items[i]->id] = given->id;
  }
  if (!fits)
    fail(self->context, call->location, NCC_BAD_KERNEL_CALL,
         "the kernel %s has other tensors on this target than when the model was traced; give "
         "nki.jit the model's target as platform_target",
         self->part->name);
}

static void adopt_tensors(const Splice *self, const Stmt *call) {
  FOR_EACH (tensor, self->part->tensors) {
    if ((*tensor)->kind == TENSOR_INPUT || (*tensor)->kind == TENSOR_OUTPUT)
      continue;
    Tensor *heir = tensor_create(self->context, self->whole, (*tensor)->name, (*tensor)->dtype,
                                 &(*tensor)->shape);
    splice_tensor(self, *tensor, heir);
    set_flag(self->context, &heir->attributes, "nki_kernel");
  }
  const IsaInstruction *isa = &call->instruction;
  bind_operands(self, call, &self->part->inputs, isa->ins, isa->in_count);
  bind_operands(self, call, &self->part->outputs, isa->outs, isa->out_count);
}

// The call, with the kernel's shared scratch tensors among its results.
static Stmt *create_bracket(const Splice *self, const Stmt *call) {
  Context *context = self->context;
  Tensors written = {0};
  FOR_EACH (tensor, self->part->tensors)
    if ((*tensor)->kind == TENSOR_INTERNAL && tensor_is_shared(*tensor))
      PUSH(context, written, self->whole->tensors.items[self->tensors[(*tensor)->id]]);
  for (int i = 0; i < call->instruction.out_count; i++)
    PUSH(context, written, self->whole->tensors.items[call->instruction.outs[i].access.tensor]);
  Stmt *bracket = stmt_create(context, self->whole, STMT_INSTRUCTION, call->location);
  IsaInstruction *isa = &bracket->instruction;
  *isa = call->instruction;
  isa->ins = context_copy(context, isa->ins, isa->in_count, sizeof *isa->ins);
  isa->outs = whole_tensors(context, written.items, written.count, DTYPE_NONE);
  isa->out_count = written.count;
  return bracket;
}

static void inline_call(Context *context, Function *model, Stmt *call, const Target *target,
                        Block *into) {
  const Function *kernel = trace_call(context, model, call, target);
  Splice splice = {context, model, kernel, NEW_ARRAY(context, int, kernel->tensors.count)};
  adopt_tensors(&splice, call);
  set_flag(context, &model->attributes, "calls_kernels");
  if (calls_pair_kernel(call))
    PUSH(context, *into, create_bracket(&splice, call));
  splice_body(&splice, into);
  if (calls_pair_kernel(call))
    PUSH(context, *into, create_bracket(&splice, call));
}

// Appends what stands for a kernel's call.
typedef void Replacer(Context *context, Function *model, Stmt *call, const Target *target,
                      Block *into);

static void replace_calls(Context *context, Function *model, Block *block, const Target *target,
                          Replacer *replace) {
  Block replaced = {0};
  FOR_EACH (stmt, *block) {
    for (int i = 0; stmt_block(*stmt, i); i++)
      replace_calls(context, model, stmt_block(*stmt, i), target, replace);
    if (calls_kernel(*stmt))
      replace(context, model, *stmt, target, &replaced);
    else
      PUSH(context, replaced, *stmt);
  }
  *block = replaced;
}

void copy_kernel_updates(Context *context, Function *function, const CompileOptions *options) {
  replace_calls(context, function, &function->body, options->target, copy_updates);
}

void inline_kernels(Context *context, Function *function, const CompileOptions *options) {
  replace_calls(context, function, &function->body, options->target, inline_call);
}
