// Moments and searches, a row at a time.
#include <math.h>
#include <stdlib.h>

#include "sim/machine/semantics.h"

// Reads a row in order, a block at a time.
typedef struct RowReader {
  Span block;
  const HostTile *tile;
} RowReader;

static RowReader reader_of(const Span *row, int input) {
  return (RowReader){*row, &row->job->ins[input]};
}

static inline float read_at(RowReader *reader, int64_t index) {
  Span *block = &reader->block;
  float *values = block->lane->blocks[reader->tile - block->job->ins];
  if (index >= block->first + block->shape.count) {
    *block = block_at(block, block->row, index, reader->tile->length);
    fetch(block, reader->tile, AS_FLOATS, values);
  }
  return values[index - block->first];
}

// `values` has room for a vector.
static void write_row(const Span *row, float *values) {
  Span block = block_at(row, row->row, 0, row->job->outs[0].length);
  put(&block, &row->job->outs[0], AS_FLOATS, values);
}

typedef struct Moments {
  double count, mean, squares; // the last is count x variance
} Moments;

// Chan's update. The chip's own order and precision are not public.
static void merge_moments(Moments *total, Moments part) {
  if (part.count == 0)
    return;
  double count = total->count + part.count, shift = part.mean - total->mean;
  total->squares += part.squares + shift * shift * total->count * part.count / count;
  total->mean += shift * part.count / count;
  total->count = count;
}

void run_bn_stats(const Span *rows) {
  FOR_EACH_ROW (row, rows) {
    RowReader data = reader_of(&row, 0);
    Moments halves[2] = {0};
    for (int64_t i = 0; i < data.tile->length; i++)
      merge_moments(&halves[i % 2], (Moments){1, read_at(&data, i), 0});
    write_row(&row, (float[MAX_LANES]){(float)halves[0].count, (float)halves[0].mean,
                                       (float)halves[0].squares, (float)halves[1].count,
                                       (float)halves[1].mean, (float)halves[1].squares});
  }
}

void run_bn_aggregate(const Span *rows) {
  FOR_EACH_ROW (row, rows) {
    RowReader data = reader_of(&row, 0);
    Moments total = {0};
    for (int64_t i = 0; i < data.tile->length; i += 3) {
      double count = read_at(&data, i), mean = read_at(&data, i + 1);
      merge_moments(&total, (Moments){count, mean, read_at(&data, i + 2)});
    }
    write_row(&row, (float[MAX_LANES]){(float)total.mean, (float)(total.squares / total.count)});
  }
}

enum { SLOTS = 8, NOT_FOUND = -1 };

// A NaN is never among the largest.
void run_max8(const Span *rows) {
  FOR_EACH_ROW (row, rows) {
    RowReader data = reader_of(&row, 0);
    float largest[MAX_LANES] = {0};
    for (int slot = 0; slot < SLOTS; slot++)
      largest[slot] = -INFINITY;
    for (int64_t i = 0; i < data.tile->length; i++) {
      float value = read_at(&data, i);
      for (int slot = SLOTS - 1; slot >= 0 && value > largest[slot]; slot--) {
        largest[slot + 1] = largest[slot];
        largest[slot] = value;
      }
    }
    write_row(&row, largest);
  }
}

// Without branches, since few elements match.
static bool is_among(float value, const float *slots) {
  int matches = 0;
  for (int slot = 0; slot < SLOTS; slot++)
    matches += value == slots[slot];
  return matches;
}

// Each element goes to the first slot, or the last, that wants its value and is still open.
static void find_matches(const Span *row, bool last_first, int64_t *positions) {
  RowReader data = reader_of(row, 0), wanted = reader_of(row, 1);
  for (int slot = 0; slot < SLOTS; slot++)
    positions[slot] = NOT_FOUND;
  float values[SLOTS];
  for (int slot = 0; slot < SLOTS; slot++)
    values[slot] = read_at(&wanted, slot);
  for (int64_t i = 0; i < data.tile->length; i++) {
    float value = read_at(&data, i);
    if (!is_among(value, values))
      continue;
    for (int turn = 0; turn < SLOTS; turn++) {
      int slot = last_first ? SLOTS - 1 - turn : turn;
      if (value == values[slot] && positions[slot] == NOT_FOUND) {
        positions[slot] = i;
        break;
      }
    }
  }
}

static void write_positions(const Span *row, const HostTile *out, const int64_t *positions) {
  for (int slot = 0; slot < SLOTS && out->data; slot++)
    tile_set(out, row->row, slot, positions[slot]);
}

void run_find_index8(const Span *rows) {
  FOR_EACH_ROW (row, rows) {
    int64_t positions[SLOTS];
    find_matches(&row, false, positions);
    write_positions(&row, &rows->job->outs[0], positions);
  }
}

void run_match_replace8(const Span *rows) {
  const Job *job = rows->job;
  float replacement = (float)scalar_to_double(tile_get(&job->ins[2], 0, 0));
  FOR_EACH_ROW (row, rows) {
    int64_t positions[SLOTS];
    find_matches(&row, true, positions);
    FOR_EACH_BLOCK (block, &row, 0, job->outs[0].length) {
      float *values = fetch(&block, &job->ins[0], AS_FLOATS, rows->lane->blocks[0]);
      for (int slot = 0; slot < SLOTS; slot++)
        if (positions[slot] >= block.first && positions[slot] < block.first + block.shape.count)
          values[positions[slot] - block.first] = replacement;
      put(&block, &job->outs[0], AS_FLOATS, values);
    }
    write_positions(&row, &job->outs[1], positions);
  }
}

static void write_integer(const Span *row, int64_t position, int64_t value) {
  const HostTile *out = &row->job->outs[0];
  tile_set(out, row->row, position, scalar_from_int(out->dtype, value).bits);
}

static double input_at(const Span *row, int input, int64_t position) {
  return scalar_to_double(tile_get(&row->job->ins[input], row->row, position));
}

void run_nonzero_with_count(const Span *rows) {
  enum { GROUP = 16 };
  int64_t length = rows->job->ins[0].length;
  FOR_EACH_ROW (row, rows) {
    if (row.row % GROUP)
      continue;
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++)
      if (input_at(&row, 0, i) != 0)
        write_integer(&row, count++, i + scalar_to_int(tile_get(&rows->job->ins[1], row.row, 0)));
    for (int64_t i = count; i < length; i++)
      write_integer(&row, i, scalar_to_int(tile_get(&rows->job->ins[2], row.row, 0)));
    write_integer(&row, length, count);
  }
}

void run_sequence_bounds(const Span *rows) {
  int64_t length = rows->job->ins[0].length;
  FOR_EACH_ROW (row, rows)
    for (int64_t start = 0, end = 0; start < length; start = end) {
      double id = input_at(&row, 0, end++);
      while (end < length && input_at(&row, 0, end) == id)
        end++;
      for (int64_t i = start; i < end; i++) {
        write_integer(&row, i, id == 0 ? length : start);
        write_integer(&row, length + i, id == 0 ? -1 : end);
      }
    }
}

static int compare_keys(const void *a, const void *b) {
  uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
  return (left > right) - (left < right);
}

// A key orders by bf16 value, and then prefers the earlier position.
void run_top_k(const Span *rows) {
  enum { GROUP = 16, SIGN = 0x8000 };
  const Job *job = rows->job;
  int length = job->attributes->list_length, kept = (int)job->outs[0].length;
  uint32_t keys[UINT16_MAX];
  for (int first = rows->row; first < rows_end(rows); first += GROUP) {
    for (int i = 0; i < length; i++) {
      uint32_t bits = tile_get(&job->ins[0], first + i % GROUP, i / GROUP).bits;
      keys[i] = (bits ^ (bits & SIGN ? UINT16_MAX : SIGN)) << 16 | (UINT16_MAX - i);
    }
    qsort(keys, length, sizeof *keys, compare_keys);
    for (int i = 0; i < kept; i++) {
      int at = UINT16_MAX - (uint16_t)keys[length - kept + i], row = first + i % GROUP;
      Scalar value = tile_get(&job->ins[0], first + at % GROUP, at / GROUP);
      tile_set(&job->outs[0], row, i / GROUP, value.bits);
      tile_set(&job->outs[1], row, i / GROUP, at);
    }
  }
}
