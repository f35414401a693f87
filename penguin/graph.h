// The Penguin graph. One Function goes from tensor ops through loop nests to instructions.
#pragma once

#include "support/scalar_op.h"
#include "support/shape.h"

typedef enum OpKind {
#define TENSOR_OP(name, ...) OP_##name,
#include "penguin/ops.def"
#undef TENSOR_OP
  OP_KIND_COUNT
} OpKind;

enum { ARGSORT_LIMIT = 4096, TOP_AT_ONCE = 8 };

typedef struct OpInfo {
  const char *xla_op, *keywords;
} OpInfo;

const OpInfo *op_info(OpKind kind);

// The keywords under which a gather or a scatter lists its axes.
typedef struct IndexKeywords {
  const char *window, *dropped, *operand_batch, *index_batch, *index_map;
} IndexKeywords;

const IndexKeywords *index_keywords(OpKind kind);

// A Python keyword's value. Booleans are integers; tuples are lists.
typedef enum AttributeKind {
  ATTRIBUTE_NONE,
  ATTRIBUTE_INT,
  ATTRIBUTE_FLOAT,
  ATTRIBUTE_STRING,
  ATTRIBUTE_CALLABLE,
  ATTRIBUTE_LIST
} AttributeKind;

typedef struct Attribute Attribute;
typedef VECTOR(Attribute) Attributes;

struct Attribute {
  const char *name; // NULL inside a list
  AttributeKind kind;
  union {
    int64_t integer;
    double real;
    const char *string;
    ScalarOp callable;
    Attributes list;
  };
};

typedef enum TensorKind {
  TENSOR_INTERNAL,
  TENSOR_INPUT,
  TENSOR_OUTPUT,   // written by the function, and listed once among its outputs
  TENSOR_CONSTANT, // `data` holds every element, or is NULL if the model elided them
  TENSOR_SPLAT     // SingleValueTensor: every element is `value`, and it has no storage
} TensorKind;

// Where a tensor lives at ISA level.
typedef struct Placement {
  MemorySpace space;
  int buffers; // copies that rotate; 0 leaves the choice to the backend
  bool allocated;
  int64_t address; // bytes: in HBM, or within each partition
} Placement;

// In SBUF and PSUM, dimension 0 is the partitions. Such a tensor is a scratch tile: it holds
// nothing between iterations of the loops that enclose all of its accesses, unless `is_carried`.
typedef struct Tensor {
  int id; // its index in Function.tensors
  const char *name;
  TensorKind kind;
  DType dtype;
  Shape shape;
  union {
    const void *data;
    Scalar value;
  };
  bool is_parameter; // a slow-changing weight
  bool is_carried;
  Attributes attributes; // transposable, no_opt, remat, non_local, ...
  Placement placement;
} Tensor;

typedef VECTOR(Tensor *) Tensors;
typedef struct Stmt Stmt;
typedef VECTOR(Stmt *) Block;

// An op's body. It may read the tensors around it.
typedef struct Region {
  Tensors parameters, results;
  Block body;
} Region;

// At tensor level every tensor is written once, before it is read.
typedef struct TensorOp {
  OpKind kind;
  Tensors srcs, dsts;
  Attributes attributes;
  VECTOR(Region *) regions;
} TensorOp;

typedef struct LoopNest LoopNest;
typedef struct Repeat Repeat;

typedef struct Loop {
  const AffineAxis *axis;
  Block body;
} Loop;

// Control flow on data tests element 0 of `tensor` until ISel, and `predicate` after it.
typedef struct Condition {
  Tensor *tensor; // a bool
  AffinePredicate predicate;
} Condition;

// Runs `test`, leaves if the condition fails, runs `body`, and repeats.
typedef struct While {
  Block test;
  Condition condition;
  Block body;
  int64_t expected_trips;   // negative if unknown
  bool expects_even_groups; // those are not its most trips, but a ragged dot's on even groups
} While;

typedef struct Branch {
  Condition condition;
  Block on_true, on_false;
  bool is_rare; // `on_true` is a slow path, which an estimate leaves out
} Branch;

typedef enum StmtKind {
  STMT_OP,          // tensor level; custom operators and prints stay until ISel
  STMT_NEST,        // nest level
  STMT_WHILE,       // nest and ISA level
  STMT_BRANCH,      // nest and ISA level
  STMT_SCOPE,       // ISA level: a ScopeRegion, the instructions of one nest
  STMT_LOOP,        // nest and ISA level
  STMT_INSTRUCTION, // ISA level: a TongaISAInst
} StmtKind;

struct Stmt {
  StmtKind kind;
  int id;
  const Location *location;
  int stage;        // in a loop's body: the iterations by which software pipelining may delay it
  bool keeps_place; // no instruction of a kernel is moved past it
  const Repeat *stands_for; // in a call that outline_repeats has made
  union {
    TensorOp op;
    LoopNest *nest;
    While repeat;
    Branch branch;
    Block scope;
    Loop loop;
    IsaInstruction instruction;
  };
};

typedef struct DependencyEdge {
  Stmt *src, *dst;
  EdgeKind kind;
} DependencyEdge;

typedef VECTOR(DependencyEdge) DependencyEdges;

// A control dependency: the work that writes `after` starts once `before` is written. It names
// tensors because they outlive the ops that passes replace.
typedef struct TensorOrder {
  Tensor *before, *after;
} TensorOrder;

// The output may take the place of the donated input.
typedef struct TensorAlias {
  Tensor *output, *input;
} TensorAlias;

typedef enum GraphLevel {
  LEVEL_TENSOR,
  LEVEL_NEST, // fused and tiled
  LEVEL_ISA,  // instructions on tiles that have no address yet
  LEVEL_ALLOCATED
} GraphLevel;

typedef struct Function {
  const char *name;
  GraphLevel level;
  int cores;
  Attributes attributes;
  Tensors tensors, inputs, outputs;
  Block body;
  DependencyEdges dep_edges;
  VECTOR(TensorOrder) orders;
  VECTOR(TensorAlias) aliases;
  int stmt_count, axis_count; // the next unused ids
  // What runs once, before any call, or NULL. It has this one's first inputs, and gives the rest.
  struct Function *load;
  struct SiteStore *site_store; // index_sites's own
} Function;

static inline MemorySpace pattern_space(const Function *function, const AccessPattern *pattern) {
  return function->tensors.items[pattern->tensor]->placement.space;
}

Function *function_create(Context *context, const char *name);
// Passes may change the copy without touching the original.
Function *function_clone(Context *context, const Function *original);
// A NULL name is made from the id. Names need not be unique.
Tensor *tensor_create(Context *context, Function *function, const char *name, DType dtype,
                      const Shape *shape);
// The caller appends it to a block.
Stmt *stmt_create(Context *context, Function *function, StmtKind kind, const Location *location);
const AffineAxis *axis_create(Context *context, Function *function, const AffineExpr *lb,
                              const AffineExpr *ub, int64_t stride);

static inline int64_t tensor_elements(const Tensor *tensor) {
  return shape_elements(&tensor->shape);
}
static inline int64_t tensor_bytes(const Tensor *tensor) {
  return tensor_elements(tensor) * dtype_bytes(tensor->dtype);
}

static inline Block *one_of_two(Block *first, Block *second, int index) {
  if (index > 1)
    return NULL;
  return index == 0 ? first : second;
}

// The blocks directly inside a statement, by index; NULL past the last.
static inline Block *stmt_block(Stmt *stmt, int index) {
  switch (stmt->kind) {
  case STMT_OP: return index < stmt->op.regions.count ? &stmt->op.regions.items[index]->body : NULL;
  case STMT_WHILE: return one_of_two(&stmt->repeat.test, &stmt->repeat.body, index);
  case STMT_BRANCH: return one_of_two(&stmt->branch.on_true, &stmt->branch.on_false, index);
  case STMT_SCOPE: return one_of_two(&stmt->scope, NULL, index);
  case STMT_LOOP: return one_of_two(&stmt->loop.body, NULL, index);
  default: return NULL;
  }
}

// NULL if there is none of that name.
const Attribute *attribute_find(const Attributes *attributes, const char *name);
// An elementwise op's function, and SCALAR_OP_COUNT for any other op or none.
ScalarOp callable_of(const TensorOp *op);
bool is_total_order(const TensorOp *compare);
// Whether both cores of a logical core use one copy of it. In a kernel neither knows how far the
// other has got, so there it keeps its place throughout.
static inline bool tensor_is_shared(const Tensor *tensor) {
  return attribute_find(&tensor->attributes, "shared");
}
static inline bool function_is_load_part(const Function *function) {
  return attribute_find(&function->attributes, "load_part");
}
// An op's keywords. These fail at the op if one is absent or of another kind.
int64_t op_int(Context *context, const Stmt *stmt, const char *name);
double op_float(Context *context, const Stmt *stmt, const char *name);
const char *op_string(Context *context, const Stmt *stmt, const char *name);
ScalarOp op_callable(Context *context, const Stmt *stmt, const char *name);
// Its verified `replica_groups`.
CoreGroups op_groups(Context *context, const Stmt *stmt);
// A list of at most MAX_RANK integers.
Shape op_ints(Context *context, const Stmt *stmt, const char *name);
