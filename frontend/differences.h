// What neuronx-cc refuses or narrows in a model that Tonga runs, by AWS's lists of its error codes.
#pragma once

#include "frontend/op.h"

// Looks at an op that has been printed.
void differences_note(const Op *op);
// One sentence, or NULL if there are none.
const char *differences_text(const Printer *printer);
