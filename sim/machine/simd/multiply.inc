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
  int terms; // in a word: a float, or a pair
  Unpacking unpacks;
} TileSize;

#define FOR_EACH_SUM(size)                                                                         \
  UNROLL for (int64_t row = 0; row < (size).rows; row++)                                           \
  UNROLL for (int64_t v = 0; v < (size).vectors; v++)

INLINE Words unpacked_vector(const TileProduct *product, const char *row, int64_t v, Unpacking unpacks) {
  if (unpacks == UNPACK_RUN)
    return load_words(row + v * sizeof(Halves), 2) << 16;
  const ElementWindow *window = &product->windows[v];
  Words words = permute((Words)load_floats(row + window->offset), (Words)load_floats(window->words));
  return (words << (Words)load_floats(window->shifts)) & 0xFFFF0000;
}

// A tile on its way through the operands.
typedef struct TilePass {
  TileProduct product;
  Words unfit; // as unfit_halves gives it, for all the pairs that it has unpacked
} TilePass;

INLINE Floats right_vector(TilePass *pass, int64_t v, TileSize size) {
  const TileProduct *product = &pass->product;
  if (!size.unpacks)
    return load_floats(product->right + v * LANES);
  Words words = unpacked_vector(product, product->packed.data, v, size.unpacks);
  if (size.terms == 2) {
    words |= unpacked_vector(product, product->packed.data + product->packed.pitch, v, size.unpacks) >> 16;
    pass->unfit |= unfit_halves(words);
  }
  store_floats(product->right + v * LANES, (Floats)words);
  return (Floats)words;
}

INLINE Floats add_terms(Floats left, Floats right, Floats sum, int terms) {
#ifdef HAS_FUSED_PAIRS
  if (terms == 2)
    return fused_pairs(left, right, sum);
#endif
  return (void)terms, fused(left, right, sum);
}

// Takes one step of a chain, and moves both operands on to the next. A chain's first step puts each
// sum of the one before into `finished` just as it replaces it, so that the FMA units do not wait.
INLINE void add_products(Sums *sums, TilePass *pass, TileSize size, Sums *finished) {
  TileProduct *product = &pass->product;
  Floats right[TILE_VECTORS];
  UNROLL for (int64_t v = 0; v < size.vectors; v++) right[v] = right_vector(pass, v, size);
  UNROLL for (int64_t row = 0; row < size.rows; row++) {
    Floats left = splat(product->left[row]);
    FOR_EACH_OF(size.vectors) {
      if (finished) {
        finished->at[row][v] = sums->at[row][v];
        sums->at[row][v] = zero_in_order();
      }
      sums->at[row][v] = add_terms(left, right[v], sums->at[row][v], size.terms);
    }
  }
  if (size.unpacks)
    product->packed.data += size.terms * product->packed.pitch;
  product->left += FACTOR_PITCH;
  product->right += product->right_pitch;
}

INLINE void prefetch_ahead(TileProduct *product) {
  UNROLL for (int i = 0; i < CHAIN_PREFETCHES / 2; i++) {
    __builtin_prefetch(product->ahead, 0, 2);
    product->ahead += product->ahead_pitch;
  }
}

INLINE void take_steps(Sums *sums, TilePass *pass, int terms, TileSize size) {
  enum { UNROLLED = LANES == 16 ? 1 : 2 }; // GCC would spill the sums of unrolled pairs
#pragma GCC unroll UNROLLED
  for (; terms > 0; terms -= size.terms)
    add_products(sums, pass, size, NULL);
}

// Sums each chain in order, then the chains as (0 + 1) + (2 + 3).
INLINE void sum_chains(Sums *sums, TilePass *pass, TileSize size) {
  enum { HALF = CHAIN_LENGTH / 2 };
  Sums earlier[PARTITIONS / CHAIN_LENGTH - 1];
  FOR_EACH_SUM(size) sums->at[row][v] = zero_in_order();
  add_products(sums, pass, size, NULL);
  int chain = 0;
  for (int left = pass->product.depth;; left -= CHAIN_LENGTH) {
    if (left < CHAIN_LENGTH) {
      take_steps(sums, pass, left - size.terms, size);
      break;
    }
    prefetch_ahead(&pass->product);
    take_steps(sums, pass, HALF - size.terms, size);
    prefetch_ahead(&pass->product);
    take_steps(sums, pass, HALF, size);
    if (left == CHAIN_LENGTH)
      break;
    add_products(sums, pass, size, &earlier[chain++]);
  }
  if (chain & 1) {
    FOR_EACH_SUM(size) sums->at[row][v] += earlier[chain - 1].at[row][v];
  }
  if (chain >= 2) {
    FOR_EACH_SUM(size) sums->at[row][v] += earlier[0].at[row][v] + earlier[1].at[row][v];
  }
}

// The total is not finite if any sum is not. A false alarm only takes the caller's slower way.
INLINE bool seem_finite(const Sums *sums, TileSize size) {
  Floats total = splat(-0.0F), of_row = total;
  FOR_EACH_SUM(size) {
    of_row = v ? of_row + sums->at[row][v] : sums->at[row][v];
    total = v == size.vectors - 1 ? total + of_row : total;
  }
  return !any(unordered(total * 0, total));
}

// Returns the tiles that are done, or PAIRS_UNFIT. Moves `ahead` past what it prefetches.
INLINE int multiply_tile(const TileProduct *product, int64_t first_row, const char **ahead,
                         TileSize size) {
  int64_t pitch = product->out_pitch;
  char *out = product->out ? product->out + first_row * pitch : NULL;
  if (out) {
    FOR_EACH_SUM(size) prefetch_line_for_writing(out + row * pitch + v * sizeof(Floats));
  }
  Sums sums;
  TilePass pass = {*product};
  pass.product.left += first_row;
  pass.product.ahead = *ahead;
  sum_chains(&sums, &pass, size);
  *ahead = pass.product.ahead;
  if (size.terms == 2 && size.unpacks && !all_fit(pass.unfit))
    return PAIRS_UNFIT;
  if (!out || (size.terms == 1 && !seem_finite(&sums, size))) {
    float *to = product->sums;
    int64_t to_pitch = product->sums_pitch;
    FOR_EACH_SUM(size) store_floats(to + row * to_pitch + v * LANES, sums.at[row][v]);
    return 0;
  }
  if (product->accumulate) {
    FOR_EACH_SUM(size) sums.at[row][v] += load_floats(out + row * pitch + v * sizeof(Floats));
  }
  FOR_EACH_SUM(size) store_floats(out + row * pitch + v * sizeof(Floats), sums.at[row][v]);
  return 1;
}

INLINE int multiply_tiles(const TileProduct *product, TileSize size) {
  const char *ahead = product->ahead;
  int done = 0;
  if (size.rows < TILE_ROWS)
    return multiply_tile(product, 0, &ahead, size);
  if (product->packed.data) {
    TileSize run = {size.rows, size.vectors, size.terms, UNPACK_RUN};
    TileSize windows = {size.rows, size.vectors, size.terms, UNPACK_WINDOWS};
    done = product->windows ? multiply_tile(product, 0, &ahead, windows)
                            : multiply_tile(product, 0, &ahead, run);
    if (done != 1)
      return done;
  }
  while (done < product->tiles && multiply_tile(product, (int64_t)done * size.rows, &ahead, size))
    done++;
  return done;
}

INLINE int multiply_rows(const TileProduct *product, int rows, int terms) {
  if (product->columns > 2 * LANES)
    return multiply_tiles(product, (TileSize){rows, 3, terms});
  if (product->columns > LANES)
    return multiply_tiles(product, (TileSize){rows, 2, terms});
  return multiply_tiles(product, (TileSize){rows, 1, terms});
}

INLINE int multiply_terms(const TileProduct *product, int terms) {
  if (product->rows == TILE_ROWS)
    return multiply_rows(product, TILE_ROWS, terms);
  if (product->rows == 1)
    return multiply_rows(product, 1, terms);
  if (product->rows == 2)
    return multiply_rows(product, 2, terms);
  return multiply_rows(product, TILE_ROWS / 2, terms);
}

static int multiply(const TileProduct *product) { return multiply_terms(product, 1); }
