"""tonga.h, through ctypes, which releases the interpreter lock during each call."""

import ctypes
import functools
import importlib.resources
import os
import re
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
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
HostCallback = ctypes.CFUNCTYPE(
    c_void_p, c_void_p, c_int64, ctypes.c_bool, c_void_p, c_int, c_void_p, c_int
)
BytesCallback = ctypes.CFUNCTYPE(None, c_void_p, POINTER(ctypes.c_char), c_size_t)
_TYPES = {"void": None, "bool": ctypes.c_bool, "double": ctypes.c_double, "size_t": c_size_t}
_POINTERS = {"char": c_char_p, "TongaArray": POINTER(Array)}


def _type(declaration: str) -> Any:
    """Any other value is an int or an enum, and any other pointer is opaque."""
    name = declaration.replace("const ", "").split()[0]
    return _POINTERS.get(name, c_void_p) if "*" in declaration else _TYPES.get(name, c_int)


def _load() -> ctypes.CDLL:
    """Each function takes its prototype from the header."""
    folder = importlib.resources.files(__package__)
    try:
        library = ctypes.CDLL(str(folder / "libtonga.so"))
    except OSError as error:
        raise ImportError(
            f"cannot load Tonga's library: {error}; a package built from source needs the "
            "libraries that it was built against, and the wheel of scripts/build-wheel needs none"
        ) from None
    header = (folder / "tonga.h").read_text()
    for result, name, parameters in re.findall(r"\nTONGA_API (.*?)(\w+)\(([^)]*)\);", header):
        function = getattr(library, name)
        function.restype = _type(result)
        function.argtypes = [_type(each) for each in parameters.split(",") if each != "void"]
    return library


c = _load()


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def encode(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise refusal(USAGE, f"{text!r} holds a null character")
    return encoded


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
    if name.startswith(("bfloat", "float8", "float4")) or name.endswith(("int4", "int2")):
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
