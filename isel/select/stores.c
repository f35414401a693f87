// Where each of a nest's stores is emitted.
//
// The tile loops run over the main store's axes. A store with further axes is a guest of the loop
// over a reduction's pieces, if one runs along them, and otherwise has loops of its own.
#include "isel/select/sweep.h"
#include "support/numeric.h"

// A value that does not vary across the partitions is in all of them, so the first will do.
static void store_from_first_partition(Emitter *e, const Node *store, const Layout *layout) {
  const Node *node = arg_of(e, store, 0);
  Tile *value = tile_clone(e, as_stored(e, evaluate(e, node, layout), node->dtype, layout));
  value->layout = (Layout){0};
  remember(e, node, value);
  emit_store(e, store, &value->layout);
}

static void store_tile(Emitter *e, const Node *store, const Layout *layout) {
  AxisSet across = layout_axes(layout);
  if (!(across & ~store->axes)) {
    emit_store(e, store, layout);
  } else if (!(across & store->axes) && store->arg_count == 1) {
    store_from_first_partition(e, store, layout);
  } else {
    Layout own = layout_choose(e, store->axes, MAX_PARTITION_AXES);
    emit_store(e, store, &own);
  }
}

void store_once(Emitter *e, const Node *store, const Layout *layout) {
  if (e->is_stored[index_of(e, store)])
    return;
  e->is_stored[index_of(e, store)] = true;
  Frame *here = e->frame, *home = store == nest_store(e->nest) ? here : home_frame(e, store);
  e->frame = home;
  for (int i = 0; i < e->nest->axis_count; i++) {
    int axis = e->nest->schedule.order[i];
    if (has_axis(store->axes & ~nest_store(e->nest)->axes, axis))
      narrow(e, axis, round_up(e->nest->schedule.tiles[axis], layout_step(layout, axis)));
  }
  store_tile(e, store, layout);
  close_frames(e, home);
  e->frame = here;
}

void host_stores(Emitter *e, const Frame *sweep, AxisSet along, const Layout *layout,
                 const bool *must_wait) {
  const Frame *frame = e->tile_frame;
  while (frame && frame != sweep)
    frame = frame->parent;
  // Frames within the tile's may leave points out.
  FOR_EACH_STORE (store, e->nest) {
    if (frame && (store->axes & along & ~nest_store(e->nest)->axes) &&
        !must_wait[index_of(e, store)])
      store_once(e, store, layout);
  }
}

void emit_stores(Emitter *e, const Layout *layout) {
  const LoopNest *nest = e->nest;
  if (nest_count(nest, NODE_STORE) > 1 && nest_overwrites_input(nest)) {
    FOR_EACH_STORE (store, nest)
      evaluate(e, arg_of(e, store, 0), layout);
  }
  FOR_EACH_STORE (store, nest) {
    if (store->axes == nest_store(nest)->axes)
      store_once(e, store, layout);
  }
  FOR_EACH_STORE (store, nest)
    store_once(e, store, layout);
}
