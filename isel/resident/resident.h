// The parts of keep_in_sbuf.
#pragma once

#include "isel/allocate/pack.h"

// A tensor's place in SBUF. Its elements are cut into rows, and row r goes to partition
// r mod `partitions`, after the earlier rows there.
typedef struct Folding {
  int64_t row, partitions;
} Folding;

static inline Folding unfolded(const Tensor *tensor) {
  return (Folding){tensor_elements(tensor), 1};
}

// Widens the folding until each transfer keeps its rows in their partitions. Returns false if
// none does, or if anything but plain transfers to and from SBUF, or a register load of a
// scalar, uses the tensor.
bool choose_folding(Context *context, const Function *function, const Tensor *tensor,
                    const TensorUses *uses, Folding *folding);
Shape folded_shape(const Tensor *tensor, Folding folding);
// Rewrites a pattern in HBM for the folded tensor. Returns false if its rows would change
// partition.
bool fold_pattern(Context *context, AccessPattern *pattern, Folding folding);

// Tighter than the expression's range where a ragged count ends with the tile that it belongs to.
int64_t highest_value(Context *context, const AffineExpr *expr);

// How many of a tensor's first uses are nests that only store one constant in it.
int count_fills(const Sites *sites, const Tensor *tensor);
// Replaces those by a memset of the whole folded tensor, and marks what is left of them, by id.
void fill_on_chip(Context *context, const Sites *sites, const Tensor *tensor, int fills,
                  bool *is_removed);

bool is_in_rare_branch(const Site *site);

// An input that a loop reads over and over. The loop's usual path reads `copy` in its place.
typedef struct Invariant {
  Tensor *source, *copy;
  const Stmt *loop;
  double readings;
  Folding folding; // once the copy is in SBUF
} Invariant;
typedef VECTOR(Invariant) Invariants;

Invariants rename_invariants(Context *context, Function *function, const Sites *sites);
// Loads the copies that are now in SBUF, and gives the others' uses back to their sources.
void settle_invariants(Context *context, Function *function, const Sites *sites,
                       const Invariants *invariants);

// The other operand of a transfer.
static inline AccessPattern *far_side(const Use *use) {
  return isa_operand(&use->site->stmt->instruction, !use->is_write);
}

// Whether bypass_transfer will succeed once the transfer has that pattern.
bool can_bypass(Context *context, const Function *function, const Sites *sites, const Use *transfer,
                const AccessPattern *folded);
// Makes the instructions that use a transfer's tile use the folded tensor itself, if they can.
// Returns whether the transfer is then needless.
bool bypass_transfer(Context *context, const Function *function, const Sites *sites,
                     const Use *transfer);
