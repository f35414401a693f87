// An instruction ready to take effect, and the tools that its semantics are written with.
//
// A job's rows are shared among lanes by their partitions, so that each part of SBUF and PSUM
// stays with one processor. A row's result never depends on how the rows were shared.
#pragma once

#include <stdatomic.h>

#include "bircodegen/bir/bir.h"
#include "sim/machine/kernels.h"
#include "sim/machine/tile.h"
#include "support/isa_table.h"
#include "support/numeric.h"

typedef struct EngineState EngineState;
typedef struct Span Span;

typedef enum Sharing {
  SHARE_ROWS,  // a row of the outputs comes from that row of the inputs alone
  SHARE_MIXED, // a row of the outputs may come from any rows of the inputs
  SHARE_PARTS, // likewise, and other threads may take parts of it: see claim_part
  SHARE_NONE   // one lane does every row, in order
} Sharing;

typedef struct Semantics {
  void (*run)(const Span *rows);
  Sharing sharing;
  bool in_place;   // an output may be the very pattern of an input
  bool by_columns; // its vectors run across the rows
} Semantics;

typedef struct Job {
  const BirStmt *stmt;
  const IsaAttributes *attributes;
  Semantics semantics;
  EngineState *core;
  int device;
  int64_t number; // from 1, in program order
  int64_t after;  // the last job that every lane of its team must finish before this one starts
  int partition, rows;
  int64_t parameter;
  uint64_t rounding_key;         // 0 to round to nearest
  int64_t least_move, most_move; // bytes by which an index may move the HBM operand
  int rank;
  int64_t counts[ISA_MAX_DIMS]; // of the first output, as the instruction has them
  HostTile outs[ISA_MAX_OUTS], ins[ISA_MAX_INS];
} Job;

// The elements in a row of its first output or input, whichever has more.
static inline int64_t job_width(const Job *job) {
  return max64(job->outs[0].data ? job->outs[0].length : 0,
               job->ins[0].data ? job->ins[0].length : 0);
}

// The bytes by which an index moves the HBM operand; false if that would leave its tensor.
static inline bool job_index_distance(const Job *job, int64_t index, DType dtype,
                                      int64_t *distance) {
  return index >= 0 &&
         !__builtin_mul_overflow(index * dtype_bytes(dtype), job->attributes->index_stride,
                                 distance) &&
         *distance >= job->least_move && *distance <= job->most_move;
}

// What a lane met, for the calling thread to report.
typedef enum IncidentKind {
  INCIDENT_SPREAD_NAN,
  INCIDENT_BAD_INDEX,
  INCIDENT_NO_MEMORY,
  INCIDENT_COUNT
} IncidentKind;

typedef struct Incident {
  const BirStmt *stmt; // NULL if there was none
  int64_t number, value;
  int row;
} Incident;

static inline bool incident_precedes(Incident a, Incident b) {
  return a.stmt && (!b.stmt || a.number < b.number || (a.number == b.number && a.row < b.row));
}

// Marsaglia's XORWOW.
typedef struct Xorwow {
  uint32_t words[5], counter;
  uint32_t idle[18]; // Vector's state has three more, which are kept but never drawn from
} Xorwow;

// The state of the engines, apart from their memories.
struct EngineState {
  const Kernels *kernels;
  const Target *target;
  float accumulators[ENGINE_SCALAR + 1][PARTITIONS];
  Xorwow generators[ENGINE_GPSIMD + 1][PARTITIONS];
};

enum {
  BLOCK_WORDS = 2048,
  BLOCK_SLOTS = 4,
  COLUMN_SLOTS = 4,
  SLACK = 2 * MAX_LANES,
  STRIP_WORDS = PARTITIONS * STRIP_COLUMNS
};

// How many parts of a lane's job have been claimed, in all and by those that assist it.
typedef struct Claims {
  atomic_int all, assisted;
} Claims;

enum { MOST_LANES = 8 }; // lanes of fewer than 16 partitions would mostly unpack matmul operands

typedef struct Matmuls {
  const Job *items[MOST_LANES];
  int count;
} Matmuls;

// A thread's scratch memory, and the lane that it works for at the moment.
typedef struct Lane {
  _Alignas(64) float blocks[BLOCK_SLOTS][BLOCK_WORDS + SLACK];
  float columns[COLUMN_SLOTS][PARTITIONS + SLACK];
  float strips[2][STRIP_WORDS + SLACK];
  float staging[STRIP_WORDS + SLACK], rounded[STRIP_WORDS + SLACK];
  uint64_t integers[3][BLOCK_WORDS];
  union { // a matmul's operands
    struct {
      float factors[2][PARTITIONS * FACTOR_PITCH + SLACK];
      float pairs[2][PARTITIONS / 2 * FACTOR_PITCH + SLACK];
    };
    float planes[2][5][STRIP_WORDS + SLACK]; // if they have several values to a cell
  };
  EngineState *core;    // of the job in hand
  const Job *successor; // a band's next transfer, to prefetch for
  Matmuls companions;   // that run with the matmul in hand, on its moving operand
  Matmuls upcoming;     // later ones, to prefetch for
  int index, count;     // it owns one of `count` equal ranges of partitions
  Claims *claims;
  int claimed;       // the parts from the start that are its own
  bool is_assisting; // another thread has the lane
  Incident incidents[INCIDENT_COUNT];
} Lane;

// The elements [first, first + shape.count) of some rows of a job.
struct Span {
  Lane *lane;
  const Job *job;
  const Kernels *kernels;
  int row;
  int64_t first;
  BlockShape shape;
  int turn; // of a matmul among its companions
};

// One range and not stripes: a processor's prefetcher takes rows from the lane beyond each border.
static inline int lane_partitions(const Lane *lane) { return PARTITIONS / lane->count; }
static inline int first_partition(const Lane *lane) { return lane->index * lane_partitions(lane); }
// The next of `count` independent parts to do, or NO_PART, which is also the first `previous`.
// The lane's thread takes them from the start, and those that assist it from the end.
enum { NO_PART = -1 };
int claim_part(Lane *lane, int count, int previous);
// Runs the job's rows that lie in these partitions, if there are any.
void run_partitions(Lane *lane, const Job *job, int first, int count);
void lane_run(Lane *lane, const Job *job);
void report(const Span *span, IncidentKind kind, int row, int64_t value);

// Covers the elements [first, end) of `rows` with spans that fit a block, each row in order.
// A span has no rows when all are done.
Span block_at(const Span *rows, int row, int64_t first, int64_t end);
Span block_after(const Span *rows, const Span *block, int64_t first, int64_t end);
#define FOR_EACH_BLOCK(block, span, first, end)                                                    \
  for (Span block = block_at(span, (span)->row, first, end); (block).shape.rows;                   \
       (block) = block_after(span, &(block), first, end))

#define FOR_EACH_ROW(one, span)                                                                    \
  for (Span one = span_of_rows(span, (span)->row, 1); (one).row < rows_end(span); (one).row++)

// The same rows' one element, as consecutive words.
Span column_span(const Span *rows, int64_t element);
// The same elements of other rows.
Span span_of_rows(const Span *span, int row, int rows);
static inline int block_words(const Span *span) { return span->shape.rows * span->shape.pitch; }
static inline int rows_end(const Span *span) { return span->row + span->shape.rows; }

// Whether a block holds an element's value in float32, or its bits zero-extended.
typedef enum Domain { AS_FLOATS, AS_BITS } Domain;
Domain alu_domain(AluOp op);

// Returns `block`.
float *fetch(const Span *span, const HostTile *tile, Domain domain, float *block);
void put(const Span *span, const HostTile *tile, Domain domain, float *block);
// Returns a scalar operand's values by row, or NULL if it is absent.
float *fetch_column(const Span *rows, const HostTile *tile, Domain domain, int slot);
extern const float ZERO_COLUMN[PARTITIONS];
// values = values op column[row], or the reverse.
void apply_column(const Span *span, AluOp op, bool reverse, float *values, const float *column);
// out = a op b over `count` words.
void apply_words(const Span *span, AluOp op, float *out, const float *a, const float *b, int count);
// Runs the stages on the first elements of the rows, as far as it can; returns how many.
int64_t run_stages(const Span *rows, const HostTile *from, const HostTile *other,
                   const HostTile *to, Stages stages);
// Converts through float32, unless the types match.
void copy_rows(const Span *rows, const HostTile *to, const HostTile *from);

// The engine's accumulator, around an instruction's blocks. The last output reads it out.
typedef struct Accumulation {
  AluOp op;
  AccumulatorCommand command;
} Accumulation;
void accumulation_begin(const Span *rows, Accumulation accumulation);
void accumulation_block(const Span *block, Accumulation accumulation, const float *values);
// Where the first row's partial results are, or NULL if there are none.
float *accumulation_partials(const Span *rows, Accumulation accumulation);
void accumulation_end(const Span *rows, Accumulation accumulation);
