"""neuronxcc.nki.language."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from math import prod
from typing import Any

from tonga_penguin import host
from tonga_penguin.dtype import TYPES, as_dtype

from .. import language as current
from .._operands import REDUCTIONS, op_name
from .._order import NoReorder
from .._tensor import NkiTensor
from .._trace import refuse_attribute, require
from ..isa.movement import dma_compute
from ..language import ds as ds
from ..language import fp32 as fp32
from ..language import hbm as hbm
from ..language import private_hbm as private_hbm
from ..language import psum as psum
from ..language import sbuf as sbuf
from ..language import shared_hbm as shared_hbm
from ..language import tile_size as tile_size
from ..language.operators import COMPARISONS
from . import isa
from ._calls import Operands, adapted, elementwise, filled, reduced
from ._declare import declare
from ._declare import par_dim as par_dim
from ._grid import GridAxis, as_grid_axis, launch
from ._index import GridMaker, Mask
from ._index import arange as arange
from ._tile import Tile, copy_view

mgrid = GridMaker()
static_range = range


def affine_range(*bounds: int, directives: object = (), **_: object) -> Iterator[int]:
    running = launch()
    before = running.counts.copy()
    listed = directives if isinstance(directives, list | tuple) else [directives]
    with next((each for each in listed if isinstance(each, NoReorder)), nullcontext()):
        for index in range(*bounds):
            running.counts = before.copy()
            yield index


sequential_range = affine_range


def nc(count: int) -> GridAxis:
    return GridAxis(count, count)


def spmd_dim(*factors: Any) -> GridAxis:
    return prod(map(as_grid_axis, factors), start=GridAxis(1))


def program_id(axis: int) -> int:
    require(axis < program_ndim(), f"the launch has no axis {axis}; call kernel[x, y](...)")
    return launch().ids[axis]


def program_ndim() -> int:
    return len(launch().grid)


def num_programs(axes: Any = None) -> int:
    chosen = range(program_ndim()) if axes is None else [axes] if isinstance(axes, int) else axes
    return prod(axis.size for at, axis in enumerate(launch().grid) if at in chosen)


def ndarray(shape: Any, dtype: Any, buffer: Any = None, name: str = "", **_: object) -> Any:
    return declare(shape, dtype, buffer, name)


def full(
    shape: Any, fill_value: Any, dtype: Any, buffer: Any = None, name: str = "", **_: object
) -> Any:
    return declare(shape, dtype, buffer, name, fill_value)


def zeros(shape: Any, dtype: Any, **keywords: Any) -> Any:
    return full(shape, 0, dtype, **keywords)


def ones(shape: Any, dtype: Any, **keywords: Any) -> Any:
    return full(shape, 1, dtype, **keywords)


def empty_like(a: Tile, dtype: Any = None, buffer: Any = None, name: str = "") -> Any:
    return ndarray(a.shape, dtype or a.dtype, buffer or a.buffer, name)


def zeros_like(a: Tile, dtype: Any = None, buffer: Any = None, name: str = "") -> Any:
    return full(a.shape, 0, dtype or a.dtype, buffer or a.buffer, name)


def shared_constant(constant: Any, dtype: Any = None) -> Tile:
    return Tile(current.shared_constant(constant, dtype))


def shared_identity_matrix(n: int, dtype: Any = "uint8") -> Tile:
    return Tile(current.shared_identity_matrix(n, dtype))


def rand(shape: Any, dtype: Any = "float32") -> Tile:
    return Tile(current.rand(shape, dtype))


def random_seed(seed: Any) -> None:
    Operands([seed], {}).call(current.random_seed)


def static_cast(input_data: Any, dtype: Any) -> Any:
    host.import_foreign("ml_dtypes")
    return host.import_foreign("numpy").asarray(input_data).astype(as_dtype(dtype).name)


def finfo(dtype: Any) -> Any:
    return host.import_foreign("ml_dtypes").finfo(as_dtype(dtype).name)


def load(src: Tile, mask: Any = None, dtype: Any = None, **_: object) -> Tile:
    box = (src.mask & mask).box()
    shape = src.shape + (1,) * (src.ndim == 1)
    return filled(
        shape, dtype or src.dtype, None, box, lambda dst: copy_view(dst, src.trimmed(box))
    )


def load_transpose2d(src: Tile, **keywords: Any) -> Tile:
    return isa.dma_transpose(src, **keywords)


def store(dst: Tile, value: Any, mask: Any = None, **_: object) -> None:
    require(current.is_hbm(dst.buffer), f"dst must be in HBM, and is {dst}")
    dst.assign(value, mask)


def atomic_rmw(dst: Tile, value: Tile, op: Any, mask: Any = None) -> None:
    Operands([dst, value], {"mask": mask}).call(lambda to, term: dma_compute(to, [to, term], op))


def device_print(prefix: str, x: Tile, mask: Any = None) -> None:
    Operands([prefix, x], {"mask": mask}).call(current.device_print)


def broadcast_to(src: Tile, shape: Any) -> Tile:
    return src.broadcast_to(shape)


def expand_dims(data: Tile, axis: Any) -> Tile:
    return data.expand_dims(axis)


def transpose(x: Tile, dtype: Any = None, mask: Any = None) -> Tile:
    return FUNCTIONS["copy"](isa.nc_transpose(x, mask=mask), dtype=dtype)


def matmul(x: Tile, y: Tile, transpose_x: bool = False, mask: Any = None) -> Tile:
    require(transpose_x or mask is None, "a mask needs transpose_x=True")
    return isa.nc_matmul(x if transpose_x else transpose(x), y, mask=mask)


def gather_flattened(data: Tile, indices: Tile, mask: Any = None, dtype: Any = None) -> Tile:
    def gather(picked: NkiTensor) -> NkiTensor:
        rows = data.trimmed({0: range(picked.shape[0])})
        return current.gather_flattened(rows, picked, dtype=dtype)

    return elementwise(gather, indices, mask=mask)


class LoopReduction:
    """Assigning it folds a tile into what the destination holds."""

    def __init__(self, x: Tile, op: Any, mask: Any) -> None:
        self.x, self.op, self.mask = x, op, mask

    def fold_into(self, dst: Tile) -> None:
        dst.assign(isa.tensor_tensor(dst, self.x, self.op, dtype=dst.dtype, mask=self.mask))

    def __getattr__(self, name: str) -> Any:
        require(False, "assign the result of loop_reduce to the tile that holds the total")


def loop_reduce(x: Tile, op: Any, loop_indices: Any, mask: Any = None, **_: object) -> Any:
    """`total = nl.loop_reduce(...)` folds into the tile that the name has."""
    from dis import get_instructions

    frame, reduction = sys._getframe(1), LoopReduction(x, op, mask)
    following = next(i for i in get_instructions(frame.f_code) if i.offset > frame.f_lasti)
    total = frame.f_locals.get(following.argval) if following.opname[:6] == "STORE_" else None
    if not isinstance(total, Tile):
        return reduction
    reduction.fold_into(total)
    return total


def reduction(
    function: Any, x: Tile, axis: Any, dtype: Any = None, keepdims: bool = False, mask: Any = None
) -> Tile:
    return reduced(lambda view, last: function(view, last, dtype), x, axis, dtype, keepdims, mask)


def comparison(function: Any, *args: Any, dtype: Any = bool, **keywords: Any) -> Tile:
    return elementwise(function, *args, dtype="uint8" if dtype is bool else dtype, **keywords)


def chosen(names: Any) -> dict[str, Any]:
    return {name: current.OPERATORS[name] for name in names}


FUNCTIONS = {
    **adapted(elementwise, current.OPERATORS),
    **adapted(
        comparison, chosen([*COMPARISONS, *(f"logical_{n}" for n in ("and", "or", "xor", "not"))])
    ),
    **adapted(reduction, chosen([*REDUCTIONS, "mean", "var", "all"])),
}
OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"mod": "mod", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
}


def attach_operator(symbol: str, function: Any) -> None:
    def in_place(tile: Tile, other: Any) -> Tile:
        if not (op_name(function) == "add" and tile.accumulate(other)):
            written = other.kept() if isinstance(other, Tile) else {}
            tile.assign(function(tile, other, dtype=tile.dtype, mask=Mask.around(written)))
        return tile

    setattr(Tile, f"__{symbol}__", function)
    setattr(Tile, f"__r{symbol}__", lambda tile, other: function(other, tile))
    setattr(Tile, f"__i{symbol}__", in_place)


def attach_operators() -> None:
    for symbol, name in OPERATORS.items():
        attach_operator(symbol, FUNCTIONS[name])
    methods = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
    methods |= {"eq": "equal", "ne": "not_equal", "neg": "negative", "invert": "invert"}
    for symbol, name in methods.items():
        setattr(Tile, f"__{symbol}__", FUNCTIONS[name])
    Tile.astype = lambda tile, dtype: FUNCTIONS["copy"](tile, dtype=dtype)  # type: ignore[attr-defined]


attach_operators()


def __getattr__(name: str) -> Any:
    return FUNCTIONS.get(name) or TYPES.get(name) or refuse_attribute("language", name)
