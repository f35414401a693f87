// select_instructions: rewrites each nest, in place, as a scope of instructions.
#include "isel/cores/sides.h"
#include "isel/isel.h"
#include "isel/select/exchange.h"
#include "isel/select/sweep.h"
#include "penguin/cores/pair.h"
#include "penguin/nest/errors.h"
#include "support/cost.h"

#include <math.h>
#include <string.h>

static IsaOperand whole_tensor(Context *context, const Tensor *tensor, DType dtype) {
  AccessPattern pattern = {tensor->id, dtype == DTYPE_BOOL ? DTYPE_U8 : dtype,
                           .offset = affine_constant(context, 0), .rank = 1};
  pattern.dims[0] =
      (PatternDim){1, affine_constant(context, tensor_bytes(tensor) / dtype_bytes(dtype))};
  return (IsaOperand){OPERAND_ACCESS, .access = pattern};
}

IsaOperand *whole_tensors(Context *context, Tensor *const *tensors, int count, DType dtype) {
  IsaOperand *operands = NEW_ARRAY(context, IsaOperand, count);
  for (int i = 0; i < count; i++)
    operands[i] = whole_tensor(context, tensors[i], dtype ? dtype : tensors[i]->dtype);
  return operands;
}

// A plain copy goes from HBM to HBM, in a form that lets the allocator drop it.
static void copy_in_hbm(Emitter *e, Tensor *from) {
  const Node *store = nest_store(e->nest);
  Stmt *stmt = stmt_create(e->context, e->function, STMT_INSTRUCTION, e->location);
  stmt->instruction = (IsaInstruction){OPCODE_DMA_COPY, ENGINE_DMA, .in_count = 1, .out_count = 1};
  stmt->instruction.ins = whole_tensors(e->context, &from, 1, store->dtype);
  stmt->instruction.outs = whole_tensors(e->context, &store->access->tensor, 1, store->dtype);
  PUSH(e->context, e->frame->body, stmt);
}

static void open_tile_loops(Emitter *e) {
  const Schedule *schedule = &e->nest->schedule;
  for (int i = 0; i < e->nest->axis_count; i++) {
    int axis = schedule->order[i];
    if (has_axis(nest_store(e->nest)->axes & ~schedule->packed, axis))
      narrow_in_order(e, axis, schedule->tiles[axis]);
    e->frame->trips_per_tile = 1;
  }
  e->tile_frame = e->frame;
}

Usage select_nest(Context *context, Function *function, Stmt *stmt, const CompileOptions *options) {
  const LoopNest *nest = stmt->nest;
  Emitter e = {context, function, options, nest, stmt->location};
  e.is_stored = NEW_ARRAY(context, bool, nest->nodes.count);
  e.is_folding = NEW_ARRAY(context, bool, nest->nodes.count);
  open_root(&e);
  if (nest_copied_tensor(nest)) {
    copy_in_hbm(&e, nest_copied_tensor(nest));
  } else {
    open_tile_loops(&e);
    Layout layout = layout_create(&e, nest->schedule.lead, nest->schedule.packed);
    sweep_rows(&e, &layout);
    emit_stores(&e, &layout);
    close_frames(&e, e.root);
  }
  stmt->kind = STMT_SCOPE;
  stmt->scope = frame_block(&e, e.root);
  Usage usage = balance_engines(&e);
  usage.row_trips = e.row_trips;
  if (e.row_trips && nest_count(nest, NODE_CONTRACT) > 1) // a sweep starts on its first rows' loads
    usage.first_ns[ENGINE_DMA] =
        fmin(usage.first_ns[ENGINE_DMA], usage.busy_ns[ENGINE_DMA] / (double)e.row_trips);
  usage.has_contraction = nest_count(nest, NODE_CONTRACT);
  usage.is_elementwise = !usage.has_contraction && !nest_count(nest, NODE_REDUCE);
  usage.pipelined_bytes = e.pipelined_bytes;
  usage.spills = e.spills;
  usage.witnesses = e.witnesses;
  if (nest_copied_tensor(nest))
    usage.busy_ns[ENGINE_DMA] =
        dma_stream_ns(options->target, (double)tensor_bytes(nest_copied_tensor(nest)));
  return usage;
}

static void set_call_arguments(Context *context, const Stmt *stmt, CallAttributes *call) {
  const Attribute *list = attribute_find(&stmt->op.attributes, "arguments");
  if (!list || list->kind != ATTRIBUTE_LIST)
    return;
  Scalar *arguments = NEW_ARRAY(context, Scalar, list->list.count);
  FOR_EACH (triple, list->list) {
    const Attribute *fields = triple->list.items;
    DType dtype = DTYPE_NONE;
    if (triple->kind == ATTRIBUTE_LIST && triple->list.count == 3 &&
        fields[1].kind == ATTRIBUTE_STRING)
      dtype = dtype_find(SPELLING_PENGUIN, fields[1].string);
    if (!dtype || (fields[2].kind != ATTRIBUTE_INT && fields[2].kind != ATTRIBUTE_FLOAT))
      fail(context, stmt->location, NCC_BAD_CALL_ARGUMENT,
           "a custom operator's argument must be a (name, type name, number) triple");
    arguments[call->argument_count++] = fields[2].kind == ATTRIBUTE_INT
                                            ? scalar_from_int(dtype, fields[2].integer)
                                            : scalar_from_double(dtype, fields[2].real);
  }
  call->arguments = arguments;
}

bool calls_kernel(const Stmt *stmt) {
  return stmt->kind == STMT_INSTRUCTION && stmt->instruction.opcode == OPCODE_CUSTOM_OP &&
         !strncmp(stmt->instruction.attributes.call.name, KERNEL_CALL_PREFIX,
                  strlen(KERNEL_CALL_PREFIX));
}

static void select_call(Context *context, Stmt *stmt) {
  const TensorOp *op = &stmt->op;
  bool prints = op->kind == OP_DEVICE_PRINT;
  IsaInstruction isa = {prints ? OPCODE_DEVICE_PRINT : OPCODE_CUSTOM_OP, ENGINE_GPSIMD,
                        .in_count = op->srcs.count, .out_count = op->dsts.count};
  isa.ins = whole_tensors(context, op->srcs.items, op->srcs.count, DTYPE_NONE);
  isa.outs = whole_tensors(context, op->dsts.items, op->dsts.count, DTYPE_NONE);
  isa.attributes.call.name = op_string(context, stmt, prints ? "prefix" : "target_name");
  set_call_arguments(context, stmt, &isa.attributes.call);
  stmt->kind = STMT_INSTRUCTION;
  stmt->instruction = isa;
}

// Returns the instruction that brings the condition into every sequencer's register.
static Stmt *load_condition(Context *context, Function *function, const Stmt *user,
                            Condition *condition) {
  Stmt *load = stmt_create(context, function, STMT_INSTRUCTION, user->location);
  load->instruction =
      (IsaInstruction){OPCODE_REGISTER_LOAD, ENGINE_ALL, .attributes.reg.reg = CONDITION_REGISTER,
                       .in_count = 1, .ins = whole_tensors(context, &condition->tensor, 1, 0)};
  const AffineExpr *value = affine_register(context, CONDITION_REGISTER);
  *condition = (Condition){NULL, {affine_offset(context, value, -1)}};
  return load;
}

// A loop of one nest becomes that nest's outermost loop, and is pipelined with the others.
static Stmt *enter_only_scope(Context *context, Stmt *loop) {
  Block *body = &loop->loop.body;
  if (body->count != 1 || body->items[0]->kind != STMT_SCOPE)
    return loop;
  Stmt *scope = body->items[0];
  *body = scope->scope;
  scope->scope = (Block){0};
  PUSH(context, scope->scope, loop);
  return scope;
}

static void select_block(Context *context, Function *function, Block *block,
                         const CompileOptions *options, Redo *redo) {
  Block selected = {0};
  for (int at = 0; at < block->count;) {
    Stmt *stmt = block->items[at];
    if (stmt->kind == STMT_NEST) {
      // A core cannot redo what the other may have read.
      int most = function_is_divided(function) ? 1 : block->count - at;
      at += select_run(redo, block->items + at, most, &selected);
      continue;
    }
    if (stmt->kind == STMT_OP && stmt->op.kind == OP_QUANTIZE_COLUMNS) {
      select_quantize(context, function, stmt, options);
    } else if (stmt->kind == STMT_OP && stmt->op.kind == OP_EXCHANGE) {
      select_exchange(context, stmt);
    } else if (stmt->kind == STMT_OP && stmt->op.kind == OP_CORE_ID) {
      select_core_id(context, function, stmt);
    } else if (stmt->kind == STMT_OP) {
      select_call(context, stmt);
    } else if (stmt->kind == STMT_LOOP) {
      select_block(context, function, &stmt->loop.body, options, redo);
      stmt = enter_only_scope(context, stmt);
    } else {
      select_block(context, function, stmt_block(stmt, 0), options, redo);
      select_block(context, function, stmt_block(stmt, 1), options, redo);
      if (stmt->kind == STMT_WHILE)
        PUSH(context, stmt->repeat.test,
             load_condition(context, function, stmt, &stmt->repeat.condition));
      else if (stmt->branch.condition.tensor)
        PUSH(context, selected, load_condition(context, function, stmt, &stmt->branch.condition));
    }
    PUSH(context, selected, stmt);
    at++;
  }
  *block = selected;
}

void select_instructions(Context *context, Function *function, const CompileOptions *options) {
  if (options->pipeline)
    outline_repeats(context, function, options);
  Redo *redo = redo_create(context, function, options);
  if (function_is_divided(function))
    confine_to_first_core(context, function, &function->body);
  select_block(context, function, &function->body, options, redo);
  function->level = LEVEL_ISA;
}
