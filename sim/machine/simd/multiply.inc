// The matmul's register tile: up to TILE_ROWS rows of up to TILE_VECTORS vectors.

// AVX-512 has twice the registers, and so a quarter of the tiles to spread the prefetches over.
enum { TILE_ROWS = LANES == 16 ? 8 : 4, CHAIN_PREFETCHES = LANES == 16 ? 16 : 4 };

typedef struct Sums {
  Floats at[TILE_ROWS][TILE_VECTORS];
} Sums;

typedef enum Unpacking { UNPACK_NOTHING, UNPACK_RUN, UNPACK_WINDOWS } Unpacking;

// Constant in each copy of the kernel.
typedef struct TileSize {
  int rows, vectors;
  Unpacking unpacks;
} TileSize;

#define FOR_EACH_SUM(size)                                                                         \
  UNROLL for (int64_t row = 0; row < (size).rows; row++)                                           \
  UNROLL for (int64_t v = 0; v < (size).vectors; v++)

INLINE Words unpacked_vector(const TileProduct *product, int64_t v, Unpacking unpacks) {
  if (unpacks == UNPACK_RUN)
    return load_words(product->packed.data + v * sizeof(Halves), 2) << 16;
  const ElementWindow *window = &product->windows[v];
  Words words = permute((Words)load_floats(product->packed.data + window->offset),
                        (Words)load_floats(window->words));
  return (words << (Words)load_floats(window->shifts)) & 0xFFFF0000;
}

// Takes one step of a chain, and moves both operands on to the next.
INLINE void add_products(Sums *sums, TileProduct *product, TileSize size) {
  Floats right[TILE_VECTORS];
  UNROLL for (int64_t v = 0; v < size.vectors; v++) {
    if (size.unpacks) {
      right[v] = (Floats)unpacked_vector(product, v, size.unpacks);
      store_floats(product->right + v * LANES, right[v]);
    } else {
      right[v] = load_floats(product->right + v * LANES);
    }
  }
  FOR_EACH_SUM(size) sums->at[row][v] = fused(splat(product->left[row]), right[v], sums->at[row][v]);
  if (size.unpacks)
    product->packed.data += product->packed.pitch;
  product->left += FACTOR_PITCH;
  product->right += FACTOR_PITCH;
}

INLINE void sum_chain(Sums *sums, TileProduct *product, int length, TileSize size) {
  FOR_EACH_SUM(size) sums->at[row][v] = splat(0);
  enum { STEPS = CHAIN_LENGTH / 2 }; // GCC would not unroll fewer
  for (; length >= STEPS; length -= STEPS) {
    UNROLL for (int i = 0; i < CHAIN_PREFETCHES / 2; i++) {
      __builtin_prefetch(product->ahead, 0, 2);
      product->ahead += product->ahead_pitch;
    }
#pragma GCC unroll 4
    for (int k = 0; k < STEPS; k++)
      add_products(sums, product, size);
  }
  for (; length; length--)
    add_products(sums, product, size);
}

// Sums each chain in order, then the chains as (0 + 1) + (2 + 3).
INLINE void sum_chains(Sums *sums, TileProduct *product, TileSize size) {
  Sums earlier[2]; // one chain, and one pair of them
  for (int chain = 0, left = product->depth;; chain++, left -= CHAIN_LENGTH) {
    bool is_last = left <= CHAIN_LENGTH;
    sum_chain(sums, product, is_last ? left : CHAIN_LENGTH, size);
    if (chain & 1) {
      FOR_EACH_SUM(size) sums->at[row][v] += earlier[0].at[row][v];
    }
    if (is_last && chain >= 2) {
      FOR_EACH_SUM(size) sums->at[row][v] += earlier[1].at[row][v];
    }
    if (is_last)
      return;
    FOR_EACH_SUM(size) earlier[chain & 1].at[row][v] = sums->at[row][v];
  }
}

// Moves `ahead` past what it prefetches.
INLINE bool multiply_tile(const TileProduct *product, int64_t first_row, const char **ahead,
                          TileSize size) {
  int64_t pitch = product->out_pitch;
  char *out = product->out ? product->out + first_row * pitch : NULL;
  if (out) {
    FOR_EACH_SUM(size) __builtin_prefetch(out + row * pitch + v * sizeof(Floats), 1);
  }
  Sums sums;
  TileProduct moving = *product;
  moving.left += first_row;
  moving.ahead = *ahead;
  sum_chains(&sums, &moving, size);
  *ahead = moving.ahead;
  // The total is not finite if any sum is not. A false alarm only takes the caller's slower way.
  Floats total = splat(-0.0F), of_row = total;
  FOR_EACH_SUM(size) {
    of_row = v ? of_row + sums.at[row][v] : sums.at[row][v];
    total = v == size.vectors - 1 ? total + of_row : total;
  }
  if (!out || any(unordered(total * 0, total))) {
    float *to = product->sums;
    int64_t to_pitch = product->sums_pitch;
    FOR_EACH_SUM(size) store_floats(to + row * to_pitch + v * LANES, sums.at[row][v]);
    return false;
  }
  if (product->accumulate) {
    FOR_EACH_SUM(size) sums.at[row][v] += load_floats(out + row * pitch + v * sizeof(Floats));
  }
  FOR_EACH_SUM(size) store_floats(out + row * pitch + v * sizeof(Floats), sums.at[row][v]);
  return true;
}

INLINE int multiply_tiles(const TileProduct *product, TileSize size) {
  const char *ahead = product->ahead;
  int done = 0;
  if (size.rows < TILE_ROWS)
    return multiply_tile(product, 0, &ahead, size);
  if (product->packed.data) {
    TileSize run = {size.rows, size.vectors, UNPACK_RUN};
    TileSize windows = {size.rows, size.vectors, UNPACK_WINDOWS};
    if (!(product->windows ? multiply_tile(product, 0, &ahead, windows)
                           : multiply_tile(product, 0, &ahead, run)))
      return 0;
    done++;
  }
  while (done < product->tiles && multiply_tile(product, (int64_t)done * size.rows, &ahead, size))
    done++;
  return done;
}

INLINE int multiply_rows(const TileProduct *product, int rows) {
  if (product->columns > 2 * LANES)
    return multiply_tiles(product, (TileSize){rows, 3});
  if (product->columns > LANES)
    return multiply_tiles(product, (TileSize){rows, 2});
  return multiply_tiles(product, (TileSize){rows, 1});
}

static int multiply(const TileProduct *product) {
  if (product->rows == TILE_ROWS)
    return multiply_rows(product, TILE_ROWS);
  if (product->rows == 1)
    return multiply_rows(product, 1);
  if (product->rows == 2)
    return multiply_rows(product, 2);
  return multiply_rows(product, TILE_ROWS / 2);
}

// Infinities, and NaNs whose low bits are zero, pass unchanged.
INLINE Doubles round_doubles(Doubles x, int precision) {
  int dropped = 53 - precision;
  Longs bits = (Longs)x + ((UINT64_C(1) << (dropped - 1)) - 1) + (((Longs)x >> dropped) & 1);
  return (Doubles)(bits >> dropped << dropped);
}

INLINE Doubles cell_product(const Cell *cell, int term, int column) {
  return (double)cell->stationary[term] * load_widened(cell->moving[term] + column);
}

INLINE Doubles cell_pair(const Cell *cell, int term, int column) {
  return round_doubles(cell_product(cell, term, column) + cell_product(cell, term + 1, column), 11);
}

// Rounding a sum first to a double is harmless: no addend has half of a double's bits.
static void add_cell(double *chains, const Cell *cell) {
  const double magic = 0x1.8p-97; // its ulp is the least subnormal float
  for (int i = 0; i < STRIP_COLUMNS; i += LANES / 2) {
    Doubles term = cell->terms == 1 ? cell_product(cell, 0, i) : cell_pair(cell, 0, i);
    if (cell->terms == 4)
      term = round_doubles(term + cell_pair(cell, 2, i), 11);
    if (cell->moving_scales)
      term *= cell->scale * load_widened(cell->moving_scales + i);
    Doubles sum = (Doubles)load_floats(chains + i) + term;
    Longs is_tiny = (Longs)(wide_magnitude(sum) < 0x1p-126);
    Doubles rounded = pick_doubles(is_tiny, (sum + magic) - magic, round_doubles(sum, 24));
    store_floats(chains + i, (Floats)rounded);
  }
}
