"""tonga.h, through ctypes, which releases the interpreter lock during each call."""

import ctypes
import importlib.resources
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import USAGE, Error, error_class, refusal, warn


class Array(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


_MessageCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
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
    "options_on_message": (None, c_void_p, _MessageCallback, c_void_p),
    "options_cancel": (None, c_void_p),
    "options_destroy": (None, c_void_p),
    "compile": (c_void_p, *_MODEL, c_void_p, _Out),
    "emit": (c_void_p, *_MODEL, c_void_p, c_char_p, c_char_p),
    "program_inputs": (_Arrays, c_void_p, POINTER(c_int)),
    "program_outputs": (_Arrays, c_void_p, POINTER(c_int)),
    "program_updates_input": (ctypes.c_bool, c_void_p, c_int),
    "program_destroy": (None, c_void_p),
    "run": (c_void_p, c_void_p, c_void_p, _Arrays, c_int, _Arrays, c_int, _Out),
    "estimate_with_inputs": (c_void_p, c_void_p, c_void_p, _Arrays, c_int, _Out),
    "diff": (c_void_p, *_MODEL, c_void_p, c_void_p, _Arrays, c_int, c_double, c_double, _Out),
    "report_json": (c_char_p, c_void_p),
    "report_text": (c_char_p, c_void_p),
    "report_destroy": (None, c_void_p),
    "compare": (c_void_p, _Arrays, _Arrays, c_double, c_double),
    "main": (c_int, c_int, POINTER(c_char_p)),
}
_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 1.0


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


def _interruptibly(work: Callable[[], None], cancel: Callable[[], None]) -> None:
    """Python handles signals only on the main thread, and not while it is in C, so that waits."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    raised: list[BaseException] = []
    finished = threading.Event()

    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            raised.append(error)
        finished.set()

    worker = threading.Thread(target=guarded, name="tonga", daemon=True)
    try:
        worker.start()
        while not finished.wait(_POLL_SECONDS):  # a signal to another thread does not wake this one
            pass
    except BaseException:
        cancel()
        if not finished.wait(_CANCEL_SECONDS):  # a kernel's own Python never looks at the flag
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(worker.ident or 0), ctypes.py_object(SystemExit)
            )
        raise
    if raised:
        raise raised.pop()


def create_options(settings: Iterable[tuple[str, str]]) -> Handle:
    options = Handle(c.tonga_options_destroy)
    check(c.tonga_options_create(options.out))
    for name, value in settings:
        check(c.tonga_options_set(options, encode(name), encode(value)))
    return options


def call(
    function: Callable[[Handle], int | None],
    settings: Iterable[tuple[str, str]],
    default: type[Error],
) -> None:
    """Gives `function` its TongaOptions, and passes on its messages and its error."""
    options = create_options(settings)
    warnings: list[str] = []

    def on_message(_: object, kind: bytes, text: bytes) -> None:
        if kind == b"warning":
            warnings.append(decode(text))
        elif kind in (b"print", b"debug"):
            print(decode(text), file=sys.stdout if kind == b"print" else sys.stderr)

    def work() -> None:
        callback = _MessageCallback(on_message)  # lives as long as the call, even if interrupted
        c.tonga_options_on_message(options, callback, None)
        check(function(options), default)

    try:
        _interruptibly(work, lambda: c.tonga_options_cancel(options))
    finally:
        for text in warnings:
            warn(text)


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


def read_specs(function: Callable[..., Any], program: Handle) -> tuple[TensorSpec, ...]:
    count = c_int()
    arrays = function(program, byref(count))
    return tuple(
        TensorSpec(decode(array.name or b""), tuple(array.shape[: array.rank]), decode(array.dtype))
        for array in arrays[: count.value]
    )


def describe(array: NDArray[Any], name: str = "", type_name: str = "") -> Array:
    """Points at the array's own memory, so the array must outlive the result."""
    shape = (c_int64 * array.ndim)(*array.shape)
    dtype = type_name or array.dtype.name
    return Array(name.encode(), dtype.encode(), array.ndim, shape, array.ctypes.data)


def describe_all(arrays: Sequence[NDArray[Any] | None], specs: Sequence[TensorSpec]) -> Any:
    """Types that numpy lacks take the program's name for them."""
    return (Array * len(arrays))(
        *(
            Array()
            if array is None
            else describe(array, type_name=spec.type_name if array.dtype == spec.dtype else "")
            for array, spec in zip(arrays, specs, strict=True)
        )
    )
