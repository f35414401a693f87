// Host arrays: their types as text, conversions, random contents and printing.
#pragma once

#include "runtime/tonga.h"
#include "support/shape.h"
#include "support/text.h"

typedef VECTOR(HostArray) HostArrays;

// Zeroed arrays of these types.
HostArray *arrays_allocate(Context *context, const HostArrays *types);

// As --shapes spells it: "bf16[8192,4096]".
const char *array_type_text(Context *context, const HostArray *array);
// The reverse, with an optional "name=" in front. Returns false if the text is not such a type.
bool array_type_parse(Context *context, const char *text, HostArray *array);
// Negative if a size is, or if the product is beyond any memory.
int64_t array_checked_bytes(const HostArray *array);
// In HBM, where a type narrower than a byte is packed.
int64_t array_stored_bytes(const HostArray *array);
bool array_same_shape(const HostArray *a, const HostArray *b);
bool array_same_type(const HostArray *a, const HostArray *b); // and shape

// The type itself; or if numpy lacks it, the wider one that its files hold instead.
DType saved_type(DType dtype);
// Between real types, or between complex ones.
HostArray array_convert(Context *context, const HostArray *array, DType dtype);
// Between real types.
void array_convert_part(const HostArray *array, int64_t first, int64_t count, DType dtype,
                        void *to);
// C counts any byte but 0 as true, and the engines only 1. Does nothing for another type.
void *array_copy_bools(const HostArray *array, void *to);
// Makes every true byte 1, in a copy if one is not. Any other type stays as it is.
void array_normalize_bools(Context *context, HostArray *array);
// A complex array as a real one with a last dimension twice as long; any other as it is.
HostArray array_as_real(const HostArray *array);
Scalar array_element(const HostArray *array, int64_t index);
// Such as "[2,0,17]".
const char *array_index_text(Context *context, const Shape *shape, int64_t index);
void array_print_element(Text *text, const HostArray *array, int64_t index);
// Nested brackets, with the middle of a long dimension left out.
void array_print(Text *text, const HostArray *array);

// Floats are uniform in [-1, 1) and integers in [0, 16). Each `stream` is a sequence of its own.
void array_randomize(HostArray *array, uint64_t seed, uint64_t stream);

// It points into the array.
TongaArray export_array(const HostArray *array);
const TongaArray *export_arrays(Context *context, const HostArrays *arrays);
