// A family is some shallow contractions and the elementwise values of their size that follow from
// them. Computing one again takes the Tensor engine less time than loading it would take the DMA
// engines, so none is stored: each of the family's readers takes a copy of what it needs.
#include "penguin/nest/recompute.h"

#include "penguin/nest/edit.h"
#include "penguin/nest/inline.h"
#include "penguin/nest/rescale.h"
#include "penguin/nest/rounding.h"
#include "penguin/nest/terms.h"
#include "support/numeric.h"

enum {
  MOST_DEPTH = 256,
  LEAST_SCORES = 1 << 19, // fewer can stay in SBUF
  LEAST_EXPANSION = 2,
};

typedef enum Role {
  ROLE_NONE,
  ROLE_SCORES,   // a contraction or an elementwise value of the family
  ROLE_READER,   // any other nest that loads scores
  ROLE_ROW_MATH, // an elementwise function of readers' reductions, which readers compute too
} Role;

typedef struct Relative {
  NestSite *site;
  Role role;
  int family;        // the position of a relative, in a union-find forest
  bool is_absorbed;  // nothing loads it once the readers are rebuilt
  LoopNest *rebuilt; // of a reader
} Relative;

typedef VECTOR(Relative *) Relatives;

typedef struct Families {
  Context *context;
  const Uses *uses;
  Relative *relatives; // by position
} Families;

static const LoopNest *nest_of(const Relative *relative) { return relative->site->stmt->nest; }
static Tensor *result_of(const Relative *relative) {
  return nest_store(nest_of(relative))->access->tensor;
}

static int family_of(const Families *all, int position) {
  while (all->relatives[position].family != position)
    position = all->relatives[position].family;
  return position;
}

static bool is_private(const Families *all, const Relative *relative) {
  const NestUses *uses = uses_of(all->uses, result_of(relative));
  bool is_private = result_of(relative)->kind == TENSOR_INTERNAL && uses->writers.count == 1 &&
                    !uses->is_pinned && nest_count(nest_of(relative), NODE_STORE) == 1 &&
                    nest_defines_tensor(nest_of(relative));
  FOR_EACH (reader, uses->readers)
    is_private &= (*reader)->is_removed || (*reader)->block == relative->site->block;
  return is_private;
}

// The private nest that defines what a node loads, or NULL.
static Relative *source_of(const Families *all, const Node *load) {
  if (load->kind != NODE_LOAD)
    return NULL;
  const NestSites *writers = &uses_of(all->uses, load->access->tensor)->writers;
  Relative *writer = writers->count == 1 ? &all->relatives[writers->items[0]->position] : NULL;
  return writer && writer->role && is_private(all, writer) ? writer : NULL;
}

static bool is_shallow_product(const LoopNest *nest) {
  int64_t read = 0, written = nest_volume(nest, nest_store(nest)->axes);
  FOR_EACH (node, nest->nodes)
    read += node->kind == NODE_LOAD ? nest_volume(nest, node->axes) : 0;
  return nest_count(nest, NODE_CONTRACT) == 1 && !nest_fixed_axes(nest) &&
         nest_volume(nest, nest_along(nest, NODE_CONTRACT)) <= MOST_DEPTH &&
         written >= LEAST_SCORES && written >= LEAST_EXPANSION * read;
}

static void assign_role(Families *all, Relative *relative) {
  const LoopNest *nest = nest_of(relative);
  int64_t volume = nest_volume(nest, nest_store(nest)->axes);
  bool has_scores = false, is_elementwise = is_private(all, relative);
  bool has_only_rows = nest_count(nest, NODE_LOAD);
  FOR_EACH (node, nest->nodes) {
    const Relative *source = source_of(all, node);
    bool is_scores = source && source->role == ROLE_SCORES;
    has_scores |= is_scores;
    is_elementwise &= !node->along && (!is_scores || nest_volume(nest, node->axes) == volume);
    has_only_rows &= node->kind != NODE_LOAD ||
                     (source && !is_scores && !nest_count(nest_of(source), NODE_CONTRACT));
  }
  if (has_scores)
    relative->role = is_elementwise ? ROLE_SCORES : ROLE_READER;
  else if (has_only_rows && is_elementwise)
    relative->role = ROLE_ROW_MATH;
  else if (is_shallow_product(nest) && is_private(all, relative))
    relative->role = ROLE_SCORES;
  FOR_EACH (node, nest->nodes) {
    const Relative *source = source_of(all, node);
    if (source && (source->role == ROLE_SCORES || relative->role == ROLE_ROW_MATH))
      all->relatives[family_of(all, source->site->position)].family =
          family_of(all, relative->site->position);
  }
}

static bool finds_maximum(const Relatives *family) {
  FOR_EACH (relative, *family) {
    FOR_EACH (node, nest_of(*relative)->nodes)
      if (node_is_fold(node, SCALAR_MAXIMUM))
        return true;
  }
  return false;
}

// Whether a nest that stays, other than a reader of scores, needs the result of this one.
static bool is_read_apart(const Families *all, const Relative *relative) {
  FOR_EACH (site, uses_of(all->uses, result_of(relative))->readers) {
    const Relative *reader = &all->relatives[(*site)->position];
    if (!(*site)->is_removed && !reader->is_absorbed && reader->role != ROLE_READER &&
        nest_find_load(nest_of(reader), result_of(relative), 0) >= 0)
      return true;
  }
  return false;
}

// Ordinary fusion suffices unless two contractions need the exponentials; or one does, and there is
// a further sum or a further use of the rows' maxima, as in their logsumexp.
static bool is_worth_recomputing(const Families *all, const Relatives *family) {
  int contractions = 0, reductions = 0, exponentials = 0;
  bool keeps_maxima = false;
  FOR_EACH (relative, *family) {
    bool is_reader = (*relative)->role == ROLE_READER;
    FOR_EACH (node, nest_of(*relative)->nodes) {
      contractions += is_reader && node->kind == NODE_CONTRACT;
      reductions += node_is_fold(node, SCALAR_ADD);
      exponentials += (*relative)->role == ROLE_SCORES && node_is_map(node, SCALAR_EXP);
      keeps_maxima |= node_is_fold(node, SCALAR_MAXIMUM) && is_read_apart(all, *relative);
    }
  }
  bool has_further_use = finds_maximum(family) && reductions + keeps_maxima > 1;
  return exponentials && contractions + has_further_use > 1;
}

static bool inputs_stay(const Families *all, const Relatives *family) {
  int last = family->items[family->count - 1]->site->position;
  FOR_EACH (relative, *family) {
    FOR_EACH (node, nest_of(*relative)->nodes) {
      if (node->kind == NODE_LOAD &&
          sites_any_between(&uses_of(all->uses, node->access->tensor)->writers,
                            (*relative)->site->position + 1, last))
        return false;
    }
  }
  return true;
}

static void find_absorbed(const Families *all, const Relatives *family) {
  int root = family_of(all, family->items[0]->site->position);
  for (int i = family->count - 1; i >= 0; i--) {
    Relative *relative = family->items[i];
    relative->is_absorbed = relative->role != ROLE_READER;
    FOR_EACH (site, uses_of(all->uses, result_of(relative))->readers) {
      const Relative *reader = &all->relatives[(*site)->position];
      if (!(*site)->is_removed && nest_find_load(nest_of(reader), result_of(relative), 0) >= 0)
        relative->is_absorbed &= family_of(all, (*site)->position) == root &&
                                 (reader->is_absorbed || reader->role == ROLE_READER);
    }
  }
}

static LoopNest *inline_loads(Context *context, LoopNest *nest, const Relative *source) {
  for (int load; nest && (load = nest_find_load(nest, result_of(source), 0)) >= 0;)
    nest = nest->nodes.items[load].arg_count ? NULL
                                             : nest_inline(context, nest, load, nest_of(source));
  return nest;
}

// Computes a row statistic where it is loaded, and stores it from there.
static LoopNest *host_statistic(Context *context, LoopNest *nest, const Relative *statistic) {
  Tensor *tensor = result_of(statistic);
  int load = nest_find_load(nest, tensor, 0), main_store = nest->nodes.count - 1;
  if (load < 0 || nest_find_load(nest, tensor, load + 1) >= 0)
    return NULL;
  Node store = nest->nodes.items[load];
  if (store.arg_count || store.dtype != tensor->dtype || (store.axes & ~nest_store(nest)->axes) ||
      nest_volume(nest, store.axes) != tensor_elements(tensor) || nest_revisits(nest, &store))
    return NULL;
  store.kind = NODE_STORE;
  store.args[store.arg_count++] = load;
  store.access = context_copy(context, store.access, 1, sizeof(Access));
  nest = nest_clone(context, nest);
  nest_push(context, nest, store);
  nest_tidy(context, nest, main_store);
  return inline_loads(context, nest, statistic);
}

// From the last to the first, so that loads of one value are merged before it is expanded. The
// reader also takes over the `hosted` ones. NULL if something does not compose.
static LoopNest *rebuild(Context *context, const Relatives *family, const Relative *reader,
                         const Relatives *hosted) {
  LoopNest *nest = nest_clone(context, nest_of(reader));
  for (int i = family->count - 1, next = hosted->count - 1; nest && i >= 0; i--) {
    const Relative *relative = family->items[i];
    if (next >= 0 && hosted->items[next] == relative)
      nest = host_statistic(context, nest, hosted->items[next--]);
    else if (relative->role != ROLE_READER)
      nest = inline_loads(context, nest, relative);
  }
  if (nest) {
    nest_pin_roundings(context, nest);
    if (finds_maximum(family))
      nest_advance_constant_scales(context, nest);
    nest_defer_softmax_scale(context, nest);
  }
  return nest;
}

// Whether every fold but the scores' own can share the maximum's pass.
static bool takes_one_pass(const LoopNest *nest) {
  ShiftedExp exponential = {0};
  FOR_EACH (node, nest->nodes) {
    if (!exponential.node && !match_exponential(nest, node, &exponential))
      exponential.node = NULL;
  }
  if (!exponential.node || !is_shifted_by_peak(nest, &exponential))
    return false;
  FOR_EACH (node, nest->nodes) {
    if ((node->along & exponential.shift->along) && node != exponential.shift &&
        !sum_follows_peak(nest, node, &exponential))
      return false;
  }
  return true;
}

static bool is_among(const Relatives *relatives, const Relative *relative) {
  FOR_EACH (item, *relatives)
    if (*item == relative)
      return true;
  return false;
}

// The position of the first nest, the host aside, that will still need a hosted statistic.
static int first_need(const Families *all, const Relative *host, const Relatives *hosted) {
  for (int at = hosted->items[0]->site->position + 1; at < host->site->position; at++) {
    const Relative *other = &all->relatives[at];
    if (other->site->is_removed || other->is_absorbed || is_among(hosted, other))
      continue;
    FOR_EACH (statistic, *hosted)
      if (nest_find_load(other->rebuilt ? other->rebuilt : nest_of(other), result_of(*statistic),
                         0) >= 0)
        return at;
  }
  return host->site->position;
}

// A place for the host before that: its own, or that of a nest that goes. NULL if its inputs are
// not ready by then; an op that is not a nest may write a pinned one at any time.
static Relative *find_place(const Families *all, const Relatives *family, Relative *host,
                            const LoopNest *nest, const Relatives *hosted) {
  int need = first_need(all, host, hosted);
  if (need == host->site->position)
    return host;
  Relative *place = NULL;
  FOR_EACH (relative, *family)
    if ((*relative)->site->position < need &&
        ((*relative)->is_absorbed || is_among(hosted, *relative)))
      place = *relative;
  FOR_EACH (node, nest->nodes) {
    const NestUses *uses =
        node->kind == NODE_LOAD ? uses_of(all->uses, node->access->tensor) : NULL;
    if (!place ||
        (uses && (uses->is_pinned ||
                  sites_any_between(&uses->writers, place->site->position, host->site->position))))
      return NULL;
  }
  return is_private(all, host) ? place : NULL;
}

static bool try_host(const Families *all, const Relatives *family, Relative *host,
                     const Relatives *hosted) {
  LoopNest *nest = rebuild(all->context, family, host, hosted);
  Relative *place =
      nest && takes_one_pass(nest) ? find_place(all, family, host, nest, hosted) : NULL;
  if (!place)
    return false;
  FOR_EACH (statistic, *hosted)
    (*statistic)->is_absorbed = true;
  host->is_absorbed = true;
  place->is_absorbed = false;
  place->rebuilt = nest;
  place->site->stmt->location = host->site->stmt->location;
  return true;
}

// The first two readers find the rows' maxima and sums. They join the first later one that can
// follow a running maximum too, or else each other.
static void share_one_pass(const Families *all, const Relatives *family) {
  Relative *statistics[2];
  Relatives hosted = {statistics};
  FOR_EACH (relative, *family) {
    if ((*relative)->role != ROLE_READER)
      continue;
    if (hosted.count == COUNT_OF(statistics) && try_host(all, family, *relative, &hosted))
      return;
    if (hosted.count < COUNT_OF(statistics) &&
        (!is_private(all, *relative) || !nest_count(nest_of(*relative), NODE_REDUCE)))
      return;
    if (hosted.count < COUNT_OF(statistics))
      statistics[hosted.count++] = *relative;
  }
  if (hosted.count-- == COUNT_OF(statistics))
    try_host(all, family, statistics[1], &hosted);
}

// All readers or none: scores from memory might differ in their rounding from those computed again.
static bool recompute_family(const Families *all, const Relatives *family) {
  find_absorbed(all, family);
  if (!is_worth_recomputing(all, family) || !inputs_stay(all, family))
    return false;
  FOR_EACH (relative, *family) {
    if ((*relative)->role == ROLE_READER &&
        !((*relative)->rebuilt = rebuild(all->context, family, *relative, &(Relatives){0})))
      return false;
  }
  share_one_pass(all, family);
  FOR_EACH (relative, *family) {
    (*relative)->site->is_removed = (*relative)->is_absorbed;
    if ((*relative)->rebuilt && !(*relative)->is_absorbed) {
      (*relative)->site->stmt->nest = (*relative)->rebuilt;
      uses_add_reads(all->context, all->uses, (*relative)->site, (*relative)->rebuilt);
    }
  }
  return true;
}

bool recompute_scores(Context *context, const Uses *uses) {
  int count = uses->sites.count;
  Families all = {context, uses, NEW_ARRAY(context, Relative, count)};
  for (int i = 0; i < count; i++)
    all.relatives[i] = (Relative){uses->sites.items[i], .family = i};
  for (int i = 0; i < count; i++)
    if (!uses->sites.items[i]->is_removed)
      assign_role(&all, &all.relatives[i]);
  Relatives *families = NEW_ARRAY(context, Relatives, count);
  for (int i = 0; i < count; i++)
    if (all.relatives[i].role)
      PUSH(context, families[family_of(&all, i)], &all.relatives[i]);
  bool has_changed = false;
  for (int i = 0; i < count; i++)
    has_changed |= families[i].count && recompute_family(&all, &families[i]);
  return has_changed;
}
