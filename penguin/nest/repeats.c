#include "penguin/nest/repeats.h"

#include <math.h>

#include "penguin/nest/likeness.h"
#include "penguin/nest/plan.h"
#include "support/cost.h"

enum {
  LEAST_PERIODS = 3,
  LONGEST_PERIOD = 2048, // statements
  MOST_TRIED_PERIODS = 32,
  CUT_DELAYS = 4 // as for a branch: the nests at a cut are planned with no regard for each other
};

// The share of a stretch's time that its cuts may cost, and that of a transfer's which counts:
// most tensors would have been spilled anyway, or move behind other work.
static const double MOST_LOSS = 0.005, EXPOSED_SHARE = 0.25;

// Of a statement of the body.
typedef struct Summary {
  Places places;
  int form;
  int next_alike; // the position of the next of that form, or 0
} Summary;

typedef struct Finder {
  Context *context;
  const CompileOptions *options;
  const Block *body;
  Summary *summaries;
  Interval *lives;  // by Tensor.id: the first and last positions that have it
  int *last_writes; // likewise, the last that writes it
  Form form;
  Repeats firsts, found; // the former by form
} Finder;

// The statements [start, end), whose forms come again after each `period`.
typedef struct Cycle {
  int start, end, period;
} Cycle;

static void summarise(Finder *self) {
  int count = self->body->count;
  int *latest = NEW_ARRAY(self->context, int, count); // by form
  for (int at = count - 1; at >= 0; at--) {
    Summary *summary = &self->summaries[at];
    add_places(self->context, &summary->places, self->body->items[at]);
    form_add_statement(&self->form, self->body->items[at], &summary->places);
    summary->form = form_finish(&self->form);
    summary->next_alike = latest[summary->form];
    latest[summary->form] = at;
    FOR_EACH (tensor, summary->places.tensors) {
      Interval *life = &self->lives[(*tensor->place)->id];
      *life = (Interval){at, life->high ? life->high : at};
      int *last_write = &self->last_writes[(*tensor->place)->id];
      *last_write = tensor->is_write && !*last_write ? at : *last_write;
    }
  }
}

// Empty if there is none with enough periods.
static Cycle longest_cycle(const Finder *self, int start) {
  const Summary *summaries = self->summaries;
  Cycle best = {start, start};
  int next = summaries[start].next_alike;
  for (int i = 0; i < MOST_TRIED_PERIODS && next && next - start <= LONGEST_PERIOD; i++) {
    Cycle cycle = {start, next, next - start};
    while (cycle.end < self->body->count &&
           summaries[cycle.end].form == summaries[cycle.end - cycle.period].form)
      cycle.end++;
    if (cycle.end > best.end && cycle.end - start >= LEAST_PERIODS * cycle.period)
      best = cycle;
    next = summaries[next].next_alike;
  }
  return best;
}

static bool is_local(const Finder *self, const Tensor *tensor, int start, int end) {
  Interval life = self->lives[tensor->id];
  return tensor->kind == TENSOR_INTERNAL && life.low >= start && life.high < end;
}

// A tensor that crosses a cut can neither stay in SBUF nor become one with its copy.
static bool loses_by_crossing(const Target *target, const Tensor *tensor, const Stmt *user) {
  bool may_be_copied = user->kind != STMT_NEST || nest_copied_tensor(user->nest);
  bool may_stay = tensor_bytes(tensor) <= target->sbuf_partition_bytes * PARTITIONS / 2;
  return tensor->kind == TENSOR_INTERNAL && (may_be_copied || may_stay);
}

// What an earlier stretch could already read, such as a mask, is loaded before it is needed.
static bool is_awaited(const Finder *self, const Tensor *tensor, int start, int end) {
  return self->last_writes[tensor->id] >= start - (end - start);
}

static double loss_ns(const Finder *self, int start, int end) {
  const Target *target = self->options->target;
  double ns = CUT_DELAYS * dma_delay_ns(target);
  for (int at = start; at < end; at++) {
    FOR_EACH (each, self->summaries[at].places.tensors) {
      const Tensor *tensor = *each->place;
      if (!is_local(self, tensor, start, end) &&
          loses_by_crossing(target, tensor, self->body->items[at]))
        ns += EXPOSED_SHARE * dma_stream_ns(target, (double)tensor_bytes(tensor)) +
              is_awaited(self, tensor, start, end) * dma_delay_ns(target);
    }
  }
  return ns;
}

// Of the nests outside control flow.
static double least_ns(const Finder *self, int start, int end) {
  double ns = 0;
  for (int at = start; at < end; at++)
    if (self->body->items[at]->kind == STMT_NEST)
      ns += nest_price(self->context, self->body->items[at]->nest, self->options);
  return ns;
}

// The best start in the cycle's first period. Its ends are unlike the rest, so the second decides.
static int choose_cut(const Finder *self, Cycle cycle) {
  int best = cycle.start;
  double least = INFINITY;
  for (int at = cycle.start; at < cycle.start + cycle.period; at++) {
    double ns = loss_ns(self, at + cycle.period, at + 2 * cycle.period);
    best = ns < least ? at : best;
    least = fmin(least, ns);
  }
  return best;
}

static void add_statement(Finder *self, Repeat *repeat, const Summary *summary, int start) {
  form_add(&self->form, summary->form);
  FOR_EACH (location, summary->places.locations)
    PUSH(self->context, repeat->locations, **location);
  FOR_EACH (place, summary->places.tensors) {
    Tensor *tensor = *place->place;
    int number = form_add_tensor(&self->form, tensor->id);
    if (number == repeat->tensors.count)
      PUSH(self->context, repeat->tensors,
           (RepeatTensor){tensor, is_local(self, tensor, start, start + repeat->body.count)});
    RepeatTensor *known = &repeat->tensors.items[number];
    *(place->is_write ? &known->is_written : &known->is_read) = true;
    form_add(&self->form, known->is_local);
  }
}

static void add_repeat(Finder *self, int start, int length) {
  Repeat *repeat = NEW(self->context, Repeat);
  repeat->body = (Block){self->body->items + start, length};
  for (int at = start; at < start + length; at++)
    add_statement(self, repeat, &self->summaries[at], start);
  int form = form_finish(&self->form);
  if (form == self->firsts.count)
    PUSH(self->context, self->firsts, repeat);
  repeat->first = self->firsts.items[form];
  repeat->first->comes_again = repeat->first != repeat;
  PUSH(self->context, self->found, repeat);
}

// A stretch takes as many periods as make up for its cuts.
static void divide_cycle(Finder *self, Cycle cycle) {
  double ns = least_ns(self, cycle.start, cycle.start + cycle.period);
  int cut = choose_cut(self, cycle);
  for (int length = cycle.period; cut + 2 * length <= cycle.end; length *= 2, ns *= 2) {
    if (loss_ns(self, cut + length, cut + 2 * length) > MOST_LOSS * ns)
      continue;
    for (; cut + length <= cycle.end; cut += length)
      add_repeat(self, cut, length);
  }
}

Repeats find_repeats(Context *context, const Function *function, const CompileOptions *options) {
  Repeats repeats = {0};
  const Block *body = &function->body;
  if (body->count < LEAST_PERIODS || function->orders.count || function->dep_edges.count)
    return repeats;
  Finder self = {context,
                 options,
                 body,
                 NEW_ARRAY(context, Summary, body->count),
                 NEW_ARRAY(context, Interval, function->tensors.count),
                 NEW_ARRAY(context, int, function->tensors.count),
                 form_create(context, function->axis_count, function->tensors.count)};
  summarise(&self);
  self.form.known = (Interner){0}; // the forms of stretches count from 0 too
  for (int at = 0; at < body->count;) {
    Cycle cycle = longest_cycle(&self, at);
    if (cycle.period)
      divide_cycle(&self, cycle);
    at = cycle.period ? cycle.end : at + 1;
  }
  FOR_EACH (repeat, self.found)
    if ((*repeat)->first->comes_again)
      PUSH(context, repeats, *repeat);
  return repeats;
}
