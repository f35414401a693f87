// One call of a loaded program, from PJRT's buffers to new ones.
#pragma once

#include "runtime/pjrt/call.h"

extern const PjrtEntry LAUNCH_ENTRIES[];
