"""Turns the current API's functions into the earlier one's, which take masks and give results."""

from collections.abc import Callable
from typing import Any

from .._tensor import NkiTensor, allocate
from ..language.operators import named
from ._index import Box, Mask, common, is_empty
from ._tile import Tile, compacted, result_of, with_rank

Function = Callable[..., Any]
# The earlier compiler's hints, which change no value.
HINTS = ("name", "compute_dtype", "mode", "deps", "schedule")


class Operands:
    """The arguments of one call, and the part of its tiles that the masks keep."""

    def __init__(self, args: Any, keywords: dict[str, Any]) -> None:
        mask = Mask.of(keywords.pop("mask", None))
        self.args, self.keywords = args, {k: v for k, v in keywords.items() if k not in HINTS}
        self.tiles = [each for each in (*args, *keywords.values()) if isinstance(each, Tile)]
        self.box = common(mask.box(), *(tile.mask.box() for tile in self.tiles))

    def call(self, function: Function, *first: Any, prepare: Function = compacted) -> Any:
        def view_of(value: Any) -> Any:
            return prepare(value.trimmed(self.box)) if isinstance(value, Tile) else value

        keywords = {name: view_of(value) for name, value in self.keywords.items()}
        return function(*first, *map(view_of, self.args), **keywords)


def filled(shape: Any, dtype: Any, buffer: Any, box: Box, fill: Function) -> Tile:
    """A new tile, of which `fill` writes the part in the box."""

    def make() -> NkiTensor:
        whole = allocate(shape, dtype, buffer)
        if not is_empty(box):
            fill(Tile(whole).trimmed(box))
        return whole

    return result_of(make, box)


def returned(shape: Any, dtype: Any, box: Box, compute: Callable[[], NkiTensor]) -> Tile:
    """For a function that makes its own result, which under a mask is only a part of the shape."""
    if not box:
        return result_of(compute)
    if is_empty(box):
        return filled(shape, dtype, None, box, compute)
    part = result_of(compute)
    return filled(shape, part.dtype, None, box, lambda dst: Tile(dst).assign(part))


def elementwise(function: Function, /, *args: Any, **keywords: Any) -> Tile:
    operands = Operands(args, keywords)
    rank = max(tile.ndim for tile in operands.tiles)
    shapes = [(t.shape[0], *[1] * (rank - t.ndim), *t.shape[1:]) for t in operands.tiles]
    shape = [max(sizes) for sizes in zip(*shapes, strict=True)]

    def compute() -> NkiTensor:
        return operands.call(function, prepare=lambda view: with_rank(compacted(view), rank))

    return returned(shape, keywords.get("dtype") or operands.tiles[0].dtype, operands.box, compute)


def reduced(
    fold: Function, x: Tile, axis: Any, dtype: Any, keepdims: bool = False, mask: Any = None
) -> Tile:
    """Any free axes. `fold` takes a view in which they come last, and their numbers there."""
    folded = sorted(at % x.ndim for at in ([axis] if isinstance(axis, int) else axis))
    kept = [at for at in range(x.ndim) if at not in folded]
    box = (x.mask & mask).box()
    shown = list(range(x.ndim)) if keepdims else kept
    shape = [1 if at in folded else x.shape[at] for at in shown] + [1] * (len(shown) == 1)
    own = {shown.index(at): box[at] for at in box if at in kept}

    def compute() -> NkiTensor:
        part = x.trimmed(box)
        result = fold(compacted(part.permute(kept + folded)), list(range(len(kept), x.ndim)))
        sizes = [1 if at in folded else part.shape[at] for at in shown]
        return result.reshape(sizes + [1] * (len(shown) == 1))

    return returned(shape, dtype or x.dtype, {0: range(0)} if is_empty(box) else own, compute)


def adapted(general: Function, functions: dict[str, Any]) -> dict[str, Function]:
    return {name: named(name, general, function) for name, function in functions.items()}
