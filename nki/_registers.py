"""Gives a kernel's registers, of which there may be any number, the sequencers' own."""

from __future__ import annotations

from typing import Any

from tonga_penguin import affine
from tonga_penguin.affine import MAX, MIN, REGISTER, AffineExpr, axes
from tonga_penguin.lowered import Loop

from ._statements import Placed, accesses
from ._trace import OFFSET_REGISTERS, refuse_at

AVAILABLE = OFFSET_REGISTERS[0]


def expression_places(statement: Any) -> list[tuple[Any, Any]]:
    """The dict or list that holds each of its expressions, and the key there."""
    nodes = [statement, *accesses(statement)]
    if isinstance(statement, Loop):
        nodes.append(axes[statement.axis])
    if vars(statement).get("condition") is not None:
        nodes.append(statement.condition)
    places: list[tuple[Any, Any]] = [(vars(node), key) for node in nodes for key in vars(node)]
    places += [(pair, 1) for access in accesses(statement) for pair in access.ap]
    return [(holder, key) for holder, key in places if type(holder[key]) is AffineExpr]


def registers_in(statement: Any) -> set[int]:
    leaves = (affine.leaves(holder[key].form) for holder, key in expression_places(statement))
    found = {number for atoms in leaves for kind, number in atoms if kind == REGISTER}
    return found | ({statement.register} if "register" in vars(statement) else set())


def lifetimes(placed: list[Placed]) -> dict[int, tuple[int, int]]:
    """One that is set outside a loop and used in it lives to the loop's end."""
    loop_ends = {axis: at for at, (_, loops) in enumerate(placed) for axis in loops}
    spans: dict[int, tuple[int, int]] = {}
    for at, (statement, loops) in enumerate(placed):
        own = (statement.axis,) if "axis" in vars(statement) else ()
        for number in registers_in(statement).difference(OFFSET_REGISTERS):
            first, last = spans.get(number, (at, at))
            entered = [axis for axis in loops + own if axis not in placed[first][1]]
            spans[number] = first, max(last, at, *(loop_ends.get(axis, at) for axis in entered))
    return spans


def renumbered(form: affine.Form, numbers: dict[int, int]) -> affine.Form:
    def atom_of(kind: int, first: Any, second: Any = None) -> affine.Atom:
        if second is None:
            return kind, numbers.get(first, first) if kind == REGISTER else first
        is_pair = kind in (MIN, MAX)
        return kind, renumbered(first, numbers), renumbered(second, numbers) if is_pair else second

    return form[0], tuple(sorted((atom_of(*atom), scale) for atom, scale in form[1]))


def assign_registers(placed: list[Placed]) -> None:
    busy_until = [-1] * AVAILABLE
    numbers = {}
    for virtual, (first, last) in lifetimes(placed).items():
        number = numbers[virtual] = min(range(AVAILABLE), key=busy_until.__getitem__)
        if busy_until[number] >= first:
            refuse_at(placed[first][0], f"more than {AVAILABLE} registers are in use at once")
        busy_until[number] = last
    places = {(id(p[0]), p[1]): p for statement, _ in placed for p in expression_places(statement)}
    for holder, key in places.values():
        holder[key] = AffineExpr(renumbered(holder[key].form, numbers))
    for statement, _ in placed:
        if "register" in vars(statement):
            statement.register = numbers.get(statement.register, statement.register)
