// How far an array is from the one expected.
#pragma once

#include "runtime/arrays.h"
#include "support/json.h"

// An element passes if |got - expected| <= absolute + relative * |expected|. Negative means the
// default: by type for `relative`, and that share of a typical element for `absolute`.
// With `narrowest`, the default is by that type if it is the coarser, and where all elements lie
// near one `centre`, as logits may, it is their distance from there that counts as their size.
typedef struct Tolerance {
  double relative, absolute;
  DType narrowest;
  double centre;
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

// Of two types, the float with the fewer digits. DTYPE_NONE if neither is a float.
DType coarser_float(DType a, DType b);

// Fails unless the arrays have one shape, and both or neither are complex.
void require_comparable(Context *context, const char *label, const HostArray *got,
                        const HostArray *expected);
// They must be so.
Comparison compare_arrays(const char *label, const HostArray *got, const HostArray *expected,
                          Tolerance tolerance);
void comparison_print(Text *text, const Comparison *comparison);
json_t *comparison_json(Context *context, const Comparison *comparison);

typedef enum NonFiniteKind { NON_FINITE_NAN, NON_FINITE_INFINITY, NON_FINITE_KINDS } NonFiniteKind;

typedef struct NonFinite {
  int64_t counts[NON_FINITE_KINDS], firsts[NON_FINITE_KINDS]; // of elements, and a flat index
} NonFinite;

NonFinite find_non_finite(const HostArray *array);
