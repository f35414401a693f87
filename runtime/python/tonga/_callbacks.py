"""The Python functions that a running program calls."""

import ctypes
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import Array, HostCallback, TensorSpec

_FRAMES_SHOWN = 3


class Callbacks(list[Callable[..., Sequence[Any]]]):
    """By their numbers in the model. They are closures, so a pickled model goes without them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Callbacks, ()

    def __deepcopy__(self, _: Any) -> "Callbacks":
        return self


def _view(array: Array) -> NDArray[Any]:
    spec = TensorSpec.read(array)
    size = int(np.prod(spec.shape)) * spec.dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(array.data) if size else bytearray()
    return np.frombuffer(memory, spec.dtype).reshape(spec.shape)


def _views(address: int | None, count: int) -> list[NDArray[Any]]:
    return [_view(array) for array in (Array * count).from_address(address or 0)]


def invoke(
    functions: Callbacks, index: int, has_token: bool, *arrays_and_counts: Any
) -> bytes | None:
    """Takes the arguments of a TongaHostCallback, and gives its error. An ordered function takes
    and gives a token before its arrays."""
    inputs, outputs = _views(*arrays_and_counts[:2]), _views(*arrays_and_counts[2:])
    if not 0 <= index < len(functions):
        return b"its function belongs to another process; trace the model again in this one"
    try:
        results = functions[index](*[None] * has_token, *(array.copy() for array in inputs))
        for output, result in zip(outputs, results[has_token:], strict=True):
            output[...] = result
    except BaseException as error:
        *frames, summary = traceback.format_exception(error)
        return "".join([summary, *frames[-_FRAMES_SHOWN:]]).rstrip().encode(errors="replace")
    return None


def as_host_callback(functions: Callbacks) -> Any:
    errors: list[Any] = []  # which outlive the call

    def call(_: object, *arguments: Any) -> int | None:
        if error := invoke(functions, *arguments):
            errors.append(ctypes.create_string_buffer(error))
        return ctypes.addressof(errors[-1]) if error else None

    return HostCallback(call)
