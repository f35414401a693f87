#include "runtime/host_link.h"

#include "runtime/binding.h"
#include "runtime/errors.h"
#include "runtime/model.h"

#include <string.h>

typedef void HostService(HostLink *link, const BirStmt *stmt, const HostArray *ins,
                         const HostArray *outs);

void print_arrays(Context *context, const Options *options, const char *prefix,
                  const HostArray *arrays, int count) {
  Text text = text_create(context);
  text_puts(&text, prefix ? prefix : "");
  for (int i = 0; i < count; i++) {
    if (text.length)
      text_puts(&text, arrays[i].shape.rank > 1 ? "\n" : " ");
    array_print(&text, &arrays[i]);
  }
  send_message(options, "print", printable(context, text.data));
}

static const TongaArray *exported(Context *context, const HostArray *arrays, int count) {
  return export_arrays(context, &(HostArrays){(HostArray *)arrays, count});
}

static int64_t argument(const BirStmt *stmt, int index) {
  const CallAttributes *call = &stmt->instruction.isa.attributes.call;
  return index < call->argument_count ? scalar_to_int(call->arguments[index]) : 0;
}

// Without its function, a callback that gives nothing is most likely a print.
static void call_back(HostLink *link, const BirStmt *stmt, const HostArray *ins,
                      const HostArray *outs) {
  Context *context = link->context;
  const Options *options = link->options;
  const IsaInstruction *isa = &stmt->instruction.isa;
  long long index = argument(stmt, 0);
  if (!options->on_callback && isa->out_count)
    fail(context, stmt->location, NCC_HOST_FAILED,
         "this needs the results of a Python callback, which a saved model does not hold; run the "
         "function with tonga.jit or JAX_PLATFORMS=tonga");
  if (!options->on_callback) {
    print_arrays(context, options, context_format(context, "callback %lld:", index), ins,
                 isa->in_count);
    return;
  }
  const char *error = options->on_callback(options->callback_data, index, argument(stmt, 1),
                                           exported(context, ins, isa->in_count), isa->in_count,
                                           exported(context, outs, isa->out_count), isa->out_count);
  if (error)
    fail(context, stmt->location, NCC_HOST_FAILED, "the callback failed: %s", error);
  for (int i = 0; i < isa->out_count; i++)
    array_copy_bools(&outs[i], outs[i].data);
}

static void feed_in(HostLink *link, const BirStmt *stmt, const HostArray *ins,
                    const HostArray *outs) {
  (void)ins;
  Context *context = link->context;
  for (int i = 0; !link->taken && i < link->options->infeed.count; i++)
    tensor_file_read(context, link->options->infeed.items[i], &link->infeed);
  for (int i = 0; i < stmt->instruction.isa.out_count; i++) {
    if (link->taken == link->infeed.count)
      fail(context, stmt->location, NCC_HOST_FAILED,
           "the infeed has run out after %d arrays, and %s is next; give more with --infeed",
           link->taken, array_type_text(context, &outs[i]));
    const char *label = context_format(context, "array %d of the infeed", link->taken);
    HostArray array =
        coerce_array(context, &link->infeed.items[link->taken++], &outs[i], label, false);
    check_array(context, &array, &outs[i], label);
    if (host_array_bytes(&array))
      memcpy(outs[i].data, array.data, host_array_bytes(&array));
  }
}

static void feed_out(HostLink *link, const BirStmt *stmt, const HostArray *ins,
                     const HostArray *outs) {
  (void)outs;
  Context *context = link->context;
  int count = stmt->instruction.isa.in_count;
  if (!link->options->outfeed)
    print_arrays(context, link->options, "outfeed:", ins, count);
  for (int i = 0; link->options->outfeed && i < count; i++) {
    HostArray copy = array_convert(context, &ins[i], ins[i].dtype);
    copy.name = context_format(context, "arr_%d", link->outfeed.count);
    PUSH(context, link->outfeed, copy);
  }
}

static HostService *service_of(const BirStmt *stmt) {
  static const struct {
    const char *target;
    HostService *serve;
  } services[] = {
      {"tonga.callback", call_back}, {"tonga.infeed", feed_in}, {"tonga.outfeed", feed_out}};
  const char *target = stmt->instruction.isa.attributes.call.name;
  for (int i = 0; target && i < COUNT_OF(services); i++)
    if (!strcmp(target, services[i].target))
      return services[i].serve;
  return NULL;
}

bool is_host_call(const BirStmt *stmt) { return service_of(stmt); }

void host_link_call(HostLink *link, const BirStmt *stmt, const HostArray *ins,
                    const HostArray *outs) {
  HostService *serve = service_of(stmt);
  link->was_called = true;
  if (serve)
    serve(link, stmt, ins, outs);
}
