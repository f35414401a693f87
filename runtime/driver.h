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
  int device_cores;            // how many of its cores make one device
  HostArrays inputs, outputs;  // without data
  VECTOR(InputUpdate) updates; // the module may have more outputs than the program, for these
  const bool *is_weight;       // by input: whether the load part reads it
  bool demotes_f64;
  double compile_s;
} Program;

// The module's inputs and outputs, as the host sees them.
Program describe_program(Context *context, const Model *model, const Target *target,
                         const BirModule *module);

// A change to the graph as it was loaded, before any pass.
struct Function;
struct CompileOptions;
typedef struct GraphEdit {
  void (*apply)(Context *context, struct Function *function, const struct CompileOptions *options,
                void *data);
  void *data;
} GraphEdit;

// `arguments` give an NKI kernel its shapes if the options do not. They and `edit` may be NULL.
Program compile_model(Context *context, const Model *model, const Options *options,
                      const StoredArrays *arguments, const GraphEdit *edit);

// Adds the model at that stage to the batch as `path`, with its constants beside it. `on_compiled`
// is called before any file is opened, unless it is NULL.
void emit_model(OutputBatch *batch, const Model *model, const Options *options, Stage stage,
                const char *path, void (*on_compiled)(const OutputBatch *));

// What --auto-cast narrows to, or DTYPE_NONE if it is off.
DType auto_cast_type(const Options *options);

double seconds_now(void);
