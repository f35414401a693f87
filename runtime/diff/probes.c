#include "runtime/diff/probes.h"

#include "penguin/simplify/rewriter.h"
#include "runtime/report/compare.h"

#include <stdlib.h>
#include <string.h>

static const char PREFIX[] = "probe ";

typedef struct Prober {
  Context *context;
  Function *function;
  const CompileOptions *options;
  Probes probes;
  // By tensor id.
  int *probe_of; // plus one
  const Stmt **moves;
  int *visits; // the last search that reached it
  int search_count;
} Prober;

// A reduction's or a sort's regions work on scalars, and are part of that op.
static bool is_control_flow(const TensorOp *op) {
  return op->kind == OP_WHILE || op->kind == OP_CASE || op->kind == OP_IF;
}

static bool holds_infinity(const Tensor *tensor) {
  HostArray array = {NULL, tensor->dtype, tensor->shape, (void *)tensor->data};
  if (tensor->kind == TENSOR_SPLAT)
    array = (HostArray){NULL, tensor->dtype, .data = (void *)&tensor->value.bits};
  return (tensor->kind == TENSOR_SPLAT || tensor->kind == TENSOR_CONSTANT) && array.data &&
         find_non_finite(&array).counts[NON_FINITE_INFINITY];
}

static void trace_back(Prober *self, const Tensor *tensor, Probe *reader) {
  if (self->visits[tensor->id] == self->search_count)
    return;
  self->visits[tensor->id] = self->search_count;
  int probe = self->probe_of[tensor->id] - 1;
  if (probe >= 0 && probe < self->probes.count) {
    PUSH(self->context, reader->operands, probe);
    self->probes.items[probe].last_use = self->probes.count;
  } else if (self->moves[tensor->id]) {
    FOR_EACH (src, self->moves[tensor->id]->op.srcs)
      trace_back(self, *src, reader);
  } else if (tensor->kind == TENSOR_INPUT) {
    for (int i = 0; i < self->function->inputs.count; i++)
      if (self->function->inputs.items[i] == tensor)
        PUSH(self->context, reader->inputs, i);
  } else {
    reader->reads_written_infinity |= holds_infinity(tensor);
  }
}

static Probe reader_of(Prober *self, const Tensors *tensors) {
  Probe reader = {0};
  self->search_count++;
  FOR_EACH (tensor, *tensors)
    trace_back(self, *tensor, &reader);
  return reader;
}

static void list_results(Prober *self, const Tensors *results, Probe probe) {
  FOR_EACH (result, *results) {
    if (!tensor_elements(*result))
      continue;
    PUSH(self->context, self->probes, probe);
    self->probe_of[(*result)->id] = self->probes.count;
  }
}

static void list_block(Prober *self, const Block *block, bool is_in_loop) {
  FOR_EACH (item, *block) {
    const TensorOp *op = &(*item)->op;
    if (op_only_moves(op->kind) || op->kind == OP_IOTA) {
      self->moves[op->dsts.items[0]->id] = *item;
      continue;
    }
    Probe probe = reader_of(self, &op->srcs);
    probe.location = (*item)->location;
    probe.is_relayed = is_control_flow(op);
    probe.coarsest = auto_cast_of(self->context, *item, self->options);
    FOR_EACH (dst, op->dsts)
      probe.coarsest = coarser_float(probe.coarsest, (*dst)->dtype);
    for (int i = 0; i < op->regions.count && probe.is_relayed; i++) {
      const Region *region = op->regions.items[i];
      probe.is_in_loop = is_in_loop || op->kind == OP_WHILE;
      list_results(self, &region->parameters, probe);
      list_block(self, &region->body, probe.is_in_loop);
      reader_of(self, &region->results);
    }
    probe.is_in_loop = is_in_loop;
    list_results(self, &op->dsts, probe);
  }
}

static bool is_selected(const Prober *self, int probe, int selection) {
  return selection == ALL_PROBES || probe == selection ||
         (probe < selection && self->probes.items[probe].last_use > selection);
}

static void print_results(const Prober *self, Block *block, const Tensors *results, int selection) {
  FOR_EACH (result, *results) {
    int probe = self->probe_of[(*result)->id] - 1;
    if (probe < 0 || !is_selected(self, probe, selection))
      continue;
    Builder b = {self->context, self->function, block, self->probes.items[probe].location};
    const char *prefix = context_format(self->context, "%s%d", PREFIX, probe);
    build_stmt(&b, OP_DEVICE_PRINT, TENSORS(*result), KEYWORDS(keyword_string("prefix", prefix)));
  }
}

static void probe_block(const Prober *self, Block *block, const Tensors *parameters,
                        int selection) {
  Block probed = {0};
  print_results(self, &probed, parameters, selection);
  FOR_EACH (item, *block) {
    TensorOp *op = &(*item)->op;
    if (op->kind == OP_DEVICE_PRINT) // so that it cannot pass for a probe
      ((Attribute *)attribute_find(&op->attributes, "prefix"))->string = "";
    for (int i = 0; i < op->regions.count && is_control_flow(op); i++)
      probe_block(self, &op->regions.items[i]->body, &op->regions.items[i]->parameters, selection);
    PUSH(self->context, probed, *item);
    print_results(self, &probed, &op->dsts, selection);
  }
  *block = probed;
}

Probes add_probes(Context *context, Function *function, const CompileOptions *options,
                  int selection) {
  if (function->level != LEVEL_TENSOR)
    return (Probes){0};
  int tensors = function->tensors.count;
  Prober self = {context,
                 function,
                 options,
                 .probe_of = NEW_ARRAY(context, int, tensors),
                 .moves = NEW_ARRAY(context, const Stmt *, tensors),
                 .visits = NEW_ARRAY(context, int, tensors)};
  list_block(&self, &function->body, false);
  reader_of(&self, &function->outputs);
  if (selection != NO_PROBES)
    probe_block(&self, &function->body, &NO_TENSORS, selection);
  return self.probes;
}

int probe_index(const char *prefix) {
  bool is_probe = prefix && !strncmp(prefix, PREFIX, strlen(PREFIX));
  return is_probe ? (int)strtol(prefix + strlen(PREFIX), NULL, 10) : -1;
}
