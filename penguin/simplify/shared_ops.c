// Common subexpressions: ops without regions or effects whose sources, keywords and result types
// are the same, constants being compared by their bits. Ops are shared within a block only, so that
// a loop's body does not come to hold on to what is outside it.
#include <string.h>

#include "penguin/simplify/rewriter.h"

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 29);
}

// The bits of an attribute that is neither a string nor a list.
static uint64_t attribute_bits(const Attribute *attribute) {
  if (attribute->kind == ATTRIBUTE_CALLABLE)
    return attribute->callable;
  bool is_number = attribute->kind == ATTRIBUTE_INT || attribute->kind == ATTRIBUTE_FLOAT;
  return is_number ? (uint64_t)attribute->integer : 0;
}

static uint64_t hash_attributes(uint64_t hash, const Attributes *attributes) {
  FOR_EACH (attribute, *attributes)
    hash = attribute->kind == ATTRIBUTE_LIST ? hash_attributes(hash, &attribute->list)
                                             : mix(hash, attribute_bits(attribute));
  return hash;
}

static uint64_t hash_op(const Block *block, const TensorOp *op) {
  uint64_t hash = mix(op->kind, (uintptr_t)block);
  FOR_EACH (src, op->srcs)
    hash = mix(hash, (*src)->kind == TENSOR_SPLAT ? ~(*src)->value.bits : (uint64_t)(*src)->id);
  FOR_EACH (dst, op->dsts)
    hash = mix(mix(hash, (*dst)->dtype), (uint64_t)tensor_elements(*dst));
  return hash_attributes(hash, &op->attributes);
}

static bool attributes_equal(const Attributes *left, const Attributes *right) {
  if (left->count != right->count)
    return false;
  for (int i = 0; i < left->count; i++) {
    const Attribute *a = &left->items[i], *b = &right->items[i];
    if (a->kind != b->kind || attribute_bits(a) != attribute_bits(b) ||
        (a->name && b->name && strcmp(a->name, b->name) != 0) ||
        (a->kind == ATTRIBUTE_STRING && strcmp(a->string, b->string) != 0) ||
        (a->kind == ATTRIBUTE_LIST && !attributes_equal(&a->list, &b->list)))
      return false;
  }
  return true;
}

static bool sources_equal(OpKind kind, const Tensor *a, const Tensor *b) {
  if (a->kind != TENSOR_SPLAT || b->kind != TENSOR_SPLAT)
    return a == b;
  return a->dtype == b->dtype && a->value.bits == b->value.bits &&
         (kind == OP_ELEMENTWISE || dims_equal(a->shape, b->shape));
}

static bool ops_equal(const TensorOp *a, const TensorOp *b) {
  if (a->kind != b->kind || a->srcs.count != b->srcs.count || a->dsts.count != b->dsts.count)
    return false;
  for (int i = 0; i < a->srcs.count; i++)
    if (!sources_equal(a->kind, a->srcs.items[i], b->srcs.items[i]))
      return false;
  for (int i = 0; i < a->dsts.count; i++) {
    const Tensor *x = a->dsts.items[i], *y = b->dsts.items[i];
    if (x->dtype != y->dtype || !dims_equal(x->shape, y->shape))
      return false;
  }
  return attributes_equal(&a->attributes, &b->attributes);
}

// The slot of an equal op, or the empty one where it would go.
static SharedOp *find_slot(const SharedOps *shared, const SharedOp *key) {
  for (uint64_t at = key->hash;; at++) {
    SharedOp *slot = &shared->slots[at & (uint64_t)(shared->capacity - 1)];
    if (!slot->stmt || (slot->hash == key->hash && slot->block == key->block &&
                        ops_equal(&slot->stmt->op, &key->stmt->op)))
      return slot;
  }
}

static void grow(Context *context, SharedOps *shared) {
  SharedOps old = *shared;
  shared->capacity = old.capacity ? 4 * old.capacity : 256;
  shared->slots = NEW_ARRAY(context, SharedOp, shared->capacity);
  for (int64_t i = 0; i < old.capacity; i++)
    if (old.slots[i].stmt)
      *find_slot(shared, &old.slots[i]) = old.slots[i];
}

const Stmt *find_equal_op(Context *context, SharedOps *shared, const Block *block,
                          const Stmt *stmt) {
  if (2 * shared->count >= shared->capacity)
    grow(context, shared);
  SharedOp key = {stmt, block, hash_op(block, &stmt->op)};
  SharedOp *slot = find_slot(shared, &key);
  if (slot->stmt)
    return slot->stmt;
  *slot = key;
  shared->count++;
  return NULL;
}
