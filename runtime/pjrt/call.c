#include "runtime/pjrt/call.h"

#include "runtime/errors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct PjrtError {
  const PjrtErrorMethods *methods;
  PjrtStatus status;
  const char *text;
  bool is_static;
};

const char READY_EVENT = 0;

static void destroy_error(PjrtError *error) {
  if (!error || error->is_static)
    return;
  free((char *)error->text);
  free(error);
}

static void error_message(const PjrtError *error, const char **text, size_t *length) {
  *text = error->text;
  *length = strlen(error->text);
}

static PjrtStatus error_status(const PjrtError *error) { return error->status; }

static void visit_no_payloads(const PjrtError *error, PjrtFunction *visit, void *data) {
  (void)error, (void)visit, (void)data;
}

static const PjrtErrorMethods METHODS = {sizeof METHODS,   sizeof(void *), NULL,
                                         destroy_error,    error_message,  error_status,
                                         visit_no_payloads};
static PjrtError no_memory = {&METHODS, STATUS_RESOURCE_EXHAUSTED,
                              "tonga: error " NCC_OUT_OF_HOST_MEMORY ": " OUT_OF_MEMORY_MESSAGE,
                              true};
static PjrtError no_function = {&METHODS, STATUS_UNIMPLEMENTED,
                                "Tonga's devices do not have this part of PJRT", true};

static PjrtStatus status_of(const char *code) {
  static const struct {
    const char *prefix;
    PjrtStatus status;
  } KINDS[] = {{"NCC_EOOM", STATUS_RESOURCE_EXHAUSTED},
               {NCC_OUT_OF_HOST_MEMORY, STATUS_RESOURCE_EXHAUSTED},
               {"NCC_EUOC", STATUS_UNIMPLEMENTED},
               {"NCC_ESPP", STATUS_UNIMPLEMENTED},
               {"NCC_EMOD", STATUS_UNIMPLEMENTED},
               {NCC_CANCELLED, STATUS_CANCELLED},
               {"NCC_I", STATUS_INTERNAL}};
  for (int i = 0; i < COUNT_OF(KINDS); i++)
    if (!strncmp(code, KINDS[i].prefix, strlen(KINDS[i].prefix)))
      return KINDS[i].status;
  return STATUS_INVALID_ARGUMENT;
}

// A message from pjrt_check is a whole diagnostic already.
static PjrtError *error_from(const Diagnostic *cause) {
  char *text = NULL;
  int length = strstr(cause->message, cause->code)
                   ? asprintf(&text, "%s", cause->message)
                   : asprintf(&text, "tonga: error %s: %s", cause->code, cause->message);
  if (length < 0)
    return &no_memory;
  PjrtError *error = malloc(sizeof *error);
  if (!error) {
    free(text);
    return &no_memory;
  }
  *error = (PjrtError){&METHODS, status_of(cause->code), text};
  return error;
}

static PjrtError *run(void (*body)(Context *, void *), void *args, bool keeps_context) {
  Context *context = context_create();
  if (!context)
    return &no_memory;
  PjrtError *error =
      context_protect(context, body, args) ? NULL : error_from(context_error(context));
  if (error || !keeps_context)
    context_destroy(context);
  return error;
}

PjrtError *pjrt_invoke(void (*body)(Context *, void *), void *args) {
  return run(body, args, false);
}

PjrtError *pjrt_construct(void (*body)(Context *, void *), void *args) {
  return run(body, args, true);
}

static void release_error(void *error) { tonga_error_destroy(error); }

void pjrt_check(Context *context, TongaError *error) {
  if (!error)
    return;
  context_own(context, release_error, error);
  fail(context, NULL, tonga_error_code(error), "%s", tonga_error_text(error));
}

PjrtError *pjrt_unimplemented(void *args) {
  (void)args;
  return &no_function;
}

PjrtError *pjrt_do_nothing(void *args) {
  (void)args;
  return NULL;
}

PjrtError *answer_list(PjrtListArgs *args, const void *items, size_t count) {
  args->items = items;
  args->count = count;
  return NULL;
}

PjrtError *answer_text(PjrtListArgs *args, const char *text) {
  return answer_list(args, text, strlen(text));
}

static void keep(void *owner) { (void)owner; }

PjrtError *answer_lent(PjrtLentArgs *args, const void *items, size_t count) {
  *args = (PjrtLentArgs){args->header, args->handle, items, count, NULL, keep};
  return NULL;
}

PjrtNamedValue named_value(const char *name, PjrtValueKind kind, size_t count) {
  return (PjrtNamedValue){{sizeof(PjrtNamedValue)}, name, strlen(name), kind, .count = count};
}

static void on_destroy(PjrtHandleArgs *args) { destroy_error(args->handle); }

static void on_message(PjrtListArgs *args) {
  answer_text(args, ((const PjrtError *)args->handle)->text);
}

static PjrtError *on_status(PjrtValueArgs *args) {
  args->number = (int)error_status(args->handle);
  return NULL;
}

static PjrtError *is_ready(PjrtValueArgs *args) {
  args->flag = true;
  return NULL;
}

static PjrtError *on_ready(PjrtOnReadyArgs *args) {
  args->callback(NULL, args->data);
  return NULL;
}

const PjrtEntry CALL_ENTRIES[] = {
    ENTRY(SLOT_ERROR_DESTROY, on_destroy),      ENTRY(SLOT_ERROR_MESSAGE, on_message),
    ENTRY(SLOT_ERROR_STATUS, on_status),        ENTRY(SLOT_ERROR_PAYLOADS, pjrt_do_nothing),
    ENTRY(SLOT_EVENT_DESTROY, pjrt_do_nothing), ENTRY(SLOT_EVENT_IS_READY, is_ready),
    ENTRY(SLOT_EVENT_ERROR, pjrt_do_nothing),   ENTRY(SLOT_EVENT_AWAIT, pjrt_do_nothing),
    ENTRY(SLOT_EVENT_ON_READY, on_ready),       {0},
};
