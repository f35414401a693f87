// Two bfloat16 terms of a matmul in one word, with the earlier in its upper half.
//
// vdpbf16ps adds their products one after the other, rounding each time, as the chip does. But it
// flushes subnormals and raises no overflow. So it takes only zeros and magnitudes in [2^-56, 2^60):
// their products are multiples of 2^-126, and 128 of them add up to less than 2^127.

enum { LEAST_PAIRED = (127 - 56) << 7, PAIRED_LIMIT = (127 + 60) << 7, HALF_SIGN = 0x8000 };

// Sets the sign of each half that is at least `bound`.
INLINE Words halves_reach(Words sizes, uint32_t bound) { return sizes + (HALF_SIGN - bound) * 0x10001; }

// Sets the sign of each half that is out of range.
INLINE Words unfit_halves(Words pairs) {
  Words sizes = pairs & 0x7FFF7FFF;
  return halves_reach(sizes, PAIRED_LIMIT) | (halves_reach(sizes, 1) & ~halves_reach(sizes, LEAST_PAIRED));
}

INLINE bool all_fit(Words unfit) { return !any((unfit & 0x80008000) != 0); }

INLINE bool pair_rows(float *pairs, const float *values, int depth, int count) {
  Words unfit = {0};
  for (int64_t i = 0; i < count; i += LANES) {
    Words used = (Words)(lane_numbers() < count - (int)i);
    for (int64_t k = 0; k < depth; k += 2) {
      Words pair = (Words)load_floats(values + k * FACTOR_PITCH + i);
      if (k + 1 < depth)
        pair |= (Words)load_floats(values + (k + 1) * FACTOR_PITCH + i) >> 16;
      unfit |= unfit_halves(pair) & used;
      store_floats(pairs + k / 2 * FACTOR_PITCH + i, (Floats)pair);
    }
  }
  return all_fit(unfit);
}
