"""Writes StableHLO in MLIR's generic form."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

_ELEMENTS = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e5m2": "f8E5M2",
    "float8_e8m0fnu": "f8E8M0FNU",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}


class CannotLowerError(Exception):
    """Says why. The tracer adds the op and the user's line."""


class Typed(Protocol):
    @property
    def shape(self) -> Sequence[int]: ...
    @property
    def dtype(self) -> torch.dtype: ...


@dataclass(frozen=True)
class Type:
    shape: Sequence[int]
    dtype: torch.dtype


@dataclass(frozen=True)
class Origin:
    """Where an op comes from."""

    file: str = "<model>"
    line: int = 1
    module: str = ""  # as in named_modules()
    is_backward: bool = False

    @functools.cached_property
    def location(self) -> str:
        """Its scope is spelled as JAX's are, where a gradient is a transpose."""
        position = f"{quoted(self.file)}:{self.line}:1"
        scope = f"transpose({self.module})" if self.is_backward else self.module
        return f"loc({quoted(f'{scope}/op')}({position}))" if scope else f"loc({position})"


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensor_type(typed: Typed) -> str:
    element = _ELEMENTS.get(type_name(typed.dtype))
    if not element:
        raise CannotLowerError(f"the chip has no {typed.dtype}")
    return f"tensor<{''.join(f'{size}x' for size in typed.shape)}{element}>"


def tensor_types(types: Iterable[Typed]) -> str:
    return ", ".join(map(tensor_type, types))


def quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in _bytes(text))
    return f'"{"".join(plain)}"'


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def integers(values: Iterable[int]) -> str:
    listed = ", ".join(str(int(value)) for value in values)
    return f"array<i64: {listed}>" if listed else "array<i64>"


def matrix(rows: Sequence[Sequence[int]]) -> str:
    listed = [[int(value) for value in row] for row in rows]
    return f"dense<{listed}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def fields(**lists: Any) -> str:
    """The body of a dimension-numbers attribute."""
    spelled = {key: x if isinstance(x, int) else list(x) for key, x in lists.items()}
    return ", ".join(f"{key} = {value}" for key, value in spelled.items() if value != [])


@dataclass
class Writer:
    """One function's text so far."""

    lines: list[str] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    _numbers: Any = field(default_factory=itertools.count)

    def fresh_name(self) -> str:
        return f"%{next(self._numbers)}"

    def op(
        self, name: str, operands: Sequence[Any], results: Sequence[Typed], tail: str
    ) -> list[str]:
        """`tail` holds the regions and the attributes. Returns the results' names."""
        names = [self.fresh_name() for _ in results]
        assigned, used = ", ".join(names) + " = " * bool(names), ", ".join(x.name for x in operands)
        types = f"({tensor_types(operands)}) -> ({tensor_types(results)})"
        self.lines.append(f'{assigned}"{name}"({used}){tail} : {types} {self.origin.location}')
        return names

    def block(self, arguments: Sequence[Any], fill: Callable[[], Sequence[Any]]) -> str:
        """A region that returns what `fill` does."""
        outer, origin, self.lines = self.lines, self.origin, []
        try:
            self.op("stablehlo.return", fill(), [], "")
            header = ", ".join(f"{x.name}: {tensor_type(x)}" for x in arguments)
            return "\n".join([f"{{ ^entry({header}):", *self.lines, "}"])
        finally:
            self.lines, self.origin = outer, origin


WRITER: ContextVar[Writer] = ContextVar("writer")
