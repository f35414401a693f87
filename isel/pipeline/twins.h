// Scopes that repeat an earlier one, as those of identical layers do. Each takes the stages and
// buffers of its original, and is not planned again.
#pragma once

#include "penguin/sites.h"

typedef struct Twins {
  const Site **originals; // by Stmt.id: its counterpart, if it is in such a scope
  int *tiles;             // by Tensor.id: likewise, for a tile that no other scope uses
} Twins;

Twins find_twins(Context *context, const Function *function, const Sites *sites,
                 const Target *target);

static inline const Site *original_of(const Twins *twins, const Site *site) {
  return twins->originals[site->stmt->id];
}
