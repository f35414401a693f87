// Identical layers are compiled once. Each gives way to a call, as of a custom operator on its
// tensors, until copies of one function's pipelined instructions replace the calls.
#include "penguin/nest/repeats.h"

#include "isel/isel.h"
#include "penguin/clone.h"
#include "penguin/cores/pair.h"
#include "penguin/nest/likeness.h"
#include "penguin/splice.h"

static void number_statements(Function *part, const Block *block) {
  FOR_EACH (stmt, *block) {
    (*stmt)->id = part->stmt_count++;
    for (int i = 0; stmt_block(*stmt, i); i++)
      number_statements(part, stmt_block(*stmt, i));
  }
}

// Returns the part's tensors, by the whole's ids.
static Tensor **copy_tensors(Context *context, const Function *whole, Function *part,
                             const Repeat *repeat) {
  Tensor **copies = NEW_ARRAY(context, Tensor *, whole->tensors.count);
  FOR_EACH (each, repeat->tensors) {
    const Tensor *tensor = each->tensor;
    Tensor *copy = copies[tensor->id] =
        tensor_create(context, part, tensor->name, tensor->dtype, &tensor->shape);
    copy->is_carried = tensor->is_carried;
    copy->attributes = attributes_clone(context, &tensor->attributes);
    if (!each->is_local)
      copy->kind = each->is_written ? TENSOR_OUTPUT : TENSOR_INPUT;
  }
  return copies;
}

static void compile_apart(Context *context, const Function *whole, Repeat *repeat,
                          const CompileOptions *options) {
  Function *part = repeat->compiled = function_create(context, whole->name);
  part->level = LEVEL_NEST;
  part->cores = whole->cores;
  part->axis_count = whole->axis_count;
  part->attributes = attributes_clone(context, &whole->attributes);
  part->body = block_clone(context, &repeat->body, copy_tensors(context, whole, part, repeat));
  number_statements(part, &part->body);
  Places places = {0};
  FOR_EACH (stmt, part->body)
    add_places(context, &places, *stmt);
  Location *stand_in = repeat->stand_ins = NEW_ARRAY(context, Location, places.locations.count);
  FOR_EACH (place, places.locations) {
    *stand_in = ***place;
    **place = stand_in++;
  }
  CompileOptions as_one = *options; // its length is what makes up for its cuts
  as_one.pipeline = NULL;
  options->pipeline(context, part, &as_one);
}

static Stmt *create_call(Context *context, Function *function, const Repeat *repeat) {
  Stmt *call = stmt_create(context, function, STMT_OP, repeat->body.items[0]->location);
  call->op.kind = OP_CUSTOM_OP;
  call->stands_for = repeat;
  PUSH(context, call->op.attributes,
       (Attribute){"target_name", ATTRIBUTE_STRING, .string = "repeat"});
  FOR_EACH (each, repeat->tensors) {
    if (!each->is_local && each->is_read)
      PUSH(context, call->op.srcs, each->tensor);
    if (!each->is_local && each->is_written)
      PUSH(context, call->op.dsts, each->tensor);
  }
  return call;
}

void outline_repeats(Context *context, Function *function, const CompileOptions *options) {
  Repeats repeats = find_repeats(context, function, options);
  Block body = {0};
  for (int at = 0, next = 0; at < function->body.count;) {
    Repeat *repeat = next < repeats.count ? repeats.items[next] : NULL;
    if (!repeat || repeat->body.items != function->body.items + at) {
      PUSH(context, body, function->body.items[at++]);
      continue;
    }
    if (repeat == repeat->first)
      compile_apart(context, function, repeat, options);
    PUSH(context, body, create_call(context, function, repeat));
    at += repeat->body.count;
    next++;
  }
  function->body = body;
}

// The passes since may have given the call other operands.
static void bind_tensors(const Splice *splice, const Stmt *call) {
  const IsaOperand *in = call->instruction.ins, *out = call->instruction.outs;
  const Repeat *repeat = call->stands_for;
  FOR_EACH (item, splice->part->tensors) {
    const Tensor *tensor = *item;
    const RepeatTensor *own =
        tensor->id < repeat->tensors.count ? &repeat->tensors.items[tensor->id] : NULL;
    if (!own)
      splice_tensor(splice, tensor,
                    tensor_create(splice->context, splice->whole, tensor->name, tensor->dtype,
                                  &tensor->shape));
    else if (own->is_local)
      splice_tensor(splice, tensor, splice->whole->tensors.items[own->tensor->id]);
    if (own && !own->is_local && own->is_read)
      splice->tensors[tensor->id] = in++->access.tensor;
    if (own && !own->is_local && own->is_written)
      splice->tensors[tensor->id] = out++->access.tensor;
  }
}

static void inline_call(Context *context, Function *function, const Stmt *call, Block *into) {
  const Repeat *repeat = call->stands_for;
  const Function *part = repeat->first->compiled;
  Splice splice = {context,
                   function,
                   part,
                   NEW_ARRAY(context, int, part->tensors.count),
                   repeat->first->stand_ins,
                   repeat->locations.items,
                   repeat->locations.count};
  bind_tensors(&splice, call);
  splice_body(&splice, into);
  if (attribute_find(&part->attributes, "calls_kernels"))
    set_flag(context, &function->attributes, "calls_kernels");
}

void inline_repeats(Context *context, Function *function, const CompileOptions *options) {
  (void)options;
  Block body = {0};
  FOR_EACH (stmt, function->body) {
    if ((*stmt)->stands_for)
      inline_call(context, function, *stmt, &body);
    else
      PUSH(context, body, *stmt);
  }
  function->body = body;
}
