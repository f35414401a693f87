// The matmul's register tile: up to PANEL_ROWS rows of two vectors.

typedef struct Sums {
  Floats at[PANEL_ROWS][2];
} Sums;

#define FOR_EACH_SUM(rows)                                                                         \
  UNROLL for (int64_t row = 0; row < (rows); row++) UNROLL for (int64_t half = 0; half < 2; half++)

INLINE void add_products(Sums *sums, const float *stationary, const float *moving, int rows) {
  Floats columns[2] = {load_floats(moving), load_floats(moving + LANES)};
  FOR_EACH_SUM(rows)
  sums->at[row][half] = fused(splat(stationary[row]), columns[half], sums->at[row][half]);
}

INLINE void sum_chain(Sums *sums, const float *stationary, const float *moving, int length, int rows) {
  FOR_EACH_SUM(rows) sums->at[row][half] = splat(0);
  if (length < CHAIN_LENGTH) {
    for (int64_t k = 0; k < length; k++)
      add_products(sums, stationary + k * PANEL_ROWS, moving + k * STRIP_COLUMNS, rows);
    return;
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < CHAIN_LENGTH; k++)
    add_products(sums, stationary + k * PANEL_ROWS, moving + k * STRIP_COLUMNS, rows);
}

// Sums each chain in order, then the chains as (0 + 1) + (2 + 3).
INLINE void sum_chains(Sums *sums, const TileProduct *product, int rows) {
  Sums earlier[2]; // one chain, and one pair of them
  for (int64_t chain = 0, left = product->depth;; chain++, left -= CHAIN_LENGTH) {
    bool is_last = left <= CHAIN_LENGTH;
    sum_chain(sums, product->stationary + chain * CHAIN_LENGTH * PANEL_ROWS,
              product->moving + chain * CHAIN_LENGTH * STRIP_COLUMNS,
              is_last ? (int)left : CHAIN_LENGTH, rows);
    if (chain & 1) {
      FOR_EACH_SUM(rows) sums->at[row][half] += earlier[0].at[row][half];
    }
    if (is_last && chain >= 2) {
      FOR_EACH_SUM(rows) sums->at[row][half] += earlier[1].at[row][half];
    }
    if (is_last)
      return;
    FOR_EACH_SUM(rows) earlier[chain & 1].at[row][half] = sums->at[row][half];
  }
}

INLINE bool multiply_rows(const TileProduct *product, int rows) {
  char *out = product->out;
  int64_t pitch = product->out_pitch;
  if (out) {
    UNROLL for (int row = 0; row < rows; row++) __builtin_prefetch(out + row * pitch, 1);
  }
  Sums sums;
  sum_chains(&sums, product, rows);
  // The total is not finite if any sum is not. A false alarm only takes the caller's slower way.
  Floats totals[2] = {splat(0), splat(0)};
  FOR_EACH_SUM(rows) totals[half] += sums.at[row][half];
  if (!out || any(unordered(totals[0] * 0, totals[1] * 0))) {
    float *to = product->sums;
    FOR_EACH_SUM(rows) store_floats(to + row * STRIP_COLUMNS + half * LANES, sums.at[row][half]);
    return false;
  }
  if (product->accumulate) {
    FOR_EACH_SUM(rows) sums.at[row][half] += load_floats(out + row * pitch + half * sizeof(Floats));
  }
  FOR_EACH_SUM(rows) store_floats(out + row * pitch + half * sizeof(Floats), sums.at[row][half]);
  return true;
}

static bool multiply(const TileProduct *product) {
  switch (product->rows) {
  case 1: return multiply_rows(product, 1);
  case 2: return multiply_rows(product, 2);
  case 3: return multiply_rows(product, 3);
  case 4: return multiply_rows(product, 4);
  case 5: return multiply_rows(product, 5);
  default: return multiply_rows(product, PANEL_ROWS);
  }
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
