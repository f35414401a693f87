// A running model's calls to the host. Each is a custom operator that the runtime itself supplies.
#include "frontend/annotations.h"
#include "frontend/print/printers.h"
#include "frontend/printer.h"
#include "frontend/sharding.h"

#include <inttypes.h>
#include <string.h>

static HloValues emit_host_call(Op *op, const char *name, const char *arguments) {
  return emit_results(op, "mhlo.custom_call", op->operands, op->declared,
                      "target_name='tonga.%s', arguments=[%s]", name, arguments);
}

// Whether all cores would reach a call that its sharding gives to one.
static bool is_for_one_core(const Op *op) {
  const IrModule *module = &op->printer->module;
  const char *sharding = attr_find(op, "sdy.sharding")->dialect;
  sharding = sharding ? sharding : attr_string(op, "mhlo.sharding");
  return op->printer->partitions > 1 && sharding && strstr(sharding, "maximal") &&
         !is_partitioned(module) && !is_by_core(module);
}

static void call_from_first_core(Op *op, const char *arguments) {
  if (op->declared.count)
    refuse(op, NCC_HOST_ONLY_CALL,
           "beside shard_map, every core would repeat its side effect; move it inside shard_map");
  HloValue *core = emit_convert(op, emit_core_id(op), DTYPE_I32);
  OpenRegion region = printer_open_region(op, (TensorTypes){0});
  emit_host_call(op, "callback", arguments);
  int first = printer_close_region(op, &region, (HloValues){0});
  region = printer_open_region(op, (TensorTypes){0});
  int others = printer_close_region(op, &region, (HloValues){0});
  emit_results(op, "mhlo.case", VALUES(core), (TensorTypes){0}, "regions=[v%d, v%d]", first,
               others);
}

// JAX numbers the module's Python functions. An ordered one takes and gives a token first.
void print_callback(Op *op) {
  attr_open_backend_config(op);
  IrValues given = op->ir->operands;
  const char *arguments =
      context_format(op->context, "('index', 'int64', %" PRId64 "), ('has_token', 'bool', %d)",
                     attr_int_or(op, "index", 0), given.count > given.type->leaves.count);
  if (is_for_one_core(op) && attr_flag(op, "has_side_effect"))
    call_from_first_core(op, arguments);
  else
    op->results = emit_host_call(op, "callback", arguments);
}

static void print_feed(Op *op, const char *name) {
  if (op->printer->cores > 1)
    refuse(op, NCC_UNSUPPORTED_SOURCE_OP,
           "the host feeds one device only; pass the data as arguments and results");
  op->results = emit_host_call(op, name, "");
}

void print_infeed(Op *op) { print_feed(op, "infeed"); }
void print_outfeed(Op *op) { print_feed(op, "outfeed"); }
