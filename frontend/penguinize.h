// PenguinizeFunctions: the boundary of the entry function.
#pragma once

#include "frontend/printer.h"

// @main, or else the one public function, or else the one function.
const IrOp *find_entry(Context *context, const IrModule *module);
// Prints the entry function with named inputs, flat results, its weights marked and its donated
// buffers aliased. Everything that it calls is inlined.
void penguinize_and_print(Printer *printer);
// Whether the model is an export for several platforms. The user never passes that argument.
bool takes_platform_index(const IrOp *entry);
// Stands for the entry function in checks and messages.
Op entry_op(Printer *printer);
// Of an argument that is, or starts with, that flat input.
const char *input_name(const Op *entry, int argument, int input);
