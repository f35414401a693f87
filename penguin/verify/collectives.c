// The rules of the ops that concern other cores. BIR's verifier checks who is in which group.
#include "penguin/verify/check.h"
#include "support/isa_table.h"

void check_core_id(const OpCheck *check) {
  require_tensor(check, check->dsts[0], DTYPE_U32, &(Shape){0}, "result");
}

static bool is_group(const Attribute *row, int size) {
  bool is_valid = row->kind == ATTRIBUTE_LIST && row->list.count == size && size > 0;
  for (int i = 0; is_valid && i < size; i++) {
    const Attribute *core = &row->list.items[i];
    is_valid = core->kind == ATTRIBUTE_INT && core->integer >= -1 && core->integer < MAX_CORES;
  }
  return is_valid;
}

void check_groups(const OpCheck *check) {
  const Attribute *rows = attribute_find(&check->stmt->op.attributes, "replica_groups");
  bool is_valid = rows->kind == ATTRIBUTE_LIST;
  for (int i = 0; is_valid && i < rows->list.count; i++)
    is_valid = is_group(&rows->list.items[i], rows->list.items[0].list.count);
  require_that(check, is_valid, "replica_groups that are lists of core numbers, of one length");
}

void check_exchange(const OpCheck *check) {
  check_groups(check);
  int kind = enum_find(&COLLECTIVE_NAMES, op_string(check->context, check->stmt, "kind"));
  require_that(check, kind >= 0, "a kind such as \"AllReduce\"");
  require_that(
      check, check->src_count <= 1 && check->dst_count <= 1 && check->src_count + check->dst_count,
      "one source, one result or one of each");
  if (!collective_reduces(kind))
    return;
  ScalarOp op = op_callable(check->context, check->stmt, "op");
  require_that(check, op == SCALAR_ADD || op == SCALAR_MAXIMUM || op == SCALAR_MINIMUM,
               "add, maximum or minimum as its op");
}

static Shape result_shape(const OpCheck *check, Shape shape, int members) {
  static const char *const split[OP_KIND_COUNT] = {
      [OP_REDUCE_SCATTER] = "scatter_dimension", [OP_ALL_TO_ALL] = "split_dimension"};
  static const char *const joined[OP_KIND_COUNT] = {
      [OP_ALL_GATHER] = "all_gather_dim", [OP_ALL_TO_ALL] = "concat_dimension"};
  OpKind kind = check->stmt->op.kind;
  if (split[kind]) {
    int64_t *size = &shape.dims[keyword_axis(check, split[kind], shape.rank)];
    require_that(check, members && *size % members == 0, "a size that its group divides");
    *size /= members ? members : 1;
  }
  if (joined[kind])
    shape.dims[keyword_axis(check, joined[kind], shape.rank)] *= members;
  return shape;
}

void check_collective(const OpCheck *check) {
  check_groups(check);
  const TensorOp *op = &check->stmt->op;
  int members = op_groups(check->context, check->stmt).size;
  require_that(check, members || op->kind == OP_COLLECTIVE_PERMUTE, "at least one group");
  require_that(check, check->src_count == check->dst_count, "a result for each source");
  for (int i = 0; i < check->src_count; i++) {
    Shape shape = result_shape(check, check->srcs[i]->shape, members);
    require_tensor(check, check->dsts[i], check->srcs[i]->dtype, &shape, "result");
    if (op->regions.count)
      require_combiner(check, 0, &check->srcs[i], 1);
  }
}
