// Hands the NKI language, in nki/, to Penguin's interpreter.
#pragma once

#include "penguin/passes.h"
#include "penguin/python/python.h"
#include "runtime/arrays.h"
#include "runtime/options.h"

// Whether Python text is an NKI kernel rather than Penguin Python, judged by its imports.
bool kernel_detect(const char *text, size_t length);
// A function at LEVEL_ISA, whose inputs have its parameters' names. Only the tensors' names, types
// and shapes are read; with none, those that the file records are used.
Function *kernel_trace(Context *context, const PythonScript *script, const Options *options,
                       const Target *target, HostArrays tensors);
// Gives a kernel a copy of each operand that it writes, which later passes drop if they can.
Pass copy_kernel_updates;
// Puts the instructions of each kernel that a model calls in the place of the call. Those for two
// cores stay between two copies of the call until join_cores, which keeps the tensors that the
// cores share alive throughout.
Pass inline_kernels;
