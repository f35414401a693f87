#include "runtime/device/prepared.h"

// Calls on other threads may still read one that the cache has replaced.
struct Preparation {
  Context *context;
  atomic_int holders;
  int64_t *versions; // of the buffers that it was made from
  Prepared prepared;
};

typedef struct Preparing {
  const ProgramRun *run;
  TongaBuffer *const *inputs;
  int count;
  Preparation *made;
} Preparing;

static void release(void *held) {
  Preparation *preparation = held;
  if (preparation && --preparation->holders == 0)
    context_destroy(preparation->context);
}

static void empty_cache(void *cache) { release(((PreparedCache *)cache)->latest); }

PreparedCache *prepared_cache_create(Context *context) {
  PreparedCache *cache = NEW(context, PreparedCache);
  *cache = (PreparedCache){PTHREAD_MUTEX_INITIALIZER};
  context_own(context, empty_cache, cache);
  return cache;
}

static bool still_holds(const Preparation *preparation, const Preparing *wanted) {
  const Program *program = wanted->run->program;
  if (!preparation || (!preparation->prepared.has_values && load_needs_values(wanted->run)))
    return false;
  for (int i = 0; i < wanted->count; i++)
    if (program->is_weight[i % program->inputs.count] &&
        preparation->versions[i] != wanted->inputs[i]->version)
      return false;
  return true;
}

static void prepare(Context *context, void *data) {
  Preparing *self = data;
  Preparation *made = NEW(context, Preparation);
  *made = (Preparation){context, 2, NEW_ARRAY(context, int64_t, self->count),
                        simulate_load(context, self->run)};
  for (int i = 0; i < self->count; i++)
    made->versions[i] = self->inputs[i]->version;
  self->made = made;
}

Prepared prepared_for(Context *context, PreparedCache *cache, const ProgramRun *run,
                      TongaBuffer *const *inputs, int count) {
  Preparing self = {run, inputs, count};
  pthread_mutex_lock(&cache->lock);
  Preparation *found = still_holds(cache->latest, &self) ? cache->latest : NULL;
  if (found)
    found->holders++;
  pthread_mutex_unlock(&cache->lock);
  if (found) {
    context_defer(context, release, found);
    return (Prepared){found->prepared.arrays, found->prepared.has_values};
  }
  run_in_new_context(context, prepare, &self);
  pthread_mutex_lock(&cache->lock);
  release(cache->latest);
  cache->latest = self.made;
  pthread_mutex_unlock(&cache->lock);
  context_defer(context, release, self.made);
  return self.made->prepared;
}
