// The same model with one size made smaller, to be timed. Its values mean nothing.
#pragma once

#include "penguin/passes.h"

typedef struct Resize {
  int64_t from, to;
} Resize;

// A GraphEdit that scales every axis that is a multiple of `from`. Fails if the ops then disagree.
void resize_axes(Context *context, Function *function, const CompileOptions *options, void *resize);
