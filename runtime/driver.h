// Takes a model through the stages.
#pragma once

#include "bircodegen/bir/bir.h"
#include "runtime/arrays.h"
#include "runtime/model.h"

typedef enum Stage { STAGE_PENGUIN, STAGE_GRAPH, STAGE_ISA, STAGE_BIR, STAGE_NKI } Stage;
#define STAGE_NAMES "penguin|graph|isa|bir|nki"

// An output of the module that holds the new value of an input.
typedef struct InputUpdate {
  int input, output;
} InputUpdate;

typedef struct Program {
  const Model *model;
  const Target *target;
  const BirModule *module;
  HostArrays inputs, outputs;  // without data
  VECTOR(InputUpdate) updates; // the module may have more outputs than the program, for these
  bool demotes_f64;
  double compile_s;
} Program;

// `arguments`, which may be NULL, give an NKI kernel its shapes if the options do not.
Program compile_model(Context *context, const Model *model, const Options *options,
                      const StoredArrays *arguments);

// The program's outputs, then new arrays for the module's others.
HostArray *program_all_outputs(Context *context, const Program *program, const HostArray *outputs);

// A change to the graph as it was loaded, before any pass.
struct Function;
typedef struct GraphEdit {
  void (*apply)(Context *context, struct Function *function, void *data);
  void *data;
} GraphEdit;

Program compile_edited_model(Context *context, const Model *model, const Options *options,
                             const StoredArrays *arguments, GraphEdit edit);

typedef struct Emission {
  Bytes text;
  const char *trailer;
  const HostArray *constants; // each named as its .npy file
  int constant_count;
} Emission;

// `path`, where the text will go, gives the constants their names.
Emission emit_model(Context *context, const Model *model, const Options *options, Stage stage,
                    const char *path);
// Writes the text to `path`, and the constants beside it.
void emission_write(OutputBatch *batch, const Emission *emission, const char *path);

double seconds_now(void);
