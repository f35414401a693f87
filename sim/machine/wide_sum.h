// Sums with the precision of a narrow float and the range of a double.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

// a + b, rounded to odd: rounding that to fewer bits is as good as rounding the exact sum.
static inline double add_to_odd(double a, double b) {
  double sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
  uint64_t bits;
  memcpy(&bits, &sum, sizeof bits);
  if (isfinite(sum) && error != 0 && !(bits & 1))
    bits += (error > 0) == (sum > 0) ? 1 : UINT64_MAX;
  memcpy(&sum, &bits, sizeof sum);
  return sum;
}

// Rounds to nearest even at `precision` significant bits.
static inline double round_significand(double value, int precision) {
  if (!isfinite(value))
    return value;
  uint64_t bits, unit = UINT64_C(1) << (53 - precision);
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + unit / 2 - !(bits & unit)) & -unit;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A float32 addition that cannot overflow.
static inline double wide_add(double a, double b) {
  double sum = add_to_odd(a, b);
  return fabs(sum) < 1 ? (float)sum : round_significand(sum, 24);
}

// Adds neighbours until one sum is left, in place.
static inline double wide_add_pairwise(double *sums, int count) {
  for (int distance = 1; distance < count; distance *= 2)
    for (int i = 0; i + distance < count; i += 2 * distance)
      sums[i] = wide_add(sums[i], sums[i + distance]);
  return sums[0];
}
