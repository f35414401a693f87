// How far an array is from the one expected.
#pragma once

#include "runtime/arrays.h"
#include "support/json.h"

// An element passes if |got - expected| <= absolute + relative * |expected|. Negative means the
// default: by type for `relative`, and that share of a typical element for `absolute`.
typedef struct Tolerance {
  double relative, absolute;
} Tolerance;

typedef struct Comparison {
  const char *label;
  HostArray got, expected; // without data
  Tolerance tolerance;
  int64_t failures;
  double max_absolute, max_relative, max_ulps; // a ULP is of the type of `got`
  int64_t worst; // the element furthest out for its tolerance; negative if all are equal
  uint64_t worst_got[2], worst_expected[2]; // its bits
  double max_deviation; // of floats: the error over the sum of its element's and a typical size, up
                        // to 1
} Comparison;

// The arrays have one shape, and both or neither are complex.
Comparison compare_arrays(const char *label, const HostArray *got, const HostArray *expected,
                          Tolerance tolerance);
void comparison_print(Text *text, const Comparison *comparison);
json_t *comparison_json(Context *context, const Comparison *comparison);

typedef enum NonFiniteKind { NON_FINITE_NAN, NON_FINITE_INFINITY, NON_FINITE_KINDS } NonFiniteKind;

typedef struct NonFinite {
  int64_t counts[NON_FINITE_KINDS], firsts[NON_FINITE_KINDS]; // of elements, and a flat index
} NonFinite;

NonFinite find_non_finite(const HostArray *array);
