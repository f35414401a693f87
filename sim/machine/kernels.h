// The vectorised inner loops. Each SIMD path compiles the same bodies (simd/kernels.inc) at its own
// width, and all give the same bits.
//
// Kernels work on blocks: rows of 32-bit words in scratch memory, which hold floats or raw bits.
// They may read and write a block, and read on-chip memory, up to MAX_LANES elements past a row.
#pragma once

#include "support/isa.h"

enum {
  MAX_LANES = 16,
  CACHE_LINE = 64,
  FOLD_WAYS = 32,     // interleaved partial results of a reduction
  CHAIN_LENGTH = 32,  // products that a matmul sums in order
  STRIP_COLUMNS = 32, // of a matmul's operands, in the modes with several values to a cell
  TILE_VECTORS = 3,   // across the matmul's register tile
  // Between the rows of an unpacked matmul operand: an odd number of cache lines.
  FACTOR_PITCH = PARTITIONS + MAX_LANES
};

// Stores wait for their lines one after another, whereas these requests overlap. A line that was
// only prefetched for reading would wait again if another processor has a copy.
static inline void prefetch_line_for_writing(const char *line) {
#ifdef __x86_64__
  __asm__("prefetchw %0" : : "m"(*line)); // the builtin would need a flag for every file
#else
  __builtin_prefetch(line, 1);
#endif
}

typedef struct BlockShape {
  int rows, count, pitch;
} BlockShape;

typedef enum Encoding {
  ENCODING_OTHER, // has no kernel, and goes through support/dtype.h
  ENCODING_RAW8,
  ENCODING_RAW16,
  ENCODING_RAW32,
  ENCODING_I8,
  ENCODING_I16,
  ENCODING_I32,
  ENCODING_U8,
  ENCODING_U16,
  ENCODING_U32,
  ENCODING_F8,
  ENCODING_F16,
  ENCODING_BF16,
  ENCODING_TF32,
  ENCODING_F32,
  ENCODING_COUNT
} Encoding;

// Rows of consecutive elements in memory.
typedef struct HostRows {
  char *data;
  int64_t pitch; // bytes
  DType dtype;
  bool is_spaced; // a load takes every second element, if they are narrower than a word
} HostRows;

typedef enum AluForm {
  FORM_BLOCKS,         // a op b
  FORM_COLUMN,         // a op b[row]
  FORM_COLUMN_REVERSED // b[row] op a
} AluForm;

// One vector of a bfloat16 operand whose elements are not consecutive, but lie within a vector's
// bytes from `offset`. Each is the upper half of one of those words, once that is shifted.
typedef struct ElementWindow {
  uint32_t words[MAX_LANES], shifts[MAX_LANES];
  int64_t offset;
} ElementWindow;

// out[row][column] (+)= the sum over k of left[k][row] * right[k][column]
typedef struct TileProduct {
  const float *left; // with a pitch of FACTOR_PITCH
  float *right;
  int64_t right_pitch;
  int depth, columns; // the latter are rounded up to vectors
  int rows, tiles;    // a tile's rows are a power of two; several tiles have the most
  char *out;          // float32; NULL leaves the sums in `sums`
  int64_t out_pitch;
  bool accumulate;
  float *sums;
  int sums_pitch;
  HostRows packed; // if it has data, bfloat16 that a tile of full height unpacks into `right`
  const ElementWindow *windows; // where each vector of that is; NULL if they are consecutive
  const char *ahead;            // cache lines to prefetch, as many as chain_prefetches says
  int64_t ahead_pitch;
} TileProduct;

enum { PAIRS_UNFIT = -1 };

// What one cell of the array adds to its chain, for each column of a strip: one product, or the
// sum of two or four, rounded to 11 bits at each level. Then both scales apply.
typedef struct Cell {
  int terms;
  float stationary[4];
  const float *moving[4];
  double scale;
  const float *moving_scales; // NULL for none
} Cell;

// to = function(from * scale + bias) join other, between bfloat16 or float32, in whole groups.
typedef struct Stages {
  ActivationFunction function;  // the identity, relu or exp
  const float *scales, *biases; // by row, or NULL
  float *sums;                  // FOLD_WAYS partial sums for each row, or NULL
  AluOp join;                   // addition or multiplication
  HostRows from, other, to;     // only the identity takes another operand
  HostRows ahead;               // to prefetch, as many bytes as are read
} Stages;

typedef void Transfer(float *block, BlockShape shape, HostRows grid);
typedef void AluKernel(float *out, const float *a, const float *b, BlockShape shape, AluForm form);
// Folds element i into partials[i % FOLD_WAYS], or into any if the order cannot matter.
typedef void FoldKernel(float *partials, const float *values, int count);
typedef void MapKernel(float *values, int count);

typedef struct Kernels {
  const char *name;
  int group; // elements
  int lanes, tile_rows, chain_prefetches;
  // Loads fill rows in ascending order, so any pitch will do. Stores write nothing past a row,
  // and give every NaN the same bits unless they are raw.
  Transfer *const *load, *const *store; // by Encoding
  AluKernel *const *alu;                // by AluOp
  FoldKernel *const *fold;              // by AluOp; NULL unless it is associative
  MapKernel *const *activation;         // by ActivationFunction
  // Takes whole pairs of groups where they lie. False, with nothing done, if their values are
  // unusual.
  bool (*fold_bfloat16_maximum)(float *partials, const char *row, int64_t count);
  void (*run_stages)(const Stages *stages, BlockShape shape);
  // Makes a NaN of each value outside a range.
  void (*confine)(float *values, int count, float low, float high, bool by_magnitude);
  // values = mask ? values : others, where a mask is nonzero as a float.
  void (*select)(float *values, const float *mask, const float *others, int count);
  // The int32 values start, start + step, ...
  void (*ramp)(float *words, uint32_t start, uint32_t step, int count);
  // to[column][row] = from[row][column], in whole squares of 4.
  void (*transpose)(float *to, int to_pitch, const float *from, BlockShape shape);
  bool (*all_finite)(const float *values, int count);
  // Returns the tiles that are done. It stops at one that has no `out` or a sum that is not finite,
  // and leaves that one's sums in `sums`.
  int (*multiply)(const TileProduct *product);
  // Both are NULL unless the processor multiplies pairs of bfloat16 (simd/pairs.inc). The first
  // joins every two rows of an operand, and says whether its values are fit for that. The second
  // is `multiply` for such rows, and returns PAIRS_UNFIT, with nothing done, if `packed` is not.
  bool (*pair_rows)(float *pairs, const float *values, int depth, int count);
  int (*multiply_pairs)(const TileProduct *product);
  // The chains have float32's precision and subnormals, and a double's range.
  void (*add_cell)(double *chains, const Cell *cell);
} Kernels;

extern const Kernels PORTABLE_KERNELS, AVX2_KERNELS, AVX512_KERNELS, AVX512_BF16_KERNELS;
// Whether vdpbf16ps, which the processor must have, rounds as that last path needs.
bool host_rounds_pairs_in_order(void);

// The processor's fastest path, or the one that $TONGA_SIMD names, or else the nearest below that.
const Kernels *kernels_for_host(void);
