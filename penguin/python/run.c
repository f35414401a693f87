// One run of a script: what Python is told, and what comes back.
#include "penguin/python/reader.h"

#include "penguin/errors.h"
#include "support/embedded.h"

#include <ctype.h>
#include <string.h>

extern const EmbeddedFile PYTHON_MODULES[];

#define IMPORTER "_penguin/importer.py"

typedef struct Run {
  Context *context;
  const PythonScript *script;
  const KernelCall *call; // NULL for Penguin Python
  Function *function;
} Run;

// The user's errors come back as values, so only a broken interpreter gets here.
static _Noreturn void fail_interpreter(const Run *run) {
  bool is_memory = PyErr_ExceptionMatches(PyExc_MemoryError);
  PyErr_Clear();
  fail(run->context, &(Location){run->script->path},
       is_memory ? NCC_OUT_OF_HOST_MEMORY : NCC_NO_INTERPRETER,
       is_memory ? "this computer is out of memory"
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

static void append(const Run *run, PyObject *list, PyObject *value) {
  if (PyList_Append(list, keep(run, value)) < 0)
    fail_interpreter(run);
}

static PyObject *put_new(const Run *run, PyObject *dict, const char *key, PyObject *container) {
  put(run, dict, key, container);
  return container;
}

// Bytecode is for the interpreter that Tonga was built against; any other compiles the sources.
static PyObject *describe_files(const Run *run, PyObject *request) {
  enum { MAGIC_BYTES = 4 };
  PyObject *files = put_new(run, request, "files", PyDict_New());
  uint32_t magic = (uint32_t)PyImport_GetMagicNumber();
  for (const EmbeddedFile *file = PYTHON_MODULES; file->path; file++) {
    size_t skip = file->path[strlen(file->path) - 1] == 'c' ? MAGIC_BYTES : 0;
    if (memcmp(file->data, &magic, skip) == 0)
      put(run, files, file->path,
          PyMemoryView_FromMemory((char *)file->data + skip, file->size - skip, PyBUF_READ));
  }
  return files;
}

static void describe_opcodes(const Run *run, PyObject *opcodes) {
  for (Opcode opcode = 0; opcode < OPCODE_COUNT; opcode++) {
    const OpcodeInfo *info = opcode_info(opcode);
    PyObject *keywords = put_new(run, opcodes, info->class_name, PyList_New(0));
    for (const OperandSlot *slot = info->outs; slot->name; slot++)
      append(run, keywords, PyUnicode_FromString(slot->name));
    for (const OperandSlot *slot = info->ins; slot->name; slot++)
      append(run, keywords, PyUnicode_FromString(slot->name));
    for (const AttributeInfo *attribute = info->attributes; attribute->key; attribute++)
      append(run, keywords, PyUnicode_FromString(attribute->key));
  }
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
  put(run, request, "format_version", PyLong_FromLong(PENGUIN_FORMAT_VERSION));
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

static PyObject *optional_string(const char *text) {
  return text ? PyUnicode_DecodeFSDefault(text) : Py_NewRef(Py_None);
}

static void describe_synonyms(const Run *run, PyObject *dict, const EnumNames *from,
                              const EnumNames *to) {
  for (int value = 0; value < from->count; value++)
    if (enum_name(from, value))
      put(run, dict, enum_name(from, value), PyUnicode_FromString(enum_name(to, value)));
}

static void describe_target(const Run *run, PyObject *request, const Target *target) {
  PyObject *fields = put_new(run, request, "target", PyDict_New());
  PyObject *sources = put_new(run, request, "capability_sources", PyDict_New());
  put(run, fields, "generation", PyLong_FromLong(target->generation));
  for (const TargetField *field = TARGET_FIELDS; field->key; field++) {
    if (field->kind == TARGET_INTEGER)
      put(run, fields, field->key,
          PyLong_FromLongLong(*(const int64_t *)((const char *)target + field->offset)));
    if (field->kind != TARGET_CAPABILITY)
      continue;
    put(run, fields, field->key, PyBool_FromLong(target_has(target, field->offset)));
    put(run, sources, field->key,
        PyUnicode_FromString(capability_sources(run->context, field->offset)));
  }
}

static void describe_call(const Run *run, PyObject *request) {
  const KernelCall *call = run->call;
  put(run, request, "kernel_name", optional_string(call->name));
  PyObject *arguments = put_new(run, request, "arguments", PyList_New(0));
  for (int i = 0; i < call->argument_count; i++) {
    const HostArray *array = &call->arguments[i];
    PyObject *shape = keep(run, PyList_New(0));
    for (int d = 0; d < array->shape.rank; d++)
      append(run, shape, PyLong_FromLongLong(array->shape.dims[d]));
    append(run, arguments,
           Py_BuildValue("NOs", optional_string(array->name), shape, dtype_name(array->dtype)));
  }
  PyObject *options = put_new(run, request, "options", PyList_New(0));
  for (int i = 0; i < call->option_count; i++)
    append(run, options, optional_string(call->options[i]));
  describe_synonyms(run, put_new(run, request, "alu_ops", PyDict_New()), &NKI_ALU_NAMES,
                    &ALU_NAMES);
  describe_synonyms(run, put_new(run, request, "activations", PyDict_New()), &NKI_ACTIVATION_NAMES,
                    &ACTIVATION_NAMES);
  put(run, request, "lnc", PyLong_FromLongLong(call->lnc));
  put(run, request, "ranks", PyLong_FromLongLong(call->ranks));
  describe_target(run, request, call->target);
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
  PyObject *scope = keep(run, Py_BuildValue("{sssN}", "__name__", "_penguin.importer",
                                            "__builtins__", PyImport_ImportModule("builtins")));
  keep(run, PyEval_EvalCode(code, scope, scope));
  return PyDict_GetItemString(scope, "main");
}

// (code or None, message, file, line, column)
static _Noreturn void fail_as_described(const Run *run, PyObject *description) {
  Reader *reader = &(Reader){run->context, run->script};
  Field error = {description, "the error"};
  const char *code = read_string(reader, list_item(reader, error, 0));
  Location where = {read_string(reader, list_item(reader, error, 2)),
                    read_small_int(reader, list_item(reader, error, 3), 0),
                    read_small_int(reader, list_item(reader, error, 4), 0)};
  fail(run->context, &where, code ? code : NCC_PYTHON_ERROR, "%s",
       read_string(reader, list_item(reader, error, 1)));
}

static void run_locked(Context *context, void *data) {
  Run *run = data;
  bool owns_interpreter = python_enter(context);
  PyObject *request = keep(run, PyDict_New());
  put(run, request, "owns_interpreter", PyBool_FromLong(owns_interpreter));
  PyObject *start = load_importer(run, describe_files(run, request));
  describe_tables(run, request);
  describe_script(run, request);
  if (run->call)
    describe_call(run, request);
  const char *entry = run->call ? "nki._entry" : "_penguin.ir";
  PyObject *result = keep(run, PyObject_CallFunction(start, "sO", entry, request));
  if (PyTuple_Check(result))
    fail_as_described(run, result);
  run->function = read_function(context, run->script, result);
}

Function *python_trace_kernel(Context *context, const PythonScript *script,
                              const KernelCall *call) {
  Run run = {context, script, call};
  if (!context_protect(context, run_locked, &run))
    fail_again(context);
  return run.function;
}

Function *python_load_penguin(Context *context, const PythonScript *script) {
  return python_trace_kernel(context, script, NULL);
}

static bool has_word(const char *line, const char *end, const char *word) {
  size_t length = strlen(word);
  for (const char *at = line; (at = memmem(at, end - at, word, length)); at += length) {
    bool starts = at == line || !(isalnum((unsigned char)at[-1]) || at[-1] == '_');
    const char *after = at + length;
    if (starts && (after == end || !(isalnum((unsigned char)*after) || *after == '_')))
      return true;
  }
  return false;
}

bool python_is_nki(const char *text, size_t length) {
  const char *end = text + length;
  for (const char *line = text, *next = NULL; line < end; line = next) {
    next = memchr(line, '\n', end - line);
    next = next ? next + 1 : end;
    const char *comment = memchr(line, '#', next - line), *last = comment ? comment : next;
    if (!has_word(line, last, "import"))
      continue;
    if (has_word(line, last, "penguin"))
      return false;
    if (has_word(line, last, "nki"))
      return true;
  }
  return false;
}
