#include "runtime/device/store.h"

#include "runtime/device/bir_copy.h"

typedef struct Keeping {
  const Program *original;
  TongaProgram *kept;
} Keeping;

static void copy_program(Context *context, void *data) {
  Keeping *self = data;
  const Program *original = self->original;
  Model *model = context_copy(context, original->model, 1, sizeof *model);
  model->path = context_strdup(context, model->path);
  model->text.data = context_strndup(context, model->text.data, model->text.length);
  Target *target = context_copy(context, original->target, 1, sizeof *target);
  target->name = context_strdup(context, target->name);
  BirModule *module = bir_copy(context, original->module);
  // It is saved as it runs, which may be on another target than it was compiled for.
  module->target_spec = target->spec = context_strdup(context, target->spec);
  TongaProgram *kept = self->kept = NEW(context, TongaProgram);
  *kept = (TongaProgram){context, 1, describe_program(context, model, target, module)};
  kept->program.compile_s = original->compile_s;
  kept->inputs = export_arrays(context, &kept->program.inputs);
  kept->outputs = export_arrays(context, &kept->program.outputs);
}

TongaProgram *program_keep(Context *context, const Program *program) {
  Keeping self = {program};
  run_in_new_context(context, copy_program, &self);
  return self.kept;
}

TongaProgram *program_hold(const TongaProgram *program) {
  TongaProgram *held = (TongaProgram *)program;
  held->holders++;
  return held;
}

uint64_t program_count_run(const TongaProgram *program) {
  return ((TongaProgram *)program)->runs++;
}

void tonga_program_destroy(TongaProgram *program) {
  if (program && --program->holders == 0)
    context_destroy(program->context);
}

const TongaArray *tonga_program_inputs(const TongaProgram *program, int *count) {
  if (count)
    *count = program->program.inputs.count;
  return program->inputs;
}

const TongaArray *tonga_program_outputs(const TongaProgram *program, int *count) {
  if (count)
    *count = program->program.outputs.count;
  return program->outputs;
}

bool tonga_program_updates_input(const TongaProgram *program, int input) {
  FOR_EACH (update, program->program.updates)
    if (update->input == input)
      return true;
  return false;
}

typedef struct Saving {
  ApiCall call;
  const Program *program;
  const char *path;
  TongaBytesCallback *receive;
  void *data;
} Saving;

static void save(Context *context, void *data) {
  const Saving *self = data;
  OutputBatch *batch = model_output_batch(context, self->program->model->path, self->call.options);
  OutputFile *file = output_open(batch, self->path);
  Text bir = text_create(context);
  bir_write_json(&bir, self->program->module);
  if (file)
    output_write(context, file, bir.data, bir.length);
  else
    self->receive(self->data, bir.data, bir.length);
  output_commit(batch);
}

TongaError *tonga_program_save(const TongaProgram *program, const char *path) {
  return api_invoke(save, &(Saving){.program = &program->program, path}.call, NULL);
}

TongaError *tonga_program_serialize(const TongaProgram *program, TongaBytesCallback *receive,
                                    void *data) {
  return api_invoke(save, &(Saving){.program = &program->program, NULL, receive, data}.call, NULL);
}
