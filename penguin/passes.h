// The passes from tensor ops to tiled loop nests, in their order.
#pragma once

#include "penguin/graph.h"
#include "support/tasks.h"

typedef enum AutoCast { AUTO_CAST_NONE, AUTO_CAST_MATMULT, AUTO_CAST_ALL } AutoCast;

// What to do where the Tensor engine's transpose spreads NaN and infinity to other rows.
typedef enum TransposePolicy {
  TRANSPOSES_WATCHED,   // use it for matmuls' operands, and redo the work that it spoils
  TRANSPOSES_UNWATCHED, // use it for those regardless, as neuronx-cc does
  TRANSPOSES_AVOIDED,
} TransposePolicy;

typedef struct CompileOptions CompileOptions;

typedef void Pass(Context *context, Function *function, const CompileOptions *options);

typedef struct NestPrice {
  double ns;      // INFINITY if it does not fit
  double work_ns; // of its busiest engine, even then
} NestPrice;

// The time that a nest would take under its schedule.
// Only later stages can tell, so the driver supplies these. Several calls may run at once, so they
// change nothing outside their own pool.
typedef NestPrice NestCost(Context *context, const LoopNest *nest, const CompileOptions *options);

// Compiles a LEVEL_NEST function, in place, and returns its time in ns on the timing simulator,
// or INFINITY if it does not fit the chip.
typedef double FunctionTime(Context *context, Function *function, const CompileOptions *options);

typedef struct PlanCache PlanCache;

struct CompileOptions {
  const Target *target;
  int level; // -O0 to -O3
  int lnc;   // the physical cores of a device
  AutoCast auto_cast;
  DType auto_cast_type;
  const char *kept_f32; // patterns for the ops that it leaves alone, between commas; or NULL
  bool promotes_f32;
  TransposePolicy transposes;
  bool visits_hidden_terms; // those that a finite mask makes zero in all but degenerate rows
  bool avoids_zero_weights; // no matmul with a diagonal, which would spread NaN and infinity
  bool searches_for_nan;    // as an argmax must, where a row has one
  NestCost *price_nest;
  FunctionTime *simulate;
  Pass *pipeline;   // from LEVEL_NEST up to allocation; NULL unless the compilation goes that far
  TaskTeam *team;   // may be NULL; a result is the same with any number of threads
  PlanCache *plans; // lets nests of one form share a search
  bool has_weights; // the inputs that are parameters stay the same between calls
};

PlanCache *plan_cache_create(Context *context);

// Leaves no type narrower than a byte, but keeps inputs, outputs and constants packed.
Pass widen_sub_bytes;
// Computes 16-bit floats in float32, if the options ask.
Pass promote_floats;
// Folds scalars and splats, shares common subexpressions and drops dead ops. Runs before and
// after the decomposers.
Pass simplify_ops;
// Narrows the model's own float32 ops, so it precedes the passes that add any.
Pass apply_auto_cast;
// The type that it makes an op compute in, or DTYPE_NONE if it leaves the op alone.
DType auto_cast_of(Context *context, const Stmt *stmt, const CompileOptions *options);
// Replaces spelled-out gelu, silu, sigmoid and the like by the Scalar engine's function.
Pass recognize_activations;
// Leaves only core ops, on real types.
Pass decompose_ops;
// Makes an update of a slice an update of its tensor, after the last read of the old values.
Pass narrow_updates;
// Gives each core op a loop nest, and loops and branches their variables.
Pass lower_to_nests;
// Elides the copies around indexed stores, before fusion can move a read past one.
Pass update_in_place;
Pass fuse_nests;
// Makes a copy's source and destination one tensor, where their lives allow.
Pass elide_copies;
// Moves the work that depends only on weights and constants into the function's load part.
Pass hoist_weights;
// Puts work that does not need a collective's result ahead of the work that does.
Pass overlap_collectives;
// Chooses the order of the axes of intermediate tensors.
Pass assign_layouts;
// Gives a nest the stores of another that walks the same tensor.
Pass merge_nests;
// Transposes a tensor once for several matmuls.
Pass share_operands;
// Lets the readers of a padded tensor add its borders as they load.
Pass fold_pads;
// Runs the trips of a recurrence in pairs, which need no copy of the state.
Pass alternate_states;
// Spares a pad from writing its inside twice.
Pass trim_fills;
// With an lnc of 2, halves the nests and chooses the tensors that the two cores share.
Pass divide_work;
// Chooses each nest's tiles and loop order. Leaves LEVEL_NEST.
Pass tile_nests;
// At -O3, tries other schedules on the timing simulator.
Pass autotune_nests;

// Fails if the graph breaks a rule of its level.
Pass verify_graph;
