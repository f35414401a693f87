// The other exit from the ISA-level graph: NKI text that traces back into the same instructions.
#pragma once

#include "penguin/python/python.h"

// Takes a function at LEVEL_ISA. Constants are named "<stem>.<number>.npy".
WrittenPython write_nki(Context *context, const Function *function, const char *stem);
