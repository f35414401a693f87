#include "sim/machine/tile.h"

#include <string.h>

#include "support/numeric.h"

void tile_append(Tile *tile, int64_t count, int64_t step) {
  if (count == 1)
    return;
  tile->length *= count;
  if (tile->rank && tile_step(tile) == count * step)
    count *= tile->counts[--tile->rank];
  tile->counts[tile->rank] = count;
  tile->steps[tile->rank++] = step;
}

void tile_seal(Tile *tile) {
  if (tile->rank)
    return;
  tile->counts[0] = INT64_MAX;
  tile->steps[0] = 0;
  tile->rank = 1;
}

void tile_split(Tile *tile, int rows) {
  if (rows == 1)
    return;
  tile->rows = rows;
  tile->length /= rows;
  if (tile->counts[0] % rows) {
    tile->pitch = 0;
    tile->row_advance = tile->length;
    return;
  }
  tile->counts[0] /= rows;
  tile->pitch = tile->counts[0] * tile->steps[0];
  if (tile->counts[0] > 1)
    return;
  tile->rank--;
  memmove(tile->counts, tile->counts + 1, tile->rank * sizeof(int64_t));
  memmove(tile->steps, tile->steps + 1, tile->rank * sizeof(int64_t));
  tile_seal(tile);
}

Tile tile_dense(void *data, DType dtype, int rows, int64_t length) {
  int bytes = dtype_bytes(dtype);
  Tile tile = {data, dtype, bytes, rows, .pitch = length * bytes, .length = 1, .is_padded = true};
  tile_append(&tile, length, bytes);
  tile_seal(&tile);
  return tile;
}

// True if each step clears the extent of all the dimensions with no larger a step.
bool tile_is_injective(const Tile *tile) {
  int64_t steps[ISA_MAX_DIMS + 1] = {abs64(tile->pitch)}, counts[ISA_MAX_DIMS + 1] = {tile->rows};
  int first = tile->row_advance ? 1 : 0, end = 1;
  for (int d = 0; d < tile->rank && tile->counts[d] != INT64_MAX; d++) {
    steps[end] = abs64(tile->steps[d]);
    counts[end++] = tile->counts[d];
  }
  for (int d = first; d < end; d++) {
    int64_t extent = tile->bytes;
    for (int other = first; other < end; other++)
      if (other != d && steps[other] <= steps[d])
        extent += (counts[other] - 1) * steps[other];
    if (counts[d] > 1 && steps[d] < extent)
      return false;
  }
  return true;
}

Cursor cursor_at(const Tile *tile, int row, int64_t element) {
  Cursor cursor = {tile, row * tile->pitch};
  element += row * tile->row_advance;
  for (int d = tile->rank - 1; d >= 0 && element; d--) {
    cursor.index[d] = d ? element % tile->counts[d] : element;
    cursor.offset += cursor.index[d] * tile->steps[d];
    element = d ? element / tile->counts[d] : 0;
  }
  return cursor;
}

void cursor_advance(Cursor *cursor, int64_t count) {
  const Tile *tile = cursor->tile;
  for (int d = tile->rank - 1; d >= 0; d--, count = 1) {
    cursor->index[d] += count;
    cursor->offset += count * tile->steps[d];
    if (cursor->index[d] < tile->counts[d])
      return;
    cursor->index[d] = 0;
    cursor->offset -= tile->counts[d] * tile->steps[d];
  }
}

Scalar tile_get(const Tile *tile, int row, int64_t element) {
  return scalar_load(tile->dtype, tile->data + cursor_at(tile, row, element).offset);
}

void tile_set(const Tile *tile, int row, int64_t element, uint64_t bits) {
  scalar_store((Scalar){tile->dtype, bits}, tile->data + cursor_at(tile, row, element).offset);
}

// One side of a two-dimensional copy.
typedef struct Plane {
  char *data;
  int64_t pitch, step;
} Plane;

enum { CACHE_LINE = 64, PREFETCH_ROWS = 4, PREFETCH_BYTES = 2048 };

// Rows lie far apart, and short ones end before the processor's own prefetcher catches on.
static void copy_runs(Plane to, Plane from, int64_t rows, int64_t bytes) {
  for (int64_t row = 0; row < rows; row++) {
    if (row + PREFETCH_ROWS < rows && bytes <= PREFETCH_BYTES)
      for (int64_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(from.data + (row + PREFETCH_ROWS) * from.pitch + at);
    memcpy(to.data + row * to.pitch, from.data + row * from.pitch, bytes);
  }
}

static inline void fill_run(char *to, const char *element, int64_t count, int64_t bytes) {
  char pattern[32];
  int64_t size = sizeof pattern, at = 0;
  for (int64_t i = 0; i < size; i += bytes)
    memcpy(pattern + i, element, bytes);
  for (; at + size <= count * bytes; at += size)
    memcpy(to + at, pattern, size);
  for (; at < count * bytes; at += bytes)
    memcpy(to + at, pattern, bytes);
}

static inline __attribute__((always_inline)) void copy_elements(Plane to, Plane from, int64_t rows,
                                                                int64_t count, int64_t bytes) {
  if (from.step == 0 && to.step == bytes) {
    for (int64_t row = 0; row < rows; row++)
      fill_run(to.data + row * to.pitch, from.data + row * from.pitch, count, bytes);
    return;
  }
  // In slabs, so that a transposing copy uses each cache line several times.
  enum { SLAB = 16 };
  for (int64_t start = 0; start < count; start += SLAB)
    for (int64_t row = 0; row < rows; row++)
      for (int64_t i = start; i < min64(count, start + SLAB); i++)
        memcpy(to.data + row * to.pitch + i * to.step, from.data + row * from.pitch + i * from.step,
               bytes);
}

static void copy_plane(Plane to, Plane from, int64_t rows, int64_t count, int bytes) {
  if (to.step == bytes && from.step == bytes)
    copy_runs(to, from, rows, count * bytes);
  else if (bytes == 1)
    copy_elements(to, from, rows, count, 1);
  else if (bytes == 2)
    copy_elements(to, from, rows, count, 2);
  else if (bytes == 4)
    copy_elements(to, from, rows, count, 4);
  else
    copy_elements(to, from, rows, count, bytes);
}

static Plane plane_at(const Cursor *cursor) {
  return (Plane){cursor->tile->data + cursor->offset, cursor->tile->pitch, tile_step(cursor->tile)};
}

void tile_copy(Cursor to, Cursor from, int rows, int64_t count) {
  while (count) {
    int64_t run = min64(count, min64(cursor_run(&to), cursor_run(&from)));
    copy_plane(plane_at(&to), plane_at(&from), rows, run, to.tile->bytes);
    cursor_advance(&to, run);
    cursor_advance(&from, run);
    count -= run;
  }
}
