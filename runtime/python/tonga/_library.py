"""tonga.h, through ctypes, which releases the interpreter lock during each call."""

import ctypes
import functools
import importlib.resources
import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._errors import USAGE, Error, error_class, refusal


class Array(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


MessageCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
BytesCallback = ctypes.CFUNCTYPE(None, c_void_p, POINTER(ctypes.c_char), c_size_t)
_Arrays, _Out = POINTER(Array), POINTER(c_void_p)
_MODEL = (c_char_p, c_char_p, c_size_t)
# Each function's result, then its parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "error_code": (c_char_p, c_void_p),
    "error_message": (c_char_p, c_void_p),
    "error_text": (c_char_p, c_void_p),
    "error_location": (c_char_p, c_void_p, POINTER(c_int), POINTER(c_int)),
    "error_destroy": (None, c_void_p),
    "options_create": (c_void_p, _Out),
    "options_set": (c_void_p, c_void_p, c_char_p, c_char_p),
    "options_on_message": (None, c_void_p, MessageCallback, c_void_p),
    "options_on_progress": (None, c_void_p, c_void_p, c_void_p),
    "options_cancel": (None, c_void_p),
    "options_destroy": (None, c_void_p),
    "compile": (c_void_p, *_MODEL, c_void_p, _Out),
    "emit": (c_void_p, *_MODEL, c_void_p, c_char_p, c_char_p),
    "program_inputs": (_Arrays, c_void_p, POINTER(c_int)),
    "program_outputs": (_Arrays, c_void_p, POINTER(c_int)),
    "program_updates_input": (ctypes.c_bool, c_void_p, c_int),
    "program_device_count": (c_int, c_void_p),
    "program_save": (c_void_p, c_void_p, c_char_p),
    "program_serialize": (c_void_p, c_void_p, BytesCallback, c_void_p),
    "program_destroy": (None, c_void_p),
    "run": (c_void_p, c_void_p, c_void_p, _Arrays, c_int, _Arrays, c_int, _Out),
    "estimate_with_inputs": (c_void_p, c_void_p, c_void_p, _Arrays, c_int, _Out),
    "diff": (c_void_p, *_MODEL, c_void_p, c_void_p, _Arrays, c_int, c_double, c_double, _Out),
    "report_json": (c_char_p, c_void_p),
    "report_text": (c_char_p, c_void_p),
    "report_destroy": (None, c_void_p),
    "instance_create": (c_void_p, c_void_p, c_int, _Out),
    "instance_target": (c_char_p, c_void_p),
    "instance_destroy": (None, c_void_p),
    "device_stat": (c_double, c_void_p, c_int, c_int),
    "buffer_create": (c_void_p, c_void_p, c_int, _Arrays, _Out),
    "buffer_array": (_Arrays, c_void_p),
    "buffer_read": (c_void_p, c_void_p, c_void_p),
    "buffer_delete": (None, c_void_p),
    "buffer_is_deleted": (ctypes.c_bool, c_void_p),
    "buffer_destroy": (None, c_void_p),
    "load": (c_void_p, c_void_p, c_void_p, c_void_p, POINTER(c_int), _Out),
    "executable_inputs": (_Arrays, c_void_p, POINTER(c_int)),
    "executable_outputs": (_Arrays, c_void_p, POINTER(c_int)),
    "executable_destroy": (None, c_void_p),
    "execute": (c_void_p, c_void_p, c_void_p, c_int, _Out, c_void_p, _Out, _Out),
    "compare": (c_void_p, _Arrays, _Arrays, c_double, c_double),
    "main": (c_int, c_int, POINTER(c_char_p)),
}


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(importlib.resources.files(__package__) / "libtonga.so"))
    except OSError as error:
        raise ImportError(
            f"cannot load Tonga's library: {error}; run scripts/install-dependencies from Tonga's "
            "source, then install the package with pip"
        ) from None
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(library, f"tonga_{name}")
        function.restype, function.argtypes = result, parameters
    return library


c = _load()


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def encode(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise refusal(USAGE, f"{text!r} holds a null character")
    return encoded


def version() -> str:
    return decode(c.tonga_version())


def check(error: int | None, default: type[Error] = Error) -> None:
    """Raises the TongaError, if there is one."""
    if not error:
        return
    line, column = c_int(), c_int()
    file = c.tonga_error_location(error, byref(line), byref(column))
    code, message = decode(c.tonga_error_code(error)), decode(c.tonga_error_message(error))
    text = decode(c.tonga_error_text(error))
    c.tonga_error_destroy(error)
    raise error_class(code, default)(
        text, code, message, file and os.fsdecode(file), line.value, column.value
    )


class Handle:
    """A pointer that a call fills in, destroyed with this object."""

    def __init__(self, destroy: Callable[[c_void_p], None]) -> None:
        self._as_parameter_ = c_void_p()
        # At exit, another thread may still be using it.
        weakref.finalize(self, destroy, self._as_parameter_).atexit = False

    @property
    def out(self) -> Any:
        return byref(self._as_parameter_)


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.endswith("_x4"):  # four packed floats, which numpy can only hold as bits
        return np.dtype("V2" if name.startswith("float4") else "V4")
    if name.startswith(("bfloat", "float8")):
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return np.dtype("float32" if name == "tfloat32" else name)


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a program."""

    name: str
    shape: tuple[int, ...]
    type_name: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.type_name)

    @classmethod
    def read(cls, array: Array) -> Self:
        return cls(decode(array.name or b""), tuple(array.shape[: array.rank]), decode(array.dtype))

    def describe(self, array: NDArray[Any] | None) -> Array:
        """Types that numpy lacks take the program's name for them."""
        if array is None:
            return Array()
        return describe(array, type_name=self.type_name if array.dtype == self.dtype else "")


def read_specs(function: Callable[..., Any], owner: Handle) -> tuple[TensorSpec, ...]:
    count = c_int()
    arrays = function(owner, byref(count))
    return tuple(map(TensorSpec.read, arrays[: count.value]))


def describe(array: NDArray[Any], name: str = "", type_name: str = "") -> Array:
    """Points at the array's own memory, and keeps it alive."""
    shape = (c_int64 * array.ndim)(*array.shape)
    dtype = type_name or array.dtype.name
    described = Array(name.encode(), dtype.encode(), array.ndim, shape, array.ctypes.data)
    described.owner = array
    return described


def describe_all(arrays: Sequence[NDArray[Any] | None], specs: Sequence[TensorSpec]) -> Any:
    """The arrays must outlive the result."""
    return (Array * len(arrays))(*map(TensorSpec.describe, specs, arrays))
