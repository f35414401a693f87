"""Tonga's own additions to NKI, for what `--emit nki` cannot spell with nki.isa.

A kernel that imports this runs in Tonga alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from _penguin import affine, host
from _penguin.affine import AffinePredicate
from _penguin.constants import load_array
from _penguin.dtype import as_dtype
from _penguin.lowered import Branch, Immediate
from nki import _trace
from nki._loops import trace_once
from nki._operands import exact_access
from nki._tensor import MemoryRegion, NkiTensor, allocate
from nki.isa.control import close_while, open_while

register = affine.make_register
immediate = Immediate


def constant(shape: Any, dtype: Any, file: str | None = None, **value: Any) -> NkiTensor:
    """A tensor in HBM, from a .npy file or filled with `value` or `bits`. With neither, elided."""
    if file:
        value = {"value": load_array(file)}
    return allocate(shape, dtype, MemoryRegion.shared_hbm, **(value or {"elided": True}))


def tile(shape: Any, dtype: Any, buffer: Any, buffers: int) -> NkiTensor:
    """A tile with a fixed number of rotating copies."""
    return allocate(shape, dtype, buffer, buffers=buffers)


def view(
    tensor: NkiTensor,
    pattern: Any,
    offset: Any = 0,
    partition: Any = 0,
    copy: Any = None,
    dtype: Any = None,
) -> NkiTensor:
    """As `ap`, but with the first partition and the rotating copy given apart from the offset."""
    fields = {"start": offset, "partition": partition, "copy_index": copy}
    return tensor.with_dims(pattern, dtype=as_dtype(dtype or tensor.dtype), **fields)


def loop(lb: Any, ub: Any, stride: int = 1) -> Iterator[Any]:
    """A loop whose bounds are expressions of registers."""
    return trace_once(_trace.current(), lb, ub, stride, None)


@contextmanager
def inside(block: list[Any]) -> Iterator[None]:
    trace = _trace.current()
    outer, trace.block = trace.block, block
    yield
    trace.block = outer


def when(expr: Any, is_equality: bool = False, is_rare: bool = False) -> Any:
    """`with when(e):` runs where e >= 0, or where e == 0. An estimate leaves out a rare one."""
    condition = AffinePredicate(expr, is_equality)
    branch = Branch(condition=condition, on_true=[], on_false=[], is_rare=is_rare)
    return inside(_trace.append(branch).on_true)


def otherwise() -> Any:
    """Follows a `when`."""
    return inside(_trace.current().block[-1].on_false)


@contextmanager
def repeat(expected_trips: int | None = None) -> Iterator[None]:
    """Runs its body until the one `continue_when` in it fails."""
    open_while(None, expected_trips=expected_trips)
    yield
    close_while()


def continue_when(expr: Any, is_equality: bool = False) -> None:
    statement = _trace.current().open_whiles[-1][0]
    statement.condition = AffinePredicate(expr, is_equality)
    statement.test.extend(statement.body)
    statement.body.clear()


def as_operand(value: Any) -> Any:
    if isinstance(value, NkiTensor):
        return exact_access(value)
    return [as_operand(item) for item in value] if type(value) is list else value


def __getattr__(opcode: str) -> Any:
    """Any instruction of Penguin's, by its class's name and with its keywords."""
    if opcode not in host.opcodes:
        raise AttributeError(f"tonga_nki has no {opcode}")

    def instruction(**keywords: Any) -> None:
        _trace.emit(opcode, **{name: as_operand(value) for name, value in keywords.items()})

    return instruction
