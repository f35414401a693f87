"""Launch grids. A core runs its instances of the kernel one after another."""

from __future__ import annotations

from collections import Counter
from functools import wraps
from itertools import product
from operator import index as as_int
from typing import Any, Self

from .. import _trace
from .._kernel import Kernel
from .._tensor import NkiTensor
from .._trace import require
from ._spill import spill
from ._tile import Tile


class GridAxis:
    """Its instances take turns among `cores`."""

    def __init__(self, size: int, cores: int = 1) -> None:
        self.size, self.cores = size, cores

    def __mul__(self, other: Any) -> GridAxis:
        other = as_grid_axis(other)
        return GridAxis(self.size * other.size, self.cores * other.cores)

    __rmul__ = __mul__


def as_grid_axis(value: Any) -> GridAxis:
    return value if isinstance(value, GridAxis) else GridAxis(max(1, as_int(value)))


class Launch:
    """What the instances of one launch share, and which of them is being traced."""

    def __init__(self, grid: tuple[GridAxis, ...]) -> None:
        self.grid = grid
        self.ids: tuple[int, ...] = ()
        # The earlier compiler read a loop's body, and the kernel, only once. So the n-th
        # declaration at one place has one address, or one tensor in HBM, in every repetition.
        self.counts: Counter[Any] = Counter()
        self.declared: dict[Any, Any] = {}

    def once(self, make: Any, *key: Any) -> Any:
        place = tuple(_trace.walk_stack()), key
        self.counts[place] += 1
        if (place, self.counts[place]) not in self.declared:
            self.declared[place, self.counts[place]] = make()
        return self.declared[place, self.counts[place]]


def launch() -> Launch:
    running = _trace.current().earlier_launch
    require(running, "this is of neuronxcc.nki, so the kernel needs that package's jit")
    return running


def converted(value: Any, kind: type, convert: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(converted(item, kind, convert) for item in value)
    if type(value) is dict:
        return {key: converted(item, kind, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, kind) else value


def on_grid(body: Any, grid: tuple[GridAxis, ...]) -> Any:
    """The function as a kernel of the current API."""

    @wraps(body)
    def run(*args: Any, **keywords: Any) -> Any:
        trace = _trace.current()
        if trace.earlier_launch:
            return body(*args, **keywords)
        _trace.request().plans = None
        is_bare_pair = trace.lnc == 2 and not grid
        running = trace.earlier_launch = Launch((GridAxis(2, 2),) if is_bare_pair else grid)
        first, result = len(trace.block), None
        own = [range(trace.program_id % axis.cores, axis.size, axis.cores) for axis in running.grid]
        for running.ids in product(*own):
            running.counts.clear()
            given, named = converted((args, keywords), NkiTensor, Tile)
            result = converted(body(*given, **named), Tile, Tile.trimmed)
        trace.earlier_launch = None
        spill(trace.block, first)
        return result

    return run


class EarlierKernel(Kernel):
    default_target = "trn1"

    def __init__(self, function: Any, **options: Any) -> None:
        super().__init__(function, **options)
        if not isinstance(function, Kernel):
            self.body, self.function = function, on_grid(function, ())

    def __getitem__(self, grid: Any) -> Self:
        is_single = not isinstance(grid, tuple | list)
        axes = tuple(map(as_grid_axis, [grid] if is_single else grid))
        cores = max(axis.cores for axis in axes)
        pair = {"lnc": cores, "default_target": "trn2"} if cores > 1 else {}
        return self.changed(function=on_grid(self.body, axes), **pair)
