#include "support/context.h"

#include <fenv.h>
#include <limits.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/host_memory.h"
#include "support/numeric.h"
#include "support/pages.h"

// Under AddressSanitizer each allocation is its own chunk, so that overruns are seen.
#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 8 };
#else
enum { CHUNK_BYTES = 1 << 18 };
#endif

// A pool that has filled a few huge pages goes on in chunks that are mostly made of them.
enum { EARLY_BYTES = 2 * HUGE_PAGE, LATE_CHUNK_BYTES = 16 * HUGE_PAGE };

enum { DIAGNOSTIC_BYTES = 1 << 20 }; // enough to print a refusal
// Asking the host reads several files, so a pool does it only once it is larger than this.
enum { UNCHECKED_BYTES = 1 << 23 };

typedef struct Chunk {
  struct Chunk *next;
  size_t bytes;
  max_align_t data[];
} Chunk;

typedef struct Cleanup {
  struct Cleanup *next;
  void (*release)(void *);
  void *resource;
} Cleanup;

struct Context {
  Chunk *chunks, *open_chunk; // the latter has the free space
  char *free_space;
  size_t free_bytes, chunk_bytes; // chunks double up to their full size, since many pools are tiny
  size_t filled_bytes;            // of those chunks
  int64_t allocations_left, bytes_left;
  bool has_asked_host;
  bool maps_ahead;
  PageMapper *mapper; // of the chunk with the free space
  jmp_buf *exit;
  Context *parent; // whose exit a scratch pool takes
  Cleanup *deferred, *owned;
  Diagnostic error;
  VECTOR(Diagnostic) warnings;
};

Context *context_create(void) {
  Context *context = calloc(1, sizeof *context);
  if (context) {
    context->allocations_left = INT64_MAX;
    context->bytes_left = UNCHECKED_BYTES;
  }
  return context;
}

static void run_cleanups(Cleanup **list, const Cleanup *stop) {
  while (*list != stop) {
    Cleanup *cleanup = *list;
    *list = cleanup->next;
    cleanup->release(cleanup->resource);
    free(cleanup);
  }
}

void context_destroy(Context *context) {
  if (!context)
    return;
  run_cleanups(&context->deferred, NULL);
  run_cleanups(&context->owned, NULL);
  while (context->chunks) {
    Chunk *chunk = context->chunks;
    context->chunks = chunk->next;
    free(chunk);
  }
  free(context);
}

void context_release(void *context) { context_destroy(context); }

bool context_protect(Context *context, void (*body)(Context *, void *), void *data) {
  jmp_buf exit;
  jmp_buf *outer_exit = context->exit;
  const Cleanup *outer_deferred = context->deferred;
  volatile bool succeeded = false;
  fenv_t callers_environment;
  fegetenv(&callers_environment);
  fesetenv(FE_DFL_ENV);
  context->exit = &exit;
  if (!setjmp(exit)) {
    body(context, data);
    succeeded = true;
  }
  context->exit = outer_exit;
  run_cleanups(&context->deferred, outer_deferred);
  fesetenv(&callers_environment);
  return succeeded;
}

void fail_again(Context *context) {
  for (; !context->exit && context->parent; context = context->parent)
    context->parent->error = context->error;
  if (!context->exit)
    abort(); // every entry point is protected, so this is a fault in the caller
  longjmp(*context->exit, 1);
}

static _Noreturn void fail_out_of_memory(Context *context) {
  context->error = (Diagnostic){NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE};
  fail_again(context);
}

static void add_cleanup(Context *context, Cleanup **list, void (*release)(void *), void *resource) {
  Cleanup *cleanup = malloc(sizeof *cleanup);
  if (!cleanup) {
    release(resource);
    fail_out_of_memory(context);
  }
  *cleanup = (Cleanup){*list, release, resource};
  *list = cleanup;
}

void context_defer(Context *context, void (*release)(void *), void *resource) {
  add_cleanup(context, &context->deferred, release, resource);
}

void context_own(Context *context, void (*release)(void *), void *resource) {
  add_cleanup(context, &context->owned, release, resource);
}

void fail(Context *context, const Location *where, const char *code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = context_vformat(context, format, arguments);
  va_end(arguments);
  context->error = (Diagnostic){code, message, where ? *where : (Location){0}};
  fail_again(context);
}

void warn(Context *context, const Location *where, const char *code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = context_vformat(context, format, arguments);
  va_end(arguments);
  PUSH(context, context->warnings, (Diagnostic){code, message, where ? *where : (Location){0}});
}

const Diagnostic *context_error(const Context *context) { return &context->error; }

const Diagnostic *context_warnings(const Context *context, int *count) {
  *count = context->warnings.count;
  return context->warnings.items;
}

void context_reserve(Context *context, int64_t bytes) {
  if (bytes > context->bytes_left && !context->has_asked_host) {
    context->has_asked_host = true;
    context->bytes_left = host_memory_available();
  }
  if (bytes > context->bytes_left) {
    context->error = (Diagnostic){
        NCC_OUT_OF_HOST_MEMORY, "this needs more memory than the computer or its container has; "
                                "use a smaller model, or `estimate`, which needs none for tensors"};
    context->bytes_left += DIAGNOSTIC_BYTES;
    fail_again(context);
  }
  context->bytes_left -= bytes;
}

static Chunk *add_chunk(Context *context, size_t bytes) {
  context_reserve(context, (int64_t)bytes);
  Chunk *chunk = calloc(1, sizeof *chunk + bytes);
  if (!chunk)
    fail_out_of_memory(context);
  prefer_huge_pages(chunk->data, (int64_t)bytes);
  chunk->next = context->chunks;
  chunk->bytes = bytes;
  return context->chunks = chunk;
}

static void stop_mapping(void *data) {
  Context *context = data;
  page_mapper_stop(context->mapper);
  context->mapper = NULL;
  context->maps_ahead = false;
}

void context_map_ahead(Context *context) {
  context_defer(context, stop_mapping, context);
  context->maps_ahead = true;
}

static void renew_free_space(Context *context) {
  context->filled_bytes += context->chunk_bytes;
  if (context->filled_bytes >= EARLY_BYTES)
    context->chunk_bytes = LATE_CHUNK_BYTES;
  else if (context->chunk_bytes < CHUNK_BYTES)
    context->chunk_bytes = context->chunk_bytes ? 2 * context->chunk_bytes : CHUNK_BYTES / 8;
  context->open_chunk = add_chunk(context, context->chunk_bytes);
  context->free_space = (char *)context->open_chunk->data;
  context->free_bytes = context->chunk_bytes;
  // Not the first late chunk, of which little may ever be used.
  if (context->maps_ahead && context->filled_bytes >= LATE_CHUNK_BYTES) {
    page_mapper_stop(context->mapper);
    context->mapper = page_mapper_start(context->free_space, LATE_CHUNK_BYTES);
  }
}

void *context_alloc(Context *context, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2 ||
      context->allocations_left-- <= 0)
    fail_out_of_memory(context);
  if (bytes + 1 >= CHUNK_BYTES / 8 && bytes + 1 >= context->chunk_bytes / 4)
    return add_chunk(context, bytes)->data;
  bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  if (bytes >= context->free_bytes)
    renew_free_space(context);
  void *memory = context->free_space;
  context->free_space += bytes;
  context->free_bytes -= bytes;
  return memory;
}

PoolMark context_mark(const Context *context) {
  return (PoolMark){context->chunks, context->open_chunk, context->owned, context->free_space};
}

// The open chunk stays, so a pool that is rewound again and again soon needs no others.
void context_rewind(Context *context, PoolMark mark) {
  run_cleanups(&context->owned, mark.newest_owned);
  for (Chunk **link = &context->chunks; *link != mark.newest_chunk;) {
    Chunk *chunk = *link;
    if (chunk == context->open_chunk) {
      link = &chunk->next;
      continue;
    }
    *link = chunk->next;
    context->bytes_left += (int64_t)chunk->bytes;
    free(chunk);
  }
  if (!context->open_chunk)
    return;
  char *start =
      context->open_chunk == mark.open_chunk ? mark.free_space : (char *)context->open_chunk->data;
  context->free_bytes += context->free_space - start;
  context->free_space = memset(start, 0, context->free_space - start);
}

void context_clear(Context *context) {
  context_rewind(context, (PoolMark){0});
  context->warnings = (__typeof__(context->warnings)){0};
}

Context *context_scratch(Context *context) {
  Context *scratch = context_create();
  if (!scratch)
    fail_out_of_memory(context);
  context_own(context, context_release, scratch);
  scratch->parent = context;
  return scratch;
}

void *context_copy(Context *context, const void *items, size_t count, size_t size) {
  void *copy = context_alloc(context, count, size);
  return count ? memcpy(copy, items, count * size) : copy;
}

char *context_strndup(Context *context, const char *text, size_t length) {
  char *copy = context_alloc(context, length + 1, 1);
  return length ? memcpy(copy, text, length) : copy;
}

char *context_strdup(Context *context, const char *text) {
  return context_strndup(context, text, strlen(text));
}

char *context_vformat(Context *context, const char *format, va_list arguments) {
  char draft[256];
  va_list measured;
  va_copy(measured, arguments);
  size_t size = (size_t)vsnprintf(draft, sizeof draft, format, measured) + 1;
  va_end(measured);
  if (size <= sizeof draft)
    return context_copy(context, draft, size, 1);
  char *text = context_alloc(context, size, 1);
  vsnprintf(text, size, format, arguments);
  return text;
}

char *context_format(Context *context, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = context_vformat(context, format, arguments);
  va_end(arguments);
  return text;
}

void context_limit_allocations(Context *context, int64_t count) {
  context->allocations_left = count;
}

void *vector_reserve(Context *context, void *items, int count, int *capacity, int64_t wanted,
                     size_t size) {
  enum { FIRST_CAPACITY = 4 };
  if (items && wanted <= *capacity)
    return items;
  if (wanted > INT_MAX / 2)
    fail_out_of_memory(context);
  int grown = (int)max64(wanted, max64(FIRST_CAPACITY, 2 * (int64_t)count));
  void *copy = context_alloc(context, grown, size);
  *capacity = grown;
  return items ? memcpy(copy, items, count * size) : copy;
}
