"""Decides `accumulate=None`: the first matmul into a place replaces, and later ones add.

The matmuls into each tile are played through in order. Each must then fit one of a few
expressions, or else its loops are unrolled.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tonga_penguin import affine
from tonga_penguin.affine import AXIS, NeedsValueError, axes, evaluate, form_of
from tonga_penguin.graph import Tensor
from tonga_penguin.lowered import Access

from ._trace import refuse_at, target

AUTO = "auto"
ADVICE = "pass accumulate=True or False"
QUADRANT = 32
QUADRANT_BITS = 1 << 14
# An instruction, with the axes of the loops around it.
Placed = tuple[Any, tuple[int, ...]]
Values = dict[int, int]


def axes_in(*values: Any) -> set[int]:
    forms = (form_of(value) for value in values if value is not None)
    return {index for form in forms for kind, index in affine.leaves(form) if kind == AXIS}


def iterations(index: int, values: Values) -> range:
    """Two stand for all the iterations of a loop whose bounds are in registers."""
    axis = axes[index]
    if not axis.site:
        return range(0, 2 * axis.stride, axis.stride)
    return range(
        evaluate(form_of(axis.lb), values), evaluate(form_of(axis.ub), values), axis.stride
    )


def executions(matmuls: list[Placed], depth: int, values: Values) -> Iterator[Any]:
    for loop, group in groupby(matmuls, lambda placed: placed[1][depth : depth + 1]):
        inside = list(group)
        if not loop:
            yield from (matmul for matmul, _ in inside)
            continue
        for value in iterations(loop[0], values):
            values[loop[0]] = value
            yield from executions(inside, depth + 1, values)


def instances(outer: tuple[int, ...], relevant: set[int], values: Values) -> Iterator[Values]:
    """The values of the loops around the tile's declaration, as far as they can matter."""
    if not outer:
        yield values
        return
    for value in iterations(outer[0], values) if outer[0] in relevant else (0,):
        yield from instances(outer[1:], relevant, {**values, outer[0]: value})


def footprint(dst: Access, values: Values) -> int:
    """A bit for each element of each quadrant."""
    mask = 1 << max(0, evaluate(form_of(dst.offset), values))
    for step, count in dst.ap[1:]:
        if step > 0:
            mask *= ((1 << step * int(count)) - 1) // ((1 << step) - 1)
    first = 0 if dst.partition is None else max(0, evaluate(form_of(dst.partition), values))
    quadrants = range(first // QUADRANT, (first + int(dst.ap[0][1]) - 1) // QUADRANT + 1)
    return sum(mask << quadrant * QUADRANT_BITS for quadrant in quadrants)


def candidates(matmul: Any, loops: tuple[int, ...]) -> list[Any]:
    """Never, always, or after the first iteration of the loops that stay in one place."""
    moving = axes_in(matmul.dst.offset, matmul.dst.partition)
    repeats = [affine.from_atom(AXIS, i) - axes[i].lb for i in loops if i not in moving]
    return [0, 1, sum(repeats)]


def replace_zeros(matmuls: list[Placed]) -> None:
    """Before v4 a matmul cannot add to a memset's values, but replacing zeros is the same."""
    for matmul, _ in () if target("accumulates_onto_any_write") else matmuls:
        if type(vars(matmul).get("accumulate")) is int and matmul.accumulate:
            matmul.accumulate = AUTO


def decide_accumulation(matmuls: list[Placed], outer: tuple[int, ...]) -> None:
    """Takes the matmuls into one tile, and the loops around all of them that declare it."""
    options = {
        matmul: candidates(matmul, loops[len(outer) :])
        for matmul, loops in matmuls
        if vars(matmul).get("accumulate") is AUTO
    }
    if not options:
        return
    relevant = set().union(
        *(axes_in(m.dst.offset, m.dst.partition) for m, _ in matmuls),
        *(axes_in(axes[i].lb, axes[i].ub) for _, loops in matmuls for i in loops),
    )
    for values in instances(outer, relevant, {}):
        written = 0
        for matmul in executions(matmuls, len(outer), values):
            place = footprint(matmul.dst, values)
            if matmul in options:
                if written & place not in (0, place):
                    refuse_at(matmul, f"earlier matmuls wrote only a part of dst; {ADVICE}")
                adds = bool(written & place)
                options[matmul] = [
                    e for e in options[matmul] if bool(evaluate(form_of(e), values)) == adds
                ]
            written |= place
    for matmul, loops in matmuls:
        if options.get(matmul):
            matmul.accumulate = options[matmul][0]
        elif matmul in options:
            unroll_or_refuse(matmul, loops)


def unroll_or_refuse(matmul: Any, loops: tuple[int, ...]) -> None:
    rolled = [index for index in loops if axes[index].site]
    if not rolled:
        refuse_at(matmul, f"only the chip knows whether dst was written before; {ADVICE}")
    raise NeedsValueError(affine.from_atom(AXIS, rolled[-1]).form, may_peel=True)


def widen_transposes(tile: Tensor, matmuls: list[Placed], uses: list[Access]) -> None:
    """NKI has a transpose keep its type, but NeuronCore-v2 writes the same values as float32."""
    keeps_type = all(
        vars(matmul).get("is_transpose") and matmul.moving.dtype == tile.dtype
        for matmul, _ in matmuls
    )
    keeps_type &= not tile.pinned_at and not target("has_exact_transpose")
    if keeps_type and all(u.dtype == tile.dtype for u in uses):
        for holder in (tile, *uses):
            holder.dtype = "float32"
