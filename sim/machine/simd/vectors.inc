// Vector types of LANES elements, and what can be said of them without intrinsics.
#include "sim/machine/kernels.h"
#include "support/dtype.h"

#include <math.h>
#include <string.h>

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(LANES)));
// Half as many elements, in the same register.
typedef double Doubles __attribute__((vector_size(4 * LANES)));
typedef uint64_t Longs __attribute__((vector_size(4 * LANES)));
typedef float HalfFloats __attribute__((vector_size(2 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ // given a count, it would unroll before inlining has made the trips constant
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
// Each step is taken for a whole group of vectors, so that their chains of latency overlap.
enum { GROUP = LANES < 8 ? FOLD_WAYS / LANES : 4 };
#define FOR_EACH_OF(count) UNROLL for (int64_t v = 0; v < (count); v++)
#define SIGN_BIT 0x80000000U
#define INFINITY_BITS 0x7F800000
#define NAN_BITS 0x7FC00000U

INLINE Words splat_word(uint32_t value) { return value + (Words){0}; }
INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Doubles splat_double(double value) { return value - (Doubles){0}; }

INLINE Floats load_floats(const void *from) {
  Floats values;
  memcpy(&values, from, sizeof values);
  return values;
}

INLINE void store_floats(void *to, Floats values) { memcpy(to, &values, sizeof values); }

INLINE Words pick_words(Ints mask, Words yes, Words no) {
  return (yes & (Words)mask) | (no & ~(Words)mask);
}

INLINE Floats pick(Ints mask, Floats yes, Floats no) {
  return (Floats)pick_words(mask, (Words)yes, (Words)no);
}

INLINE Floats magnitude(Floats x) { return (Floats)((Words)x & ~SIGN_BIT); }

INLINE Doubles pick_doubles(Longs mask, Doubles yes, Doubles no) {
  return (Doubles)(((Longs)yes & mask) | ((Longs)no & ~mask));
}

INLINE Doubles wide_magnitude(Doubles x) { return (Doubles)((Longs)x & INT64_MAX); }

INLINE Doubles with_sign_of(Doubles size, Doubles x) {
  return (Doubles)((Longs)size | ((Longs)x & (Longs)splat_double(-0.0)));
}

INLINE Ints lane_numbers(void) {
  Ints numbers = {0};
  UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
  return numbers;
}
