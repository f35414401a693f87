// One invocation's memory pool, diagnostics and protected exit.
//
// Everything is allocated from the Context and freed with it. An error unwinds to the nearest
// context_protect, so callers never check results. A Context belongs to one thread at a time.
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Context Context;

// Where something came from. Any string may be NULL and any number 0. Immutable once shared.
typedef struct Location {
  const char *file; // the file that Tonga read, with a 1-based position in it
  int line, column;
  const char *op_name;     // the source op, such as "dot_general.3"
  const char *source_file; // the user's own program, where the model records it
  int source_line;
  const struct Location *parent; // the enclosing composite
  const char *module;            // the part of the user's model, such as "layers.0.attention"
  bool is_backward;              // it computes a gradient
} Location;

typedef struct Diagnostic {
  const char *code; // such as "NCC_EUOC002"
  const char *message;
  Location location;
} Diagnostic;

#define NCC_OUT_OF_HOST_MEMORY "NCC_ESYS001"
#define OUT_OF_MEMORY_MESSAGE "this computer is out of memory"
#define NCC_INTERNAL "NCC_IINT001"

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

// Returns NULL when memory is short.
Context *context_create(void);
void context_destroy(Context *context);

// Runs body; returns false if it failed, leaving the cause in context_error. Calls nest.
// Whatever the caller has set, the body and the threads that it starts round to nearest, keep
// subnormals and never trap.
bool context_protect(Context *context, void (*body)(Context *, void *), void *data);
// Calls release(resource) when the innermost context_protect ends either way, latest first.
void context_defer(Context *context, void (*release)(void *), void *resource);
// Calls release(resource) when the context is destroyed.
void context_own(Context *context, void (*release)(void *), void *resource);
// context_destroy, as a `release`.
void context_release(void *context);

// `where` may be NULL.
_Noreturn void fail(Context *context, const Location *where, const char *code, const char *format,
                    ...) PRINTF_LIKE(4);
// Passes on the error that an inner context_protect caught.
_Noreturn void fail_again(Context *context);
void warn(Context *context, const Location *where, const char *code, const char *format, ...)
    PRINTF_LIKE(4);

const Diagnostic *context_error(const Context *context);
const Diagnostic *context_warnings(const Context *context, int *count);

// Zeroed memory, aligned for any type.
void *context_alloc(Context *context, size_t count, size_t size) __attribute__((returns_nonnull));
void *context_copy(Context *context, const void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
char *context_strdup(Context *context, const char *text);
char *context_strndup(Context *context, const char *text, size_t length);
char *context_format(Context *context, const char *format, ...) PRINTF_LIKE(2);
char *context_vformat(Context *context, const char *format, va_list arguments);

// A point in a pool's life. Going back to it frees all that it has allocated or come to own since,
// so nothing older may have come to point there, as a vector does when it grows.
typedef struct PoolMark {
  const void *newest_chunk, *open_chunk, *newest_owned;
  char *free_space;
} PoolMark;
PoolMark context_mark(const Context *context);
void context_rewind(Context *context, PoolMark mark);
// Makes a pool as good as new, but keeps some of its pages.
void context_clear(Context *context);
// A second pool, to rewind while the first goes on. It fails as `context`, and ends with it.
Context *context_scratch(Context *context);

// Counts memory from elsewhere with the pool's own, and fails once they pass what the computer has.
// The kernel would grant more, and then kill the process for using it.
void context_reserve(Context *context, int64_t bytes);
// Until the innermost context_protect ends, a second thread maps a large pool's next pages.
void context_map_ahead(Context *context);
// Makes every allocation after the next `count` fail, to test the error paths.
void context_limit_allocations(Context *context, int64_t count);

#define NEW(context, Type) ((Type *)context_alloc(context, 1, sizeof(Type)))
#define NEW_ARRAY(context, Type, count) ((Type *)context_alloc(context, count, sizeof(Type)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// A growable array in the pool; all zeros is an empty one.
#define VECTOR(Type)                                                                               \
  struct {                                                                                         \
    Type *items;                                                                                   \
    int count, capacity;                                                                           \
  }
// Returns the items, moved if there was no room for `wanted` of them.
void *vector_reserve(Context *context, void *items, int count, int *capacity, int64_t wanted,
                     size_t size) __attribute__((returns_nonnull));
#define RESERVE(context, vector, wanted)                                                           \
  ((vector).items = vector_reserve(context, (vector).items, (vector).count, &(vector).capacity,    \
                                   wanted, sizeof(__typeof__(*(vector).items))))
// The item is evaluated first, so computing it may itself push onto the vector.
#define PUSH(context, vector, ...)                                                                 \
  do {                                                                                             \
    __typeof__(*(vector).items) pushed_ = __VA_ARGS__;                                             \
    if ((vector).count >= (vector).capacity)                                                       \
      RESERVE(context, vector, (vector).count + INT64_C(1));                                       \
    (vector).items[(vector).count++] = pushed_;                                                    \
  } while (0)
// `item` points at each element in turn.
#define FOR_EACH(item, vector)                                                                     \
  for (__typeof__((vector).items + 0) item = (vector).items;                                       \
       (vector).count && item < (vector).items + (vector).count; item++)
