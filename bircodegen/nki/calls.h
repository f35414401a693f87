// Instructions as calls of nki.isa, or of tonga_nki where nki.isa has no such call.
#pragma once

#include "penguin/graph.h"

void print_nki_call(Text *text, const Function *function, const IsaInstruction *isa);
void print_nki_dtype(Text *text, DType dtype);
