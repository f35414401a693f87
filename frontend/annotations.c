#include "frontend/annotations.h"

#include "frontend/print/printers.h"
#include "frontend/sharding.h"

#include <string.h>

typedef struct Survey {
  const Op *entry;
  PointerMap divided; // the entry's arguments that are
  int64_t partitions; // the most that a mesh or a sharding names
  bool has_regions, has_collectives;
  bool divides_inside, divides_boundary; // an op's result; an argument or a result of the entry
} Survey;

bool is_partitioned(const IrModule *module) {
  return ir_entry(module->root->attributes, OUTPUT_SHARDINGS)->string;
}

bool is_by_core(const IrModule *module) {
  return ir_entry(module->root->attributes, "tonga.by_core")->kind;
}

// Shardy's shardings stand in quotes inside HLO.
static bool divides(Survey *survey, const IrAttribute *attributes) {
  const char *xla = ir_entry(attributes, "mhlo.sharding")->string;
  int64_t devices = xla ? xla_sharding_devices(survey->entry, xla) : 1;
  survey->partitions = devices > survey->partitions ? devices : survey->partitions;
  const char *texts[] = {
      ir_entry(attributes, "sharding")->dialect, ir_entry(attributes, "sdy.sharding")->dialect,
      ir_entry(ir_entry(attributes, "mhlo.frontend_attributes"), "xla.sdy.sharding")->string};
  bool names_axis = false;
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
    names_axis |= texts[i] && strchr(texts[i], '"');
  return devices > 1 || names_axis;
}

static bool calls(const IrOp *op, const char *target) {
  const char *name = op ? ir_entry(op->attributes, "call_target_name")->string : NULL;
  return name && !strcmp(name, target);
}

static bool is_region(const IrOp *op) { return op && prints_with(op, print_manual_computation); }

static bool has_free_axes(const Survey *survey, const IrOp *region) {
  const char *manual = ir_entry(region->attributes, "manual_axes")->dialect;
  FOR_EACH (op, ir_body(survey->entry->printer->module.root)->ops)
    if (manual && !strcmp((*op)->name, "sdy.mesh") && !mesh_is_among(survey->entry, *op, manual))
      return true;
  return false;
}

static void survey_op(Survey *survey, const IrOp *ir) {
  Op op = *survey->entry;
  op.attributes = ir->attributes;
  op.kind = source_op_find(ir->name);
  bool enters_region = is_region(ir) || calls(ir, "SPMDFullToShardShape");
  survey->has_regions |= enters_region;
  survey->has_collectives |= op.kind && is_collective(op.kind->print) &&
                             (op.kind->print == print_partition_id || names_partitions(&op));
  if (!strcmp(ir->name, "sdy.mesh") && mesh_size(&op, ir) > survey->partitions)
    survey->partitions = mesh_size(&op, ir);
  // A region that takes a divided value reads the sharding itself.
  bool reads_blocks = enters_region ? !has_free_axes(survey, ir) : calls(ir, "Sharding");
  for (int i = 0; !reads_blocks && i < ir->operands.count; i++) {
    const IrValue *value = ir->operands.items[i];
    if (!value->owner)
      survey->divides_boundary |= pointer_map_get(&survey->divided, value) != NULL;
    else if (!calls(value->owner, "SPMDShardToFullShape"))
      survey->divides_inside |= divides(survey, value->owner->attributes);
  }
  FOR_EACH (region, ir->regions)
    FOR_EACH (inner, region->ops)
      survey_op(survey, *inner);
}

static void survey_results(Survey *survey, const IrRegion *body) {
  IrValues returned =
      body->ops.count ? body->ops.items[body->ops.count - 1]->operands : (IrValues){0};
  for (int i = 0; i < returned.count; i++) {
    const IrOp *owner = returned.items[i]->owner;
    if (!is_region(owner) && !calls(owner, "SPMDShardToFullShape"))
      survey->divides_boundary |=
          divides(survey, ir_element(attr_find(survey->entry, "res_attrs"), i));
  }
}

int annotated_partitions(const Op *entry) {
  const IrModule *module = &entry->printer->module;
  if (is_partitioned(module) || is_by_core(module))
    return 1;
  Survey survey = {entry, .partitions = 1};
  const IrRegion *body = ir_body(entry->ir);
  for (int i = 0; i < body->arguments.count; i++)
    if (divides(&survey, ir_element(attr_find(entry, "arg_attrs"), i)))
      pointer_map_set(entry->context, &survey.divided, body->arguments.items[i], &survey);
  survey_op(&survey, module->root);
  survey_results(&survey, body);
  // With collectives outside any region, the shapes are already each core's.
  bool has_blocks = survey.has_collectives && !survey.has_regions;
  if (!survey.divides_inside && (!survey.divides_boundary || has_blocks))
    return 1;
  int64_t stated =
      attr_int_or(attr_view(entry, module->root->attributes), "mhlo.num_partitions", 1);
  int64_t partitions = stated > 1 ? stated : survey.partitions;
  require_cores(entry, 1, partitions);
  return (int)partitions;
}
