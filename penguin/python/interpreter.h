// The embedded interpreter, for the files of this folder.
#pragma once

#ifndef TONGA_STARTS_PYTHON
#define Py_LIMITED_API 0x030b0000
#endif
#include <Python.h>

#include "penguin/python/python.h"

// Takes the interpreter lock until the innermost context_protect ends, starting the interpreter if
// none runs. Returns whether the interpreter is Tonga's own.
bool python_enter(Context *context);
