// A memory in granules, which end where some operand starts or ends.
#pragma once

#include "support/affine.h"

typedef VECTOR(int64_t) Cuts;

void cuts_add(Context *context, Cuts *cuts, Interval bytes);
// Ends the adding. Of very many cuts only some stay, and then neighbours may share a granule.
void cuts_settle(Cuts *cuts);
// The granule that holds an address, from 0 to the number of cuts.
int granule_at(const Cuts *cuts, int64_t address);
