// Random numbers, from one generator in each partition of an engine. NeuronCore-v4 has XORWOW; the
// earlier LFSR and all seeding are not public, so the numbers are not the chip's.
#include <string.h>

#include "sim/machine/semantics.h"

// SplitMix64 spreads the seed over the states.
void seed_generators(Xorwow *generators, uint32_t seed) {
  uint64_t state = seed;
  for (Xorwow *generator = generators; generator < generators + PARTITIONS; generator++) {
    *generator = (Xorwow){0};
    for (int i = 0; i < COUNT_OF(generator->words); i++) {
      uint64_t mixed = state += 0x9E3779B97F4A7C15;
      mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
      mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
      generator->words[i] = (uint32_t)(mixed >> 32);
    }
  }
}

static uint32_t next_word(Xorwow *generator) {
  uint32_t *words = generator->words, mixed = words[0] ^ words[0] >> 2;
  for (int i = 0; i < 4; i++)
    words[i] = words[i + 1];
  words[4] ^= words[4] << 4 ^ mixed ^ mixed << 1;
  generator->counter += 362437;
  return generator->counter + words[4];
}

static Xorwow *generator_of(const Span *span, int row) {
  const Job *job = span->job;
  return &span->lane->core->generators[job->stmt->instruction.isa.engine][job->partition + row];
}

void run_set_random_state(const Span *rows) {
  const HostTile *state = &rows->job->ins[0];
  FOR_EACH_ROW (one, rows)
    for (int64_t i = 0; i < state->length; i++)
      scalar_store(tile_get(state, one.row, i),
                   (char *)generator_of(rows, one.row) + i * state->bytes);
}

void run_get_random_state(const Span *rows) {
  const HostTile *state = &rows->job->outs[0];
  FOR_EACH_ROW (one, rows)
    for (int64_t i = 0; i < state->length; i++)
      tile_set(state, one.row, i,
               scalar_load(DTYPE_U32, (char *)generator_of(rows, one.row) + i * state->bytes).bits);
}

// Fills a block with words, or with floats from 0 up to 1.
static float *draw(const Span *block, Domain domain, float *values) {
  for (int row = 0; row < block->shape.rows; row++)
    for (int i = row * block->shape.pitch, end = i + block->shape.count; i < end; i++) {
      uint32_t word = next_word(generator_of(block, block->row + row));
      if (domain == AS_BITS)
        memcpy(values + i, &word, sizeof word);
      else
        values[i] = (float)(word >> 8) * 0x1p-24F;
    }
  return values;
}

void run_random(const Span *rows) {
  const Job *job = rows->job;
  const float *low = fetch_column(rows, &job->ins[0], AS_FLOATS, 0);
  float *width = fetch_column(rows, &job->ins[1], AS_FLOATS, 1);
  Domain domain = low ? AS_FLOATS : AS_BITS;
  for (int row = rows->row; low && row < rows_end(rows); row++)
    width[row] -= low[row];
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    float *values = draw(&block, domain, rows->lane->blocks[0]);
    if (low) {
      apply_column(&block, ALU_MULTIPLY, false, values, width);
      apply_column(&block, ALU_ADD, false, values, low);
    }
    put(&block, &job->outs[0], domain, values);
  }
}

// What is kept is not rescaled.
void run_dropout(const Span *rows) {
  static const float zeros[BLOCK_WORDS];
  const Job *job = rows->job;
  const float *probability = fetch_column(rows, &job->ins[1], AS_FLOATS, 0);
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    float *keep = draw(&block, AS_FLOATS, rows->lane->blocks[0]);
    float *values = fetch(&block, &job->ins[0], AS_BITS, rows->lane->blocks[1]);
    apply_column(&block, ALU_GREATER_EQUAL, false, keep, probability);
    rows->kernels->select(values, keep, zeros, block_words(&block));
    put(&block, &job->outs[0], AS_BITS, values);
  }
}
