"""neuronxcc.nki.isa: the current functions, with a new tile for their dst."""

from functools import reduce
from math import prod
from typing import Any

from .. import isa as current
from .._operands import alu, is_bitwise
from .._tensor import MemoryRegion, NkiTensor, allocate
from .._trace import refuse_attribute, require, target
from ..isa import compute, matmul, movement, special
from ..language import fp32 as fp32
from ..language import memory
from ..language.operators import promoted
from ._calls import Operands, adapted, filled, reduced
from ._index import Box, Index, Mask, common, is_empty
from ._tile import Tile, compacted

dma_engine = current.engine.dma
UNCHANGED = (
    *("dge_mode", "engine", "get_nc_version", "nc_version", "oob_mode", "reduce_cmd", "constants"),
    *(f"{name}_engine" for name in ("gpsimd", "scalar", "tensor", "unknown", "vector")),
)
DATA = ("data", "data0", "data1", "data2", "src", "on_true_tile")
# Keywords whose tiles are columns of scalars, which the earlier compiler converted to float32.
SCALARS = ("scale", "operand0", "operand1", "bound0", "bound1")


def by_name(function: Any, args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """The earlier parameters are the current ones without dst."""
    return dict(zip(function.__code__.co_varnames[1:], args, strict=False), **keywords)


def like_data(function: Any, /, *args: Any, dtype: Any = None, **keywords: Any) -> Tile:
    """The result has the shape of the widest tile, and by default the inputs' widest type."""
    keywords = by_name(function, args, keywords)
    operands = Operands((), keywords)
    data = [keywords[name] for name in DATA if isinstance(keywords.get(name), Tile)]
    widest = max(data, key=lambda tile: tile.size)
    dtype = dtype or reduce(lambda a, b: a if promoted(a, b) == a.dtype else b, data).dtype
    is_bits = is_bitwise(alu(keywords.get("op0")))

    def instruction(dst: NkiTensor, **given: Any) -> None:
        for name, value in given.items():
            if not isinstance(value, NkiTensor):
                continue
            is_column = name in SCALARS and value.size == value.shape[0] and not is_bits
            if is_column and value.dtype != "float32":
                value = memory.in_sbuf(value, "float32")
            if value.shape[0] != dst.shape[0] and name != "reduce_res":
                value = memory.broadcast_to(value, (dst.shape[0], *value.shape[1:]))
            given[name] = (
                value.broadcast_to(dst.shape) if name in DATA and value.size != dst.size else value
            )
        function(dst, **given)

    return filled(
        widest.shape, dtype, None, operands.box, lambda dst: operands.call(instruction, dst)
    )


def with_columns(form: Any, /, *args: Any, dtype: Any = None, **keywords: Any) -> Tile:
    """The result has a fixed number of elements in each partition."""
    function, columns, own_type = form
    operands = Operands((), by_name(function, args, keywords))
    rows = {0: operands.box[0]} if 0 in operands.box else {}
    first = operands.tiles[0]
    shape, dtype = (first.shape[0], columns), dtype or own_type or first.dtype
    return filled(shape, dtype, None, rows, lambda dst: operands.call(function, dst))


def into_dst(function: Any, /, *, dtype: Any = None, **keywords: Any) -> None:
    """These took a dst already."""
    operands = Operands((), keywords)
    if not is_empty(operands.box):
        storage = keywords["dst"].trimmed(operands.box).storage
        storage.is_changed = storage.holds_other_writes = True
        operands.call(function)


def copy_or_add(dst: NkiTensor, src: NkiTensor, dst_rmw_op: Any = None, **keywords: Any) -> None:
    if dst_rmw_op is None:
        return movement.dma_copy(dst, src, **keywords)
    mode = keywords.get("oob_mode", current.oob_mode.error)
    movement.dma_compute(dst, [dst, src], dst_rmw_op, oob_mode=mode)


def nc_stream_shuffle(src: Tile, dst: Tile, shuffle_mask: Any, **keywords: Any) -> None:
    into_dst(special.nc_stream_shuffle, src=src, dst=dst, shuffle_mask=shuffle_mask, **keywords)


def tensor_reduce(
    op: Any,
    data: Tile,
    axis: Any,
    mask: Any = None,
    dtype: Any = None,
    negate: bool = False,
    keepdims: bool = False,
    name: str = "",
) -> Tile:
    def fold(view: NkiTensor, last: list[int]) -> NkiTensor:
        result = allocate((view.shape[0], prod(view.shape[1 : last[0]])), dtype or view.dtype)
        compute.tensor_reduce(result, op, view, last, negate)
        return result

    return reduced(fold, data, axis, dtype, keepdims, mask)


def tensor_partition_reduce(op: Any, data: Tile, dtype: Any = None, **keywords: Any) -> Tile:
    operands = Operands([op, data], keywords)
    free = {at: kept for at, kept in operands.box.items() if at or not kept}
    shape, function = (1, *data.shape[1:]), compute.tensor_partition_reduce
    return filled(shape, dtype or data.dtype, None, free, lambda dst: operands.call(function, dst))


def memset(shape: Any, value: Any, dtype: Any, mask: Any = None, **keywords: Any) -> Tile:
    box = Mask.of(mask).box()
    return filled(shape, dtype, None, box, lambda dst: movement.memset(dst, value, **keywords))


def index_pattern(index: Index, dst: NkiTensor, box: Box) -> dict[str, Any]:
    steps = [axis.step for axis in index.axes] + [0] * (dst.ndim - len(index.axes))
    return {
        "pattern": [list(pair) for pair in zip(steps[1:], dst.shape[1:], strict=True)],
        "offset": index.base + sum(steps[at] * kept.start for at, kept in box.items()),
        "channel_multiplier": steps[0],
    }


def iota(expr: Any, dtype: Any, mask: Any = None, **_: object) -> Tile:
    index, box = expr if isinstance(expr, Index) else Index(expr), Mask.of(mask).box()
    shape = index.shape + (1,) * (2 - len(index.shape))
    return filled(
        shape, dtype, None, box, lambda dst: movement.iota(dst, **index_pattern(index, dst, box))
    )


def affine_select(
    pred: Any, on_true_tile: Tile, on_false_value: float, dtype: Any = None, **keywords: Any
) -> Tile:
    margin, *others = Mask.of(pred).margins or [Index(0)]
    is_equality = len(others) == 1 and (margin + others[0]).least({}) == 0 == (
        -margin - others[0]
    ).least({})
    require(is_equality or not others, "pred must be one comparison")
    operands = Operands((), dict(keywords, on_true_tile=on_true_tile))

    def select(dst: NkiTensor) -> None:
        operands.keywords |= index_pattern(margin, dst, operands.box)
        operands.keywords["cmp_op"] = "equal" if is_equality else "greater_equal"
        operands.keywords["on_false_value"] = on_false_value
        operands.call(movement.affine_select, dst)

    return filled(on_true_tile.shape, dtype or on_true_tile.dtype, None, operands.box, select)


def matmul_boxes(stationary: Tile, moving: Tile, mask: Any) -> list[Box]:
    """A mask finds its operand by the nl.arange that both are made of."""
    boxes = [stationary.mask.box(), moving.mask.box()]
    for at, origin, kept in Mask.of(mask).cuts():
        found = [
            (side, tile.origins.index(origin))
            for side, tile in enumerate((stationary, moving))
            if origin and origin in tile.origins
        ]
        require(found or at == 0, "the mask's index must be one that an operand is indexed with")
        for side, axis in found or [(0, 0)]:
            boxes[side] = common(boxes[side], {axis: kept})
    depth = common(*({0: box[0]} for box in boxes if 0 in box))
    return [box | depth for box in boxes]


def nc_matmul(stationary: Tile, moving: Tile, mask: Any = None, **keywords: Any) -> Tile:
    left, right = matmul_boxes(stationary, moving, mask)
    paired = "double_row" in str(keywords.get("perf_mode"))
    shape = prod(stationary.shape[1 + paired :]), *moving.shape[1 + paired :]
    require(stationary.ndim == 2 + paired or set(left) <= {0}, "only a matrix takes this mask")
    box = {at - paired: kept for at, kept in right.items() if at > paired}
    box |= {0: left[1 + paired]} if 1 + paired in left else {}
    moves_bits = keywords.get("is_transpose") and target("has_exact_transpose")

    def multiply(dst: NkiTensor) -> None:
        is_mixed = (stationary.dtype == "float32") != (moving.dtype == "float32")
        tiles = (compacted(stationary.trimmed(left)), compacted(moving.trimmed(right)))
        held, streamed = (memory.in_sbuf(tile, "float32" if is_mixed else None) for tile in tiles)
        matmul.nc_matmul(dst, held, streamed, accumulate=False, **keywords)

    box = {0: range(0)} if is_empty(left) else box
    return filled(
        shape, stationary.dtype if moves_bits else "float32", MemoryRegion.psum, box, multiply
    )


def nc_transpose(
    data: Tile, mask: Any = None, dtype: Any = None, engine: Any = current.engine.unknown, **_: Any
) -> Tile:
    box, shape = (data.mask & mask).box(), (data.size // data.shape[0], data.shape[0])
    require(data.ndim == 2 or set(box) <= {0}, "only a matrix takes this mask")
    on_vector = engine.name == "vector" or (
        engine.name == "unknown" and max(shape) <= matmul.VECTOR_BLOCK
    )

    def transpose(dst: NkiTensor) -> None:
        source = data.trimmed(box)
        matmul.nc_transpose(dst, source if on_vector else memory.in_sbuf(source))

    buffer = MemoryRegion.sbuf if on_vector else MemoryRegion.psum
    return converted(
        filled(shape, data.dtype, buffer, {1 - at: box[at] for at in box}, transpose), dtype
    )


def dma_transpose(src: Tile, axes: Any = None, dtype: Any = None, **keywords: Any) -> Tile:
    operands, order = Operands([src, axes], keywords), movement.TRANSPOSE_AXES.get(src.ndim, ())
    require(order, "src must have two to four axes")
    box = {order.index(at): kept for at, kept in operands.box.items()}
    shape, function = [src.shape[at] for at in order], movement.dma_transpose
    return converted(
        filled(shape, src.dtype, None, box, lambda dst: operands.call(function, dst)), dtype
    )


def converted(tile: Tile, dtype: Any) -> Tile:
    if dtype is None or tile.dtype == dtype:
        return tile
    return like_data(movement.tensor_copy, tile, dtype=dtype, mask=Mask.around(tile.kept()))


def local_gather(
    src_buffer: Tile, index: Tile, num_elem_per_idx: int = 1, num_valid_indices: Any = None
) -> Tile:
    listed = num_valid_indices or index.size // index.shape[0] * special.GPSIMD_PARTITIONS
    operands = Operands([src_buffer, index, num_elem_per_idx, listed], {})
    shape = src_buffer.shape[0], listed, num_elem_per_idx
    return filled(
        shape, src_buffer.dtype, None, {}, lambda dst: operands.call(special.local_gather, dst)
    )


def sequence_bounds(segment_ids: Tile, dtype: Any = None) -> Tile:
    operands, shape = Operands([segment_ids], {}), (1, 2, *segment_ids.shape[1:])
    dtype = dtype or segment_ids.dtype
    return filled(shape, dtype, None, {}, lambda dst: operands.call(special.sequence_bounds, dst))


LIKE_DATA = (
    *(compute.activation, compute.activation_reduce, compute.reciprocal, compute.tensor_scalar),
    *(compute.scalar_tensor_tensor, compute.tensor_scalar_reduce, compute.tensor_tensor),
    *(compute.tensor_tensor_scan, special.dropout, special.nc_match_replace8, special.range_select),
)
COPIES = "tensor_copy", "tensor_copy_dynamic_src"
COLUMNS = {
    "bn_stats": (special.bn_stats, 6, None),
    "bn_aggr": (special.bn_aggr, 2, None),
    "max8": (special.max8, 8, None),
    "nc_find_index8": (special.nc_find_index8, 8, "uint32"),
}
INTO_DST = {
    "dma_copy": copy_or_add,
    "select_reduce": special.select_reduce,
    "tensor_copy_dynamic_dst": movement.tensor_copy,
    "tensor_copy_predicated": movement.tensor_copy_predicated,
}
FUNCTIONS = {
    **adapted(like_data, {function.__name__: function for function in LIKE_DATA}),
    **adapted(like_data, dict.fromkeys(COPIES, movement.tensor_copy)),
    **adapted(with_columns, COLUMNS),
    **adapted(into_dst, INTO_DST),
}
tensor_tensor = FUNCTIONS["tensor_tensor"]


def __getattr__(name: str) -> Any:
    if name in UNCHANGED:
        return getattr(current, name)
    return FUNCTIONS.get(name) or refuse_attribute("isa", name)
