// PenguinizeFunctions: the boundary of the entry function.
#pragma once

#include "frontend/printer.h"

// Prints the entry function with named inputs, flat results, its weights marked and its donated
// buffers aliased. Everything that it calls is inlined.
void penguinize_and_print(Printer *printer);
