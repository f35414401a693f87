// tile_nests: gives every nest its schedule.
#include <math.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/errors.h"
#include "penguin/nest/partials.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/skew.h"

static const double MOST_TWO_LEVEL_COST = 0.9; // over that of the nest as written

// A long axis with no useful divisor keeps its whole rows; the nest returned does the rest.
static Stmt *peel_short_row(Context *context, Function *function, const Stmt *stmt) {
  LoopNest *nest = stmt->nest;
  int axis = 0;
  int64_t length = nest_row_length(nest, &axis);
  if (!length || nest->extents[axis] % length == 0 || has_axis(nest_along(nest, NODE_REDUCE), axis))
    return NULL;
  int64_t rest = nest->extents[axis] % length;
  Stmt *peeled = stmt_create(context, function, STMT_NEST, stmt->location);
  peeled->nest = nest_clone(context, nest);
  peeled->nest->extents[axis] = rest;
  nest->extents[axis] -= rest;
  FOR_EACH (node, peeled->nest->nodes) {
    if (!node_has_access(node))
      continue;
    node->access->offset += node->access->strides[axis] * nest->extents[axis];
    node->access->strides[axis] *= rest > 1;
  }
  nest_tidy(context, peeled->nest, peeled->nest->nodes.count - 1);
  nest_split_in_order(nest, axis, length);
  return peeled;
}

// If two levels of reduction are faster than two passes, returns the first and leaves the second.
static Stmt *take_partials(Context *context, Function *function, Stmt *stmt,
                           const CompileOptions *options) {
  double ns = nest_two_level_cost(context, stmt->nest, options);
  if (!isfinite(ns) || ns > MOST_TWO_LEVEL_COST * nest_best_cost(context, stmt->nest, options))
    return NULL;
  TwoLevels levels = nest_take_partials(context, function, stmt->nest);
  Stmt *first = stmt_create(context, function, STMT_NEST, stmt->location);
  first->nest = levels.pieces;
  stmt->nest = levels.rest;
  return first;
}

// Each tile waits for its padded rows to be transposed or copied, which a price takes to overlap.
static bool stages_windows(const LoopNest *nest) {
  static const int64_t LEAST_PRODUCTS = INT64_C(1) << 30;
  return nest_count(nest, NODE_PAD) && nest_count(nest, NODE_CONTRACT) == 1 &&
         nest_volume(nest, nest_axes(nest)) >= LEAST_PRODUCTS;
}

static void plan(Context *context, const Stmt *stmt, const CompileOptions *options) {
  if (!isfinite(nest_plan(context, stmt->nest, options)))
    fail(context, stmt->location, NCC_NO_TILING,
         "no tiling of this op fits the SBUF and PSUM of %s; give the target more of them",
         options->target->name);
  if (options->level >= 2 && (nest_needs_rehearsal(stmt->nest) || stages_windows(stmt->nest)))
    nest_rehearse(context, stmt->nest, options);
}

static void tile_nest(Context *context, Function *function, Stmt *stmt,
                      const CompileOptions *options, Block *tiled) {
  Stmt *partials = take_partials(context, function, stmt, options);
  if (partials)
    tile_nest(context, function, partials, options, tiled);
  Stmt *peeled = peel_short_row(context, function, stmt);
  plan(context, stmt, options);
  PUSH(context, *tiled, stmt);
  if (peeled) {
    plan(context, peeled, options);
    PUSH(context, *tiled, peeled);
  }
}

static void tile_block(Context *context, Function *function, Block *block,
                       const CompileOptions *options) {
  Block tiled = {0};
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    for (int i = 0; stmt->kind != STMT_OP && stmt_block(stmt, i); i++)
      tile_block(context, function, stmt_block(stmt, i), options);
    if (stmt->kind == STMT_NEST)
      tile_nest(context, function, stmt, options, &tiled);
    else
      PUSH(context, tiled, stmt);
  }
  *block = tiled;
}

void tile_nests(Context *context, Function *function, const CompileOptions *options) {
  skew_rows(context, function, options);
  tile_block(context, function, &function->body, options);
}
