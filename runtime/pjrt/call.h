// What the plugin's functions share: errors, a protected call, and their entries in the table.
#pragma once

#include "runtime/pjrt/abi.h"
#include "runtime/tonga.h"
#include "support/context.h"

// A list of these ends with one that has no function.
typedef struct PjrtEntry {
  PjrtSlot slot;
  PjrtFunction *function;
} PjrtEntry;

#define ENTRY(slot, function)                                                                      \
  { slot, (PjrtFunction *)(function) }

// For errors and events.
extern const PjrtEntry CALL_ENTRIES[];
// All work is done before its call returns, so this serves as every event.
extern const char READY_EVENT;

// Runs `body` on the arguments, in a context that is then destroyed.
PjrtError *pjrt_invoke(void (*body)(Context *, void *), void *args);
// The same, but if it succeeds the context stays, for the handle that lives there.
PjrtError *pjrt_construct(void (*body)(Context *, void *), void *args);
// Fails with the error, if there is one, and destroys it.
void pjrt_check(Context *context, TongaError *error);

PjrtError *pjrt_unimplemented(void *args);
PjrtError *pjrt_do_nothing(void *args);
PjrtError *answer_list(PjrtListArgs *args, const void *items, size_t count);
PjrtError *answer_text(PjrtListArgs *args, const char *text);
// Lends what outlives the loan anyway.
PjrtError *answer_lent(PjrtLentArgs *args, const void *items, size_t count);
// With its value still to be set.
PjrtNamedValue named_value(const char *name, PjrtValueKind kind, size_t count);
