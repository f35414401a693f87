// The matmul's modes with several values to a cell.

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
