// Python text to the graph, through the embedded interpreter, and back.
//
// These may be called from any thread, with or without the interpreter lock. The interpreter starts
// on first use unless the process already runs one. The executed text is trusted.
#pragma once

#include "penguin/graph.h"
#include "support/embedded.h"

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

// A language whose own modules build a Function from Penguin's Python classes.
typedef struct PythonLanguage {
  const EmbeddedFile *modules;
  const char *entry; // the module whose load(importer, argument) runs the script
  const char *argument;
} PythonLanguage;

// The function that the text binds to `ir`, at any level. The caller runs verify_graph.
Function *python_load_penguin(Context *context, const PythonScript *script);
Function *python_load(Context *context, const PythonScript *script, const PythonLanguage *language);
// Puts the tables of modules/tonga_penguin/host.py into a dict.
void python_fill_tables(Context *context, void *dict);

typedef struct WrittenPython {
  const char *text;
  size_t length;
  // What the text passes to weight_load, each named as its .npy file. Elided ones are left out.
  VECTOR(HostArray) constants;
} WrittenPython;

// IRWriter: Python that rebuilds the function. Constants are named "<stem>.<number>.npy".
WrittenPython write_penguin(Context *context, const Function *function, const char *stem);
