// One run of a script: what Python is told, and what comes back.
#include "penguin/python/reader.h"

#include "penguin/errors.h"

#include <string.h>

extern const EmbeddedFile PYTHON_MODULES[];

#define IMPORTER "tonga_penguin/importer.py"

typedef struct Run {
  Context *context;
  const PythonScript *script;
  const PythonLanguage *language;
  Echoes *echoes;
  Function *function;
} Run;

// The user's errors come back as values, so only a broken interpreter gets here.
static _Noreturn void fail_interpreter(const Run *run) {
  bool is_memory = PyErr_ExceptionMatches(PyExc_MemoryError);
  PyErr_Clear();
  fail(run->context, &(Location){run->script->path},
       is_memory ? NCC_OUT_OF_HOST_MEMORY : NCC_NO_INTERPRETER,
       is_memory ? OUT_OF_MEMORY_MESSAGE
                 : "the Python interpreter cannot run Tonga's modules; it must be 3.11 or later");
}

// Keeps a new reference until the run ends.
static PyObject *keep(const Run *run, PyObject *object) {
  if (!object)
    fail_interpreter(run);
  context_defer(run->context, (void (*)(void *))Py_DecRef, object);
  return object;
}

// Takes over the reference to `value`.
static void put(const Run *run, PyObject *dict, const char *key, PyObject *value) {
  int status = value ? PyDict_SetItemString(dict, key, value) : -1;
  Py_XDECREF(value);
  if (status < 0)
    fail_interpreter(run);
}

static PyObject *put_new(const Run *run, PyObject *dict, const char *key, PyObject *container) {
  put(run, dict, key, container);
  return container;
}

// Bytecode is for the interpreter that Tonga was built against; any other compiles the sources.
static void add_files(const Run *run, PyObject *files, const EmbeddedFile *file) {
  enum { MAGIC_BYTES = 4 };
  uint32_t magic = (uint32_t)PyImport_GetMagicNumber();
  for (; file && file->path; file++) {
    size_t skip = file->path[strlen(file->path) - 1] == 'c' ? MAGIC_BYTES : 0;
    if (memcmp(file->data, &magic, skip) == 0)
      put(run, files, file->path,
          PyMemoryView_FromMemory((char *)file->data + skip, file->size - skip, PyBUF_READ));
  }
}

static void describe_opcodes(const Run *run, PyObject *opcodes) {
  for (Opcode opcode = 0; opcode < OPCODE_COUNT; opcode++) {
    const OpcodeInfo *info = opcode_info(opcode);
    const char *number = info->has_typed_immediates ? "like dst" : "float32";
    PyObject *keywords = put_new(run, opcodes, info->class_name, PyDict_New());
    for (const OperandSlot *slot = info->outs; slot->name; slot++)
      put(run, keywords, slot->name, PyUnicode_FromString("tile"));
    for (const OperandSlot *slot = info->ins; slot->name; slot++)
      put(run, keywords, slot->name,
          PyUnicode_FromString(slot->places & AS_IMMEDIATE ? number : "tile"));
    for (const AttributeInfo *attribute = info->attributes; attribute->key; attribute++)
      put(run, keywords, attribute->key, PyUnicode_FromString(""));
  }
}

static void describe_kernel_types(const Run *run, PyObject *by_slot, const OperandSlot *slot) {
  for (; slot->name; slot++) {
    PyObject *names = slot->in_kernels ? put_new(run, by_slot, slot->name, PyList_New(0)) : NULL;
    for (DType dtype = DTYPE_NONE + 1; dtype < DTYPE_COUNT; dtype++)
      if (slot->in_kernels >> dtype & 1 &&
          PyList_Append(names, keep(run, PyUnicode_FromString(dtype_name(dtype)))) < 0)
        fail_interpreter(run);
  }
}

static void describe_choices(const Run *run, PyObject *list, const KernelChoice *choice) {
  for (; choice->keyword; choice++) {
    PyObject *row = Py_BuildValue("sszzz", choice->keyword, choice->values,
                                  choice->needs ? capability_field(choice->needs)->key : NULL,
                                  choice->other_keyword, choice->other_values);
    if (PyList_Append(list, keep(run, row)) < 0)
      fail_interpreter(run);
  }
}

static void describe_synonyms(const Run *run, PyObject *dict, const EnumNames *from,
                              const EnumNames *to) {
  for (int value = 0; value < from->count; value++)
    if (enum_name(from, value))
      put(run, dict, enum_name(from, value), PyUnicode_FromString(enum_name(to, value)));
}

static void describe_tables(const Run *run, PyObject *request) {
  PyObject *table = put_new(run, request, "callables", PyDict_New());
  for (ScalarOp op = 0; op < SCALAR_OP_COUNT; op++)
    put(run, table, scalar_op_info(op)->callable,
        Py_BuildValue("ii", op, scalar_op_info(op)->gives == GIVES_BOOL));
  table = put_new(run, request, "xla_ops", PyDict_New());
  for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++)
    put(run, table, op_info(kind)->xla_op, PyLong_FromLong(kind));
  table = put_new(run, request, "dtypes", PyDict_New());
  for (DType dtype = DTYPE_NONE + 1; dtype < DTYPE_COUNT; dtype++)
    put(run, table, dtype_name(dtype), PyLong_FromLong(dtype_bytes(dtype)));
  describe_opcodes(run, put_new(run, request, "opcodes", PyDict_New()));
  table = put_new(run, request, "kernel_types", PyDict_New());
  for (Opcode opcode = 0; opcode < OPCODE_COUNT; opcode++) {
    PyObject *by_slot = put_new(run, table, opcode_info(opcode)->class_name, PyDict_New());
    describe_kernel_types(run, by_slot, opcode_info(opcode)->ins);
    describe_kernel_types(run, by_slot, opcode_info(opcode)->outs);
  }
  table = put_new(run, request, "kernel_choices", PyDict_New());
  for (Opcode opcode = 0; opcode < OPCODE_COUNT; opcode++)
    describe_choices(run, put_new(run, table, opcode_info(opcode)->class_name, PyList_New(0)),
                     opcode_info(opcode)->choices);
  describe_synonyms(run, put_new(run, request, "alu_ops", PyDict_New()), &NKI_ALU_NAMES,
                    &ALU_NAMES);
  describe_synonyms(run, put_new(run, request, "activations", PyDict_New()), &NKI_ACTIVATION_NAMES,
                    &ACTIVATION_NAMES);
  put(run, request, "format_version", PyLong_FromLong(PENGUIN_FORMAT_VERSION));
}

void python_fill_tables(Context *context, void *dict) {
  python_enter(context);
  describe_tables(&(Run){context, &(PythonScript){0}}, dict);
}

static void describe_script(const Run *run, PyObject *request) {
  const PythonScript *script = run->script;
  put(run, request, "path", PyUnicode_DecodeFSDefault(script->path ? script->path : "<text>"));
  put(run, request, "text", PyBytes_FromStringAndSize(script->text, (Py_ssize_t)script->length));
  put(run, request, "is_generated", PyBool_FromLong(script->is_generated));
  PyObject *constants = put_new(run, request, "constants", PyDict_New());
  for (int i = 0; i < script->constant_count; i++)
    put(run, constants, script->constants[i].name, PyLong_FromLong(i));
}

// The `main` of importer.py.
static PyObject *load_importer(const Run *run, PyObject *files) {
  PyObject *bytecode = PyDict_GetItemString(files, IMPORTER "c"), *code = NULL;
  if (bytecode) {
    code = PyObject_CallMethod(keep(run, PyImport_ImportModule("marshal")), "loads", "O", bytecode);
  } else {
    PyObject *source = keep(run, PyBytes_FromObject(PyDict_GetItemString(files, IMPORTER)));
    code = Py_CompileString(PyBytes_AsString(source), "<tonga>/" IMPORTER, Py_file_input);
  }
  keep(run, code);
  PyObject *scope = keep(run, Py_BuildValue("{sssN}", "__name__", "tonga_penguin.importer",
                                            "__builtins__", PyImport_ImportModule("builtins")));
  keep(run, PyEval_EvalCode(code, scope, scope));
  return PyDict_GetItemString(scope, "main");
}

// (code or None, message, file, line, column, the calls around it from the innermost)
static _Noreturn void fail_as_described(const Run *run, PyObject *description) {
  Reader *reader = &(Reader){run->context, run->script};
  Field error = {description, "the error"};
  const char *code = read_string(reader, list_item(reader, error, 0));
  Location where = {read_string(reader, list_item(reader, error, 2)),
                    read_small_int(reader, list_item(reader, error, 3), 0),
                    read_small_int(reader, list_item(reader, error, 4), 0)};
  Field calls = list_item(reader, error, 5);
  for (int i = list_length(reader, calls) - 1; i >= 0; i--) {
    Location *call = NEW(run->context, Location);
    *call = (Location){.op_name = read_string(reader, list_item(reader, calls, i)),
                       .parent = where.parent};
    where.parent = call;
  }
  fail(run->context, &where, code ? code : NCC_PYTHON_ERROR, "%s",
       read_string(reader, list_item(reader, error, 1)));
}

static void run_locked(Context *context, void *data) {
  Run *run = data;
  bool owns_interpreter = python_enter(context);
  PyObject *request = keep(run, PyDict_New());
  put(run, request, "owns_interpreter", PyBool_FromLong(owns_interpreter));
  PyObject *files = put_new(run, request, "files", PyDict_New());
  add_files(run, files, PYTHON_MODULES);
  add_files(run, files, run->language->modules);
  describe_tables(run, request);
  describe_script(run, request);
  PyObject *result =
      keep(run, PyObject_CallFunction(load_importer(run, files), "sOz", run->language->entry,
                                      request, run->language->argument));
  if (PyTuple_Check(result))
    fail_as_described(run, result);
  run->function = read_function(context, run->script, run->echoes, result);
}

Function *python_load(Context *context, const PythonScript *script,
                      const PythonLanguage *language) {
  PythonScript executed = *script;
  Run run = {context, &executed, language};
  if (script->is_generated) {
    Text shortened = text_create(context);
    run.echoes = echoes_find(script->text, script->length, &shortened);
    executed.text = shortened.data;
    executed.length = shortened.length;
  }
  if (!context_protect(context, run_locked, &run))
    fail_again(context);
  return run.function;
}

Function *python_load_penguin(Context *context, const PythonScript *script) {
  return python_load(context, script, &(PythonLanguage){.entry = "tonga_penguin.ir"});
}
