// Starting CPython, which the limited API cannot configure.
#define TONGA_STARTS_PYTHON
#include "penguin/python/interpreter.h"

#include "penguin/errors.h"

#include <pthread.h>

// A process has one interpreter, so this is written once and then only read.
static struct {
  pthread_once_t once;
  bool is_ours;
  const char *failure;
} interpreter = {PTHREAD_ONCE_INIT};

static PyStatus preinitialize(void) {
  PyPreConfig config;
  PyPreConfig_InitIsolatedConfig(&config);
  config.utf8_mode = 1;
#ifdef __SANITIZE_ADDRESS__
  config.allocator = PYMEM_ALLOCATOR_MALLOC; // the leak checker cannot see into Python's arenas
#endif
  return Py_PreInitialize(&config);
}

// An isolated interpreter ignores the environment and installs no signal handlers. It finds its
// library from the command's name. A wheel may meet a later Python, whose PyConfig is larger and
// has its fields elsewhere.
static PyStatus initialize(void) {
  struct {
    PyConfig config;
    char room_to_grow[4096];
  } storage;
  PyConfig *config = &storage.config;
  PyConfig_InitIsolatedConfig(config);
  if (Py_Version >> 16 == PY_VERSION_HEX >> 16) {
    config->site_import = 0;
    config->write_bytecode = 0;
    config->buffered_stdio = 0;
  }
  PyStatus status = PyConfig_SetBytesArgv(config, 1, (char *[]){TONGA_PYTHON_EXECUTABLE});
  if (!PyStatus_Exception(status))
    status = Py_InitializeFromConfig(config);
  PyConfig_Clear(config);
  return status;
}

static void start_unless_running(void) {
  if (Py_IsInitialized())
    return;
  PyStatus status = preinitialize();
  if (!PyStatus_Exception(status))
    status = initialize();
  if (PyStatus_Exception(status)) {
    interpreter.failure = status.err_msg ? status.err_msg : "it exited";
    return;
  }
  interpreter.is_ours = true;
  PyEval_SaveThread();
}

static void release_lock(void *state) { PyGILState_Release(*(PyGILState_STATE *)state); }

bool python_enter(Context *context) {
  pthread_once(&interpreter.once, start_unless_running);
  if (interpreter.failure)
    fail(context, NULL, NCC_NO_INTERPRETER, "cannot start %s: %s; reinstall it, or rebuild Tonga",
         TONGA_PYTHON_EXECUTABLE, interpreter.failure);
  PyGILState_STATE *state = NEW(context, PyGILState_STATE);
  *state = PyGILState_Ensure();
  context_defer(context, release_lock, state);
  return interpreter.is_ours;
}
