"""Sequencer registers, and the loops that they steer."""

import sys
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any

from tonga_penguin import affine
from tonga_penguin.affine import AffinePredicate, axes
from tonga_penguin.lowered import While
from tonga_penguin.nodes import user_position

from .. import _trace
from .._loops import trace_once
from .._objects import NKIObject
from .._operands import emit, tensor
from .._tensor import NkiTensor, allocate, as_position
from .._trace import OFFSET_REGISTERS, require, target
from .movement import dma_copy, iota

__all__ = [
    "VirtualRegister", "get_nc_sub_version", "get_nc_version",
    "nc_version", "register_alloc", "register_load",
    "register_move", "register_store",
]  # fmt: skip


class nc_version(IntEnum):
    gen2, gen3, gen4 = 2, 3, 4


def get_nc_version() -> nc_version:
    return nc_version(target("generation"))


def get_nc_sub_version() -> int:
    """The targets are each generation's first revision."""
    return 0


def open_while(condition: AffinePredicate | None, **keywords: Any) -> Any:
    """Its axis only marks what is inside it, as a loop's does."""
    trace = _trace.current()
    affine.make_axis(0, 2)
    axes[-1].site = None
    loop = _trace.append(
        While(condition=condition, test=[], body=[], axis=len(axes) - 1, **keywords)
    )
    trace.open_whiles.append((loop, trace.block))
    trace.open_axes.append(loop.axis)
    trace.block = loop.body
    return loop


def close_while() -> None:
    trace = _trace.current()
    trace.open_axes.pop()
    trace.block = trace.open_whiles.pop()[1]


class VirtualRegister(NKIObject):
    def __init__(self, number: int) -> None:
        self.number = number
        self.register_value = affine.from_atom(affine.REGISTER, number)

    def __bool__(self) -> bool:
        """`while register:` asks twice from one line: before its body, and after."""
        from .. import _branches  # which needs the slow import of `ast`

        frame = sys._getframe(1)
        statement, is_negated = _branches.test_at(frame)
        margin = -self.magnitude() if is_negated else self.magnitude() - 1
        if isinstance(statement, _branches.ast.If):
            _branches.open_if(statement, frame, margin)
            return not is_negated
        whiles = _trace.current().open_whiles
        if whiles and whiles[-1][0].position == user_position():
            close_while()
            return is_negated
        open_while(AffinePredicate(margin))
        return not is_negated

    def magnitude(self) -> Any:
        return affine.maximum(self.register_value, -self.register_value)

    def is_nonzero(self) -> AffinePredicate:
        return AffinePredicate(self.magnitude() - 1)


def register_alloc(x: Any = None) -> VirtualRegister:
    trace = _trace.current()
    if trace.register_count == OFFSET_REGISTERS[0]:
        trace.register_count = affine.REGISTER_COUNT
    register = VirtualRegister(trace.register_count)
    trace.register_count += 1
    if x is not None:
        (register_load if isinstance(x, NkiTensor) else register_move)(register, x)
    return register


def register_move(dst: VirtualRegister, src: Any = None, imm: Any = None) -> None:
    value = as_position(imm if src is None else src)
    emit("RegisterAluOp", engine="ALL", register=dst.number, value=value)


def register_load(dst: VirtualRegister, src: NkiTensor) -> None:
    emit("RegisterLoadOp", engine="ALL", register=dst.number, src=src)


def register_store(dst: NkiTensor, src: VirtualRegister) -> None:
    """An iota is the instruction that writes a register's value."""
    tile = dst if tensor(dst).on_chip else allocate((1, 1), dst.dtype)
    iota(tile, [[0, 1]], src)
    if tile is not dst:
        dma_copy(dst, tile)


def dynamic_range(start: Any, stop: Any = None, step: int = 1) -> Iterator[Any]:
    """The bounds are copied, so that the body may change their registers."""
    require(step > 0, "step must be positive")
    lb, ub = (
        as_position(register_alloc(bound) if isinstance(bound, NKIObject) else bound)
        for bound in ((0, start) if stop is None else (start, stop))
    )
    return trace_once(_trace.current(), lb, ub, step, None)


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any], object], step: int = 1) -> None:
    for index in dynamic_range(lower, upper, step):
        body_fun(index)


def while_loop(init: Any, body_fun: Callable[[VirtualRegister], Any]) -> None:
    condition = register_alloc(init)
    open_while(condition.is_nonzero())
    following = body_fun(condition)
    require(following is not None, "body_fun must return the register to test next")
    register_move(condition, following)
    close_while()
