#include "runtime/report/groups.h"

#include "runtime/files/file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

typedef struct KeyedOp {
  const char *key;
  const OpCost *op;
} KeyedOp;

typedef const char *GroupKey(Context *context, const OpCost *op);
// `members` has the costliest first.
typedef const char *GroupName(Context *context, const KeyedOp *members, int count);

static int compare_keys(const KeyedOp *a, const KeyedOp *b) {
  int passes = a->op->location->is_backward - b->op->location->is_backward;
  return passes ? passes : strcmp(a->key, b->key);
}

static int compare_keyed(const void *left, const void *right) {
  const KeyedOp *a = left, *b = right;
  int order = compare_keys(a, b);
  return order ? order : (a->op > b->op) - (a->op < b->op);
}

static int compare_costs(const void *left, const void *right) {
  const CostGroup *a = left, *b = right;
  double longer = a->cost.time_ns - b->cost.time_ns;
  return longer > 0 ? -1 : longer < 0 ? 1 : strcmp(a->name, b->name);
}

static CostGroup sum_members(Context *context, const KeyedOp *members, int count, GroupName *name) {
  const Location *first = members->op->location;
  CostGroup group = {name(context, members, count), NULL, first->is_backward, count};
  for (const KeyedOp *member = members; member < members + count; member++) {
    cost_add(&group.cost, &member->op->cost);
    first = member->op->location->line < first->line ? member->op->location : first;
  }
  group.source = op_source(context, first);
  return group;
}

static CostGroups group_ops(Context *context, const Profile *profile, GroupKey *key,
                            GroupName *name) {
  int count = profile->ops.count;
  KeyedOp *ops = NEW_ARRAY(context, KeyedOp, count);
  for (int i = 0; i < count; i++)
    ops[i] = (KeyedOp){key(context, &profile->ops.items[i]), &profile->ops.items[i]};
  qsort(ops, count, sizeof *ops, compare_keyed);
  CostGroups groups = {0};
  for (int first = 0, end = 0; first < count; first = end) {
    while (end < count && !compare_keys(&ops[first], &ops[end]))
      end++;
    PUSH(context, groups, sum_members(context, ops + first, end - first, name));
  }
  if (groups.count)
    qsort(groups.items, groups.count, sizeof(CostGroup), compare_costs);
  return groups;
}

// An index is a whole part, as in PyTorch's "layers.3", or ends one, as in Flax's "Block_3".
static const char *module_key(Context *context, const OpCost *op) {
  const char *module = op->location->module;
  if (!module)
    return "(no module)";
  Text key = text_create(context);
  for (const char *at = module; *at;) {
    size_t digits = at == module || at[-1] == '.' || at[-1] == '_' ? strspn(at, DIGITS) : 0;
    bool is_index = digits && (!at[digits] || at[digits] == '.');
    text_append(&key, is_index ? "*" : at, 1);
    at += is_index ? digits : 1;
  }
  return key.data;
}

static const char *key_as_name(Context *context, const KeyedOp *members, int count) {
  (void)context, (void)count;
  return members->key;
}

CostGroups group_by_module(Context *context, const Profile *profile) {
  FOR_EACH (op, profile->ops)
    if (op->location->module)
      return group_ops(context, profile, module_key, key_as_name);
  return (CostGroups){0};
}

// "dot_general" of "mlp/dot_general.3".
static const char *op_kind(Context *context, const OpCost *op) {
  const char *title = path_basename(op_title(context, op->location)), *dot = strrchr(title, '.');
  return dot && isdigit((unsigned char)dot[1]) ? context_strndup(context, title, dot - title)
                                               : title;
}

static const char *line_key(Context *context, const OpCost *op) {
  const Location *at = op->location;
  return at->source_file
             ? context_format(context, "%s:%d", at->source_file, at->source_line)
             : context_format(context, "%s %lld", op_kind(context, op), (long long)op->cost.flops);
}

static const char *line_name(Context *context, const KeyedOp *members, int count) {
  if (count == 1)
    return op_title(context, members->op->location);
  const char *kind = op_kind(context, members->op);
  int alike = 0;
  for (int i = 0; i < count; i++)
    alike += !strcmp(kind, op_kind(context, members[i].op));
  const char *name = alike > 1 ? context_format(context, "%d x %s", alike, kind) : kind;
  return alike < count ? context_format(context, "%s and %d more", name, count - alike) : name;
}

CostGroups group_by_line(Context *context, const Profile *profile) {
  return group_ops(context, profile, line_key, line_name);
}

double backward_ns(const Profile *profile) {
  double ns = 0;
  FOR_EACH (op, profile->ops)
    ns += op->location->is_backward ? op->cost.time_ns : 0;
  return ns;
}

void groups_add_json(Context *context, json_t *root, const char *key, CostGroups groups) {
  json_t *list = json_add(context, root, key, json_array());
  FOR_EACH (group, groups)
    json_add(context, list, NULL,
             json_pack("{s:o, s:o, s:b, s:i, s:f, s:s, s:I, s:I}", "name",
                       json_text(context, group->name), "source", json_text(context, group->source),
                       "backward", group->is_backward, "ops", group->op_count, "time_ns",
                       group->cost.time_ns, "bound", cost_bound(&group->cost), "hbm_bytes",
                       (json_int_t)group->cost.hbm_bytes, "flops", (json_int_t)group->cost.flops));
}
