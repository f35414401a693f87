// A memory in granules, which end where some operand starts or ends.
#pragma once

#include "support/affine.h"

typedef VECTOR(int64_t) Borders;

void borders_add(Context *context, Borders *borders, Interval bytes);
// Ends the adding. Of very many borders only some stay, and then neighbours may share a granule.
void borders_settle(Borders *borders);
// The granule that holds an address, from 0 to the number of borders.
int granule_at(const Borders *borders, int64_t address);
