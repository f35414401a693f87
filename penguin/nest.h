// Loop nests: the one form in which tensor computations are fused, laid out and tiled.
//
// A nest is a DAG of values over named axes, and stores of some of them. A value varies only along
// the axes that its operands do, so broadcasts cost nothing. A reduction or contraction binds its
// `along` axes, which other values may also use: a softmax is one nest of two axes.
//
// The last node is the main store, over whose axes the tile loops run.
#pragma once

#include "penguin/graph.h"

enum { NEST_MAX_AXES = 24, NODE_MAX_ARGS = 4, NEST_MAX_CONTRACTIONS = 5, MAX_PARTITION_AXES = 3 };

typedef uint32_t AxisSet;

// No axis, -1, gives the empty set.
static inline AxisSet axis_bit(int axis) { return axis < 0 ? 0 : (AxisSet)1 << axis; }
static inline bool has_axis(AxisSet axes, int axis) { return axes & axis_bit(axis); }
static inline int first_axis(AxisSet axes) { return axes ? __builtin_ctz(axes) : -1; }
static inline int last_axis(AxisSet axes) { return axes ? 31 - __builtin_clz(axes) : -1; }
#define FOR_EACH_AXIS(axis, axes)                                                                  \
  for (int axis##_left = (int)(axes), axis = first_axis(axis##_left); axis >= 0;                   \
       axis##_left &= axis##_left - 1, axis = first_axis(axis##_left))

// Element offset + dot(axes, strides) of the flattened tensor, counted in the node's type. With an
// index operand, index * index_stride is added; on the second core of a pair, core_stride.
typedef struct Access {
  Tensor *tensor; // NULL in NODE_INDEX
  int64_t offset, index_stride, core_stride;
  int64_t strides[NEST_MAX_AXES];
  int64_t places; // every index is below it, or 0; in a pad's index, the points that are no border
} Access;

typedef enum NodeKind {
  NODE_CONSTANT,
  NODE_INDEX,    // the position that its access computes, as int32
  NODE_LOAD,     // args: an optional index
  NODE_MAP,      // op(args...)
  NODE_REDUCE,   // folds args[0] with op, along axes
  NODE_CONTRACT, // sums args[0] * args[1] along axes; see ContractMode
  NODE_ARGSORT,  // the order of args[0] along one axis
  NODE_PREFIX,   // folds with op each element of args[0] and those before it, along one axis
  NODE_SUFFIX,   // likewise with those after it
  NODE_GATHER,   // args[0] at the position args[1], which is in range, along one axis
  NODE_TOP,      // where args[0] has its args[1]-th greatest; args[1] counts from 0 along an axis
  NODE_COUNTER,  // an int32 that follows the counted loops around the nest, and is never negative
  NODE_PAD,      // the load args[0] where each further arg, an index, is in its places; else `bits`
  NODE_STORE,    // args: the value and an optional index
  NODE_KIND_COUNT
} NodeKind;

typedef struct Node {
  NodeKind kind;
  DType dtype;
  ScalarOp op;
  int arg_count;
  int args[NODE_MAX_ARGS]; // earlier nodes
  AxisSet along;
  union {
    Access *access;          // INDEX, LOAD, STORE
    uint64_t bits;           // CONSTANT, PAD
    const AffineExpr *count; // COUNTER
  };
  const Location *location;
  // Derived by nest_analyze.
  AxisSet axes; // those along which it varies
  int users;
} Node;

// A contraction's number of operands tells its mode. In the packed modes each operand is a direct
// load, and the contracted axes are fixed: they are not split, merged or shared.
typedef enum ContractMode {
  CONTRACT_DENSE = 2,
  // Values along (groups, 4); weights and their places among the 4, along (groups, 2).
  CONTRACT_SPARSE,
  // Two sides of x4 words along (quadrants, 4 blocks, 8 rows), then a scale for each one's blocks.
  CONTRACT_MX
} ContractMode;

typedef enum EngineChoice {
  ENGINES_BALANCED,
  ENGINES_PREFER_SCALAR,
  ENGINES_PREFER_VECTOR,
  ENGINES_BIAS_ON_TENSOR // balanced, and a matmul's bias is one more matmul
} EngineChoice;

// How a nest runs. Any schedule gives the nest's values, provided that its tiles fit on the chip.
typedef struct Schedule {
  int64_t tiles[NEST_MAX_AXES]; // the step of each axis's loop
  int order[NEST_MAX_AXES];     // every axis, outermost loop first
  int lead;                     // the outermost axis across partitions, or -1
  AxisSet packed;               // the axes that lie whole across partitions inside `lead`
  int contraction_axes;         // how many axes a matmul may sum over at once
  int psum_banks;               // for one contraction's results
  unsigned resident; // bit 2c + s: operand s of contraction c is staged once for a whole tile
  bool fold_across_partitions; // reductions put a reduced axis across partitions
  bool invariant_in_psum;      // an input that every tile uses is kept in PSUM
  bool chains_in_psum;         // results on their way to an op of two tensors pass through PSUM
  bool transposes_by_dma;      // loads do; or else transfers arrange blocks for Vector
  EngineChoice engines;        // for work that either Vector or Scalar can do
} Schedule;

struct LoopNest {
  int axis_count;
  int64_t extents[NEST_MAX_AXES]; // each at least 2
  VECTOR(Node) nodes;             // the main store is last
  Schedule schedule;
};

static inline bool node_has_access(const Node *node) {
  return node->kind == NODE_INDEX || node->kind == NODE_LOAD || node->kind == NODE_STORE;
}
static inline bool node_is_packed(const Node *node) {
  return node->kind == NODE_CONTRACT && node->arg_count != CONTRACT_DENSE;
}
// Whether its axes may be split, cut and shared freely.
static inline bool node_is_plain(const Node *node) {
  return !node->along || node->kind == NODE_REDUCE ||
         (node->kind == NODE_CONTRACT && !node_is_packed(node));
}
static inline bool node_is_scan(const Node *node) {
  return node->kind == NODE_PREFIX || node->kind == NODE_SUFFIX;
}
static inline bool node_has_op(const Node *node) {
  return node->kind == NODE_MAP || node->kind == NODE_REDUCE || node_is_scan(node);
}
// Whether the order of the points along its one axis matters to it.
static inline bool node_is_ordered(const Node *node) {
  return node->kind >= NODE_ARGSORT && node->kind <= NODE_TOP;
}
// Whether it is right only for usual operands, and has a full form for the others.
bool node_is_guarded(const LoopNest *nest, const Node *node);
static inline Node *nest_store(const LoopNest *nest) {
  return &nest->nodes.items[nest->nodes.count - 1];
}
#define FOR_EACH_STORE(store, nest)                                                                \
  for (Node *store = nest_next_store(nest, NULL); store; store = nest_next_store(nest, store))
static inline Node *nest_arg(const LoopNest *nest, const Node *node, int index) {
  return &nest->nodes.items[node->args[index]];
}
static inline AxisSet nest_axes(const LoopNest *nest) { return axis_bit(nest->axis_count) - 1; }

bool tensors_contain(const Tensors *tensors, const Tensor *tensor);
// The axes along which an access moves.
AxisSet access_axes(const Access *access);
// The least and greatest positions of a direct access, on either core.
Interval access_range(const LoopNest *nest, const Access *access);
// The number of points in the given axes.
int64_t nest_volume(const LoopNest *nest, AxisSet axes);
int nest_count(const LoopNest *nest, NodeKind kind);
// The axes that nodes of one kind work along.
AxisSet nest_along(const LoopNest *nest, NodeKind kind);
// The axes that packed contractions sum along.
AxisSet nest_fixed_axes(const LoopNest *nest);
// The first store after `previous`, or with NULL of all. NULL if there is none.
Node *nest_next_store(const LoopNest *nest, const Node *previous);
// The next load of the tensor from node `start` on, or -1.
int nest_find_load(const LoopNest *nest, const Tensor *tensor, int start);
// Whether it loads a tensor that it also stores.
bool nest_overwrites_input(const LoopNest *nest);
// Also marks each node that needs a marked one.
void nest_mark_dependents(const LoopNest *nest, bool *is_marked);
// The axes that ordered nodes work or rank along, which cannot be split, cut short or shared.
AxisSet nest_ordered_axes(const LoopNest *nest);
// At most how many nodes the nest has once the guarded ones take their full forms.
int nest_full_size(const LoopNest *nest);
// Whether the main store writes its whole tensor, in row-major order.
bool nest_defines_tensor(const LoopNest *nest);
// The tensor that the nest copies whole into another, or NULL.
Tensor *nest_copied_tensor(const LoopNest *nest);
// A function that runs only a copy of this nest, on tensors of its own.
Function *nest_isolate(Context *context, const LoopNest *nest);
// Fills in the nodes' derived fields.
void nest_analyze(LoopNest *nest);
// The copy shares the tensors.
LoopNest *nest_clone(Context *context, const LoopNest *nest);
// Fails unless the nest and its schedule are well formed and every access is within its tensor.
void nest_verify(Context *context, LoopNest *nest, const Location *where);
