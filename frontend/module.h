// A model as MLIR parsed it, with its symbols and locations.
#pragma once

#include "frontend/pointer_map.h"
#include "frontend/syntax/generic.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/IR.h>

typedef struct SourceModule {
  Context *context;
  SourceFile file;
  GenericText generic;
  MlirContext mlir;
  MlirModule parsed;
  MlirOperation root; // the innermost module that holds everything
  PointerMap symbols;
  // MLIR's first complaint. It is kept here because an error must not unwind through C++.
  char complaint[400];
  int complaint_line, complaint_column;
} SourceModule;

#define FOR_EACH_MLIR_OP(op, block)                                                                \
  for (MlirOperation op = mlirBlockGetFirstOperation(block); !mlirOperationIsNull(op);             \
       (op) = mlirOperationGetNextInBlock(op))

// MLIR's objects last until the innermost context_protect ends.
SourceModule *source_module_parse(Context *context, const char *path, Span text);

// A null operation if there is no such function or global.
MlirOperation source_module_symbol(const SourceModule *module, const char *name);
// What the op does not say of its position or the user's source comes from `outer`.
Location source_module_locate(const SourceModule *module, MlirOperation op, Location outer);
// Refuses recursion, and calls that would inline to more than the limit.
void source_module_check_calls(const SourceModule *module, MlirOperation entry);

const char *mlir_op_name(MlirOperation op);
MlirAttribute mlir_op_attribute(MlirOperation op, const char *name);
// Null unless `dictionary` is one and has that entry.
MlirAttribute mlir_dictionary_entry(MlirAttribute dictionary, const char *name);
// Null unless `array` is one and has that element.
MlirAttribute mlir_array_element(MlirAttribute array, intptr_t index);
// The text of a string or a symbol; otherwise NULL.
const char *mlir_string(Context *context, MlirAttribute attribute);
// Cut short if it is long.
const char *mlir_type_text(Context *context, MlirType type);
// Null if the op has no such region, or the region has no block.
MlirBlock mlir_op_block(MlirOperation op, int region);
// Whether a tensor's elements are f64 or complex<f64>.
bool mlir_type_is_double(MlirType tensor);
