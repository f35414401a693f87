// fuse_nests: decides which tensors are computed where they are used, and which go to memory.
#include <string.h>

#include "penguin/nest/inline.h"
#include "penguin/nest/masks.h"
#include "penguin/nest/parts.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/recompute.h"
#include "penguin/nest/rescale.h"
#include "penguin/nest/terms.h"
#include "penguin/nest/uses.h"

enum {
  SHORT_REDUCTION = 1024, // points, which take less time than a transfer in any schedule
  LEAST_SLAB_ELEMENTS = 1 << 16,
  MOST_REPEATED_MAPS = 6,  // of index arithmetic that each user may compute for itself
  ONE_MATMUL_COLUMNS = 512 // an operand whose partner is no wider is used only once
};

static const double HINT_BONUS = 1.25;

typedef struct Fusion {
  Context *context;
  const CompileOptions *options;
  Uses uses;
} Fusion;

static Tensor *written(const NestSite *site) {
  return nest_store(site->stmt->nest)->access->tensor;
}

static bool reads(const NestSite *site, const Tensor *tensor) {
  return !site->is_removed && nest_find_load(site->stmt->nest, tensor, 0) >= 0;
}

static bool is_only_definition(const Fusion *fusion, const NestSite *site) {
  const NestUses *uses = uses_of(&fusion->uses, written(site));
  return uses->writers.count == 1 && !uses->is_pinned && nest_defines_tensor(site->stmt->nest) &&
         nest_count(site->stmt->nest, NODE_STORE) == 1;
}

// Whether what the producer reads is still the same by the end of the consumer.
static bool inputs_survive(const Fusion *fusion, const NestSite *producer,
                           const NestSite *consumer) {
  FOR_EACH (node, producer->stmt->nest->nodes) {
    if (node->kind != NODE_LOAD)
      continue;
    FOR_EACH (writer, uses_of(&fusion->uses, node->access->tensor)->writers) {
      if ((*writer)->position > producer->position &&
          (*writer)->position <= last_position_between(producer, consumer))
        return false;
    }
  }
  return true;
}

static bool is_free(const LoopNest *nest, const Node *map) {
  DType from = nest_arg(nest, map, 0)->dtype;
  return map->op == SCALAR_BITCAST ||
         (map->op == SCALAR_CONVERT && map->dtype == DTYPE_F32 && dtype_is_float(from));
}

// Whether each index moves so much that the load is as good as a view.
static bool loads_slabs(const LoopNest *nest, const Node *load) {
  AxisSet indexed = nest_arg(nest, load, 0)->axes;
  return !indexed || nest_volume(nest, load->axes & ~indexed) >= LEAST_SLAB_ELEMENTS;
}

// Views, widenings and masks cost less to repeat than to keep.
static bool is_cheap(const LoopNest *nest) {
  int maps = 0;
  FOR_EACH (node, nest->nodes) {
    if (node->along || (node->kind == NODE_LOAD && node->arg_count && !loads_slabs(nest, node)))
      return false;
    if (node->kind == NODE_MAP &&
        (node->op == SCALAR_RECIPROCAL || scalar_op_info(node->op)->activation))
      return false;
    maps += node->kind == NODE_MAP && !is_free(nest, node);
  }
  return maps <= (nest_count(nest, NODE_LOAD) ? 0 : MOST_REPEATED_MAPS);
}

static void adopt(Fusion *fusion, NestSite *consumer, const NestSite *producer, LoopNest *fused) {
  const LoopNest *nest = producer->stmt->nest, *before = consumer->stmt->nest;
  // A nest is named after its heaviest op.
  if (nest_count(nest, NODE_CONTRACT) > nest_count(before, NODE_CONTRACT) ||
      (nest_count(nest, NODE_REDUCE) && !nest_along(before, NODE_CONTRACT)) ||
      (before->nodes.count == 2 && nest->nodes.count > 2))
    consumer->stmt->location = producer->stmt->location;
  consumer->stmt->nest = fused;
  uses_add_reads(fusion->context, &fusion->uses, consumer, nest);
}

static void inline_every_load(Fusion *fusion, const NestSite *producer, NestSite *consumer) {
  int load = -1;
  while ((load = nest_find_load(consumer->stmt->nest, written(producer), load + 1)) >= 0) {
    const LoopNest *nest = consumer->stmt->nest;
    LoopNest *fused = nest->nodes.items[load].arg_count
                          ? NULL
                          : nest_inline(fusion->context, nest, load, producer->stmt->nest);
    if (fused) {
      adopt(fusion, consumer, producer, fused);
      load = -1;
    }
  }
}

static void inline_cheap_nests(Fusion *fusion) {
  FOR_EACH (entry, fusion->uses.sites) {
    const NestSite *producer = *entry;
    nest_simplify_masks(fusion->context, producer->stmt->nest);
    if (!is_only_definition(fusion, producer) ||
        !(is_cheap(producer->stmt->nest) || nest_is_mask(producer->stmt->nest)))
      continue;
    FOR_EACH (reader, uses_of(&fusion->uses, written(producer))->readers) {
      if (inputs_survive(fusion, producer, *reader))
        inline_every_load(fusion, producer, *reader);
    }
  }
}

// Whether a nest writes more than it reads, as attention's scores do.
static bool expands(const LoopNest *nest) {
  int64_t read = 0;
  FOR_EACH (node, nest->nodes)
    read += node->kind == NODE_LOAD ? nest_volume(nest, node->axes) : 0;
  return nest_volume(nest, nest_store(nest)->axes) > read;
}

static bool has_long_reduction(const LoopNest *nest) {
  return nest_count(nest, NODE_REDUCE) && nest_volume(nest, nest_axes(nest)) > SHORT_REDUCTION;
}

// Each op has its own copy of its composite's location, so only the names can be compared.
static const char *composite_name(const Node *node) {
  return node->location && node->location->parent ? node->location->parent->op_name : NULL;
}

static bool share_composite(const Node *a, const Node *b) {
  const char *first = composite_name(a), *second = composite_name(b);
  return first && second && strcmp(first, second) == 0;
}

// A composite is its author's hint that its ops belong together, which settles a close call.
static bool model_prefers(const Fusion *fusion, const LoopNest *fused, const LoopNest *consumer,
                          const LoopNest *producer, bool is_hinted) {
  double apart = nest_best_cost(fusion->context, consumer, fusion->options) +
                 nest_best_cost(fusion->context, producer, fusion->options);
  return nest_best_cost(fusion->context, fused, fusion->options) <
         apart * (is_hinted ? HINT_BONUS : 1);
}

static bool is_indirect(const Node *load) { return load->arg_count > 0; }
static bool loads_bytes(const Node *load) { return dtype_bytes(load->dtype) == 1; }

static bool has_load(const LoopNest *nest, bool (*is_wanted)(const Node *)) {
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD && is_wanted(node))
      return true;
  }
  return false;
}

static bool only_scales(const LoopNest *nest) {
  const Node *value = nest_arg(nest, nest_store(nest), 0);
  return node_is_map(value, SCALAR_MULTIPLY) && nest->nodes.count == 4 &&
         nest_count(nest, NODE_LOAD) == 1 && nest_count(nest, NODE_CONSTANT) == 1;
}

static bool is_profitable(const Fusion *fusion, const LoopNest *fused, const LoopNest *consumer,
                          int load, const LoopNest *producer) {
  const Node *loaded = &consumer->nodes.items[load];
  const Node *matmul = nest_find_user(consumer, load, NODE_CONTRACT);
  AxisSet repeated = nest_broadcast_axes(consumer, load);
  bool is_hinted = share_composite(loaded, nest_store(producer));
  if (nest_revisits(consumer, loaded))
    return false;
  if (nest_ordered_axes(producer)) // its rows may not fit beside the consumer's tiles
    return !matmul && !repeated && model_prefers(fusion, fused, consumer, producer, is_hinted);
  if (nest_fixed_axes(producer)) // some uses of its result suit no layout that it can have
    return !matmul && model_prefers(fusion, fused, consumer, producer, is_hinted);
  if (nest_count(producer, NODE_CONTRACT)) {
    bool is_epilogue = !repeated && !matmul && !nest_find_user(consumer, load, NODE_REDUCE) &&
                       !nest_count(consumer, NODE_CONTRACT);
    bool is_scores = expands(producer) || nest_scored_axis(fused, &(bool){0}) >= 0;
    is_hinted |= is_scores && nest_has_limit(fused); // a price cannot know how much that skips
    return is_epilogue || ((!matmul || is_hinted || is_scores) &&
                           model_prefers(fusion, fused, consumer, producer, is_hinted));
  }
  if (!repeated && nest_count(consumer, NODE_REDUCE) && has_long_reduction(producer))
    return false; // each wants a schedule of its own, unless merge_nests finds that they share
                  // loads
  if (nest_count(producer, NODE_REDUCE) && !matmul && nest_common_sum(consumer, producer))
    return true; // as a softmax's sum does, where it divides the matmul's result
  if (nest_count(producer, NODE_REDUCE) && !repeated && nest_find_user(consumer, load, NODE_REDUCE))
    return model_prefers(fusion, fused, consumer, producer,
                         is_hinted); // the two may want different layouts
  if (nest_count(producer, NODE_REDUCE) && repeated && !matmul &&
      nest_count(consumer, NODE_CONTRACT)) // the matmul's tiles may not be whole rows
    return model_prefers(fusion, fused, consumer, producer, is_hinted);
  if (nest_count(producer, NODE_REDUCE)) // a row's statistic, used along the row, or an epilogue
    return repeated ? nest_volume(consumer, repeated) ==
                          nest_volume(producer, nest_along(producer, NODE_REDUCE))
                    : !matmul;
  if (nest_ordered_axes(consumer) && has_load(producer, is_indirect)) // wants every partition
    return model_prefers(fusion, fused, consumer, producer, is_hinted);
  if (!matmul)
    return true;
  AxisSet own = nest_arg(consumer, matmul, 0)->axes, other = nest_arg(consumer, matmul, 1)->axes;
  AxisSet partner = loaded->axes & ~own ? own & ~other : other & ~own;
  if (nest_volume(consumer, partner) <= ONE_MATMUL_COLUMNS &&
      nest_volume(consumer, partner) < nest_volume(consumer, matmul->along))
    return true;
  // Bytes may cost less to widen again than their wide form does to load, and a transpose's copy
  // scales at no cost.
  return ((producer->nodes.count == 3 && has_load(producer, loads_bytes)) ||
          only_scales(producer)) &&
         model_prefers(fusion, fused, consumer, producer, is_hinted);
}

// The one live nest that reads the tensor, or NULL; `count` says how many do, up to two.
static NestSite *sole_reader(const Fusion *fusion, const Tensor *tensor, int *count) {
  NestSite *found = NULL;
  *count = 0;
  FOR_EACH (reader, uses_of(&fusion->uses, tensor)->readers) {
    if (reads(*reader, tensor)) {
      found = *reader;
      if (++*count > 1)
        return NULL;
    }
  }
  return found;
}

// In a composite, a matmul that can run during a collective stays apart from what waits for that.
static bool would_lose_overlap(const Fusion *fusion, const NestSite *producer,
                               const NestSite *consumer, int load) {
  const LoopNest *nest = producer->stmt->nest;
  return nest_count(nest, NODE_CONTRACT) &&
         share_composite(&consumer->stmt->nest->nodes.items[load], nest_store(nest)) &&
         uses_of(&fusion->uses, written(consumer))->awaited >
             uses_of(&fusion->uses, written(producer))->awaited;
}

static bool try_fusing(Fusion *fusion, const NestSite *producer, NestSite *consumer) {
  const LoopNest *nest = consumer->stmt->nest;
  int load = nest_find_load(nest, written(producer), 0);
  if (consumer->block != producer->block || nest->nodes.items[load].arg_count ||
      nest_find_load(nest, written(producer), load + 1) >= 0 ||
      !inputs_survive(fusion, producer, consumer) ||
      would_lose_overlap(fusion, producer, consumer, load))
    return false;
  LoopNest *fused = nest_inline(fusion->context, nest, load, producer->stmt->nest);
  if (!fused || !is_profitable(fusion, fused, nest, load, producer->stmt->nest))
    return false;
  if (fusion->options->level > 1)
    nest_defer_softmax_scale(fusion->context, fused);
  adopt(fusion, consumer, producer, fused);
  return true;
}

static bool is_intermediate(const Fusion *fusion, const NestSite *site) {
  return written(site)->kind == TENSOR_INTERNAL &&
         !uses_of(&fusion->uses, written(site))->is_pinned &&
         nest_count(site->stmt->nest, NODE_STORE) == 1;
}

// A reduction that ran after a matmul over the same terms was judged before that had found its
// nest.
static void fuse_common_sums(Fusion *fusion, const Tensor *terms) {
  const NestSites *readers = &uses_of(&fusion->uses, terms)->readers;
  for (int i = 0, count; i < readers->count; i++) {
    NestSite *site = readers->items[i];
    if (!reads(site, terms) || !nest_count(site->stmt->nest, NODE_REDUCE) ||
        !is_intermediate(fusion, site) || !is_only_definition(fusion, site))
      continue;
    NestSite *user = sole_reader(fusion, written(site), &count);
    if (user && nest_common_sum(user->stmt->nest, site->stmt->nest))
      site->is_removed = try_fusing(fusion, site, user);
  }
}

static bool assigns_variable(const Fusion *fusion, const NestSite *site) {
  return nest_copied_tensor(site->stmt->nest) &&
         uses_of(&fusion->uses, written(site))->writers.count > 1;
}

// Backwards, so that a value's users have all found their final nests before it is judged: one
// that many ops use still fuses if they end up together. Copies to a loop's variables come last,
// since nothing that reads the old value can join a nest that overwrites it.
static void fuse_into_users(Fusion *fusion) {
  NestSites assigned = {0};
  for (int i = fusion->uses.sites.count - 1; i >= 0; i--) {
    NestSite *site = fusion->uses.sites.items[i];
    const Tensor *tensor = written(site);
    if (site->is_removed || !is_intermediate(fusion, site))
      continue;
    if (fusion->options->level > 1)
      fuse_common_sums(fusion, tensor);
    int readers = 0;
    NestSite *reader = sole_reader(fusion, tensor, &readers);
    bool can_fuse = reader && fusion->options->level > 0 && is_only_definition(fusion, site);
    if (can_fuse && assigns_variable(fusion, reader))
      PUSH(fusion->context, assigned, site);
    else
      site->is_removed = !readers || (can_fuse && try_fusing(fusion, site, reader));
  }
  FOR_EACH (site, assigned)
    (*site)->is_removed = try_fusing(fusion, *site, sole_reader(fusion, written(*site), &(int){0}));
}

static void remove_unread(Fusion *fusion) {
  for (int i = fusion->uses.sites.count - 1; i >= 0; i--) {
    NestSite *site = fusion->uses.sites.items[i];
    int readers = 0;
    sole_reader(fusion, written(site), &readers);
    site->is_removed = !readers && is_intermediate(fusion, site);
  }
}

void fuse_nests(Context *context, Function *function, const CompileOptions *options) {
  Fusion fusion = {context, options, uses_find(context, function)};
  inline_cheap_nests(&fusion);
  remove_unread(&fusion);
  if (options->level > 1 && recompute_scores(context, &fusion.uses)) {
    uses_sweep(&fusion.uses, function);
    fusion.uses = uses_find(context, function);
  }
  fuse_into_users(&fusion);
  uses_sweep(&fusion.uses, function);
  if (options->level > 1)
    distribute_over_parts(context, function, options);
}
