// What a loaded program's load part has made of its weights, kept from call to call.
#pragma once

#include "runtime/device/buffer.h"
#include "runtime/simulation.h"

typedef struct Preparation Preparation;

typedef struct PreparedCache {
  pthread_mutex_t lock;
  Preparation *latest; // may be NULL
} PreparedCache;

// It lasts as long as the context.
PreparedCache *prepared_cache_create(Context *context);
// Runs the load part, unless it last ran on the same values of its weights: the time is then 0.
// `inputs` has `count` buffers, for each device in turn. The result lasts until the enclosing
// context_protect ends.
Prepared prepared_for(Context *context, PreparedCache *cache, const ProgramRun *run,
                      TongaBuffer *const *inputs, int count);
