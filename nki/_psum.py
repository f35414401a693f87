"""Decides `accumulate=None`: the first matmul into a place replaces, and later ones add.

The matmuls into each tile are played through in order. Each must then fit one of a few
expressions, or else its loops are unrolled. One that would do both is split.
"""

from collections.abc import Iterator
from copy import copy
from functools import partial
from itertools import groupby, product
from typing import Any

from tonga_penguin import affine
from tonga_penguin.affine import AXIS, NeedsValueError, axes, evaluate, form_of
from tonga_penguin.graph import Tensor
from tonga_penguin.lowered import Access

from ._statements import Placed
from ._tensor import restride
from ._trace import refuse_at, target

AUTO = "auto"
ADVICE = "pass accumulate=True or False"
QUADRANT = 32
QUADRANT_BITS = 1 << 14
Values = dict[int, int]


def writes_products(instruction: Any) -> bool:
    """A matmul, or the scatter of one's result."""
    return instruction.opcode.startswith("MatMul") or "accumulate" in vars(instruction)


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


def columns_of(access: Access, counts: list[int], row: tuple[int, ...], run: range) -> Access:
    """Part of one row, where the free dimensions have those counts."""
    steps = restride(access.ap[1:], tuple(counts))
    assert steps
    part = copy(access)
    part.offset += sum(step * index for step, index in zip(steps, (*row, run.start), strict=True))
    part.ap = [list(access.ap[0]), [steps[-1], len(run)]]
    return part


def split_matmul(matmul: Any, written: int) -> list[Any]:
    """Into pieces that only replace or only add. It becomes the first, and gives the others."""
    dst, moving = matmul.dst, matmul.moving
    counts = [int(count) for _, count in max(dst.ap, moving.ap, key=len)[1:]]
    is_plain = matmul.opcode == "MatMulOp" and not vars(matmul).get("double_row")
    if not (is_plain and all(restride(each.ap[1:], tuple(counts)) for each in (dst, moving))):
        refuse_at(matmul, f"earlier matmuls wrote only a part of dst; {ADVICE}")

    def adds(row: tuple[int, ...], column: int) -> bool:
        place = footprint(columns_of(dst, counts, row, range(column, column + 1)), {})
        if written & place not in (0, place):
            refuse_at(matmul, f"earlier matmuls wrote only some partitions of dst; {ADVICE}")
        return bool(written & place)

    pieces = []
    for row in product(*map(range, counts[:-1])):
        for is_added, group in groupby(range(counts[-1]), partial(adds, row)):
            columns = list(group)
            run = range(columns[0], columns[-1] + 1)
            piece = copy(matmul)
            piece.dst, piece.moving = (columns_of(each, counts, row, run) for each in (dst, moving))
            piece.stationary, piece.accumulate = copy(matmul.stationary), int(is_added)
            pieces.append(piece)
    first = pieces[0]
    vars(dst).update(vars(first.dst))
    vars(moving).update(vars(first.moving))
    matmul.accumulate = first.accumulate
    return pieces[1:]


def check_scatters(matmuls: list[Any]) -> None:
    """Offsets are data, so only scatters by the same ones are known to meet in the same places."""
    scatters = [each for each in matmuls if each.opcode == "ScatterColumnsOp"]
    lists = {
        (s.index.tensor, repr((s.index.offset, s.index.partition, s.index.ap))) for s in scatters
    }
    for scatter in scatters:
        if len(lists) > 1 or len(scatters) < len(matmuls) or axes_in(scatter.index.offset):
            refuse_at(scatter, f"only the chip knows where earlier matmuls wrote in dst; {ADVICE}")


def decide_accumulation(matmuls: list[Placed], outer: tuple[int, ...]) -> dict[Any, list[Any]]:
    """Takes the matmuls into one tile, and the loops around all of them that declare it.

    Gives the further pieces of each that had to be split.
    """
    options = {
        matmul: candidates(matmul, loops[len(outer) :])
        for matmul, loops in matmuls
        if vars(matmul).get("accumulate") is AUTO
    }
    pieces: dict[Any, list[Any]] = {}
    if not options:
        return pieces
    check_scatters([matmul for matmul, _ in matmuls])
    relevant = set().union(
        *(axes_in(m.dst.offset, m.dst.partition) for m, _ in matmuls),
        *(axes_in(axes[i].lb, axes[i].ub) for _, loops in matmuls for i in loops),
    )
    for values in instances(outer, relevant, {}):
        written = 0
        for matmul in executions(matmuls, len(outer), values):
            place = footprint(matmul.dst, values)
            if matmul in options and written & place not in (0, place):
                if relevant or any(len(loops) > len(outer) for _, loops in matmuls):
                    unroll_or_refuse(matmul, max((loops for _, loops in matmuls), key=len))
                pieces[matmul] = split_matmul(matmul, written)
                del options[matmul]
            elif matmul in options:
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
    return pieces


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
