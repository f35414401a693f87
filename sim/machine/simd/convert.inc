// Loads and stores: between each encoding and float32, rounding to nearest even.

#define ROUNDING_MAGIC 0x1p23F // adding it to a smaller float rounds that to an integer

INLINE Words load_words(const char *from, int bytes) {
  if (bytes == 1) {
    Bytes narrow;
    memcpy(&narrow, from, sizeof narrow);
    return widen_bytes(narrow);
  }
  if (bytes == 2) {
    Halves narrow;
    memcpy(&narrow, from, sizeof narrow);
    return widen_halves(narrow);
  }
  return (Words)load_floats(from);
}

INLINE void store_words(char *to, Words words, int bytes) {
  if (bytes == 1) {
    Bytes narrow = narrow_to_bytes(words);
    memcpy(to, &narrow, sizeof narrow);
  } else if (bytes == 2) {
    Halves narrow = narrow_to_halves(words);
    memcpy(to, &narrow, sizeof narrow);
  } else {
    store_floats(to, (Floats)words);
  }
}

INLINE Doubles load_widened(const float *from) {
  HalfFloats narrow;
  memcpy(&narrow, from, sizeof narrow);
  return widen_floats(narrow);
}

INLINE Floats power_of_two(int exponent) { return (Floats)splat_word((127U + exponent) << 23); }
INLINE Floats from_ints(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Words canonical(Floats x) { return pick_words(unordered(x, x), splat_word(NAN_BITS), (Words)x); }

// Drops the low bits of a float's code, and lets the carry reach the exponent.
INLINE Words round_off(Words bits, int dropped) {
  return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

INLINE Floats decode_narrow(Words bits, FloatFormat format) {
  Words code = bits & (uint32_t)(format.sign - 1);
  Words normal = (code << (23 - format.mantissa_bits)) + ((127U - format.bias) << 23);
  Floats subnormal = from_ints((Ints)code) * power_of_two(1 - format.bias - format.mantissa_bits);
  Words value = pick_words((Ints)code < 1 << format.mantissa_bits, (Words)subnormal, normal);
  value = pick_words((Ints)code > (int32_t)format.largest, splat_word(NAN_BITS), value);
  if (format.overflow != format.nan)
    value = pick_words(code == (uint32_t)format.overflow, splat_word(INFINITY_BITS), value);
  if (format.unsigned_zero)
    value = pick_words(bits == (uint32_t)format.nan, splat_word(NAN_BITS), value);
  return (Floats)(value | ((Words)(bits != code) & SIGN_BIT));
}

INLINE Words encode_narrow(Floats x, FloatFormat format) {
  Floats size = magnitude(x), magic = power_of_two(24 - format.bias - format.mantissa_bits);
  Words normal = round_off((Words)size - ((127U - format.bias) << 23), 23 - format.mantissa_bits);
  Words subnormal = (Words)(size + magic) - (Words)magic;
  Words code = pick_words(size < power_of_two(1 - format.bias), subnormal, normal);
  code = pick_words((Ints)code > (int32_t)format.largest, splat_word(format.overflow), code);
  Ints negative = (Ints)x < 0;
  if (format.unsigned_zero)
    negative &= code != 0;
  code |= (Words)negative & (uint32_t)format.sign;
  return pick_words(unordered(x, x), splat_word(format.nan), code);
}

INLINE Floats round_to_integer(Floats x) {
  Floats size = magnitude(x);
  size = pick(size < ROUNDING_MAGIC, (size + ROUNDING_MAGIC) - ROUNDING_MAGIC, size);
  return (Floats)((Words)size | ((Words)x & SIGN_BIT));
}

// Saturates; NaN gives 0.
INLINE Words encode_integer(Floats x, float low, float high) {
  x = pick(unordered(x, x), splat(0), x);
  x = lesser_of(greater_of(round_to_integer(x), splat(low)), splat(high));
  return (Words) __builtin_convertvector(x, Ints);
}

INLINE Words encode_int32(Floats x) {
  return pick_words(x >= 0x1p31F, splat_word(INT32_MAX), encode_integer(x, -0x1p31F, 0x1.fffffep30F));
}

INLINE Words encode_uint32(Floats x) {
  return pick_words(x >= 0x1p31F, encode_int32(x - 0x1p31F) | SIGN_BIT,
                    encode_integer(x, 0, 0x1.fffffep30F));
}

INLINE Words round_to_tf32(Floats x) { return round_off(canonical(x), 13) << 13; }

// X(encoding, bytes, the floats of `bits`, the bits of the floats `x`)
#define ENCODINGS(X)                                                                               \
  X(RAW8, 1, (Floats)bits, (Words)x & 0xFF)                                                        \
  X(RAW16, 2, (Floats)bits, (Words)x & 0xFFFF)                                                     \
  X(RAW32, 4, (Floats)bits, (Words)x)                                                              \
  X(I8, 1, from_ints((Ints)(bits << 24) >> 24), encode_integer(x, INT8_MIN, INT8_MAX) & 0xFF)      \
  X(I16, 2, from_ints((Ints)(bits << 16) >> 16), encode_integer(x, INT16_MIN, INT16_MAX) & 0xFFFF) \
  X(I32, 4, from_ints((Ints)bits), encode_int32(x))                                                \
  X(U8, 1, from_ints((Ints)bits), encode_integer(x, 0, UINT8_MAX))                                 \
  X(U16, 2, from_ints((Ints)bits), encode_integer(x, 0, UINT16_MAX))                               \
  X(U32, 4, __builtin_convertvector(bits, Floats), encode_uint32(x))                               \
  X(F8, 1, decode_narrow(bits, format), encode_narrow(x, format))                                  \
  X(F16, 2, decode_narrow(bits, format), encode_narrow(x, format))                                 \
  X(BF16, 2, (Floats)(bits << 16), round_off(canonical(x), 16))                                    \
  X(TF32, 4, (Floats)round_to_tf32((Floats)bits), round_to_tf32(x))                                \
  X(F32, 4, (Floats)bits, canonical(x))

typedef Floats Decoder(Words bits, FloatFormat format);
typedef Words Encoder(Floats x, FloatFormat format);

INLINE FloatFormat format_of(Encoding encoding, DType dtype) {
  bool is_narrow = encoding == ENCODING_F8 || encoding == ENCODING_F16;
  return is_narrow ? float_format(dtype) : (FloatFormat){0};
}

INLINE void load_vectors(float *block, BlockShape shape, HostRows grid, FloatFormat format,
                         int64_t bytes, Decoder *decode, int count) {
  for (int row = 0; row < shape.rows; row++, block += shape.pitch, grid.data += grid.pitch) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i += LANES)
      store_floats(block + i, decode(load_words(grid.data + i * bytes, (int)bytes), format));
  }
}

INLINE void load_spaced(float *block, BlockShape shape, HostRows grid, FloatFormat format,
                        int64_t bytes, Decoder *decode) {
  uint32_t mask = UINT32_MAX >> (32 - 8 * bytes);
  for (int64_t i = 0; i < shape.count; i += LANES)
    for (int64_t row = 0; row < shape.rows; row++) {
      Words pairs = load_words(grid.data + row * grid.pitch + 2 * i * bytes, 2 * (int)bytes);
      store_floats(block + row * shape.pitch + i, decode(pairs & mask, format));
    }
}

// A matmul's rows are so short that looping over them would cost more than converting them.
INLINE void load_rows(float *block, BlockShape shape, HostRows grid, FloatFormat format, int64_t bytes,
                      Decoder *decode) {
  if (bytes < 4 && grid.is_spaced)
    load_spaced(block, shape, grid, format, bytes, decode);
  else if (shape.count <= LANES)
    load_vectors(block, shape, grid, format, bytes, decode, LANES);
  else if (shape.count <= 2 * LANES)
    load_vectors(block, shape, grid, format, bytes, decode, 2 * LANES);
  else if (shape.count <= 3 * LANES)
    load_vectors(block, shape, grid, format, bytes, decode, 3 * LANES);
  else if (shape.count <= 4 * LANES)
    load_vectors(block, shape, grid, format, bytes, decode, 4 * LANES);
  else
    load_vectors(block, shape, grid, format, bytes, decode, shape.count);
}

INLINE void make_canonical(Floats *group) {
  Ints has_nan = {0};
  FOR_EACH_OF(GROUP / 2) has_nan |= unordered(group[2 * v], group[2 * v + 1]);
  if (__builtin_expect(any(has_nan), false)) {
    FOR_EACH_OF(GROUP) group[v] = (Floats)canonical(group[v]);
  }
}

// Its NaNs must be canonical.
INLINE void store_bfloat16_group(char *to, const Floats *group) {
  FOR_EACH_OF(GROUP / 2) {
    Words first = round_off((Words)group[2 * v], 16), second = round_off((Words)group[2 * v + 1], 16);
    store_floats(to + v * sizeof(Floats), (Floats)narrow_pair(first, second));
  }
}

// Returns the elements stored.
INLINE int64_t store_bfloat16_groups(char *to, const float *values, int64_t count) {
  int64_t whole = count & -(GROUP * LANES);
  for (int64_t i = 0; i < whole; i += (int64_t)GROUP * LANES) {
    Floats x[GROUP];
    FOR_EACH_OF(GROUP) x[v] = load_floats(values + i + v * LANES);
    make_canonical(x);
    store_bfloat16_group(to + i * 2, x);
  }
  return whole;
}

INLINE void store_rows(const float *block, BlockShape shape, HostRows grid, Encoding encoding,
                       int64_t bytes, Encoder *encode) {
  FloatFormat format = format_of(encoding, grid.dtype);
  int whole = shape.count & -LANES;
  for (int row = 0; row < shape.rows; row++, block += shape.pitch, grid.data += grid.pitch) {
    int64_t i = encoding == ENCODING_BF16 ? store_bfloat16_groups(grid.data, block, whole) : 0;
#pragma GCC unroll 2
    for (; i < whole; i += LANES)
      store_words(grid.data + i * bytes, encode(load_floats(block + i), format), (int)bytes);
    if (whole == shape.count)
      continue;
    char tail[sizeof(Floats)];
    store_words(tail, encode(load_floats(block + whole), format), (int)bytes);
    if (shape.count == 1)
      memcpy(grid.data, tail, bytes);
    else
      memcpy(grid.data + whole * bytes, tail, (shape.count - whole) * bytes);
  }
}

#define DEFINE_TRANSFERS(name, bytes, decoded, encoded)                                            \
  INLINE Floats decode_##name(Words bits, FloatFormat format) { return (void)format, decoded; }    \
  INLINE Words encode_##name(Floats x, FloatFormat format) { return (void)format, encoded; }       \
  static void load_##name(float *block, BlockShape shape, HostRows grid) {                         \
    load_rows(block, shape, grid, format_of(ENCODING_##name, grid.dtype), bytes, decode_##name);   \
  }                                                                                                \
  static void store_##name(float *block, BlockShape shape, HostRows grid) {                        \
    store_rows(block, shape, grid, ENCODING_##name, bytes, encode_##name);                         \
  }
ENCODINGS(DEFINE_TRANSFERS)

#define LOAD_ENTRY(name, ...) [ENCODING_##name] = load_##name,
#define STORE_ENTRY(name, ...) [ENCODING_##name] = store_##name,
static Transfer *const LOADS[ENCODING_COUNT] = {ENCODINGS(LOAD_ENTRY)};
static Transfer *const STORES[ENCODING_COUNT] = {ENCODINGS(STORE_ENTRY)};
