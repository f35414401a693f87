#include "penguin/python/interpreter.h"

#include "runtime/pjrt/package.h"

#include "frontend/errors.h"
#include "runtime/driver.h"

#define PACKAGE "tonga._pjrt"

static const double SIGNAL_CHECK_SECONDS = 0.1;

static void release_object(void *object) { Py_DecRef(object); }

// Until the enclosing context_protect ends. NULL stands for the exception that is set.
static PyObject *hold(Context *context, PyObject *object) {
  if (object) {
    context_defer(context, release_object, object);
    return object;
  }
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  PyObject *parts[] = {type, value, traceback, PyObject_Str(value),
                       PyObject_GetAttrString(value, "code")};
  const char *text = parts[3] ? PyUnicode_AsUTF8AndSize(parts[3], NULL) : NULL;
  const char *code = parts[4] ? PyUnicode_AsUTF8AndSize(parts[4], NULL) : NULL;
  PyErr_Clear();
  for (int i = 0; i < COUNT_OF(parts); i++)
    context_defer(context, release_object, parts[i]);
  fail(context, NULL, code ? context_strdup(context, code) : NCC_IMPORT_FAILED, "%s",
       text ? text : "jaxlib cannot read the program");
}

static Bytes copy_bytes(Context *context, PyObject *tuple, int index) {
  char *data = NULL;
  Py_ssize_t length = 0;
  PyObject *item = hold(context, PySequence_GetItem(tuple, index));
  if (PyBytes_AsStringAndSize(item, &data, &length) != 0)
    hold(context, NULL);
  return (Bytes){context_strndup(context, data, length), length};
}

typedef struct ModelReading {
  Bytes bytecode;
  int partitions;
  ReadModel model;
} ModelReading;

static void read_with_lock(Context *context, void *data) {
  ModelReading *self = data;
  python_enter(context);
  PyObject *module = hold(context, PyImport_ImportModule(PACKAGE));
  PyObject *bytecode = hold(
      context, PyBytes_FromStringAndSize(self->bytecode.data, (Py_ssize_t)self->bytecode.length));
  PyObject *result =
      hold(context, PyObject_CallMethod(module, "read", "Oi", bytecode, self->partitions));
  self->model = (ReadModel){copy_bytes(context, result, 0), copy_bytes(context, result, 1)};
}

ReadModel package_read(Context *context, Bytes bytecode, int partitions) {
  ModelReading self = {bytecode, partitions};
  if (!context_protect(context, read_with_lock, &self))
    fail_again(context);
  return self.model;
}

static void on_message(void *data, const char *kind, const char *text) {
  (void)data;
  PyGILState_STATE lock = PyGILState_Ensure();
  PyObject *module = PyImport_ImportModule(PACKAGE);
  PyObject *result = module ? PyObject_CallMethod(module, "deliver", "yy", kind, text) : NULL;
  if (!result)
    PyErr_WriteUnraisable(module);
  Py_DecRef(result);
  Py_DecRef(module);
  PyGILState_Release(lock);
}

static const char *on_callback(void *data, int64_t index, bool has_token, const TongaArray *inputs,
                               int input_count, const TongaArray *outputs, int output_count) {
  (void)data;
  static _Thread_local char message[1 << 12];
  PyGILState_STATE lock = PyGILState_Ensure();
  PyObject *module = PyImport_ImportModule(PACKAGE);
  PyObject *result =
      module ? PyObject_CallMethod(module, "call_back", "LiKiKi", (long long)index, has_token,
                                   (unsigned long long)(uintptr_t)inputs, input_count,
                                   (unsigned long long)(uintptr_t)outputs, output_count)
             : NULL;
  bool has_failed = result != Py_None;
  const char *text = result && has_failed ? PyBytes_AsString(result) : NULL;
  snprintf(message, sizeof message, "%s", text ? text : "it could not be called");
  if (PyErr_Occurred())
    PyErr_WriteUnraisable(module);
  Py_DecRef(result);
  Py_DecRef(module);
  PyGILState_Release(lock);
  return has_failed ? message : NULL;
}

static int raise_again(void *exception) {
  PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_DecRef(exception);
  return -1;
}

// No exception can pass through jaxlib, so a handler's is raised once Python runs again.
static bool on_progress(void *data, const char *stage, double fraction) {
  (void)data, (void)stage, (void)fraction;
  static _Thread_local double checked_at;
  double now = seconds_now();
  if (now - checked_at < SIGNAL_CHECK_SECONDS)
    return true;
  checked_at = now;
  PyGILState_STATE lock = PyGILState_Ensure();
  bool goes_on = PyErr_CheckSignals() == 0;
  if (!goes_on) {
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_AddPendingCall(raise_again, value);
    Py_DecRef(type);
    Py_DecRef(traceback);
  }
  PyGILState_Release(lock);
  return goes_on;
}

void package_listen(TongaOptions *options) {
  tonga_options_on_message(options, on_message, NULL);
  tonga_options_on_callback(options, on_callback, NULL);
  tonga_options_on_progress(options, on_progress, NULL);
}
