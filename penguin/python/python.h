// Penguin Python and NKI text to the graph, through the embedded interpreter, and back.
//
// These may be called from any thread, with or without the interpreter lock. The interpreter starts
// on first use unless the process already runs one. The executed text is trusted.
#pragma once

#include "penguin/graph.h"

typedef struct PythonScript {
  const char *path; // for diagnostics; files that the text loads are found beside it
  const char *text;
  size_t length;
  // What weight_load finds by name before it looks for a file. Data is NULL if the model elided
  // it, and is not copied.
  const HostArray *constants;
  int constant_count;
  // The text was printed from the model at `path`, so its own lines mean nothing to the user.
  bool is_generated;
} PythonScript;

typedef struct KernelCall {
  const char *name; // may be NULL if the file has one kernel
  // The kernel's tensor parameters, in order. One with a parameter's name goes to that parameter.
  // Only names, types and shapes are read. With none, the shapes that the file records are used.
  const HostArray *arguments;
  int argument_count;
  // Its other parameters, each as "name=<Python literal>".
  const char *const *options;
  int option_count;
  int64_t lnc, ranks; // 0 if not given
  const Target *target;
} KernelCall;

// Whether the text is an NKI kernel rather than Penguin Python, judged by its imports.
bool python_is_nki(const char *text, size_t length);
// The function that the text binds to `ir`, at any level. The caller runs verify_graph.
Function *python_load_penguin(Context *context, const PythonScript *script);
// Traces a kernel into a function at LEVEL_ISA, whose inputs have its parameters' names.
Function *python_trace_kernel(Context *context, const PythonScript *script, const KernelCall *call);

typedef struct WrittenPython {
  const char *text;
  size_t length;
  // What the text passes to weight_load, each named as its .npy file. Elided ones are left out.
  VECTOR(HostArray) constants;
} WrittenPython;

// IRWriter: Python that rebuilds the function. Constants are named "<stem>.<number>.npy".
WrittenPython write_penguin(Context *context, const Function *function, const char *stem);
