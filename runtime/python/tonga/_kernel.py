"""NKI kernels that are objects of this Python, as `tonga.nki` makes them.

The library gets a file that only points back here, so each compilation traces for its own target.
"""

import contextlib
import ctypes
import functools
import importlib
import inspect
import linecache
import os
import re
import sysconfig
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from tonga_penguin import host

from ._arrays import type_text
from ._errors import USAGE, refusal
from ._library import c
from ._model import Call, Convention, Model, Source
from ._options import chip_name

_POINTER = "import nki\nTONGA_KERNEL = {}\n"  # runtime/kernel.c writes the like
_OWN_FOLDERS = (os.path.dirname(__file__) + os.sep, os.path.dirname(host.__file__) + os.sep)
_TRACING = threading.Lock()
KERNELS: weakref.WeakValueDictionary[int, "BoundKernel"] = weakref.WeakValueDictionary()
# The target of the model that is being traced, which the kernels in it may ask about.
MODEL_TARGET: ContextVar[Any] = ContextVar("model_target", default=None)


@contextlib.contextmanager
def for_target(options: Mapping[str, Any]) -> Iterator[None]:
    token = MODEL_TARGET.set(options.get("target") or "trn1")
    try:
        yield
    finally:
        MODEL_TARGET.reset(token)


@functools.cache
def _is_user_file(path: str) -> bool:
    is_standard = os.path.dirname(path) == sysconfig.get_path("stdlib")
    return not is_standard and not path.startswith((*_OWN_FOLDERS, "<tonga>", "<frozen"))


host.is_user_file = _is_user_file
host.source_text = lambda path: "".join(linecache.getlines(path))
host.import_foreign = importlib.import_module
c.tonga_fill_tables.restype = ctypes.c_bool
if not c.tonga_fill_tables(ctypes.py_object(vars(host))):
    raise MemoryError


class BoundKernel(Convention):
    """A kernel with its arguments that are not tensors. Its program takes the tensors."""

    def __init__(self, kernel: Any, values: dict[str, Any]) -> None:
        self.kernel, self.values, self.key = kernel, values, uuid.uuid4().int
        self.raised: BaseException | None = None  # by the kernel's own Python
        KERNELS[self.key] = self

    def __reduce__(self) -> Any:
        raise TypeError("a tonga.nki kernel stays in its process; compile the kernel's file")

    @property
    def target(self) -> str | None:
        """The one that its decorator names."""
        return self.kernel.target and chip_name(self.kernel.target)

    def model(self, shapes: list[str]) -> Model:
        options = {"shapes": shapes, "lnc": self.kernel.lnc or None, "target": self.target}
        given = {name: value for name, value in options.items() if value is not None}
        pointer = _POINTER.format(self.key).encode()
        return Model(Source(f"<{self.kernel.__name__}>.py", pointer, given), self)

    def build(self) -> Any:
        """The function, for the open request."""
        from .nki._function import read_options, trace_kernel

        scope = inspect.unwrap(self.kernel).__globals__
        values = self.values | read_options(scope, lambda _: None)
        return trace_kernel(self.kernel.function, values, {})

    def trace(self, fields: dict[str, Any]) -> Any:
        from tonga_penguin.nodes import error_calls, error_position

        from .nki._trace import serving

        try:
            with _TRACING, serving(fields):
                return self.build()
        except BaseException as error:
            code = inspect.unwrap(self.kernel).__code__
            position = error_position(error) or (code.co_filename, code.co_firstlineno)
            vars(error).update(position=position, tonga_calls=error_calls(error))
            self.raised = None if hasattr(error, "tonga_code") else error
            raise


def is_tensor(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"\w+\[[\d, ]*\]", value))
    return not isinstance(value, type) and getattr(value, "shape", ()) != ()


def load(kernel: Any, example: Call) -> Model:
    from .nki._arguments import Parameters

    try:
        inspect.signature(kernel.function).bind_partial(*example.args, **example.kwargs)
    except TypeError as error:
        raise refusal(USAGE, f"{kernel.__name__}: {error}") from None
    values = Parameters(kernel).name_call(example.args, example.kwargs)
    tensors = [name for name, value in values.items() if is_tensor(value)]
    shapes = [f"{name}={type_text(values.pop(name))}" for name in tensors]
    return BoundKernel(kernel, values).model(shapes)
