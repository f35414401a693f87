// IRWriter: loop nests, loops, control flow and instructions.
#include "penguin/python/writer.h"

#include <inttypes.h>

static void write_expr(Writer *writer, const char *keyword, const AffineExpr *expr) {
  if (!expr)
    return;
  text_printf(writer->out, ", %s=", keyword);
  affine_print(writer->out, expr);
}

static void write_int(Writer *writer, const char *keyword, int64_t value) {
  if (value)
    text_printf(writer->out, ", %s=%" PRId64, keyword, value);
}

static void write_tuple(Writer *writer, const char *keyword, const int64_t *values, int count) {
  text_printf(writer->out, "%s=", keyword);
  print_python_tuple(writer->out, values, count);
}

static void write_small_tuple(Writer *writer, const char *keyword, const int *values, int count) {
  int64_t wide[NEST_MAX_AXES];
  for (int i = 0; i < count; i++)
    wide[i] = values[i];
  write_tuple(writer, keyword, wide, count);
}

static void write_pattern(void *data, const AccessPattern *pattern) {
  Writer *writer = data;
  const Tensor *tensor = writer->function->tensors.items[pattern->tensor];
  text_puts(writer->out, "m2.Access(");
  write_tensor(writer, tensor);
  text_puts(writer->out, ", [");
  for (int d = 0; d < pattern->rank; d++) {
    text_printf(writer->out, "%s[%" PRId64 ", ", d ? ", " : "", pattern->dims[d].step);
    affine_print(writer->out, pattern->dims[d].count);
    text_puts(writer->out, "]");
  }
  text_puts(writer->out, "]");
  if (pattern->offset && (pattern->offset->term_count || pattern->offset->constant))
    write_expr(writer, "offset", pattern->offset);
  write_expr(writer, "partition", pattern->partition);
  write_expr(writer, "buffer", pattern->buffer);
  if (pattern->dtype != tensor->dtype)
    text_printf(writer->out, ", dtype=\"%s\"", dtype_name(pattern->dtype));
  text_puts(writer->out, ")");
}

static void print_bounds(Text *text, const AffineAxis *axis) {
  text_puts(text, "(");
  affine_print(text, axis->lb);
  text_puts(text, ", ");
  affine_print(text, axis->ub);
  text_printf(text, ", %" PRId64 ")", axis->stride);
}

static void write_loop(Writer *writer, const Loop *loop) {
  const AffineAxis *axis = loop->axis;
  if (!writer->uses_axis[axis->id]) {
    bool is_dynamic = affine_uses_registers(axis->lb) || affine_uses_registers(axis->ub);
    text_printf(&writer->preamble, "%s = m0.%sAxis", axis->name, is_dynamic ? "Dynamic" : "Affine");
    print_bounds(&writer->preamble, axis);
    text_puts(&writer->preamble, "\n");
  }
  writer->uses_axis[axis->id] = true;
  text_printf(writer->out, "m0.Loop(  # for (%s: range", axis->name);
  print_bounds(writer->out, axis);
  text_puts(writer->out, ")");
  write_line(writer);
  text_printf(writer->out, " axis=%s", axis->name);
  write_block(writer, ", body", &loop->body);
}

static void write_condition(Writer *writer, const Condition *condition) {
  text_puts(writer->out, "condition=");
  if (writer->function->level < LEVEL_ISA) {
    write_tensor(writer, condition->tensor);
    return;
  }
  text_puts(writer->out, "m0.AffinePredicate(");
  affine_print(writer->out, condition->predicate.expr);
  text_puts(writer->out, condition->predicate.is_equality ? ", is_equality=True)" : ")");
}

static void write_while(Writer *writer, const While *repeat) {
  write_block(writer, "m0.While(test", &repeat->test);
  text_puts(writer->out, ", ");
  write_condition(writer, &repeat->condition);
  write_block(writer, ", body", &repeat->body);
  if (repeat->expected_trips >= 0)
    text_printf(writer->out, ", expected_trips=%" PRId64, repeat->expected_trips);
  if (repeat->expects_even_groups)
    text_puts(writer->out, ", expects_even_groups=True");
}

static void write_branch(Writer *writer, const Branch *branch) {
  text_puts(writer->out, "m0.Branch(");
  write_condition(writer, &branch->condition);
  write_block(writer, ", on_true", &branch->on_true);
  write_block(writer, ", on_false", &branch->on_false);
  if (branch->is_rare)
    text_puts(writer->out, ", is_rare=True");
}

static void write_nest_node(Writer *writer, const LoopNest *nest, const Node *node) {
  text_printf(writer->out, "m0.NestNode(\"%s\", \"%s\"", enum_name(&NODE_KIND_NAMES, node->kind),
              dtype_name(node->dtype));
  if (node_has_op(node)) {
    text_puts(writer->out, ", op=");
    write_callable(writer, node->op);
  }
  if (node->arg_count)
    write_small_tuple(writer, ", args", node->args, node->arg_count);
  int along[NEST_MAX_AXES], count = 0;
  FOR_EACH_AXIS (axis, node->along) {
    along[count++] = axis;
  }
  if (count)
    write_small_tuple(writer, ", along", along, count);
  if (node_has_access(node)) {
    if (node->kind != NODE_INDEX) {
      text_puts(writer->out, ", tensor=");
      write_tensor(writer, node->access->tensor);
    }
    write_int(writer, "offset", node->access->offset);
    write_tuple(writer, ", strides", node->access->strides, nest->axis_count);
    write_int(writer, "index_stride", node->access->index_stride);
    write_int(writer, "core_stride", node->access->core_stride);
  }
  if (node->kind == NODE_INDEX || node->kind == NODE_STORE)
    write_int(writer, "places", node->access->places);
  if (node->kind == NODE_COUNTER)
    write_expr(writer, "count", node->count);
  if (node->kind == NODE_CONSTANT || node->kind == NODE_PAD) {
    text_puts(writer->out, ", ");
    print_python_scalar(writer->out, (Scalar){node->dtype, node->bits});
  }
  write_location(writer, node->location);
  text_printf(writer->out, "),  # %d", (int)(node - nest->nodes.items));
}

static void write_nest(Writer *writer, const LoopNest *nest) {
  const Schedule *schedule = &nest->schedule;
  write_tuple(writer, "m0.LoopNest(extents", nest->extents, nest->axis_count);
  text_puts(writer->out, ", nodes=[");
  writer->depth++;
  for (int i = 0; i < nest->axis_count; i++) {
    int axis = schedule->order[i];
    write_line(writer);
    text_printf(writer->out, "# for (i%d: range(0, %" PRId64 ", %" PRId64 "))", axis,
                nest->extents[axis], schedule->tiles[axis]);
  }
  FOR_EACH (node, nest->nodes) {
    write_line(writer);
    write_nest_node(writer, nest, node);
  }
  writer->depth--;
  write_line(writer);
  write_tuple(writer, "], schedule=m0.Schedule(tiles", schedule->tiles, nest->axis_count);
  write_small_tuple(writer, ", order", schedule->order, nest->axis_count);
  for (const ScheduleField *field = SCHEDULE_FIELDS; field->name; field++)
    write_int(writer, field->name, schedule_get(schedule, field));
  text_puts(writer->out, ")");
}

void write_lowered_stmt(Writer *writer, const Stmt *stmt) {
  switch (stmt->kind) {
  case STMT_NEST: write_nest(writer, stmt->nest); break;
  case STMT_WHILE: write_while(writer, &stmt->repeat); break;
  case STMT_BRANCH: write_branch(writer, &stmt->branch); break;
  case STMT_SCOPE: write_block(writer, "m0.ScopeRegion(body", &stmt->scope); break;
  case STMT_LOOP: write_loop(writer, &stmt->loop); break;
  default:
    print_python_instruction(writer->out, &stmt->instruction,
                             &(CallStyle){"m4", "m2.Immediate", write_pattern, writer});
    break;
  }
}
