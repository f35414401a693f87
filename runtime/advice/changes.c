#include "runtime/advice/changes.h"

#include "penguin/simplify/rewriter.h"
#include "runtime/advice/resize.h"

#include <math.h>

enum { NAMES_LISTED = 3, MOST_EXCESS = PARTITIONS / 8 };

typedef struct OpSurvey {
  Context *context;
  const Function *function;
  const CompileOptions *options;
  Changes *changes;
  Block matmuls;
  // By tensor id.
  const Stmt **producers;
  const Tensor **ancestors; // the input of which it is an updated copy, or NULL
  bool *is_changing;        // of an input: the caller gets a new one back
} OpSurvey;

typedef struct Donation {
  int output, input; // tensor ids, which every compilation of a model gives alike
} Donation;

typedef VECTOR(Donation) Donations;

// An op may update an operand that has its result's shape. A loop carries each value in its place.
static const Tensor *ancestor_of(const OpSurvey *self, const TensorOp *op, int result) {
  const Tensor *dst = op->dsts.items[result];
  for (int i = 0; i < op->srcs.count && !op_is_matmul(op->kind); i++) {
    const Tensor *src = op->srcs.items[i];
    if ((op->kind != OP_WHILE || i == result) && self->ancestors[src->id] &&
        dims_equal(src->shape, dst->shape))
      return self->ancestors[src->id];
  }
  return NULL;
}

static void survey_block(OpSurvey *self, const Block *block) {
  FOR_EACH (item, *block) {
    const TensorOp *op = &(*item)->op;
    if (op_is_matmul(op->kind))
      PUSH(self->context, self->matmuls, *item);
    FOR_EACH (region, op->regions)
      survey_block(self, &(*region)->body);
    for (int i = 0; i < op->dsts.count; i++) {
      self->producers[op->dsts.items[i]->id] = *item;
      self->ancestors[op->dsts.items[i]->id] = ancestor_of(self, op, i);
    }
  }
}

static const char *list_inputs(const OpSurvey *self, const bool *is_listed) {
  Text names = text_create(self->context);
  int count = 0;
  FOR_EACH (input, self->function->inputs)
    if (is_listed[(*input)->id] && count++ < NAMES_LISTED)
      text_printf(&names, "%s%s", names.length ? ", " : "", (*input)->name);
  if (count > NAMES_LISTED)
    text_printf(&names, " and %d more", count - NAMES_LISTED);
  return names.data;
}

static void donate(Context *context, Function *function, const CompileOptions *options,
                   void *data) {
  (void)options;
  Tensor **tensors = function->tensors.items;
  FOR_EACH (donation, *(Donations *)data)
    PUSH(context, function->aliases,
         (TensorAlias){tensors[donation->output], tensors[donation->input]});
}

static void suggest_donation(OpSurvey *self) {
  Context *context = self->context;
  int tensors = self->function->tensors.count;
  bool *has_donor = NEW_ARRAY(context, bool, tensors), *is_new = NEW_ARRAY(context, bool, tensors);
  FOR_EACH (alias, self->function->aliases)
    has_donor[alias->output->id] = self->is_changing[alias->input->id] = true;
  Donations *donations = NEW(context, Donations);
  FOR_EACH (output, self->function->outputs) {
    const Tensor *input = self->ancestors[(*output)->id];
    if (!input || has_donor[(*output)->id] || self->is_changing[input->id] ||
        input->dtype != (*output)->dtype || (self->options->has_weights && input->is_parameter))
      continue;
    self->is_changing[input->id] = is_new[input->id] = true;
    PUSH(context, *donations, (Donation){(*output)->id, input->id});
  }
  if (donations->count)
    PUSH(context, *self->changes,
         (Change){{"donation",
                   context_format(context,
                                  "Outputs are new copies of %s. If the old values are not needed, "
                                  "donate them, as with donate_argnums in JAX",
                                  list_inputs(self, is_new))},
                  .edit = {donate, donations}});
}

// Up to a constant factor, for ranking.
static double matmul_work(const Stmt *stmt) {
  const TensorOp *op = &stmt->op;
  return sqrt((double)tensor_elements(op->srcs.items[0]) *
              (double)tensor_elements(op->srcs.items[1]) *
              (double)tensor_elements(op->dsts.items[0]));
}

static void suggest_auto_cast(OpSurvey *self) {
  const Stmt *largest = NULL;
  int count = 0;
  FOR_EACH (stmt, self->matmuls) {
    const Tensors *srcs = &(*stmt)->op.srcs;
    if (srcs->items[0]->dtype != DTYPE_F32 && srcs->items[1]->dtype != DTYPE_F32)
      continue;
    count++;
    largest = !largest || matmul_work(*stmt) > matmul_work(largest) ? *stmt : largest;
  }
  if (largest && self->options->auto_cast == AUTO_CAST_NONE)
    PUSH(self->context, *self->changes,
         (Change){{"float32_matmuls",
                   context_format(self->context,
                                  "%d matmul%s in float32. Use bfloat16 operands, or --auto-cast "
                                  "matmult; tonga diff shows what that does to the values",
                                  count, count == 1 ? " runs" : "s run"),
                   op_source(self->context, largest->location)},
                  "auto-cast",
                  "matmult"});
}

// The input that a tensor is a cast or a rearrangement of, or NULL.
static const Tensor *input_behind(const OpSurvey *self, const Tensor *tensor, bool *is_cast) {
  for (const Stmt *stmt; (stmt = self->producers[tensor->id]); tensor = stmt->op.srcs.items[0]) {
    bool casts = scalar_op_of(stmt) == SCALAR_CONVERT;
    if (!casts && !op_only_moves(stmt->op.kind))
      return NULL;
    *is_cast |= casts;
  }
  return tensor->kind == TENSOR_INPUT ? tensor : NULL;
}

static const char *input_ranges(const OpSurvey *self, const bool *is_listed) {
  const Tensors *inputs = &self->function->inputs;
  Text ranges = text_create(self->context);
  for (int first = 0, end = 0; first < inputs->count; first = ++end) {
    while (end < inputs->count && is_listed[inputs->items[end]->id])
      end++;
    if (end > first)
      text_printf(&ranges, "%s%d:%d", ranges.length ? "," : "", first, end);
  }
  return ranges.data;
}

// A weight is taken to be an input that is a matmul's second operand, and that is not updated.
static void suggest_weights(OpSurvey *self) {
  Context *context = self->context;
  bool *is_weight = NEW_ARRAY(context, bool, self->function->tensors.count), any_is_cast = false;
  FOR_EACH (stmt, self->matmuls) {
    bool is_cast = auto_cast_of(context, *stmt, self->options) != DTYPE_NONE;
    const Tensor *input = input_behind(self, (*stmt)->op.srcs.items[1], &is_cast);
    const Attribute *batch = attribute_find(&(*stmt)->op.attributes, "rhs_batching_dims");
    if (!input || self->is_changing[input->id] || (batch && batch->list.count))
      continue;
    is_weight[input->id] = true;
    any_is_cast |= is_cast;
  }
  const char *ranges = input_ranges(self, is_weight);
  if (*ranges && !self->options->has_weights)
    PUSH(context, *self->changes,
         (Change){{"weights",
                   context_format(context,
                                  "Every call %s %s. If they stay the same between calls, say so "
                                  "with --weights %s",
                                  any_is_cast ? "casts" : "rearranges",
                                  list_inputs(self, is_weight), ranges)},
                  "weights",
                  ranges});
}

static bool is_just_past_tiles(int64_t size) {
  return size > PARTITIONS && size % PARTITIONS && size % PARTITIONS <= MOST_EXCESS;
}

// The size whose last, nearly empty tile is the most work.
static void suggest_size(OpSurvey *self) {
  const Stmt *worst = NULL;
  int64_t size = 0;
  double most = 0;
  FOR_EACH (stmt, self->matmuls) {
    for (int side = 0; side < 2; side++) {
      const Shape *shape = &(*stmt)->op.srcs.items[side]->shape;
      for (const int64_t *dim = shape->dims; dim < shape->dims + shape->rank; dim++) {
        if (is_just_past_tiles(*dim) && matmul_work(*stmt) / (double)*dim > most) {
          most = matmul_work(*stmt) / (double)*dim;
          worst = *stmt;
          size = *dim;
        }
      }
    }
  }
  if (!worst)
    return;
  Context *context = self->context;
  Resize *resize = NEW(context, Resize);
  *resize = (Resize){size, size - size % PARTITIONS};
  PUSH(context, *self->changes,
       (Change){{"size",
                 context_format(context,
                                "A size of %lld is just past a multiple of the %d-wide tile, and "
                                "pays for one more. Make it %lld, if the model allows",
                                (long long)size, PARTITIONS, (long long)resize->to),
                 op_source(context, worst->location)},
                .edit = {resize_axes, resize},
                .lost_work = 1 - pow((double)resize->to / (double)size, 2)});
}

void suggest_changes(Context *context, Function *function, const CompileOptions *options,
                     void *changes) {
  if (function->level != LEVEL_TENSOR)
    return;
  int tensors = function->tensors.count;
  OpSurvey self = {context,
                   function,
                   options,
                   changes,
                   .producers = NEW_ARRAY(context, const Stmt *, tensors),
                   .ancestors = NEW_ARRAY(context, const Tensor *, tensors),
                   .is_changing = NEW_ARRAY(context, bool, tensors)};
  FOR_EACH (input, function->inputs)
    self.ancestors[(*input)->id] = *input;
  survey_block(&self, &function->body);
  suggest_donation(&self);
  suggest_auto_cast(&self);
  suggest_weights(&self);
  suggest_size(&self);
}
