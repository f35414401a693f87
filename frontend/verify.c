#include "frontend/verify.h"

#include "frontend/print/printers.h"
#include "frontend/sharding.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

static const IrType *operand_type(const Op *op, int index) {
  return op->ir->operands.items[index]->type;
}

static const Op *fields_in(const Op *op, const char *name) {
  return attr_view(op, attr_find(op, name));
}

static bool is_token(const IrType *type) { return !type->is_tuple && !type->leaves.count; }

static void verify_axes(const Op *op) {
  static const char *const names[] = {"dimension",        "iota_dimension",  "feature_index",
                                      "all_gather_dim",   "split_dimension", "concat_dimension",
                                      "scatter_dimension"};
  for (int i = 0; i < COUNT_OF(names); i++)
    REQUIRE(op, attr_int_or(op, names[i], 0) >= 0, "%s must not be negative", names[i]);
}

static void verify_accuracy(const Op *op) {
  const char *text = attr_find(op, "result_accuracy")->dialect;
  if (!text)
    return;
  const Op *accuracy = fields_in(op, "result_accuracy");
  bool has_tolerance = false;
  static const char *const names[] = {"atol", "rtol", "ulps"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    double tolerance = attr_find(accuracy, names[i])->kind ? attr_float(accuracy, names[i]) : 0;
    REQUIRE(op, tolerance >= 0, "%s must not be negative", names[i]);
    has_tolerance |= tolerance > 0;
  }
  REQUIRE(op, !has_tolerance || strstr(text, "TOLERANCE"),
          "result_accuracy takes tolerances only in the mode TOLERANCE");
}

static void verify_precision(const Op *op) {
  const IrAttribute *config = attr_find(op, "precision_config");
  REQUIRE(op, config->entries.count <= 2, "precision_config has at most 2 entries");
  FOR_EACH (entry, config->entries) {
    IrAttribute named = {IR_DICTIONARY, .entries = {&(IrEntry){"a precision", entry->value}, 1}};
    const char *precision =
        attr_enum(attr_view(op, &named), "a precision", "DEFAULT HIGH HIGHEST", NULL);
    REQUIRE(op, !attr_find(op, "algorithm")->kind || strcmp(precision, "DEFAULT") == 0,
            "with an algorithm, its precision must be DEFAULT");
  }
}

static const char *type_name(const Op *op, const char *name) {
  const IrAttribute *type = attr_find(op, name);
  REQUIRE(op, type->kind == IR_TYPE && type->type->text, "its algorithm has no %s", name);
  return type->type->text;
}

static void verify_algorithm(const Op *op) {
  // The operands' types, the sum's, the number of products and whether the sum may be imprecise.
  static const char *const known[] = {
      "f8* f8* f32 1 ?",        "f16 f16 f16 1 0",      "f16 f16 f32 1 0", "bf16 bf16 bf16 1 0",
      "bf16 bf16 f32 [1369] 0", "tf32 tf32 f32 [13] 0", "f32 f32 f32 1 0", "f64 f64 f64 1 0"};
  if (!attr_find(op, "algorithm")->kind)
    return;
  op = fields_in(op, "algorithm");
  REQUIRE(op, attr_int(op, "lhs_component_count") == 1 && attr_int(op, "rhs_component_count") == 1,
          "its algorithm's component counts must be 1");
  const char *given = context_format(
      op->context, "%s %s %s %" PRId64 " %d", type_name(op, "lhs_precision_type"),
      type_name(op, "rhs_precision_type"), type_name(op, "accumulation_type"),
      attr_int(op, "num_primitive_operations"), attr_flag(op, "allow_imprecise_accumulation"));
  for (int i = 0; i < COUNT_OF(known); i++)
    if (fnmatch(known[i], given, 0) == 0)
      return;
  refuse(op, NCC_ILL_TYPED, "StableHLO has no such algorithm; use one of lax.DotAlgorithmPreset");
}

static void verify_same_elements(const Op *op) {
  const IrType *lhs = operand_type(op, 0), *rhs = operand_type(op, 1);
  REQUIRE(op, lhs->quantization || rhs->quantization || lhs->dtype == rhs->dtype,
          "its operands have the types %s and %s; convert one", lhs->element_text,
          rhs->element_text);
}

static void verify_padding(const Op *op) {
  const IrAttribute *padding = attr_find(op, "padding");
  bool has_pairs = padding->kind != IR_DENSE ||
                   (padding->type->dims.count == 2 && padding->type->dims.items[1] == 2);
  FOR_EACH (pair, padding->entries)
    has_pairs &= pair->value->entries.count == 2;
  REQUIRE(op, has_pairs, "padding must be a list of pairs");
}

static void verify_window(const Op *op) {
  REQUIRE(op, attr_dims(op, "window_dimensions").rank == operand_type(op, 0)->dims.count,
          "window_dimensions must have an entry for each dimension");
}

static void verify_tensor_bodies(const Op *op) {
  FOR_EACH (region, op->ir->regions)
    FOR_EACH (result, region->ops.items[region->ops.count - 1]->operands)
      REQUIRE(op, (*result)->type->is_tensor, "its body must return tensors");
}

static void require_increasing(const Op *op, const char *name) {
  Shape dims = attr_dims(op, name);
  for (int i = 1; i < dims.rank; i++)
    REQUIRE(op, dims.dims[i - 1] < dims.dims[i], "%s must be sorted", name);
}

static void verify_gather(const Op *op) {
  require_increasing(fields_in(op, "dimension_numbers"), "collapsed_slice_dims");
  require_increasing(fields_in(op, "dimension_numbers"), "operand_batching_dims");
}

static void verify_scatter(const Op *op) {
  require_increasing(fields_in(op, "scatter_dimension_numbers"), "inserted_window_dims");
  require_increasing(fields_in(op, "scatter_dimension_numbers"), "input_batching_dims");
}

static void verify_map(const Op *op) {
  REQUIRE(op, dims_equal(attr_dims(op, "dimensions"), dims_range(0, operand(op, 0)->shape.rank)),
          "dimensions must list all of its operands', in order");
}

// The last operand gives the result's shape.
static void verify_shape_operand(const Op *op) {
  const HloValue *sizes = operand(op, op->operands.count - 1);
  const Shape *shape = &declared_type(op)->shape;
  require_type(op, "the shape", sizes, sizes->dtype, &(Shape){1, {shape->rank}});
  if ((sizes->kind != VALUE_SPLAT && !sizes->data) || op->ir->results.items[0]->type->bounded)
    return;
  Shape given = integers_as_dims(op, constant_integers(op, "the shape", sizes));
  REQUIRE(op, dims_equal(given, *shape), "the shape is %s, but its result's is %s",
          list_of(op, &given), list_of(op, shape));
}

static void verify_size(const Op *op) {
  REQUIRE(op, !operand_type(op, 1)->dims.count, "the size must be a scalar");
}

// Every `step`-th id from `first` on; -1 only pads a group. Returns how many there are.
static int count_distinct(const Op *op, const char *name, Integers ids, int first, int step) {
  bool *is_seen = NEW_ARRAY(op->context, bool, op->printer->cores);
  int count = 0;
  for (int i = first; i < ids.count; i += step) {
    int64_t id = ids.items[i];
    if (id < 0 || id >= op->printer->cores) // the printer has judged these
      continue;
    if (is_seen[id])
      refuse(op, NCC_BAD_GROUPS, "%s names %" PRId64 " twice", name, id);
    is_seen[id] = true;
    count++;
  }
  return count;
}

static void verify_pairs(const Op *op) {
  for (int side = 0; side < 2; side++)
    count_distinct(op, "source_target_pairs", attr_integers(op, "source_target_pairs"), side, 2);
}

static void verify_groups(const Op *op) {
  bool is_global = attr_flag(op, "use_global_device_ids");
  REQUIRE(op, !is_global || attr_int_or(fields_in(op, "channel_handle"), "handle", 0) > 0,
          "use_global_device_ids needs a channel_handle whose handle is positive");
  if (groups_by_mesh(op, "replica_groups"))
    return;
  Integers ids = attr_integers(op, "replica_groups");
  REQUIRE(op, !is_global || ids.count, "use_global_device_ids needs replica_groups");
  int count = count_distinct(op, "replica_groups", ids, 0, 1);
  FOR_EACH (id, ids)
    if (*id >= count && op->kind->print != print_collective_broadcast)
      refuse(op, NCC_BAD_GROUPS, "replica_groups names %" PRId64 ", but not every id below it",
             *id);
}

static void verify_channel(const Op *op) {
  enum { DEVICE_TO_HOST = 2, HOST_TO_DEVICE };
  int wanted = op->kind->print == print_send ? DEVICE_TO_HOST : HOST_TO_DEVICE;
  REQUIRE(op,
          !attr_flag(op, "is_host_transfer") ||
              attr_int_or(fields_in(op, "channel_handle"), "type", 0) == wanted,
          "a host transfer's channel must have the type %d", wanted);
}

static void verify_received(const Op *op) {
  IrValues results = op->ir->results;
  REQUIRE(op, results.count && is_token(results.items[results.count - 1]->type),
          "its last result must be a token");
  for (int i = 0; i < results.count - 1; i++)
    REQUIRE(op, results.items[i]->type->is_tensor, "result %d must be a tensor", i);
  const IrAttribute *layouts = attr_find(op, "layout");
  REQUIRE(op, !layouts->kind || layouts->entries.count == results.count - 1,
          "layout must have an entry for each tensor");
  FOR_EACH (layout, layouts->entries) {
    bool is_valid = layout->value->kind == IR_LIST;
    FOR_EACH (dim, layout->value->entries)
      is_valid &= dim->value->kind == IR_INTEGER;
    REQUIRE(op, is_valid, "a layout must be a list of integers");
  }
}

static void require_layouts(const Op *op, const char *name, const IrType *tuple) {
  REQUIRE(op, attr_find(op, name)->entries.count == tuple->parts.count, "%s must have %d entries",
          name, tuple->parts.count);
  FOR_EACH (part, tuple->parts)
    REQUIRE(op, !(*part)->is_tuple, "%s cannot describe a tuple", name);
}

static void verify_custom_call(const Op *op) {
  enum { TYPED_FFI = 4 };
  const IrAttribute *config = attr_find(op, "backend_config");
  bool is_typed = attr_int_or(op, "api_version", 1) == TYPED_FFI;
  REQUIRE(op, !config->kind || is_typed == (config->kind == IR_DICTIONARY),
          "backend_config must be a dictionary if api_version is 4, and otherwise a string");
  bool has_layouts = attr_find(op, "operand_layouts")->kind;
  REQUIRE(op, has_layouts == (attr_find(op, "result_layouts")->kind != IR_ABSENT),
          "it needs both operand_layouts and result_layouts, or neither");
  if (!has_layouts)
    return;
  const IrType *results = op->ir->results.type;
  bool is_one_tuple = results->parts.count == 1 && results->parts.items[0]->is_tuple;
  require_layouts(op, "operand_layouts", op->ir->operands.type);
  require_layouts(op, "result_layouts", is_one_tuple ? results->parts.items[0] : results);
}

static void verify_composite(const Op *op) {
  const char *name = attr_string(op, "name");
  REQUIRE(op, name && !fnmatch("[A-Za-z]*([A-Za-z0-9_])+(.+([A-Za-z0-9_$]))", name, FNM_EXTMATCH),
          "its name needs a namespace, as in \"my.op\"");
}

static void verify_async(const Op *op) {
  const IrRegion *body = ir_body(op->ir);
  OpPrinter *print = source_op_find(body->ops.items[0]->name)->print;
  REQUIRE(op,
          body->ops.count == 2 &&
              (is_collective(print) || print == print_slice || print == print_dynamic_slice ||
               print == print_dynamic_update_slice),
          "its body must be one collective or slice");
}

// Each list of ops has a space at both ends; NULL stands for all.
static const struct {
  void (*verify)(const Op *);
  const char *ops;
} rules[] = {
    {verify_accuracy, NULL},
    {verify_axes, " concatenate iota dynamic_iota get_dimension_size set_dimension_size all_gather "
                  "all_to_all reduce_scatter batch_norm_inference batch_norm_training "
                  "batch_norm_grad "},
    {verify_precision, " dot dot_general convolution dynamic_conv "},
    {verify_algorithm, " dot_general "},
    {verify_same_elements, " convolution dynamic_conv "},
    {verify_padding, " convolution reduce_window select_and_scatter "},
    {verify_window, " reduce_window select_and_scatter "},
    {verify_tensor_bodies, " reduce reduce_window select_and_scatter scatter sort map "},
    {verify_gather, " gather dynamic_gather "},
    {verify_scatter, " scatter "},
    {verify_map, " map "},
    {verify_shape_operand, " dynamic_reshape dynamic_broadcast_in_dim dynamic_iota rng "},
    {verify_size, " set_dimension_size "},
    {verify_pairs, " collective_permute "},
    {verify_groups, " all_reduce all_gather all_to_all reduce_scatter collective_broadcast "},
    {verify_channel, " send recv "},
    {verify_received, " infeed recv "},
    {verify_custom_call, " custom_call "},
    {verify_composite, " composite "},
    {verify_async, " async_start "},
};

void verify_stablehlo(const Op *op) {
  static const char dialect[] = "stablehlo.";
  if (!span_starts_with(span_of(op->ir->name), dialect))
    return;
  const char *word = context_format(op->context, " %s ", op->ir->name + strlen(dialect));
  Op written = *op;
  written.fields = NULL;
  for (int i = 0; i < COUNT_OF(rules); i++)
    if (!rules[i].ops || strstr(rules[i].ops, word))
      rules[i].verify(&written);
}
