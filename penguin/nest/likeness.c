#include "penguin/nest/likeness.h"

#include "penguin/nest.h"

static Condition *condition_of(Stmt *stmt) {
  if (stmt->kind == STMT_WHILE)
    return &stmt->repeat.condition;
  return stmt->kind == STMT_BRANCH ? &stmt->branch.condition : NULL;
}

static void add_nest_places(Context *context, Places *places, const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (node->location)
      PUSH(context, places->locations, &node->location);
    if (node->kind == NODE_LOAD || node->kind == NODE_STORE)
      PUSH(context, places->tensors,
           (TensorPlace){&node->access->tensor, node->kind == NODE_STORE});
  }
}

void add_places(Context *context, Places *places, Stmt *stmt) {
  if (stmt->location)
    PUSH(context, places->locations, &stmt->location);
  if (stmt->kind == STMT_NEST) {
    add_nest_places(context, places, stmt->nest);
  } else if (stmt->kind == STMT_OP) {
    FOR_EACH (src, stmt->op.srcs)
      PUSH(context, places->tensors, (TensorPlace){src});
    FOR_EACH (dst, stmt->op.dsts)
      PUSH(context, places->tensors, (TensorPlace){dst, true});
  } else if (condition_of(stmt) && condition_of(stmt)->tensor) {
    PUSH(context, places->tensors, (TensorPlace){&condition_of(stmt)->tensor});
  }
  for (int i = 0; stmt_block(stmt, i); i++)
    FOR_EACH (inner, *stmt_block(stmt, i))
      add_places(context, places, *inner);
}

static void add_attributes(Form *form, const Attributes *attributes) {
  form_add(form, attributes->count);
  FOR_EACH (attribute, *attributes) {
    form_add_string(form, attribute->name);
    form_add(form, attribute->kind);
    if (attribute->kind == ATTRIBUTE_LIST)
      add_attributes(form, &attribute->list);
    else if (attribute->kind == ATTRIBUTE_STRING)
      form_add_string(form, attribute->string);
    else if (attribute->kind == ATTRIBUTE_CALLABLE)
      form_add(form, attribute->callable);
    else if (attribute->kind != ATTRIBUTE_NONE)
      form_add(form, attribute->integer); // or a float's bits
  }
}

static void add_tensor(Form *form, const Tensor *tensor) {
  FORM_ADD_ALL(form, tensor->dtype, tensor->is_carried, tensor->shape.rank);
  form_add_all(form, tensor->shape.dims, tensor->shape.rank);
  add_attributes(form, &tensor->attributes);
}

static void add_node(Form *form, const LoopNest *nest, const Node *node) {
  FORM_ADD_ALL(form, node->kind, node->dtype, node->op, node->along, !node->location,
               node->arg_count);
  for (int i = 0; i < node->arg_count; i++)
    form_add(form, node->args[i]);
  if (node_has_access(node)) {
    const Access *access = node->access;
    FORM_ADD_ALL(form, access->offset, access->index_stride, access->core_stride, access->places);
    form_add_all(form, access->strides, nest->axis_count);
  } else if (node->kind == NODE_COUNTER) {
    form_add_expr(form, node->count);
  } else if (node->kind == NODE_CONSTANT || node->kind == NODE_PAD) {
    form_add(form, (int64_t)node->bits);
  }
}

static void add_nest(Form *form, const LoopNest *nest) {
  const Schedule *schedule = &nest->schedule;
  FORM_ADD_ALL(form, nest->axis_count, nest->nodes.count, schedule->lead, schedule->packed,
               schedule->contraction_axes, schedule->psum_banks, schedule->resident,
               schedule->fold_across_partitions, schedule->invariant_in_psum,
               schedule->chains_in_psum, schedule->transposes_by_dma, schedule->engines);
  for (int axis = 0; axis < nest->axis_count; axis++)
    FORM_ADD_ALL(form, nest->extents[axis], schedule->tiles[axis], schedule->order[axis]);
  FOR_EACH (node, nest->nodes)
    add_node(form, nest, node);
}

static void add_structure(Form *form, Stmt *stmt) {
  FORM_ADD_ALL(form, stmt->kind, stmt->stage, stmt->keeps_place, !stmt->location);
  if (stmt->kind == STMT_NEST) {
    add_nest(form, stmt->nest);
  } else if (stmt->kind == STMT_OP) {
    FORM_ADD_ALL(form, stmt->op.kind, stmt->op.srcs.count, stmt->op.dsts.count);
    add_attributes(form, &stmt->op.attributes);
  } else if (stmt->kind == STMT_LOOP) {
    form_add_axis(form, stmt->loop.axis);
  } else if (stmt->kind == STMT_WHILE) {
    FORM_ADD_ALL(form, stmt->repeat.expected_trips, stmt->repeat.expects_even_groups);
  } else if (stmt->kind == STMT_BRANCH) {
    form_add(form, stmt->branch.is_rare);
  }
  if (condition_of(stmt))
    form_add_predicate(form, condition_of(stmt)->predicate);
  for (int i = 0; stmt_block(stmt, i); i++) {
    form_add(form, stmt_block(stmt, i)->count);
    FOR_EACH (inner, *stmt_block(stmt, i))
      add_structure(form, *inner);
  }
}

void form_add_statement(Form *form, Stmt *stmt, const Places *places) {
  add_structure(form, stmt);
  FOR_EACH (tensor, places->tensors)
    add_tensor(form, *tensor->place);
}
