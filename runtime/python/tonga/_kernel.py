"""NKI kernels that are objects of this Python, as `tonga.nki` makes them.

The library gets a file that only points back here, so each compilation traces for its own target.
"""

import ctypes
import functools
import importlib
import inspect
import linecache
import os
import re
import sysconfig
import threading
import weakref
from typing import Any

from tonga_penguin import host

from ._arrays import type_text
from ._errors import USAGE, refusal
from ._library import c
from ._model import Call, Convention, Model, Source

_POINTER = "import nki, sys\nTONGA_TRACER = sys.modules[{!r}].KERNELS[{}].trace\n"
_OWN_FOLDERS = (os.path.dirname(__file__) + os.sep, os.path.dirname(host.__file__) + os.sep)
_TRACING = threading.Lock()
KERNELS: weakref.WeakValueDictionary[int, "BoundKernel"] = weakref.WeakValueDictionary()


@functools.cache
def _is_user_file(path: str) -> bool:
    is_standard = os.path.dirname(path) == sysconfig.get_path("stdlib")
    return not is_standard and not path.startswith((*_OWN_FOLDERS, "<tonga>", "<frozen"))


host.is_user_file, host.source_line = _is_user_file, linecache.getline
host.import_foreign = importlib.import_module
c.tonga_fill_tables.restype = ctypes.c_bool
if not c.tonga_fill_tables(ctypes.py_object(vars(host))):
    raise MemoryError


class BoundKernel(Convention):
    """A kernel with its arguments that are not tensors. Its program takes the tensors."""

    def __init__(self, function: Any, values: dict[str, Any]) -> None:
        self.function, self.values = function, values
        KERNELS[id(self)] = self

    def __reduce__(self) -> Any:
        raise TypeError("a tonga.nki kernel stays in its process; compile the kernel's file")

    def trace(self, fields: dict[str, Any]) -> Any:
        from tonga_penguin.nodes import error_position

        from .nki._function import read_options, trace_kernel
        from .nki._trace import serving

        code = self.function.__code__
        try:
            with _TRACING, serving(fields):
                values = self.values | read_options(self.function.__globals__)
                return trace_kernel(self.function, values, {})
        except BaseException as error:
            vars(error)["position"] = error_position(error) or (
                code.co_filename,
                code.co_firstlineno,
            )
            raise


def _is_tensor(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"\w+\[[\d, ]*\]", value))
    return not isinstance(value, type) and getattr(value, "shape", ()) != ()


def load(kernel: Any, example: Call) -> Model:
    try:
        given = inspect.signature(kernel.function).bind_partial(*example.args, **example.kwargs)
    except TypeError as error:
        raise refusal(USAGE, f"{kernel.__name__}: {error}") from None
    values = dict(given.arguments)
    tensors = [name for name, value in values.items() if _is_tensor(value)]
    shapes = [f"{name}={type_text(values.pop(name))}" for name in tensors]
    options = {"shapes": shapes, "lnc": kernel.grid}
    bound = BoundKernel(kernel.function, values)
    pointer = _POINTER.format(__name__, id(bound)).encode()
    return Model(Source(f"<{kernel.__name__}>.py", pointer, options), bound)
