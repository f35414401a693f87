// Past these, a model is refused.
#pragma once

#include <stdint.h>

enum {
  MAX_SYNTAX_DEPTH = 100, // brackets, regions or tuples inside each other
  MAX_CALL_DEPTH = 200,   // calls and regions inside each other
  MAX_INLINED_OPS = 250000,
  MAX_TUPLE_LEAVES = 100000,
  MAX_RESULT_DIGITS = 5,
  MAX_ALIAS_GROWTH = 1 << 20, // bytes past the whole file's
};

#define MAX_TENSOR_ELEMENTS (INT64_C(1) << 40)
