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
// Puts the instructions of each kernel that a model calls in the place of the call.
Pass inline_kernels;
