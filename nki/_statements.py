"""Walks over the statements of a traced function."""

from collections.abc import Iterator
from typing import Any

from tonga_penguin.graph import Statement
from tonga_penguin.lowered import Access, Instruction

BLOCKS = ("test", "body", "on_true", "on_false")
WRITTEN_SLOTS = ("dst", "result", "dst_idx", "reduce_res", "dst_scale", "val_dst", "idx_dst")
# A statement, with the axes of the loops around it.
Placed = tuple[Any, tuple[int, ...]]


def blocks_in(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, Instruction):
        return []
    return [vars(statement)[name] for name in BLOCKS if name in vars(statement)]


def statements(block: list[Statement], loops: tuple[int, ...] = ()) -> Iterator[Placed]:
    for statement in block:
        yield statement, loops
        for inner in blocks_in(statement):
            axis = (statement.axis,) if "axis" in vars(statement) else ()
            yield from statements(inner, loops + axis)


def accesses(statement: Statement, slots: Any = None) -> list[Access]:
    found: list[Access] = []
    for name, value in vars(statement).items() if isinstance(statement, Instruction) else ():
        if type(value) is Access:
            if slots is None or name in slots:
                found.append(value)
        elif type(value) is list and (slots is None or name in slots):
            found += [item for item in value if type(item) is Access]
    return found


def insert_after(block: list[Statement], additions: dict[Statement, list[Statement]]) -> None:
    for statement in block:
        for inner in blocks_in(statement):
            insert_after(inner, additions)
    block[:] = [each for statement in block for each in (statement, *additions.get(statement, ()))]
