// Operands as host memory: rows of elements, each row walked by the same strided pattern.
#pragma once

#include "sim/machine/kernels.h"

static inline void prefetch_for_writing(const char *start, int64_t bytes) {
  for (const char *end = start + bytes; start < end; start += CACHE_LINE)
    prefetch_line_for_writing(start);
}

typedef struct HostTile {
  char *data; // NULL if the operand is absent
  DType dtype;
  int bytes, rows, rank;
  int64_t pitch, length;                             // bytes between rows, and elements in each
  int64_t steps[ISA_MAX_DIMS], counts[ISA_MAX_DIMS]; // in bytes, outermost first, merged
  // Nonzero if no pitch separates the rows: then the pattern covers them all, and this is `length`.
  int64_t row_advance;
  bool is_padded; // vector loads may run past its rows
  bool is_immediate;
  uint64_t immediate;
} HostTile;

// Adds an innermost dimension to a tile whose length starts at 1.
void tile_append(HostTile *tile, int64_t count, int64_t step);
// Completes the pattern. A single element serves for a row of any length.
void tile_seal(HostTile *tile);
// Cuts a tile of one row into `rows` equal ones.
void tile_split(HostTile *tile, int rows);
HostTile tile_dense(void *data, DType dtype, int rows, int64_t length);
// The first element of each group, where a group is a whole number of the pattern's last runs.
HostTile tile_group_heads(const HostTile *tile, int64_t group);
// Whether no two of its elements share an address. May say no in doubt.
bool tile_is_injective(const HostTile *tile);
// In as many rows as both have.
bool tiles_have_same_elements(const HostTile *a, const HostTile *b);

// A place in a tile's row.
typedef struct Cursor {
  const HostTile *tile;
  int64_t offset; // bytes from the tile's data
  int64_t index[ISA_MAX_DIMS];
} Cursor;

void cursor_advance(Cursor *cursor, int64_t count);

static inline Cursor cursor_at(const HostTile *tile, int row, int64_t element) {
  element += row * tile->row_advance;
  if (tile->rank == 1)
    return (Cursor){tile, row * tile->pitch + element * tile->steps[0], {element}};
  Cursor cursor = {tile, row * tile->pitch};
  cursor_advance(&cursor, element);
  return cursor;
}

// The elements left in the innermost dimension, and the step between them.
static inline int64_t cursor_run(const Cursor *cursor) {
  return cursor->tile->counts[cursor->tile->rank - 1] - cursor->index[cursor->tile->rank - 1];
}
static inline int64_t tile_step(const HostTile *tile) { return tile->steps[tile->rank - 1]; }
static inline bool tile_is_one_run(const HostTile *tile) {
  return tile->rank == 1 && tile_step(tile) == tile->bytes;
}

Scalar tile_get(const HostTile *tile, int row, int64_t element);
void tile_set(const HostTile *tile, int row, int64_t element, uint64_t bits);
// Copies `count` elements of each of `rows` rows between tiles of one element size.
void tile_copy(Cursor to, Cursor from, int rows, int64_t count);
