"""The Neuron Kernel Interface, as Tonga traces it. docs/nki.md says how."""

from __future__ import annotations

from typing import Any

from . import _trace, isa, language

__all__ = ["isa", "jit", "language", "simulate"]


class Kernel:
    """A kernel that another calls is traced in line."""

    def __init__(self, function: Any) -> None:
        self.function = self.__wrapped__ = getattr(function, "function", function)
        self.__name__ = function.__name__

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not _trace.active:
            raise LaunchError(self, args, keywords)
        return self.function(*args, **keywords)

    def __getitem__(self, _grid: object) -> Kernel:
        return self


class LaunchError(BaseException):
    """The file calls a kernel as it is read, and what follows would need the results."""


def jit(function: Any = None, **_options: object) -> Any:
    return Kernel(function) if function else Kernel


simulate = jit
