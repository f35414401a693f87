// An index of an ISA-level function: where each statement stands, and who uses each tensor.
//
// It describes the function as it was when indexed; a pass that moves statements indexes again.
#pragma once

#include "penguin/graph.h"
#include "support/isa_table.h"

typedef struct Site Site;

// Engines overlap their work only between barriers. Control flow that reads a register lies between
// barriers, so a loop around it is not among the `loop` and `depth` of its statements.
struct Site {
  Stmt *stmt;
  const Site *parent; // the statement around it
  const Site *loop;   // the innermost overlapped loop around it
  int depth;          // how many overlapped loops are around it
  int side;           // which of its parent's blocks holds it
  int first, end;     // its instructions, as positions in Sites.instructions
  bool has_barrier;   // it, or something in it, needs all engines to meet
  bool is_overlapped; // a loop with no barrier inside
  bool holds_scopes;  // a loop of these overlaps its trips, but each scope is planned alone
  bool is_dynamic;    // a loop whose trips depend on a register
  bool is_exact;      // a loop that always makes `trips` trips
  int64_t trips;      // the most that a loop makes, and at least 1
};

typedef struct Use {
  const Site *site;
  AccessPattern *pattern;
  bool is_write;
} Use;

typedef struct TensorUses {
  VECTOR(Use) uses; // in program order, with an instruction's reads first
  const Site *home; // the innermost statement that holds all of them, if any does
  const Site *loop; // the innermost overlapped loop that holds all of them, if any does
  bool is_written;
} TensorUses;

typedef struct Sites {
  Site *statements;    // by Stmt.id
  TensorUses *tensors; // by Tensor.id
  VECTOR(const Site *) instructions;
  VECTOR(const Site *) loops; // outer ones first
} Sites;

// Takes the memory of the function's previous index, which is then void.
Sites index_sites(Context *context, Function *function);
// Sets `home` and `loop` from the uses, of which there must be some.
void find_home(TensorUses *tensor);

static inline const Site *site_of(const Sites *sites, const Stmt *stmt) {
  return &sites->statements[stmt->id];
}
static inline bool site_contains(const Site *outer, const Site *inner) {
  return outer->first <= inner->first && inner->end <= outer->end;
}
// The statement directly inside `outer` (or the function, if NULL) that holds `site`.
const Site *site_within(const Site *site, const Site *outer);

// Whether it passes values to other instructions through a register, accumulator or generator.
bool has_hidden_state(const IsaInstruction *isa);

// The number of a loop's current trip, from 0.
const AffineExpr *loop_trip(Context *context, const Site *loop);
// The same, counted through all the overlapped loops around it as if each made its most trips.
const AffineExpr *loop_iteration(Context *context, const Site *loop);
// How many values loop_iteration takes, saturating at INT32_MAX.
int64_t loop_iterations(const Site *loop);
// The same, within one run of its scope.
int64_t nest_iterations(const Site *loop);

enum { SBUF_ALIGNMENT = 32 };

// The distance between the rotating buffers of a tile, within a partition.
int64_t buffer_bytes(const Tensor *tensor, const Target *target);
