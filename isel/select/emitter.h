// The state and steps of instruction selection for one loop nest.
//
// Selection is demand-driven. The store asks for its value over the present tile of the loops, in
// some layout across partitions; each node asks the same of its operands, opening loops of its own
// where it must. A value is emitted in the outermost frame in which it does not change.
#pragma once

#include "penguin/decompose/elementwise/usual.h"
#include "penguin/nest.h"
#include "penguin/passes.h"

// The part of an axis that a frame covers. At a ragged edge `count` is below `size`.
typedef struct Range {
  const AffineExpr *start, *count;
  int64_t size;
  const struct Range *parent; // a range that contains it
  bool is_trimmed;            // often far below its size, so loops over it count their own trips
  bool confines_folds;        // they take it for the whole axis
} Range;

// The axes that lie across partitions, outermost first. The first, the lead, puts sizes[0] of its
// points there at a time, and further points in further "folds" of the tile. The rest lie whole.
typedef struct Layout {
  int rank;
  int axes[MAX_PARTITION_AXES];
  int64_t sizes[MAX_PARTITION_AXES];
} Layout;

// A value over some ranges: a constant, a buffer on the chip, or a view of HBM. On the chip, a
// value that does not vary along a layout's axis is repeated across those partitions.
typedef struct Tile {
  Tensor *tensor; // NULL for a constant
  DType dtype;    // as stored, which for floats may be wider or narrower than its node's
  uint64_t bits;
  Layout layout;
  AxisSet axes;
  const AffineExpr *offset;
  const Range *ranges[NEST_MAX_AXES];
  int64_t strides[NEST_MAX_AXES]; // on the chip, the lead's is that between folds
  bool is_for_matmul;             // a transpose has lost the signs of its zeros
} Tile;

typedef struct Memo {
  const Node *node;
  const Tile *tile;
  struct Memo *next;
} Memo;

// A loop under construction, or with no axis a change of ranges.
typedef struct Frame {
  struct Frame *parent;
  const AffineAxis *axis;
  const AffineExpr *guard; // the body runs where this is not negative
  bool is_backwards;       // the loop takes its pieces from the last to the first
  Block body, tail;        // the tail runs last, and nothing in the frame waits for it
  const Range *ranges[NEST_MAX_AXES];
  Memo *memos;
  double trips, trips_per_tile; // in all, and within one tile of the store
  double visited_share;         // of the nest's points, which trimming has left
} Frame;

// The sweep that is open; see sweep.h.
typedef struct Sweep {
  Frame *block; // NULL if there is none
  int axis;
  AxisSet across;      // the terms vary along some of these too
  AxisSet terms;       // and along no others than these
  const Layout *rows;  // in which they are computed, unless that is the contraction's own
  const Node *peak;    // a running maximum
  bool shares_columns; // trips reuse the values that vary along `axis` but not `across`
  struct {             // the trip's scores, if their exponential's instruction is to scale them
    const Node *scores, *scale;
    const Tile *tile;
  } unscaled;
} Sweep;

// How long each engine works: in all, and on the first tile of the store.
typedef struct Usage {
  double busy_ns[ENGINE_COUNT], first_ns[ENGINE_COUNT];
  double psum_port_ns;
  double *transfer_ns; // the DMA time that each tensor's loads and stores take, by Tensor.id
  double spills;       // trips through HBM, each of which is waited for
  int64_t row_trips;   // of the shortest loop right around a reduction; 0 if there is no reduction
  int64_t pipelined_bytes; // of a partition, for a sweep's terms as they wait between stages
  bool is_illegal, is_elementwise, has_contraction;
  Tensors witnesses; // see watch_transposed
} Usage;

// An instruction and how often it runs.
typedef struct Charge {
  IsaInstruction *isa;
  double trips, trips_per_tile;
} Charge;

typedef struct Emitter {
  Context *context;
  Function *function;
  const CompileOptions *options;
  const LoopNest *nest;
  const Location *location;
  Frame *frame, *root, *tile_frame;
  bool *is_stored, *is_folding; // by node: stores emitted, and reductions under way
  VECTOR(Charge) charges;
  bool is_illegal; // some instruction breaks a limit
  bool has_invariant_in_psum;
  double spills;
  int64_t row_trips, pipelined_bytes;
  Tensors witnesses;
  Sweep sweep;
  struct {
    const Node *shift;
    double least;
  } checked;                     // by the last witness of check_support
  const Node *masked, *unmasked; // for now, the first is read as the second
} Emitter;

// select.c
Usage select_nest(Context *context, Function *function, Stmt *stmt, const CompileOptions *options);

// stores.c
void emit_stores(Emitter *e, const Layout *layout);
// Within the loops over the pieces of `along`, opened from the frame `sweep`, emits the stores that
// vary along those axes.
void host_stores(Emitter *e, const Frame *sweep, AxisSet along, const Layout *layout,
                 const bool *must_wait);

// price.c
// The time of the function's one scope, or INFINITY if its tiles do not fit beside the bytes
// that are reserved in each partition.
double price_scope(Context *context, const Function *function, const Usage *usage,
                   const Target *target, int64_t reserved);

// redo.c: selects a run of nests, and repeats them if a transpose has spread a NaN.
typedef struct Redo Redo;
Redo *redo_create(Context *context, Function *function, const CompileOptions *options);
// Takes the nests at the start of `stmts`, at least one, and returns how many.
int select_run(Redo *redo, Stmt *const *stmts, int count, Block *selected);

// frame.c: ranges and loops.
const AffineExpr *count_steps(const Emitter *e, const AffineExpr *count, int64_t step);
bool is_whole_steps(const Emitter *e, const AffineExpr *count, int64_t step);
void open_root(Emitter *e);
static inline const Range *range_of(const Emitter *e, int axis) { return e->frame->ranges[axis]; }
static inline int64_t size_of(const Emitter *e, int axis) { return range_of(e, axis)->size; }
// Loops over the axis in pieces, unless its range is one piece already.
void narrow(Emitter *e, int axis, int64_t piece);
// Likewise, but from the last piece to the first if some suffix runs along the axis.
void narrow_in_order(Emitter *e, int axis, int64_t piece);
// Like narrow, but may stop early.
void narrow_until(Emitter *e, int axis, int64_t piece, const AffineExpr *most_trips);
// `range` must lie within the frame's.
void open_range(Emitter *e, int axis, Range range);
bool range_contains(const Range *outer, const Range *inner);
// Makes the present range all that folds and `widen` see of the axis.
void confine_folds(Emitter *e, int axis);
const Range *whole_range(const Emitter *e, int axis);
// Gives the axes their whole range again.
void widen(Emitter *e, AxisSet axes);
// Likewise, even where folds are confined to a part.
void widen_fully(Emitter *e, AxisSet axes);
// Runs what follows only where `guard` is not negative, as it is with about that chance. Values
// that vary along `axis` stay inside.
void open_guard(Emitter *e, int axis, const AffineExpr *guard, double chance);
void set_range(Emitter *e, int axis, const AffineExpr *start, const AffineExpr *count);
void close_frames(Emitter *e, const Frame *until);
// Makes instructions go to the frame's tail, or to its body again.
void swap_with_tail(Emitter *e);
// All the frame's statements, once it is complete.
Block frame_block(const Emitter *e, const Frame *frame);
// Of the innermost open loop; 1 if there is none.
int64_t innermost_trips(const Emitter *e);
// Those of the axes with more than one point in the frame.
AxisSet live_axes(const Emitter *e, AxisSet axes);
int64_t frame_volume(const Emitter *e, AxisSet axes);

// tile.c: layouts and buffers.
AxisSet layout_axes(const Layout *layout);
static inline int layout_lead(const Layout *layout) { return layout->rank ? layout->axes[0] : -1; }
int64_t layout_partitions(const Layout *layout);
bool layout_equal(const Layout *a, const Layout *b);
Layout layout_create(const Emitter *e, int lead, AxisSet packed);
// The layout of at most `most` of these axes that covers them in the fewest tiles.
Layout layout_choose(const Emitter *e, AxisSet axes, int most);
// The points of an axis that one instruction takes across partitions; 1 outside the layout.
int64_t layout_step(const Layout *layout, int axis);
// The elements in each partition of a value over these axes.
int64_t free_volume(const Emitter *e, const Layout *layout, AxisSet axes);
// The size of the fewest equal pieces of at most `most` that cover `size`.
int64_t even_piece(int64_t size, int64_t most);
// Narrows the axes, outermost first, until `capacity` steps of them remain. A step is a fold of
// either layout's lead, or one point of an axis outside both.
void narrow_to(Emitter *e, AxisSet axes, const Layout *a, const Layout *b, int64_t capacity);
// Free axes lie by descending key, or without keys in their own order; folds are outermost.
Tile *tile_create_ordered(Emitter *e, MemorySpace space, DType dtype, const Layout *layout,
                          AxisSet axes, const int64_t *keys);
Tile *tile_create(Emitter *e, DType dtype, const Layout *layout, AxisSet axes);
Tile *tile_constant(Emitter *e, Scalar value);
Tile *tile_of_access(Emitter *e, const Access *access, DType dtype);
Tile *tile_clone(Emitter *e, const Tile *tile);
// Whether the tile holds all that the frame covers, with its folds aligned.
bool tile_covers_frame(const Emitter *e, const Tile *tile);
static inline bool tile_is_in(const Tile *tile, MemorySpace space) {
  return tile->tensor && tile->tensor->placement.space == space;
}
// Lists axes by descending key; returns how many.
int sort_axes_by(AxisSet axes, const int64_t *keys, int *sorted);

// pattern.c: access patterns.
typedef struct Walk {
  int count;
  struct WalkDim {
    int axis;
    const AffineExpr *count;
    int64_t scale; // points of the axis for each step: more than 1 when it walks folds
  } dims[NEST_MAX_AXES + 1];
  int fence; // dimensions from here on are not merged with earlier ones
  bool keeps_dims;
} Walk;
// Across the partitions, for an instruction whose operands vary along `axes`.
Walk partition_walk(const Emitter *e, const Layout *layout, AxisSet axes);
// The rank may exceed ISA_MAX_DIMS, and then the dimensions are incomplete.
IsaOperand tile_operand(const Emitter *e, const Tile *tile, const Walk *partitions,
                        const Walk *free);
bool operand_is_legal(const Emitter *e, const IsaOperand *operand, Engine engine);
void append_instruction(Emitter *e, const IsaInstruction *isa);

// usage.c
// Gives the Scalar engine its share of the work that Vector could do too.
Usage balance_engines(const Emitter *e);

// legalize.c: an operation over the whole frame, as loops of legal instructions.
typedef struct Work {
  Opcode opcode;
  Engine engine;
  IsaAttributes attributes;
  const Layout *layout;
  const Tile *ins[3], *outs[2];
  AxisSet along;       // the axes that each instruction must take whole, innermost
  bool is_one_row;     // and no others
  const Access *index; // for the index pattern
} Work;
void emit_work(Emitter *e, const Work *work);
// Whether an index steps evenly across the layout's partitions.
bool index_suits_layout(const Access *index, const Layout *layout);

// evaluate.c
// A result in PSUM must be used at once.
const Tile *evaluate(Emitter *e, const Node *node, const Layout *layout);
// For a matmul, which lets the Tensor engine transpose it.
const Tile *evaluate_operand(Emitter *e, const Node *node, const Layout *layout);
// Computes the node here and now: into `into` if there is one, converting between float types.
const Tile *produce(Emitter *e, const Node *node, const Layout *layout, const Tile *into);
// Loops over a value in the pieces in which it waits to be transposed.
void narrow_to_staging(Emitter *e, const Node *node, const Layout *from, const Layout *to);
// Whether `user`'s instruction may compute `node` too.
bool can_absorb(const Emitter *e, const Node *user, const Node *node, const Layout *layout);
// A contraction that only `node` needs, and whose results here would overflow PSUM; or NULL.
const Node *find_oversized(const Emitter *e, const Node *node, const Layout *layout);
// The node's value, if it has been computed for this frame.
const Tile *recall(const Emitter *e, const Node *node, const Layout *layout);
// The outermost frame over which the node has the same ranges as here.
Frame *home_frame(const Emitter *e, const Node *node);
void remember(Emitter *e, const Node *node, const Tile *tile);
static inline const Node *arg_of(const Emitter *e, const Node *node, int index) {
  const Node *arg = nest_arg(e->nest, node, index);
  return arg == e->masked ? e->unmasked : arg;
}

static inline int index_of(const Emitter *e, const Node *node) {
  return (int)(node - e->nest->nodes.items);
}

// These may ignore `into`.
typedef const Tile *Producer(Emitter *e, const Node *node, const Layout *layout, const Tile *into);
Producer produce_load, produce_index, produce_counter, produce_map, produce_select,
    produce_arithmetic, produce_reduce, produce_contract, produce_argsort, produce_scan,
    produce_gather, produce_top, produce_guard, produce_pad;
// For a node that works along an axis of the layout: computes it in another, and moves it.
const Tile *produce_elsewhere(Emitter *e, const Node *node, const Layout *layout);

// map.c
const Tile *stored_arg(Emitter *e, const Node *node, int index, const Layout *layout);
// The 16-bit float that a node widens to float32; else the node itself.
const Node *widened_value(const Emitter *e, const Node *node);
void emit_index(Emitter *e, const Access *index, const Layout *layout, const Tile *out);

// copy.c: conversions and moves on the chip.
static inline bool is_engine_float(DType t) { return dtype_is_float(t) && dtype_bytes(t) >= 2; }
// Whether float32 holds every value of the type.
static inline bool fits_float32(DType t) {
  return is_engine_float(t) || (!dtype_is_float(t) && dtype_bytes(t) <= 2);
}

void emit_copy(Emitter *e, const Layout *layout, const Tile *from, const Tile *to);
void emit_routine(Emitter *e, Routine routine, const Layout *layout, const Tile *const *ins,
                  const Tile *out);
// Of a number, as float32.
const Tile *float_constant(Emitter *e, double number);
// The value as a constant or in SBUF, in just that type.
const Tile *as_stored(Emitter *e, const Tile *tile, DType dtype, const Layout *layout);
// Likewise, but never a constant.
const Tile *as_buffer(Emitter *e, const Tile *tile, DType dtype, const Layout *layout);
// `into` if it suits an instruction that writes only the node's own type; else a new tile.
const Tile *result_tile(Emitter *e, const Node *node, const Layout *layout, const Tile *into);

// reduce.c
typedef struct Fold {
  const Node *node; // the reduction
  AxisSet along;    // what the frame covers of these is folded
  const Tile *total;
} Fold;
void emit_fold(Emitter *e, const Fold *fold, const Layout *layout, const Tile *value);
// Folds what the frame covers of `along`, all of it within partitions.
void fold_frame(Emitter *e, const Node *node, const Layout *layout, AxisSet along, const Tile *out);

// arithmetic.c
// How the Vector engine computes a binary op exactly on this type; ALU_COUNT if it cannot.
AluOp alu_for(ScalarOp op, DType dtype);
Routine routine_for(ScalarOp op);
void emit_binary(Emitter *e, ScalarOp op, DType dtype, const Layout *layout, const Tile *a,
                 const Tile *b, const Tile *out);
// A column or a constant, in a form that an activation takes as its bias.
const Tile *as_bias(Emitter *e, const Tile *tile, const Layout *layout);
// One instruction can compute some float maps and fold their rows too.
bool can_fold_step(const Emitter *e, const Node *node, const Layout *layout); // before it rounds
bool can_fold_as_produced(const Emitter *e, const Node *node, const Layout *layout, ScalarOp op);
void produce_and_fold(Emitter *e, const Node *node, const Layout *layout, const Tile *out,
                      const Fold *fold);

// mask.c: the same for such a map under a mask by position.
bool can_fold_as_masked(const Emitter *e, const Node *node, const Layout *layout, ScalarOp op);
void mask_and_fold(Emitter *e, const Node *node, const Layout *layout, const Tile *out,
                   const Fold *fold);

// watch.c: witnesses, which stay zero for as long as a quick way of computing is right.
// The tile's sum along some axes after function(tile * scale + bias); `values` gets the terms.
typedef struct Gauge {
  ActivationFunction function;
  AxisSet along;
  double scale, bias;
  const Tile *values; // or NULL
} Gauge;
const Tile *measure_tile(Emitter *e, const Tile *tile, Gauge gauge);
// Fires where `doubt op limit` is positive or NaN.
void watch_tile(Emitter *e, const Tile *doubt, AluOp op, const Tile *limit);
void watch_range(Emitter *e, const Tile *tile, const UsualRange *range);

// in_full.c: the nest with each guarded node replaced by its full form, under the same schedule;
// the nest itself if it has none.
const LoopNest *nest_in_full(Context *context, const LoopNest *nest, const CompileOptions *options);

// diagonal.c: sums of a few weighted taps, as matmuls with diagonal weights.
bool is_sum_of_taps(const LoopNest *nest, const Node *node);
// NULL if the frame does not suit that.
const Tile *sum_taps_by_matmul(Emitter *e, const Node *node, const Layout *layout);

// outer.c: x * (column * row) + y; NULL if the node or the frame does not suit that.
Producer produce_scaled_sum;

// transpose.c: changes of layout.
bool can_transpose(const Emitter *e, DType dtype, const Layout *from, const Layout *to,
                   bool feeds_matmul);
void transpose_tile(Emitter *e, const Tile *from, const Tile *to);
// Lays out in one partition a tile that varies only along its layout's one axis.
const Tile *turn_column(Emitter *e, const Tile *column);
// For a matmul. Multiplies by the constant `factor`, if there is one, at no cost where it can.
void transpose_operand(Emitter *e, const Tile *from, const Tile *to, const Tile *factor);
// To be called once transpose_operand has filled the tile, which covers just the frame.
void watch_transposed(Emitter *e, Tile *tile, const Layout *source);
// By any means, HBM if need be.
const Tile *relayout(Emitter *e, const Tile *tile, const Layout *layout);

// memory.c
// Finds a layout that moves an access in longer runs than `layout` would.
bool find_dma_layout(const Emitter *e, const Node *node, const Layout *layout, Layout *better);
void emit_dma(Emitter *e, const Layout *layout, const Tile *from, const Tile *to);
void emit_store(Emitter *e, const Node *store, const Layout *layout);

// pad.c
const Tile *load_padded(Emitter *e, const Node *pad, const Layout *layout, bool feeds_matmul);

// low_precision.c
// Of a packed contraction's data, once its axes are whole; and of an MX operand's scales.
Layout packed_layout(const Emitter *e, const Node *node);
Layout scale_layout(const Layout *data);
// Whether the frame fills an even number of partitions even at a ragged edge, as MX results must.
bool has_even_rows(const Emitter *e, const Layout *layout);
void select_quantize(Context *context, Function *function, Stmt *stmt,
                     const CompileOptions *options);

// matmul.c
bool contraction_suits_layout(const Emitter *e, const Node *node, const Layout *layout);
// Whether the Tensor engine takes an addition to a contraction's results.
bool is_biased_contraction(const Emitter *e, const Node *node, const Layout *layout);
Producer produce_biased; // NULL if it does not
// Loops over the contraction's results in pieces that PSUM holds.
void narrow_to_psum(Emitter *e, const Node *node, const Layout *layout);
bool fits_psum(const Emitter *e, const Node *node, const Layout *layout);
