#include "sim/machine/tile.h"

#include <string.h>

#include "support/numeric.h"

void tile_append(HostTile *tile, int64_t count, int64_t step) {
  if (count == 1)
    return;
  tile->length *= count;
  if (tile->rank && tile_step(tile) == count * step)
    count *= tile->counts[--tile->rank];
  tile->counts[tile->rank] = count;
  tile->steps[tile->rank++] = step;
}

void tile_seal(HostTile *tile) {
  if (tile->rank)
    return;
  tile->counts[0] = INT64_MAX;
  tile->steps[0] = 0;
  tile->rank = 1;
}

void tile_split(HostTile *tile, int rows) {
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

HostTile tile_dense(void *data, DType dtype, int rows, int64_t length) {
  int bytes = dtype_bytes(dtype);
  HostTile tile = {
      data, dtype, bytes, rows, .pitch = length * bytes, .length = 1, .is_padded = true};
  tile_append(&tile, length, bytes);
  tile_seal(&tile);
  return tile;
}

HostTile tile_group_heads(const HostTile *tile, int64_t group) {
  HostTile heads = *tile;
  heads.length /= group;
  while (heads.rank && group >= heads.counts[heads.rank - 1])
    group /= heads.counts[--heads.rank];
  if (heads.rank) {
    heads.counts[heads.rank - 1] /= group;
    heads.steps[heads.rank - 1] *= group;
  }
  tile_seal(&heads);
  return heads;
}

bool tiles_have_same_elements(const HostTile *a, const HostTile *b) {
  return a->data == b->data && a->bytes == b->bytes && a->pitch == b->pitch && a->rank == b->rank &&
         memcmp(a->steps, b->steps, a->rank * sizeof(int64_t)) == 0 &&
         memcmp(a->counts, b->counts, a->rank * sizeof(int64_t)) == 0;
}

// True if each step clears the extent of all the dimensions with no larger a step.
bool tile_is_injective(const HostTile *tile) {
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

void cursor_advance(Cursor *cursor, int64_t count) {
  const HostTile *tile = cursor->tile;
  for (int d = tile->rank - 1; d >= 0 && count; d--) {
    int64_t index = cursor->index[d] + count, size = tile->counts[d];
    count = d == 0 || index < size ? 0 : index == size ? 1 : index / size;
    index -= count * size;
    cursor->offset += (index - cursor->index[d]) * tile->steps[d];
    cursor->index[d] = index;
  }
}

Scalar tile_get(const HostTile *tile, int row, int64_t element) {
  return scalar_load(tile->dtype, tile->data + cursor_at(tile, row, element).offset);
}

void tile_set(const HostTile *tile, int row, int64_t element, uint64_t bits) {
  scalar_store((Scalar){tile->dtype, bits}, tile->data + cursor_at(tile, row, element).offset);
}

// One side of a two-dimensional copy.
typedef struct Plane {
  char *data;
  int64_t pitch, step;
} Plane;

enum { PREFETCH_ROWS = 4, PREFETCH_BYTES = 2048, SHORT_RUN = 8 };

#define SPECIALISED static inline __attribute__((always_inline))

// Rows lie far apart, and short ones end before the processor's own prefetcher catches on.
static void copy_long_runs(Plane to, Plane from, int64_t rows, int64_t bytes) {
  for (int64_t row = 0; row < rows; row++) {
    if (row + PREFETCH_ROWS < rows && bytes <= PREFETCH_BYTES) {
      for (int64_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(from.data + (row + PREFETCH_ROWS) * from.pitch + at, 0, 2);
      prefetch_for_writing(to.data + (row + PREFETCH_ROWS) * to.pitch, bytes);
    }
    memcpy(to.data + row * to.pitch, from.data + row * from.pitch, bytes);
  }
}

// Each run is one or two pieces long, and takes two moves that may overlap.
SPECIALISED void copy_short_runs(Plane to, Plane from, int64_t rows, int64_t bytes, int piece) {
  for (; rows; rows--, to.data += to.pitch, from.data += from.pitch) {
    memcpy(to.data, from.data, piece);
    memcpy(to.data + bytes - piece, from.data + bytes - piece, piece);
  }
}

static void copy_runs(Plane to, Plane from, int64_t rows, int64_t bytes) {
  if (bytes > 64)
    copy_long_runs(to, from, rows, bytes);
  else if (bytes >= 32)
    copy_short_runs(to, from, rows, bytes, 32);
  else if (bytes >= 16)
    copy_short_runs(to, from, rows, bytes, 16);
  else
    copy_short_runs(to, from, rows, bytes, 8);
}

SPECIALISED void fill_run(char *to, const char *element, int64_t count, int64_t bytes) {
  char pattern[16];
  int64_t size = sizeof pattern, at = 0;
  for (int64_t i = 0; i < size; i += bytes)
    memcpy(pattern + i, element, bytes);
  for (; at + size <= count * bytes; at += size)
    memcpy(to + at, pattern, size);
  for (; at < count * bytes; at += bytes)
    memcpy(to + at, pattern, bytes);
}

SPECIALISED void copy_elements(Plane to, Plane from, int64_t rows, int64_t count, int64_t bytes) {
  for (; rows; rows--, to.data += to.pitch, from.data += from.pitch) {
    if (from.step == 0 && to.step == bytes) {
      fill_run(to.data, from.data, count, bytes);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
      memcpy(to.data + i * to.step, from.data + i * from.step, bytes);
  }
}

static Plane turned(Plane plane) { return (Plane){plane.data, plane.step, plane.pitch}; }

static void copy_plane(Plane to, Plane from, int64_t rows, int64_t count, int bytes) {
  if (to.step == bytes && from.step == bytes && count * bytes >= 8)
    copy_runs(to, from, rows, count * bytes);
  else if (count < SHORT_RUN && rows > count)
    copy_plane(turned(to), turned(from), count, rows, bytes);
  else if (bytes == 1)
    copy_elements(to, from, rows, count, 1);
  else if (bytes == 2)
    copy_elements(to, from, rows, count, 2);
  else if (bytes == 4)
    copy_elements(to, from, rows, count, 4);
  else
    copy_elements(to, from, rows, count, 8);
}

static Plane plane_at(const Cursor *cursor) {
  return (Plane){cursor->tile->data + cursor->offset, cursor->tile->pitch, tile_step(cursor->tile)};
}

// How many runs of this length follow one another at one distance, which becomes the pitch.
static int64_t repeats_of(const Cursor *cursor, int64_t run, Plane *plane) {
  const HostTile *tile = cursor->tile;
  int outer = tile->rank - 2;
  if (outer >= 0 && run == tile->counts[outer + 1]) {
    plane->pitch = tile->steps[outer];
    return tile->counts[outer] - cursor->index[outer];
  }
  plane->pitch = run * plane->step;
  return cursor_run(cursor) / run;
}

// Copies many short runs of each row at once, if that suits; returns the elements copied.
static int64_t copy_repeats(const Cursor *to, const Cursor *from, int rows, int64_t run,
                            int64_t count) {
  if (run >= 4 * SHORT_RUN || count < run * SHORT_RUN)
    return 0;
  Plane target = plane_at(to), source = plane_at(from);
  int64_t repeats = min64(repeats_of(to, run, &target), repeats_of(from, run, &source));
  if (repeats < SHORT_RUN)
    return 0;
  repeats = min64(repeats, count / run);
  for (; rows; rows--, target.data += to->tile->pitch, source.data += from->tile->pitch)
    copy_plane(target, source, repeats, run, to->tile->bytes);
  return repeats * run;
}

// A transposing copy goes in slabs, so that the rows share the cache lines that it brings in.
static bool is_transposing(const HostTile *tile, int rows) {
  return rows > 1 && abs64(tile->pitch) < CACHE_LINE && abs64(tile_step(tile)) >= CACHE_LINE;
}

void tile_copy(Cursor to, Cursor from, int rows, int64_t count) {
  bool in_slabs = is_transposing(to.tile, rows) || is_transposing(from.tile, rows);
  while (count) {
    int64_t run = min64(count, min64(cursor_run(&to), cursor_run(&from)));
    int64_t copied = copy_repeats(&to, &from, rows, run, count);
    if (!copied) {
      copied = in_slabs ? min64(run, SHORT_RUN) : run;
      copy_plane(plane_at(&to), plane_at(&from), rows, copied, to.tile->bytes);
    }
    cursor_advance(&to, copied);
    cursor_advance(&from, copied);
    count -= copied;
  }
}
