// The embedded interpreter, IRWriter and cloning, through the C interface.
#include "penguin/python/python.h"
#include "penguin/passes.h"

#include <Python.h>
#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>

#define IMPORTS "import neuronxcc.starfish.penguin.ir.ir as m\nimport numpy as np\n"

static const char TENSOR_LEVEL[] = IMPORTS
    "ir = m.Function()\n"
    "x = m.Tensor('x\\n\"\\u00e9', (3,), 'float32').markInput(is_parameter_tensor=True)\n"
    "w = m.Tensor('w', (3,), 'float32', value=np.load('w.0.npy'))\n"
    "nan = m.SingleValueTensor(dtype='bfloat16', bits=0xffc1)\n"
    "big = m.SingleValueTensor(dtype='uint64', value=2**64 - 1)\n"
    "zero = m.SingleValueTensor(dtype='float32', value=-0.0)\n"
    "r = m.Region()\n"
    "a, b = (r.markInput(m.Tensor(dtype='float32', parent=r)) for _ in 'ab')\n"
    "r.markOutput(m.NeuronTensorOp(a, b, np.add, parent=r))\n"
    "outer = m.DebugLocation('fusion', 'model.py', 3)\n"
    "here = m.DebugLocation('sum', 'model.py', 4, parent=outer, model_line=7, model_column=2)\n"
    "product = m.NeuronTensorOp(x, w, np.multiply, note=[0.1, 'text'])\n"
    "y = m.NeuronTensorOp(product, zero, 'mhlo.reduce', reduce_dims=[0], regions=[r], dl=here)\n"
    "ir.add_dep_edge(m.DependencyEdge(product, y))\n"
    "for t in y, y, x, nan, big: ir.markOutput(t)\n"
    "ir.aliasTensors('output2', x, 'must')\n";

static const char ISA_LEVEL[] = IMPORTS
    "ir = m.Function(level='isa')\n"
    "t = m.Tensor('t', (8, 64), 'int32', memory='SBUF', buffers=2, is_carried=True)\n"
    "r = m.Register(3)\n"
    "i = m.DynamicAxis(0, r, 2)\n"
    "tile = m.Access(t, [[1, 8], [2, m.affine_min(4, r - i)]], i % 5 + i // 3, buffer=i % 2)\n"
    "fill = m.MemsetOp(dst=tile, value=m.Immediate('int32', -7), stage=1)\n"
    "load = m.RegisterLoadOp(src=m.Access(t, [[1, 1]]), register=3, engine='ALL')\n"
    "test = m.AffinePredicate(r - 1, is_equality=True)\n"
    "loop = m.Loop(i, body=[m.Branch(condition=test, on_false=[fill])])\n"
    "m.While(test=[load], condition=test, body=[loop], expected_trips=5, parent=ir)\n"
    "ir.add_dep_edge(m.DependencyEdge(load, fill, m.EdgeKind.ANTI))\n";

static float weights[] = {1, 2, 3};
static const HostArray WEIGHTS = {"w.0.npy", DTYPE_F32, {1, {3}}, weights};

typedef struct Job {
  const char *text;
  Function *function;
  const char *written;
} Job;

static void load_and_write(Context *context, void *data) {
  Job *job = data;
  PythonScript script = {"model.mlir", job->text, strlen(job->text), &WEIGHTS, 1, true};
  job->function = python_load_penguin(context, &script);
  verify_graph(context, job->function, NULL);
  job->written = write_penguin(context, job->function, "w").text;
}

static Job load(Context *context, const char *text) {
  Job job = {text};
  bool succeeded = context_protect(context, load_and_write, &job);
  cr_assert(succeeded, "%s", context_error(context)->message);
  return job;
}

Test(python, outputs_are_distinct_and_constants_are_not_copied) {
  Context *context = context_create();
  const Function *function = load(context, TENSOR_LEVEL).function;
  cr_assert_str_eq(function->inputs.items[0]->name, "x\n\"\xc3\xa9");
  cr_assert(function->inputs.items[0]->is_parameter);
  cr_assert_eq(function->tensors.items[1]->data, weights);
  cr_assert_neq(function->outputs.items[0], function->outputs.items[1]);
  cr_assert_eq(function->aliases.items[0].output, function->outputs.items[2]);
  cr_assert_eq(function->orders.items[0].after, function->outputs.items[0]);
  context_destroy(context);
}

Test(python, written_text_rebuilds_the_same_graph) {
  Context *context = context_create();
  const char *written = load(context, TENSOR_LEVEL).written;
  Job again = load(context, written);
  cr_assert_str_eq(again.written, written);
  cr_assert_eq(again.function->tensors.items[2]->value.bits, 0xffc1);
  cr_assert_eq(again.function->tensors.items[3]->value.bits, UINT64_MAX);
  cr_assert_eq(again.function->tensors.items[4]->value.bits, 0x80000000);
  const Location *location = again.function->body.items[1]->location;
  cr_assert(location->line == 7 && location->source_line == 4);
  cr_assert_str_eq(location->parent->op_name, "fusion");

  written = load(context, ISA_LEVEL).written;
  again = load(context, written);
  cr_assert_str_eq(again.written, written);
  cr_assert(strstr(written, "m0.DynamicAxis(0, r3, 2)") && strstr(written, "stage=1"));
  cr_assert_eq(again.function->dep_edges.items[0].kind, EDGE_ANTI);
  context_destroy(context);
}

static void scramble(Block *block) {
  FOR_EACH (stmt, *block) {
    (*stmt)->stage = 9;
    for (int i = 0; stmt_block(*stmt, i); i++)
      scramble(stmt_block(*stmt, i));
    if ((*stmt)->kind == STMT_OP)
      (*stmt)->op.srcs.items[0]->dtype = DTYPE_I8;
    if ((*stmt)->kind == STMT_INSTRUCTION)
      (*stmt)->instruction.ins[0].kind = OPERAND_NONE;
  }
}

Test(python, a_clone_is_equal_and_independent) {
  Context *context = context_create();
  const char *texts[] = {TENSOR_LEVEL, ISA_LEVEL};
  for (int i = 0; i < COUNT_OF(texts); i++) {
    Job job = load(context, texts[i]);
    Function *clone = function_clone(context, job.function);
    cr_assert_str_eq(write_penguin(context, clone, "w").text, job.written);
    scramble(&clone->body);
    cr_assert_str_neq(write_penguin(context, clone, "w").text, job.written);
    cr_assert_str_eq(write_penguin(context, job.function, "w").text, job.written);
  }
  context_destroy(context);
}

static void *load_repeatedly(void *text) {
  bool all_equal = true;
  for (int i = 0; i < 10; i++) {
    Context *context = context_create();
    Job first = {text}, second = {text};
    all_equal &= context_protect(context, load_and_write, &first) &&
                 context_protect(context, load_and_write, &second) &&
                 strcmp(first.written, second.written) == 0;
    context_destroy(context);
  }
  return all_equal ? text : NULL;
}

static void load_in_two_threads(void) {
  pthread_t thread;
  void *result = NULL;
  pthread_create(&thread, NULL, load_repeatedly, (void *)ISA_LEVEL);
  cr_assert_not_null(load_repeatedly((void *)TENSOR_LEVEL));
  pthread_join(thread, &result);
  cr_assert_not_null(result);
}

Test(python, two_threads_may_start_it_and_it_leaves_signals_alone) {
  signal(SIGINT, SIG_DFL);
  load_in_two_threads();
  cr_assert_eq(signal(SIGINT, SIG_DFL), SIG_DFL);
}

Test(python, a_host_interpreter_is_used_and_left_unchanged) {
  PyPreConfig config;
  PyPreConfig_InitIsolatedConfig(&config);
  config.allocator = PYMEM_ALLOCATOR_MALLOC;
  Py_PreInitialize(&config);
  Py_InitializeEx(0);
  cr_assert_eq(PyRun_SimpleString("import sys, builtins\n"
                                  "before = {*sys.modules, '__future__'}, dict(vars(builtins))"),
               0);
  cr_assert_not_null(load_repeatedly((void *)TENSOR_LEVEL)); // holding the lock
  PyThreadState *state = PyEval_SaveThread();
  load_in_two_threads();
  PyEval_RestoreThread(state);
  cr_assert_eq(PyRun_SimpleString("assert before == (set(sys.modules), vars(builtins))"), 0);
}

Test(python, running_out_of_memory_anywhere_is_an_error_that_frees_the_lock) {
  bool succeeded = false;
  for (int allowed = 0; !succeeded; allowed += 7) {
    Context *context = context_create();
    context_limit_allocations(context, allowed);
    succeeded = context_protect(context, load_and_write, &(Job){ISA_LEVEL});
    cr_assert(succeeded || strcmp(context_error(context)->code, NCC_OUT_OF_HOST_MEMORY) == 0);
    cr_assert(!Py_IsInitialized() || !PyGILState_Check());
    context_destroy(context);
  }
}
