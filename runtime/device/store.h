// Compiled programs that are kept: in memory, as bytes, or in a file.
#pragma once

#include "runtime/handles.h"

// A copy with a pool of its own, which holds nothing of what compiling needed.
TongaProgram *program_keep(Context *context, const Program *program);
// Each holder calls tonga_program_destroy.
TongaProgram *program_hold(const TongaProgram *program);
// Counts a run that computes values, and returns how many came before it.
uint64_t program_count_run(const TongaProgram *program);
