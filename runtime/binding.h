// Pairs the arrays in the user's files with a program's inputs or outputs.
#pragma once

#include "runtime/arrays.h"
#include "runtime/files/tensor_file.h"

// Returns one array for each of `wanted`, checked for shape. `role` is "input" or "output". An
// array is placed by the model's own name, by a key such as input0 or arr_0, or, without a key, in
// the first free place.
StoredArray *match_arrays(Context *context, const HostArrays *wanted, const char *role,
                          const StoredArrays *given);
// The stored array in the wanted type, which it must have or stand for exactly.
HostArray coerce_array(Context *context, const StoredArray *stored, const HostArray *wanted,
                       const char *label, bool demotes_f64);
// Fails unless the two have one shape and one type.
void check_array(Context *context, const HostArray *given, const HostArray *wanted,
                 const char *label);
// Such as "input 2 ('weights')".
const char *array_label(Context *context, const HostArrays *wanted, const char *role, int index);
// The tensors that the arrays stand for when there is no program yet to compare with.
HostArrays kernel_signature(Context *context, const StoredArrays *given);

// Gives each input the shape of the array that matches it, or else a rank of -1.
void match_shapes(Context *context, const HostArrays *wanted, const StoredArrays *given);
