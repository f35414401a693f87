#include "runtime/driver.h"

#include "bircodegen/bir/retarget.h"
#include "bircodegen/codegen.h"
#include "bircodegen/nki/nki.h"
#include "frontend/frontend.h"
#include "isel/errors.h"
#include "isel/isel.h"
#include "penguin/cores/pair.h"
#include "penguin/errors.h"
#include "penguin/python/python.h"
#include "runtime/binding.h"
#include "runtime/errors.h"
#include "runtime/kernel.h"
#include "runtime/load_part.h"
#include "sim/errors.h"
#include "sim/sim.h"
#include "support/isa_table.h"
#include "support/numeric.h"
#include "support/tasks.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct FlowStep {
  const char *name;
  Pass *run;
  GraphLevel level; // that the graph has while the pass's group runs
} FlowStep;

#define STEP(pass, level)                                                                          \
  { #pass, pass, level }

static const FlowStep FLOW[] = {
    STEP(widen_sub_bytes, LEVEL_TENSOR),
    STEP(promote_floats, LEVEL_TENSOR),
    STEP(simplify_ops, LEVEL_TENSOR),
    STEP(apply_auto_cast, LEVEL_TENSOR),
    STEP(recognize_activations, LEVEL_TENSOR),
    STEP(decompose_ops, LEVEL_TENSOR),
    STEP(simplify_ops, LEVEL_TENSOR),
    STEP(narrow_updates, LEVEL_TENSOR),
    STEP(lower_to_nests, LEVEL_TENSOR),
    STEP(update_in_place, LEVEL_TENSOR),
    STEP(fuse_nests, LEVEL_TENSOR),
    STEP(elide_copies, LEVEL_TENSOR),
    STEP(hoist_weights, LEVEL_TENSOR),
    STEP(overlap_collectives, LEVEL_TENSOR),
    STEP(assign_layouts, LEVEL_TENSOR),
    STEP(merge_nests, LEVEL_TENSOR),
    STEP(share_operands, LEVEL_TENSOR),
    STEP(fold_pads, LEVEL_TENSOR),
    STEP(alternate_states, LEVEL_TENSOR),
    STEP(trim_fills, LEVEL_TENSOR),
    STEP(divide_work, LEVEL_TENSOR),
    STEP(tile_nests, LEVEL_TENSOR),
    STEP(align_nests, LEVEL_TENSOR),
    STEP(autotune_nests, LEVEL_TENSOR),
    STEP(select_instructions, LEVEL_NEST),
    STEP(peephole_optimizations, LEVEL_ISA),
    STEP(copy_kernel_updates, LEVEL_ISA),
    STEP(coalesce_copies, LEVEL_ISA),
    STEP(keep_in_sbuf, LEVEL_ISA),
    STEP(inline_kernels, LEVEL_ISA),
    STEP(pipeline_loops, LEVEL_ISA),
    STEP(inline_repeats, LEVEL_ISA),
    STEP(allocate_memory, LEVEL_ISA),
    STEP(reorder_kernels, LEVEL_ISA),
    STEP(join_cores, LEVEL_ISA),
};

static const DType AUTO_CAST_TYPES[] = {DTYPE_BF16, DTYPE_F16, DTYPE_TF32, DTYPE_F8E4M3};

// Emitted Python ends with this comment and the options that later passes depend on.
static const char RECORD_PREFIX[] = "\n# tonga options:";
static const char *const RECORDED_CHOICES[] = {"O", "auto-cast", "auto-cast-type", "demote-f64",
                                               "exact-transposes"};
// Files from when this was the default have it. One that asks for it says no-exact-transposes=true.
static const char UNASKED_SETTING[] = "exact-transposes=false";

typedef struct Compilation {
  Context *context;
  const Model *model;
  Options options;
  CompileOptions passes;
  Function *function;
  double step_started;
  int64_t asked_lnc;
  const char *recorded_target; // NULL unless the model is emitted Python
} Compilation;

DType auto_cast_type(const Options *options) {
  return options->auto_cast ? AUTO_CAST_TYPES[options->auto_cast_type] : DTYPE_NONE;
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void record_options(const Compilation *job, Text *text) {
  text_printf(text, "%s target=%s", RECORD_PREFIX, job->passes.target->spec);
  for (int i = 0; i < COUNT_OF(RECORDED_CHOICES); i++)
    text_printf(text, " %s", options_setting(job->context, &job->options, RECORDED_CHOICES[i]));
  if (job->passes.lnc > 1)
    text_printf(text, " lnc=%d", job->passes.lnc);
  if (job->options.weights)
    text_printf(text, " weights=%s", job->options.weights);
  if (job->options.keep_f32)
    text_printf(text, " keep-f32=%s", job->options.keep_f32);
  if (job->options.promote_f32)
    text_puts(text, " promote-f32=true");
  if (job->options.mx_scale)
    text_printf(text, " %s", options_setting(job->context, &job->options, "mx-scale"));
  text_puts(text, "\n");
}

static void recall_each(Context *context, void *data) {
  Compilation *job = data;
  const char *at = strstr(job->model->text.data, RECORD_PREFIX);
  if (!at)
    return;
  at += strlen(RECORD_PREFIX);
  char *rest = NULL, *line = context_strndup(context, at, strcspn(at, "\r\n"));
  for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
    char *value = strchr(word, '=');
    if (!value || !strcmp(word, UNASKED_SETTING))
      continue;
    *value++ = '\0';
    options_suggest(context, &job->options, word, value);
    if (!strcmp(word, "target"))
      job->recorded_target = value;
  }
}

static void recall_options(Compilation *job) {
  Context *context = job->context;
  if (!context_protect(context, recall_each, job))
    fail(context, &(Location){job->model->path}, context_error(context)->code,
         "in the model's `# tonga options:` line, %s", context_error(context)->message);
}

static bool names_step(const char *word, const char *step) {
  return !strcmp(word, step) || !strcmp(word, "all");
}

static void check_dump_name(Context *context, const char *word) {
  Text names = text_create(context);
  for (int i = 0; i < COUNT_OF(FLOW); i++) {
    if (names_step(word, FLOW[i].name) || names_step(word, "load"))
      return;
    text_printf(&names, " %s", FLOW[i].name);
  }
  fail(context, NULL, NCC_USAGE, "there is no pass '%s'; --dump-after takes all load%s", word,
       names.data);
}

static void pipeline_function(Context *context, Function *function, const CompileOptions *options) {
  for (int i = 0; FLOW[i].run != allocate_memory; i++)
    if (FLOW[i].level >= LEVEL_NEST)
      FLOW[i].run(context, function, options);
}

typedef struct Rehearsal {
  Function *function;
  const CompileOptions *options;
  double ns;
} Rehearsal;

static void rehearse(Context *context, void *data) {
  Rehearsal *rehearsal = data;
  const CompileOptions *options = rehearsal->options;
  for (int i = 0; i < COUNT_OF(FLOW); i++)
    if (FLOW[i].level >= LEVEL_NEST)
      FLOW[i].run(context, rehearsal->function, options);
  const BirModule *module = codegen_function(context, rehearsal->function, options);
  rehearsal->ns = simulate(context, module, options->target, &(SimOptions){0}).time_ns;
}

static double simulate_function(Context *context, Function *function,
                                const CompileOptions *options) {
  static const char *const TOO_LARGE[] = {NCC_HBM_OVERFLOW, NCC_SBUF_OVERFLOW, NCC_PSUM_OVERFLOW,
                                          NCC_TOO_MANY_ITERATIONS, NCC_TOO_MANY_INSTRUCTIONS};
  Rehearsal rehearsal = {function, options};
  if (context_protect(context, rehearse, &rehearsal))
    return rehearsal.ns;
  for (int i = 0; i < COUNT_OF(TOO_LARGE); i++)
    if (!strcmp(context_error(context)->code, TOO_LARGE[i]))
      return INFINITY;
  fail_again(context);
}

// A kernel has its own count, and so has a file that Tonga saved, where the target allows it.
static int choose_lnc(const Compilation *job, const Options *given) {
  const Target *target = job->passes.target;
  if (job->model->kind == MODEL_NKI || job->model->kind == MODEL_BIR)
    return 1;
  if (given->lnc || !job->recorded_target)
    return options_lnc(job->context, given, target);
  return job->options.lnc > 1 ? options_lnc(job->context, &(Options){0}, target) : 1;
}

static void refuse_shapes(Context *context, const Options *options) {
  if (options->shapes.count)
    fail(context, NULL, NCC_USAGE,
         "--shapes is for NKI kernels and symbolic sizes; this model's shapes are fixed");
}

static Compilation begin(Context *context, const Model *model, const Options *options) {
  Compilation job = {context, model, *options, .step_started = seconds_now(),
                     .asked_lnc = options->lnc};
  FOR_EACH (word, options->dump_after)
    check_dump_name(context, *word);
  if (model->kind != MODEL_NKI &&
      (options->kernel || options->kernel_arguments.count || options->ranks))
    fail(context, NULL, NCC_USAGE,
         "--kernel, --arg and --ranks are for NKI kernels; this model's cores are fixed");
  if (model->kind == MODEL_PENGUIN || model->kind == MODEL_BIR)
    refuse_shapes(context, options);
  if (model->kind == MODEL_PENGUIN || model->kind == MODEL_NKI)
    recall_options(&job);
  if (job.options.weights)
    check_weight_ranges(context, job.options.weights);
  for (const char *at = job.options.keep_f32; at && *at; at++)
    if ((unsigned char)*at <= ' ') // it is recorded as one word of a comment
      fail(context, NULL, NCC_USAGE, "--keep-f32 takes names between commas; write ? for a space");
  job.passes = (CompileOptions){.target = target_load(context, job.options.target),
                                .level = job.options.level,
                                .auto_cast = job.options.auto_cast,
                                .auto_cast_type = AUTO_CAST_TYPES[job.options.auto_cast_type],
                                .kept_f32 = job.options.keep_f32,
                                .promotes_f32 = job.options.promote_f32,
                                .transposes = job.options.exact_transposes ? TRANSPOSES_WATCHED
                                                                           : TRANSPOSES_UNWATCHED,
                                .price_nest = price_nest,
                                .simulate = simulate_function,
                                .plans = plan_cache_create(context),
                                .has_weights = job.options.weights};
  job.passes.lnc = choose_lnc(&job, options);
  int threads = (int)min64(options->threads > 0 ? options->threads : INT_MAX, host_processors());
  job.passes.team = task_team_create(context, threads);
  if (threads > 1)
    context_map_ahead(context);
  return job;
}

static void end_step(Compilation *job, const char *name) {
  if (job->options.time_passes)
    send_message(&job->options, "debug",
                 context_format(job->context, "%10.3f ms  %s",
                                (seconds_now() - job->step_started) * 1e3, name));
  job->step_started = seconds_now();
}

// Penguin Python has no calls.
static Function *without_calls(const Compilation *job, const Function *function) {
  Function *copy = function_clone(job->context, function);
  inline_repeats(job->context, copy, &job->passes);
  copy->load = function->load ? without_calls(job, function->load) : NULL;
  return copy;
}

static const char *dump_text(const Compilation *job) {
  return write_both_parts(job->context, write_penguin, without_calls(job, job->function),
                          "constant")
      .text;
}

static void end_graph_step(Compilation *job, const char *name, bool verifies) {
  Context *context = job->context;
  end_step(job, name);
  FOR_EACH (word, job->options.dump_after)
    if (names_step(*word, name))
      send_message(&job->options, "debug",
                   context_format(context, "# After %s\n%s", name, dump_text(job)));
  for (Function *part = job->function; verifies && part; part = part->load)
    verify_graph(context, part, &job->passes);
  job->step_started = seconds_now();
}

static HostArrays listed_shapes(const Compilation *job) {
  HostArrays tensors = {0};
  FOR_EACH (text, job->options.shapes) {
    HostArray array;
    if (!array_type_parse(job->context, *text, &array))
      fail(job->context, NULL, NCC_USAGE,
           "--shapes takes types such as 'bf16[128,512]' and 'f8E4M3[64]', not '%s'", *text);
    PUSH(job->context, tensors, array);
  }
  return tensors;
}

typedef struct ShapeSource {
  const Compilation *job;
  const StoredArrays *arguments; // may be NULL
  bool was_asked;
} ShapeSource;

static void find_shapes(void *data, HostArray *inputs, int count) {
  ShapeSource *self = data;
  Context *context = self->job->context;
  HostArrays listed = listed_shapes(self->job);
  StoredArrays given = {0};
  FOR_EACH (array, listed)
    PUSH(context, given, (StoredArray){*array, "--shapes"});
  match_shapes(context, &(HostArrays){inputs, count},
               given.count || !self->arguments ? &given : self->arguments);
  self->was_asked = true;
}

static PenguinSource print_penguin(Compilation *job, const char *constant_prefix,
                                   const StoredArrays *arguments) {
  const Model *model = job->model;
  const Target *target = job->passes.target;
  send_progress(job->context, &job->options, "reading", 0);
  ShapeSource shapes = {job, arguments};
  FrontendOptions options = {job->options.demote_f64,
                             constant_prefix,
                             target->has_mx,
                             job->options.jax_python,
                             target_has_type(target, DTYPE_F8E4M3FN),
                             find_shapes,
                             &shapes};
  PenguinSource source =
      frontend_print(job->context, model->path, model->text.data, model->text.length, &options);
  if (!shapes.was_asked)
    refuse_shapes(job->context, &job->options);
  if (source.differences)
    send_message(&job->options, "note",
                 printable(job->context,
                           context_format(job->context, "tonga: note: %s", source.differences)));
  end_step(job, "frontend");
  return source;
}

static HostArrays kernel_tensors(const Compilation *job, const StoredArrays *arguments) {
  HostArrays tensors = listed_shapes(job);
  return !tensors.count && arguments ? kernel_signature(job->context, arguments) : tensors;
}

static void check_recorded_target(const Compilation *job, SavedForm form) {
  if (job->recorded_target)
    check_retargeting(job->context, form, target_load(job->context, job->recorded_target),
                      job->passes.target);
}

static Function *run_script(Compilation *job, const PythonScript *script,
                            const StoredArrays *arguments) {
  if (job->model->kind == MODEL_NKI) {
    check_recorded_target(job, SAVED_INSTRUCTIONS);
    return kernel_trace(job->context, script, &job->options, job->passes.target,
                        kernel_tensors(job, arguments));
  }
  Function *function = python_load_penguin(job->context, script);
  if (function->level >= LEVEL_ISA)
    check_recorded_target(job, function->level == LEVEL_ISA ? SAVED_INSTRUCTIONS : SAVED_ADDRESSES);
  return function;
}

static void attach_load_part(Compilation *job, const PythonScript *script) {
  Function *call = job->function, *load = call->load = run_script(job, script, NULL);
  if (load->level != call->level || load->level == LEVEL_TENSOR || load->cores != call->cores)
    fail(job->context, &(Location){script->path}, NCC_BAD_GRAPH,
         "a load part and its call part must have the same cores, and one level past tensor ops");
  if (!function_is_load_part(load))
    PUSH(job->context, load->attributes, (Attribute){"load_part", ATTRIBUTE_INT, .integer = 1});
}

static void load_graph(Compilation *job, const StoredArrays *arguments) {
  const Model *model = job->model;
  PythonScript script = {model->path, model->text.data, model->text.length}, load = {0};
  if (model->kind == MODEL_MLIR) {
    PenguinSource source = print_penguin(job, NULL, arguments);
    script = (PythonScript){model->path,
                            source.text,
                            source.length,
                            source.constants.items,
                            source.constants.count,
                            .is_generated = true};
  } else {
    load = take_load_script(job->context, &script);
  }
  job->function = run_script(job, &script, arguments);
  if (load.text)
    attach_load_part(job, &load);
  if (job->options.weights && job->function->level == LEVEL_TENSOR)
    mark_weights(job->context, job->function, job->options.weights);
  end_graph_step(job, "load", true);
}

// Resumes at whatever level the graph has.
static void run_flow(Compilation *job, GraphLevel goal) {
  GraphLevel start = job->function->level;
  job->passes.pipeline = goal == LEVEL_ALLOCATED ? pipeline_function : NULL;
  for (int i = 0; i < COUNT_OF(FLOW); i++) {
    if (FLOW[i].level < start || FLOW[i].level >= goal)
      continue;
    send_progress(job->context, &job->options, "compiling", (double)i / COUNT_OF(FLOW));
    if (job->function->load)
      FLOW[i].run(job->context, job->function->load, &job->passes);
    FLOW[i].run(job->context, job->function, &job->passes);
    end_graph_step(job, FLOW[i].name, job->options.verify_each);
  }
}

static void check_saved_lnc(const Compilation *job, const BirModule *module) {
  int own = cores_are_paired(module) ? LOGICAL_CORE_SIZE : 1;
  bool is_saved = job->model->kind == MODEL_BIR || job->model->kind == MODEL_PENGUIN;
  if (is_saved && ((job->asked_lnc && job->asked_lnc != own) ||
                   (own > 1 && !job->passes.target->has_core_pairs)))
    fail(job->context, NULL, NCC_USAGE,
         "this file was compiled with --lnc %d, and keeps that count; compile the original model "
         "for another count or target",
         own);
}

static void set_mx_scale(Context *context, const BirModule *module, MxScale scale) {
  BirBlock stmts = bir_statements(context, &module->body);
  FOR_EACH (stmt, stmts)
    if ((*stmt)->kind == BIR_INSTRUCTION && (*stmt)->instruction.isa.opcode == OPCODE_QUANTIZE_MX)
      (*stmt)->instruction.isa.attributes.mx_scale = scale;
  if (module->load)
    set_mx_scale(context, module->load, scale);
}

static BirModule *build_module(Compilation *job, const StoredArrays *arguments,
                               const GraphEdit *edit) {
  Context *context = job->context;
  const Model *model = job->model;
  BirModule *module = NULL;
  if (model->kind == MODEL_BIR) {
    module = bir_read_json(context, model->path, model->text.data, model->text.length);
    options_suggest(context, &job->options, "target", module->target_spec);
    job->passes.target = target_load(context, job->options.target);
    end_step(job, "bir_read_json");
  } else {
    load_graph(job, arguments);
    if (edit)
      edit->apply(context, job->function, &job->passes, edit->data);
    run_flow(job, LEVEL_ALLOCATED);
    module = codegen_function(context, job->function, &job->passes);
    if (job->function->load)
      module->load = codegen_function(context, job->function->load, &job->passes);
    end_step(job, "codegen_function");
  }
  if (job->options.mx_scale || options_has(context, &job->options, "mx-scale"))
    set_mx_scale(context, module, job->options.mx_scale);
  bir_verify(context, module, job->passes.target);
  check_saved_lnc(job, module);
  end_step(job, "bir_verify");
  return module;
}

static HostArray describe(const BirModule *module, int index) {
  const BirAllocation *allocation = &module->allocations.items[index];
  HostArray array = bir_block_array(allocation, NULL);
  if (allocation->sharding.offsets.count)
    array.shape = allocation->sharding.shape;
  return array;
}

// A kernel's output "output1.updates_input0" is also that input's new value. Those that the kernel
// does not return come last, with nothing before the dot.
static void describe_outputs(Context *context, Program *program) {
  static const char MARK[] = ".updates_input";
  const BirModule *module = program->module;
  int returned = 0;
  for (int i = 0; i < module->outputs.count; i++) {
    HostArray output = describe(module, module->outputs.items[i]);
    const char *mark = output.name ? strstr(output.name, MARK) : NULL;
    unsigned long input = mark ? strtoul(mark + strlen(MARK), NULL, 10) : ULONG_MAX;
    bool updates = input < (unsigned long)program->inputs.count &&
                   host_array_bytes(&output) == host_array_bytes(&program->inputs.items[input]);
    if (updates) {
      PUSH(context, program->updates, (InputUpdate){(int)input, i});
      output.name = context_strndup(context, output.name, mark - output.name);
    }
    PUSH(context, program->outputs, output);
    returned = updates && !*output.name ? returned : i + 1;
  }
  program->outputs.count = returned;
}

static const bool *find_read_inputs(Context *context, const BirModule *module) {
  bool *is_used = NEW_ARRAY(context, bool, module->allocations.count);
  BirBlock stmts = bir_statements(context, &module->body);
  FOR_EACH (stmt, stmts) {
    const IsaInstruction *isa = &(*stmt)->instruction.isa;
    for (int i = 0; (*stmt)->kind == BIR_INSTRUCTION && i < isa->in_count; i++)
      if (isa_input(isa, i))
        is_used[isa_input(isa, i)->tensor] = true;
  }
  bool *is_read = NEW_ARRAY(context, bool, module->inputs.count);
  for (int i = 0; i < module->inputs.count; i++)
    is_read[i] = is_used[module->inputs.items[i]];
  return is_read;
}

Program describe_program(Context *context, const Model *model, const Target *target,
                         const BirModule *module) {
  Program program = {model, target, module, cores_are_paired(module) ? LOGICAL_CORE_SIZE : 1};
  for (int i = 0; i < bir_given_inputs(module); i++)
    PUSH(context, program.inputs, describe(module, module->inputs.items[i]));
  program.is_weight = module->load ? find_read_inputs(context, module->load) : NULL;
  describe_outputs(context, &program);
  return program;
}

Program compile_model(Context *context, const Model *model, const Options *options,
                      const StoredArrays *arguments, const GraphEdit *edit) {
  double started = seconds_now();
  Compilation job = begin(context, model, options);
  const BirModule *module = build_module(&job, arguments, edit);
  Program program = describe_program(context, model, job.passes.target, module);
  program.demotes_f64 = job.options.demote_f64;
  program.compile_s = seconds_now() - started;
  return program;
}

static const char *file_stem(Context *context, const char *path) {
  const char *name = path_basename(path), *dot = strrchr(name, '.');
  return dot && dot != name ? context_strndup(context, name, dot - name) : name;
}

static WrittenPython write_graph(Compilation *job, Stage stage, const char *stem) {
  static const GraphLevel levels[] = {[STAGE_PENGUIN] = LEVEL_TENSOR,
                                      [STAGE_GRAPH] = LEVEL_NEST,
                                      [STAGE_ISA] = LEVEL_ALLOCATED,
                                      [STAGE_NKI] = LEVEL_ISA};
  if (stage == STAGE_PENGUIN && job->model->kind == MODEL_MLIR) {
    PenguinSource source = print_penguin(job, context_format(job->context, "%s.", stem), NULL);
    return (WrittenPython){
        source.text, source.length, {source.constants.items, source.constants.count}};
  }
  if (job->model->kind != MODEL_BIR)
    load_graph(job, NULL);
  if (!job->function || job->function->level > levels[stage])
    fail(job->context, NULL, NCC_WRONG_LEVEL,
         "this model is already past the stage that --emit names; start from its StableHLO");
  if (stage == STAGE_NKI) {
    job->passes.lnc = job->asked_lnc ? job->passes.lnc : 1;
    if (function_is_paired(job->function) ||
        (job->passes.lnc > 1 && job->function->level < LEVEL_ISA))
      fail(job->context, NULL, NCC_WRONG_LEVEL,
           "--emit nki cannot divide a model within a logical core; give --lnc 1, or use --emit "
           "isa");
  }
  run_flow(job, levels[stage]);
  return write_both_parts(job->context, stage == STAGE_NKI ? write_nki : write_penguin,
                          job->function, stem);
}

void emit_model(OutputBatch *batch, const Model *model, const Options *options, Stage stage,
                const char *path, void (*on_compiled)(const OutputBatch *)) {
  Context *context = batch->context;
  Compilation job = begin(context, model, options);
  WrittenPython python = {0};
  Text rest = text_create(context);
  if (stage == STAGE_BIR) {
    bir_write_json(&rest, build_module(&job, NULL, NULL));
  } else { // the stem keeps apart the constants of two models in one folder
    python = write_graph(&job, stage, file_stem(context, path));
    record_options(&job, &rest);
  }
  if (on_compiled)
    on_compiled(batch);
  OutputFile *file = output_open(batch, path);
  output_write(context, file, python.text, python.length);
  output_write(context, file, rest.data, rest.length);
  FOR_EACH (constant, python.constants)
    if (constant->data && file->destination) // a pipe has no folder
      npy_write(context, output_open(batch, path_beside(context, path, constant->name)), constant,
                false);
}
