// BirCodeGenLoop: the visitor from the allocated ISA-level graph to BIR.
#pragma once

#include "bircodegen/bir/bir.h"
#include "penguin/passes.h"

// Finds the dependencies between instructions and orders them with semaphores.
BirModule *codegen_function(Context *context, Function *function, const CompileOptions *options);
