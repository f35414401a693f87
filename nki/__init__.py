"""The Neuron Kernel Interface, as Tonga traces it.

A kernel's file gets this package as `nki`, and any Python that has Tonga gets it as `tonga.nki`. So
it imports itself only by relative names, and reads the target only while a request is open.
"""

from collections.abc import Callable
from typing import Any

from . import _trace, isa, language

__all__ = ["isa", "jit", "language", "simulate"]


def _refuse_launch(kernel: "Kernel", *_: Any) -> None:
    message = f"to run this, call tonga.compile({kernel.__name__}, *arguments)(*tensors)"
    _trace.refuse(message, _trace.BAD_CALL)


class Kernel:
    """One that another calls is traced in line. Any other call goes to `launch`."""

    launch: Callable[..., Any] = _refuse_launch  # takes the kernel, its arguments and its keywords

    def __init__(self, function: Any, grid: Any = None) -> None:
        self.function = self.__wrapped__ = getattr(function, "function", function)
        self.__name__, self.grid = function.__name__, grid

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords) if _trace.active() else self.launch(args, keywords)

    def __getitem__(self, grid: object) -> "Kernel":
        return Kernel(self, grid)


def jit(function: Any = None, **_options: object) -> Any:
    return Kernel(function) if function else Kernel


simulate = jit
