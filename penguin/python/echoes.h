// Spares Python the lines of a generated script that repeat earlier ones.
//
// Layer after layer, the frontend prints tensors and ops that differ only in their names, operands
// and places in the source. The first of each kind is executed. The others, its echoes, leave None
// in the function's lists, and the reader puts copies there. The graph is the same either way.
#pragma once

#include "penguin/graph.h"
#include "support/text.h"

typedef struct Echoes Echoes;

// Appends the text to execute to `shortened`.
Echoes *echoes_find(const char *text, size_t length, Text *shortened);

// The reader goes through the tensors that the script declares, in order. It tells of each that
// was executed, and has each of the others made.
void echoes_note_tensor(Echoes *echoes, Tensor *tensor);
void echoes_make_tensor(Echoes *echoes, Function *function);
// The same, afterwards, for the statements of the function's own body.
void echoes_note_op(Echoes *echoes, const Stmt *stmt);
Stmt *echoes_make_op(Echoes *echoes, Function *function);
