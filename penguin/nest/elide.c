// elide_copies: chiefly, lets loops and dynamic updates work in place.
#include "penguin/nest/uses.h"
#include "penguin/passes.h"

static const NestSite *earliest(const NestSites *sites) {
  const NestSite *first = NULL;
  FOR_EACH (site, *sites) {
    if (!(*site)->is_removed && (!first || (*site)->position < first->position))
      first = *site;
  }
  return first;
}

// The source must be born in the copy's block and die at the copy, and the destination must be
// idle in between, except that the source may itself begin as a copy of the destination.
static bool can_share(const Uses *uses, const NestSite *copy, const Tensor *from,
                      const Tensor *to) {
  const NestUses *source = uses_of(uses, from), *destination = uses_of(uses, to);
  const NestSite *birth = earliest(&source->writers);
  if (from->kind != TENSOR_INTERNAL || source->is_pinned || destination->is_pinned || !birth ||
      birth->block != copy->block ||
      sites_any_between(&source->readers, copy->position + 1, INT32_MAX) ||
      sites_any_between(&source->writers, copy->position + 1, INT32_MAX))
    return false;
  int first = birth->position + (nest_copied_tensor(birth->stmt->nest) == to);
  return !sites_any_between(&destination->readers, first, copy->position - 1) &&
         !sites_any_between(&destination->writers, first, copy->position - 1);
}

static void redirect(Context *context, const NestSites *sites, NestSites *adopted,
                     const Tensor *from, Tensor *to) {
  FOR_EACH (site, *sites) {
    FOR_EACH (node, (*site)->stmt->nest->nodes) {
      if (node_has_access(node) && node->access->tensor == from)
        node->access->tensor = to;
    }
    sites_add(context, adopted, *site);
  }
}

void elide_copies(Context *context, Function *function, const CompileOptions *options) {
  (void)options;
  Uses uses = uses_find(context, function);
  for (int i = uses.sites.count - 1; i >= 0; i--) {
    NestSite *site = uses.sites.items[i];
    Tensor *from = nest_copied_tensor(site->stmt->nest);
    Tensor *to = nest_store(site->stmt->nest)->access->tensor;
    if (!from || (from != to && !can_share(&uses, site, from, to)))
      continue;
    site->is_removed = true;
    if (from == to)
      continue;
    redirect(context, &uses_of(&uses, from)->readers, &uses_of(&uses, to)->readers, from, to);
    redirect(context, &uses_of(&uses, from)->writers, &uses_of(&uses, to)->writers, from, to);
  }
  uses_sweep(&uses, function);
}
