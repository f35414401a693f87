// align_nests: a tensor can stay in SBUF only if all its nests put the same rows in the same
// partitions, and each nest's schedule was chosen alone. So the nests with most at stake choose the
// foldings. Each searches again, with the transfers that will vanish cheap, and a trip through HBM
// added for any that disagrees.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "isel/isel.h"
#include "isel/resident/resident.h"
#include "isel/select/emitter.h"
#include "penguin/nest/edit.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/states.h"
#include "support/cost.h"

// A tensor of up to this share of SBUF may stay, and one of the second is likely to. Its transfers
// keep a part of their price, in case it does not.
static const double LARGEST_SHARE = 0.55, LIKELY_SHARE = 0.3, KEPT_PRICE = 0.2;

static const Folding NO_FOLDING = {0}, ANY_FOLDING = {0, PARTITIONS};

// The foldings that a nest's loads and stores should have, in their order.
typedef struct Wishes {
  CompileOptions options; // first, so that the price can find the rest
  VECTOR(Folding) foldings;
} Wishes;

typedef struct Aligner {
  Context *context;
  const CompileOptions *options;
  Uses uses;
  Folding *chosen;        // by Tensor.id
  VECTOR(Wishes *) known; // each has the plans made for it
} Aligner;

typedef struct Contender {
  NestSite *site;
  double stake;
} Contender;

static bool is_transfer(const Node *node) {
  return node->kind == NODE_LOAD || node->kind == NODE_STORE;
}

static double share_of_sbuf(const Tensor *tensor, Folding folding, const Target *target) {
  return (double)tensor_bytes(tensor) / (double)(folding.partitions * target->sbuf_partition_bytes);
}

static Folding wish_of(const Aligner *self, const Node *node) {
  return is_transfer(node) ? self->chosen[node->access->tensor->id] : NO_FOLDING;
}

// A nest's instructions, in a function whose first tensors stand for its loads and stores.
typedef struct LoneNest {
  const Target *target;
  Function *function;
  Usage usage;
  Sites sites;
} LoneNest;

static LoneNest select_alone(Context *context, const LoopNest *nest,
                             const CompileOptions *options) {
  Function *function = nest_isolate(context, nest);
  Usage usage = select_nest(context, function, function->body.items[0], options);
  return (LoneNest){options->target, function, usage, index_sites(context, function)};
}

// The wish, if a load or store suits it, or for ANY_FOLDING the one that it suits; else NO_FOLDING.
static Folding granted(Context *context, const LoneNest *trial, int transfer, Folding wish) {
  const Tensor *tensor = trial->function->tensors.items[transfer];
  Folding folding = wish.row ? wish : unfolded(tensor);
  if (!wish.partitions ||
      !choose_folding(context, trial->function, tensor, &trial->sites.tensors[transfer], &folding))
    return NO_FOLDING;
  if (wish.row)
    return folding.partitions == wish.partitions ? wish : NO_FOLDING;
  if (folding.partitions == 1)
    return wish;
  return share_of_sbuf(tensor, folding, trial->target) <= LARGEST_SHARE ? folding : NO_FOLDING;
}

static NestPrice price_with_wishes(Context *context, const LoopNest *nest,
                                   const CompileOptions *options) {
  const Wishes *wishes = (const Wishes *)options;
  const Target *target = options->target;
  LoneNest trial = select_alone(context, nest, options);
  double spilled_ns = 0, saved_ns = 0, kept_share = 0;
  for (int i = 0; i < wishes->foldings.count && !trial.usage.is_illegal; i++) {
    const Tensor *tensor = trial.function->tensors.items[i];
    Folding wish = wishes->foldings.items[i], folding = granted(context, &trial, i, wish);
    if (wish.partitions && !folding.partitions &&
        (wish.row || share_of_sbuf(tensor, wish, target) <= LIKELY_SHARE))
      spilled_ns +=
          2 * (dma_stream_ns(target, (double)tensor_bytes(tensor)) + dma_delay_ns(target));
    if (folding.row && share_of_sbuf(tensor, folding, target) <= LIKELY_SHARE) {
      saved_ns += (1 - KEPT_PRICE) * trial.usage.transfer_ns[i];
      kept_share += share_of_sbuf(tensor, folding, target);
    }
  }
  Usage kept = trial.usage;
  double left = 1 - saved_ns / fmax(1, kept.busy_ns[ENGINE_DMA]);
  kept.busy_ns[ENGINE_DMA] *= left;
  kept.first_ns[ENGINE_DMA] *= left;
  int64_t reserved = (int64_t)(kept_share * (double)target->sbuf_partition_bytes);
  return (NestPrice){
      spilled_ns + fmin(price_scope(context, trial.function, &kept, target, reserved),
                        price_scope(context, trial.function, &trial.usage, target, 0) + saved_ns)};
}

static const Wishes *wishes_for(Aligner *self, const LoopNest *nest) {
  Wishes wishes = {*self->options};
  FOR_EACH (node, nest->nodes) {
    if (is_transfer(node))
      PUSH(self->context, wishes.foldings, wish_of(self, node));
  }
  FOR_EACH (known, self->known) {
    if (wishes.foldings.items && (*known)->foldings.count == wishes.foldings.count &&
        !memcmp((*known)->foldings.items, wishes.foldings.items,
                wishes.foldings.count * sizeof(Folding)))
      return *known;
  }
  wishes.options.price_nest = price_with_wishes;
  wishes.options.plans = plan_cache_create(self->context);

  PUSH(self->context, self->known, context_copy(self->context, &wishes, 1, sizeof wishes));
  return self->known.items[self->known.count - 1];
}

// Splits the axis on which an access passes a multiple of `boundary` elements.
static void split_at(LoopNest *nest, const Access *access, int64_t boundary) {
  FOR_EACH_AXIS (axis, access_axes(access)) {
    int64_t step = access->strides[axis];
    if (step > 0 && boundary % step == 0 && step < boundary &&
        step * nest->extents[axis] > boundary) {
      nest_split_in_order(nest, axis, boundary / step);
      return;
    }
  }
}

// A copy of the nest with an axis for each folding's partitions, which tidying may have merged.
static LoopNest *with_rows(const Aligner *self, const LoopNest *original) {
  LoopNest *nest = nest_clone(self->context, original);
  if (!nest_count(nest, NODE_CONTRACT) && !nest_count(nest, NODE_REDUCE))
    nest_tidy(self->context, nest, nest->nodes.count - 1);
  FOR_EACH (node, nest->nodes) {
    Folding folding = wish_of(self, node);
    if (!folding.row)
      continue;
    split_at(nest, node->access, folding.row);
    if (folding.partitions < PARTITIONS)
      split_at(nest, node->access, folding.row * folding.partitions);
  }
  return nest;
}

// Chooses the foldings that are still open, and gives up the tensors that the nest does not suit.
static void settle(const Aligner *self, const LoopNest *nest) {
  PoolMark mark = context_mark(self->context);
  LoneNest trial = select_alone(self->context, nest, self->options);
  int transfer = 0;
  FOR_EACH (node, nest->nodes) {
    if (is_transfer(node))
      self->chosen[node->access->tensor->id] =
          granted(self->context, &trial, transfer++, wish_of(self, node));
  }
  context_rewind(self->context, mark);
}

// A rehearsed schedule is worth more than its operands' trips.
static void align(Aligner *self, Stmt *stmt) {
  if (!nest_needs_rehearsal(stmt->nest)) {
    LoopNest *nest = with_rows(self, stmt->nest);
    double now_ns = nest_price(self->context, stmt->nest, &wishes_for(self, stmt->nest)->options);
    if (nest_plan(self->context, nest, &wishes_for(self, nest)->options) < now_ns)
      stmt->nest = nest;
  }
  settle(self, stmt->nest);
}

// Negative for a nest that has no say. Fills suit any folding.
static double stake_of(const Aligner *self, const LoopNest *nest) {
  bool has_say = false;
  FOR_EACH (node, nest->nodes)
    has_say |= wish_of(self, node).partitions > 0;
  if (!has_say || nest_copied_tensor(nest) ||
      (nest->nodes.count == 2 && nest->nodes.items[0].kind == NODE_CONSTANT))
    return -1;
  if (nest_needs_rehearsal(nest))
    return INFINITY;
  AxisSet summed = nest_along(nest, NODE_CONTRACT);
  return summed ? (double)nest_volume(nest, nest_axes(nest)) : nest_count(nest, NODE_REDUCE) > 0;
}

static int by_stake(const void *left, const void *right) {
  const Contender *a = left, *b = right;
  if (a->stake != b->stake)
    return a->stake < b->stake ? 1 : -1;
  return a->site->position - b->site->position;
}

void align_nests(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2)
    return;
  Aligner self = {context, options, uses_find(context, function),
                  NEW_ARRAY(context, Folding, function->tensors.count)};
  FOR_EACH (tensor, function->tensors) {
    if (((*tensor)->kind == TENSOR_INTERNAL || is_read_at_each_step(&self.uses, *tensor)) &&
        !uses_of(&self.uses, *tensor)->is_pinned && !tensor_is_shared(*tensor) &&
        share_of_sbuf(*tensor, ANY_FOLDING, options->target) <= LARGEST_SHARE)
      self.chosen[(*tensor)->id] = ANY_FOLDING;
  }
  VECTOR(Contender) contenders = {0};
  FOR_EACH (site, self.uses.sites) {
    double stake = stake_of(&self, (*site)->stmt->nest);
    if (stake >= 0)
      PUSH(context, contenders, (Contender){*site, stake});
  }
  if (contenders.count)
    qsort(contenders.items, contenders.count, sizeof(Contender), by_stake);
  FOR_EACH (contender, contenders)
    align(&self, contender->site->stmt);
}
