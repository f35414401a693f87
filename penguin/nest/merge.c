// merge_nests: runs two nests as one if the second reads what the first has just read or written.
// Unlike fusion it keeps the first one's store, so that others may still need that.
#include <math.h>

#include "penguin/nest/join.h"
#include "penguin/nest/partials.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/uses.h"
#include "support/cost.h"

enum {
  MOST_CANDIDATES = 4, // of the last nests to touch a tensor
  LONG_ROW = 256,
};

// A load that takes a smaller share of two nests' time is not worth a search.
static const double LEAST_SHARED_TIME = 0.04;
static const double MOST_COST = 0.99; // of a merged nest, over that of its parts

typedef struct Merger {
  Context *context;
  const CompileOptions *options;
  Uses uses;
  NestSites *visitors;     // by tensor id: the nests so far that touch it
  int *last_trial, trial;  // by position
  int position, run_start; // a run is nests with nothing else between them
} Merger;

static bool writes_pinned(const Merger *merger, const NestSite *site) {
  FOR_EACH_STORE (store, site->stmt->nest) {
    if (uses_of(&merger->uses, store->access->tensor)->is_pinned)
      return true;
  }
  return false;
}

static int awaited_by(const Merger *merger, const NestSite *site) {
  return uses_of(&merger->uses, nest_store(site->stmt->nest)->access->tensor)->awaited;
}

// Whether one of the two nests may pass all that lie between them.
static bool can_move(const Merger *merger, const NestSite *mover, const NestSite *first,
                     const NestSite *second) {
  int from = first->position + 1, to = second->position - 1;
  FOR_EACH (node, mover->stmt->nest->nodes) {
    if (node->kind != NODE_LOAD && node->kind != NODE_STORE)
      continue;
    const NestUses *uses = uses_of(&merger->uses, node->access->tensor);
    if (sites_any_between(&uses->writers, from, to) ||
        (node->kind == NODE_STORE && sites_any_between(&uses->readers, from, to)))
      return false;
  }
  return true;
}

static bool is_read_elsewhere(const Merger *merger, const Tensor *tensor, const NestSite *reader) {
  FOR_EACH (site, uses_of(&merger->uses, tensor)->readers) {
    if (*site != reader && !(*site)->is_removed &&
        nest_find_load((*site)->stmt->nest, tensor, 0) >= 0)
      return true;
  }
  return tensor->kind != TENSOR_INTERNAL;
}

static Tensors find_unread(const Merger *merger, const NestSite *first, const NestSite *second) {
  Tensors unread = {0};
  FOR_EACH_STORE (store, first->stmt->nest) {
    if (!is_read_elsewhere(merger, store->access->tensor, second))
      PUSH(merger->context, unread, store->access->tensor);
  }
  return unread;
}

// Elementwise work whose results lie alike can only gain.
static bool is_sure_gain(const LoopNest *joined) {
  FOR_EACH (node, joined->nodes) {
    if (node->along)
      return false;
    FOR_EACH_AXIS (axis, node->kind == NODE_STORE ? nest_axes(joined) : 0) {
      if (node->access->strides[axis] != nest_store(joined)->access->strides[axis])
        return false;
    }
  }
  return true;
}

// A little work on the results of long rows, which lets the rows' own users join them later.
static bool is_epilogue(const LoopNest *first, const LoopNest *second) {
  return !nest_count(first, NODE_CONTRACT) && !nest_count(second, NODE_CONTRACT) &&
         !nest_count(second, NODE_REDUCE) &&
         nest_volume(second, nest_axes(second)) <= nest_volume(first, nest_axes(first)) / LONG_ROW;
}

static double cost_of(const Merger *merger, const LoopNest *nest) {
  return fmin(nest_best_cost(merger->context, nest, merger->options),
              nest_two_level_cost(merger->context, nest, merger->options));
}

static bool is_faster(const Merger *merger, const LoopNest *joined, const LoopNest *first,
                      const LoopNest *second, int64_t shared) {
  if (is_sure_gain(joined) || is_epilogue(first, second))
    return true;
  bool has_matmul = nest_count(joined, NODE_CONTRACT);
  if (has_matmul && nest_count(joined, NODE_STORE) == 1) // fusion has judged this already
    return false;
  double apart = cost_of(merger, first) + cost_of(merger, second);
  double shared_ns = dma_stream_ns(merger->options->target, 4 * (double)shared);
  return (!has_matmul || shared_ns > LEAST_SHARED_TIME * apart) &&
         cost_of(merger, joined) < MOST_COST * apart;
}

static int weight_of(const LoopNest *nest) {
  return nest_count(nest, NODE_CONTRACT) ? 2 : nest_count(nest, NODE_REDUCE) > 0;
}

// Returns the site that now runs both, or NULL.
static NestSite *try_merging(Merger *merger, NestSite *first, NestSite *second) {
  const LoopNest *early = first->stmt->nest, *late = second->stmt->nest;
  bool has_matmuls = nest_count(early, NODE_CONTRACT) && nest_count(late, NODE_CONTRACT);
  int64_t shared = has_matmuls ? 0 : nest_shared_volume(early, late);
  if (!(has_matmuls ? nests_share_scores(early, late) : shared) || writes_pinned(merger, first) ||
      writes_pinned(merger, second) || awaited_by(merger, first) != awaited_by(merger, second))
    return NULL;
  NestSite *kept = can_move(merger, second, first, second) ? first : second;
  if (kept == second && !can_move(merger, first, first, second))
    return NULL;
  Tensors unread = find_unread(merger, first, second);
  LoopNest *joined = has_matmuls ? nest_join_scores(merger->context, early, late)
                                 : nest_join(merger->context, early, late, &unread);
  if (!joined ||
      !(has_matmuls ? cost_of(merger, joined) < cost_of(merger, early) + cost_of(merger, late)
                    : is_faster(merger, joined, early, late, shared)))
    return NULL;
  (kept == first ? second : first)->is_removed = true;
  kept->stmt->location = (weight_of(early) > weight_of(late) ? first : second)->stmt->location;
  kept->stmt->nest = joined;
  uses_add_reads(merger->context, &merger->uses, kept, joined);
  FOR_EACH_STORE (store, joined)
    sites_add(merger->context, &uses_of(&merger->uses, store->access->tensor)->writers, kept);
  return kept;
}

static NestSite *merge_with_earlier(Merger *merger, NestSite *site) {
  merger->trial++;
  FOR_EACH (load, site->stmt->nest->nodes) {
    if (load->kind != NODE_LOAD)
      continue;
    const NestSites *visitors = &merger->visitors[load->access->tensor->id];
    for (int i = visitors->count - 1; i >= 0 && i >= visitors->count - MOST_CANDIDATES; i--) {
      NestSite *earlier = visitors->items[i];
      if (earlier->is_removed || earlier->position < merger->run_start ||
          earlier->position >= site->position ||
          merger->last_trial[earlier->position] == merger->trial)
        continue;
      merger->last_trial[earlier->position] = merger->trial;
      NestSite *merged = try_merging(merger, earlier, site);
      if (merged)
        return merged;
    }
  }
  return NULL;
}

static void visit_nest(Merger *merger, NestSite *site) {
  for (NestSite *merged; (merged = merge_with_earlier(merger, site));)
    site = merged;
  FOR_EACH (node, site->stmt->nest->nodes) {
    if (node->kind != NODE_LOAD && node->kind != NODE_STORE)
      continue;
    NestSites *visitors = &merger->visitors[node->access->tensor->id];
    if (!visitors->count || visitors->items[visitors->count - 1] != site)
      PUSH(merger->context, *visitors, site);
  }
}

static void merge_block(Merger *merger, const Block *block) {
  merger->run_start = merger->position;
  FOR_EACH (stmt, *block) {
    if ((*stmt)->kind == STMT_NEST) {
      visit_nest(merger, merger->uses.sites.items[merger->position++]);
      continue;
    }
    for (int i = 0; (*stmt)->kind != STMT_OP && stmt_block(*stmt, i); i++)
      merge_block(merger, stmt_block(*stmt, i));
    merger->run_start = merger->position;
  }
}

void merge_nests(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 1)
    return;
  Merger merger = {context, options, uses_find(context, function),
                   NEW_ARRAY(context, NestSites, function->tensors.count)};
  merger.last_trial = NEW_ARRAY(context, int, merger.uses.sites.count);
  merge_block(&merger, &function->body);
  uses_sweep(&merger.uses, function);
}
