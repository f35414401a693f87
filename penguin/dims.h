// Growing the lists of support/dims.h while ops are built.
#pragma once

#include "penguin/builder.h"
#include "support/dims.h"

// These fail at the builder's op if the list would outgrow MAX_RANK.
void dims_push(Builder *b, Shape *list, int64_t value);
Shape dims_join(Builder *b, Shape first, Shape second);
