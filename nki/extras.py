"""Tonga's own additions to NKI, for what `--emit nki` cannot spell with nki.isa.

A file imports this as `tonga_nki`, and then runs in Tonga alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tonga_penguin import affine, host
from tonga_penguin.affine import AffinePredicate
from tonga_penguin.constants import load_array
from tonga_penguin.dtype import as_dtype
from tonga_penguin.lowered import Immediate

from . import _trace
from ._loops import trace_once
from ._operands import exact_access
from ._tensor import MemoryRegion, NkiTensor, allocate
from .isa.control import close_while, open_while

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


def place(tensor: NkiTensor, **layout: Any) -> None:
    """For a program on several cores: `shared`, or `global_shape` and `shard_offsets`."""
    tensor.storage.attrs.update(layout)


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


def when(expr: Any, is_equality: bool = False, is_rare: bool = False) -> Any:
    """`with when(e):` runs where e >= 0, or where e == 0. An estimate leaves out a rare one."""
    return _trace.inside(_trace.add_branch(expr, is_equality, is_rare=is_rare).on_true)


def otherwise() -> Any:
    """Follows a `when`."""
    return _trace.inside(_trace.current().block[-1].on_false)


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
        _trace.add_instruction(opcode, {key: as_operand(item) for key, item in keywords.items()})

    return instruction
