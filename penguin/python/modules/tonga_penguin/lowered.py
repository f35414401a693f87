"""The classes of the nest and ISA levels, which only IRWriter's files and kernels need."""

from __future__ import annotations

from . import affine, host
from .graph import Statement, Tensor
from .nodes import BAD_KEYWORD, Node, RefusalError, user_position

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

COMMON_KEYWORDS = ("parent", "dl", "stage", "keeps_place", "engine", "queue")


class LoopNest(Statement): ...


class NestNode(Node):
    def __init__(self, kind: str, dtype: str, **keywords: Any) -> None:
        super().__init__(kind=kind, dtype=dtype, _position=user_position(), **keywords)


class Schedule(Node): ...


class While(Statement): ...


class Branch(Statement): ...


class ScopeRegion(Statement): ...


class Loop(Statement):
    def __init__(self, axis: Any, **keywords: Any) -> None:
        super().__init__(axis=affine.axis_index(axis), **keywords)


class Access(Node):
    """`ap` lists [step, count] pairs, outermost first."""

    def __init__(
        self,
        tensor: Tensor,
        ap: Any,
        offset: Any = 0,
        partition: Any = None,
        buffer: Any = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(
            tensor=tensor, ap=ap, offset=offset, partition=partition, buffer=buffer, dtype=dtype
        )


class Immediate(Node):
    def __init__(self, dtype: str, value: Any = None, bits: int | None = None) -> None:
        super().__init__(dtype=dtype, value=value, bits=bits)


class Instruction(Statement):
    def __init__(self, opcode: str, /, **keywords: Any) -> None:
        known = host.opcodes[opcode]
        for name in keywords:
            if name not in known and name not in COMMON_KEYWORDS:
                message = f"{opcode} has no keyword {name}; it takes {', '.join(known)}"
                raise RefusalError(BAD_KEYWORD, message)
        super().__init__(_opcode=opcode, **keywords)

    @property
    def opcode(self) -> str:
        return str(self._opcode)


def instruction_class(opcode: str) -> Any:
    return lambda **keywords: Instruction(opcode, **keywords)


CLASSES = {
    **{opcode: instruction_class(opcode) for opcode in host.opcodes},
    **{c.__name__: c for c in (LoopNest, NestNode, Schedule, While, Branch, ScopeRegion, Loop)},
    "Access": Access,
    "Immediate": Immediate,
    "AffineAxis": affine.make_axis,
    "DynamicAxis": affine.make_axis,
    "AffinePredicate": affine.AffinePredicate,
    "Register": affine.make_register,
    "affine_min": affine.minimum,
    "affine_max": affine.maximum,
}
