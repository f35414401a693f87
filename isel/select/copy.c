// Conversions and moves between tiles of one layout.
#include "isel/select/emitter.h"
#include "support/isa_table.h"

static const Tile *out_of_psum(Emitter *e, const Tile *tile, const Layout *layout) {
  return tile && tile_is_in(tile, MEMORY_PSUM) ? as_stored(e, tile, tile->dtype, layout) : tile;
}

void emit_routine(Emitter *e, Routine routine, const Layout *layout, const Tile *const *ins,
                  const Tile *out) {
  Work work = {OPCODE_ROUTINE, ENGINE_GPSIMD, {.routine = {routine}}, layout, .outs = {out}};
  for (int i = 0; i < COUNT_OF(work.ins); i++)
    work.ins[i] = out_of_psum(e, ins[i], layout);
  emit_work(e, &work);
}

// Whether passing through float32, as the engines do, is StableHLO's conversion.
static bool engines_convert(const Target *target, DType from, DType to) {
  if (dtype_is_fp8(from) || dtype_is_fp8(to))
    return dtype_is_float(from) && dtype_is_float(to) && target_has_type(target, from) &&
           target_has_type(target, to);
  if (is_engine_float(to))
    return fits_float32(from) ||
           (to == DTYPE_F32 && dtype_is_integer(from) && dtype_bytes(from) == 4);
  bool widens =
      dtype_bytes(from) < dtype_bytes(to) && (dtype_is_signed(to) || !dtype_is_signed(from));
  return dtype_is_integer(to) && dtype_bytes(to) <= 4 && !dtype_is_float(from) &&
         (from == DTYPE_BOOL || widens);
}

void emit_copy(Emitter *e, const Layout *layout, const Tile *from, const Tile *to) {
  Work work = {OPCODE_TENSOR_COPY, ENGINE_VECTOR, .layout = layout, .ins = {from}, .outs = {to}};
  if (!from->tensor) {
    work.opcode = OPCODE_MEMSET;
    work.ins[0] = tile_constant(e, scalar_convert((Scalar){from->dtype, from->bits}, to->dtype));
  }
  DType source = work.ins[0]->dtype;
  if (dtype_bytes(to->dtype) == 8 ||
      (source != to->dtype && !engines_convert(e->options->target, source, to->dtype))) {
    emit_routine(e, ROUTINE_CONVERT, layout, work.ins, to);
    return;
  }
  emit_work(e, &work);
}

const Tile *float_constant(Emitter *e, double number) {
  return tile_constant(e, scalar_from_double(DTYPE_F32, number));
}

const Tile *as_stored(Emitter *e, const Tile *tile, DType dtype, const Layout *layout) {
  if (!tile->tensor)
    return tile_constant(e, scalar_convert((Scalar){tile->dtype, tile->bits}, dtype));
  if (tile->dtype == dtype && !tile_is_in(tile, MEMORY_PSUM))
    return tile;
  const Tile *copy = tile_create_ordered(e, MEMORY_SBUF, dtype, layout, tile->axes, tile->strides);
  emit_copy(e, layout, tile, copy);
  return copy;
}

const Tile *as_buffer(Emitter *e, const Tile *tile, DType dtype, const Layout *layout) {
  if (tile->tensor)
    return as_stored(e, tile, dtype, layout);
  const Tile *column = tile_create(e, dtype, layout, 0);
  emit_copy(e, layout, tile, column);
  return column;
}

const Tile *result_tile(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  return into && into->dtype == node->dtype ? into
                                            : tile_create(e, node->dtype, layout, node->axes);
}
