// The table of functions by which JAX uses Tonga's devices. They need a running Python.
#pragma once

#include "runtime/pjrt/abi.h"

const PjrtTable *pjrt_table(void);
