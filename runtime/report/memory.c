#include "runtime/report/memory.h"

#include "runtime/report/profile.h"
#include "runtime/report/units.h"
#include "sim/liveness.h"
#include "support/isa_table.h"
#include "support/numeric.h"

static const char *const ROLE_KEYS[HBM_ROLES] = {"inputs", "outputs", "constants", "prepared",
                                                 "scratch"};

static void note_writers(Context *context, const BirModule *module, HbmTensor *tensors) {
  BirBlock stmts = bir_statements(context, &module->body);
  FOR_EACH (stmt, stmts) {
    const IsaInstruction *isa = &(*stmt)->instruction.isa;
    for (int i = 0; (*stmt)->kind == BIR_INSTRUCTION && i < isa->out_count; i++)
      if (isa_output(isa, i))
        tensors[isa_output(isa, i)->tensor].writer = (*stmt)->location;
  }
}

// By allocation. What takes no HBM of its own has no bytes.
static HbmTensor *list_tensors(Context *context, const Program *program) {
  static const HbmRole ROLES[] = {[BIR_INTERNAL] = HBM_SCRATCH,
                                  [BIR_EXTERNAL_INPUT] = HBM_INPUTS,
                                  [BIR_EXTERNAL_OUTPUT] = HBM_OUTPUTS,
                                  [BIR_CONST] = HBM_CONSTANTS};
  const BirModule *module = program->module;
  HbmTensor *tensors = NEW_ARRAY(context, HbmTensor, module->allocations.count);
  for (int i = 0; i < module->allocations.count; i++) {
    const BirAllocation *allocation = &module->allocations.items[i];
    bool has_donor = allocation->kind == BIR_EXTERNAL_OUTPUT && allocation->alias >= 0;
    int copies = allocation->space != MEMORY_HBM || has_donor ? 0
                 : allocation->is_shared                      ? 1
                                                              : program->device_cores;
    tensors[i] = (HbmTensor){allocation, NULL, ROLES[allocation->kind], copies * allocation->bytes};
  }
  for (int i = bir_given_inputs(module); i < module->inputs.count; i++)
    tensors[module->inputs.items[i]].role = HBM_PREPARED;
  note_writers(context, module, tensors);
  return tensors;
}

static void add_to_peak(HbmPeak *peak, HbmTensor tensor) {
  peak->bytes += tensor.bytes;
  peak->by_role[tensor.role] += tensor.bytes;
  for (HbmTensor *place = peak->largest; place < peak->largest + LARGEST_TENSORS; place++) {
    if (tensor.bytes > place->bytes) {
      HbmTensor smaller = *place;
      *place = tensor;
      tensor = smaller;
    }
  }
}

static int64_t capacity_of(const Program *program) {
  int64_t tenants = target_stack_cores(program->target, program->module->cores);
  return program->target->hbm_bytes * program->device_cores / tenants;
}

HbmUse hbm_use(Context *context, const Program *program) {
  const BirModule *module = program->module;
  const HbmTensor *tensors = list_tensors(context, program);
  Lifetimes lifetimes = find_lifetimes(context, module, MEMORY_HBM);
  int64_t *levels = NEW_ARRAY(context, int64_t, lifetimes.end + 2);
  for (int i = 0; i < module->allocations.count; i++) {
    Lifetime *life = &lifetimes.of_allocations[i];
    if (tensors[i].role != HBM_SCRATCH)
      *life = (Lifetime){0, lifetimes.end + 1};
    levels[life->first] += tensors[i].bytes;
    levels[life->end] -= tensors[i].bytes;
  }
  int fullest = 0;
  for (int position = 1; position < lifetimes.end; position++) {
    levels[position] += levels[position - 1];
    fullest = levels[position] > levels[fullest] ? position : fullest;
  }
  int64_t *live_bytes = NEW_ARRAY(context, int64_t, module->stmt_count);
  for (int id = 0; id < module->stmt_count; id++)
    live_bytes[id] = levels[lifetimes.positions[id]];
  HbmUse use = {{.capacity = capacity_of(program)}, live_bytes};
  for (int i = 0; i < module->allocations.count; i++)
    if (lifetimes.of_allocations[i].first <= fullest && fullest < lifetimes.of_allocations[i].end)
      add_to_peak(&use.peak, tensors[i]);
  return use;
}

const char *hbm_peak_text(Context *context, const HbmPeak *peak) {
  Text text = text_create(context);
  text_printf(&text, "%s of %s", bytes_text(context, peak->bytes),
              bytes_text(context, peak->capacity));
  const char *separator = ":";
  for (HbmRole role = 0; role < HBM_ROLES; role++) {
    if (100 * peak->by_role[role] <= peak->bytes)
      continue;
    text_printf(&text, "%s %s %s", separator, bytes_text(context, peak->by_role[role]),
                ROLE_KEYS[role]);
    separator = ",";
  }
  return text.data;
}

// Scratch is named for the op that writes it.
static json_t *tensor_json(Context *context, const HbmTensor *tensor) {
  const BirAllocation *allocation = tensor->allocation;
  bool is_written = tensor->role == HBM_SCRATCH && tensor->writer;
  HostArray array = bir_block_array(allocation, NULL);
  const char *type = array_type_text(context, &array);
  const char *name = is_written ? op_title(context, tensor->writer) : allocation->name;
  const char *source = op_source(context, tensor->writer);
  return json_pack("{s:o, s:s, s:s, s:I, s:o}", "name", json_text(context, name), "role",
                   ROLE_KEYS[tensor->role], "type", type, "bytes", (json_int_t)tensor->bytes,
                   "source", json_text(context, source));
}

void hbm_peak_add_json(Context *context, json_t *root, const HbmPeak *peak) {
  json_add(context, root, "hbm_peak_bytes", json_integer(peak->bytes));
  json_add(context, root, "hbm_capacity_bytes", json_integer(peak->capacity));
  json_t *roles = json_add(context, root, "hbm_peak_by_role", json_object());
  for (HbmRole role = 0; role < HBM_ROLES; role++)
    json_add(context, roles, ROLE_KEYS[role], json_integer(peak->by_role[role]));
  json_t *largest = json_add(context, root, "largest_tensors", json_array());
  for (int i = 0; i < LARGEST_TENSORS && peak->largest[i].allocation; i++)
    json_add(context, largest, NULL, tensor_json(context, &peak->largest[i]));
}
