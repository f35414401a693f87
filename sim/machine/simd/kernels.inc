// Every kernel, in terms of the primitives that the including file has defined.
#include "sim/machine/simd/convert.inc"

#include "sim/machine/simd/alu.inc"

#include "sim/machine/simd/activation.inc"
#include "sim/machine/simd/cells.inc"
#include "sim/machine/simd/pairs.inc"

#include "sim/machine/simd/multiply.inc"
#include "sim/machine/simd/stages.inc"

static void select_values(float *values, const float *mask, const float *others, int count) {
  for (int i = 0; i < count; i += LANES)
    store_floats(values + i, pick(load_floats(mask + i) != 0, load_floats(values + i),
                                  load_floats(others + i)));
}

static void ramp(float *words, uint32_t start, uint32_t step, int count) {
  Words values = start + (Words)lane_numbers() * step;
  for (int i = 0; i < count; i += LANES, values += step * LANES)
    store_floats(words + i, (Floats)values);
}

static bool all_finite(const float *values, int count) {
  Words zeros = {0}; // a NaN or an infinity times zero is a NaN
  int i = 0;
  for (; i + LANES <= count; i += LANES)
    zeros |= (Words)(load_floats(values + i) * 0);
  zeros |= (Words)(load_floats(values + i) * 0) & (Words)(lane_numbers() < count - i);
  return !any(zeros << 1 != 0);
}

typedef float Quad __attribute__((vector_size(16)));

INLINE void transpose_quads(float *to, int64_t to_pitch, const float *from, int64_t from_pitch) {
  Quad rows[4], pairs[4];
  UNROLL for (int i = 0; i < 4; i++) memcpy(&rows[i], from + i * from_pitch, sizeof(Quad));
  UNROLL for (int i = 0; i < 4; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 4, 1, 5);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 6, 3, 7);
  }
  UNROLL for (int64_t i = 0; i < 2; i++) {
    rows[2 * i] = __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 4, 5);
    rows[2 * i + 1] = __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 6, 7);
  }
  UNROLL for (int i = 0; i < 4; i++) memcpy(to + i * to_pitch, &rows[i], sizeof(Quad));
}

static void transpose(float *to, int to_pitch, const float *from, BlockShape shape) {
  for (int64_t column = 0; column < shape.count; column += 4)
    for (int64_t row = 0; row < shape.rows; row += 4)
      transpose_quads(to + column * to_pitch + row, to_pitch, from + row * shape.pitch + column,
                      shape.pitch);
}

#define KERNELS(path_name, ...)                                                                    \
  {.name = (path_name), .lanes = LANES, .tile_rows = TILE_ROWS,                                    \
   .chain_prefetches = CHAIN_PREFETCHES, .load = LOADS, .store = STORES, .alu = ALU,               \
   .fold = FOLDS, .activation = FUNCTIONS, .confine = confine, .select = select_values,            \
   .ramp = ramp, .transpose = transpose, .all_finite = all_finite, .multiply = multiply,           \
   .add_cell = add_cell, .group = GROUP * LANES, .run_stages = run_stages,                         \
   .fold_bfloat16_maximum = fold_bfloat16_maximum, __VA_ARGS__}
