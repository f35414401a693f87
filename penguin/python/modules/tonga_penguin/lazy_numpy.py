"""What the executed code gets for numpy: the real one is imported only when it is needed."""

from __future__ import annotations

from . import callables as _callables
from . import dtype as _dtype
from . import host as _host
from .constants import load_array as load  # noqa: F401

globals().update(_callables.MARKERS)
globals().update(_dtype.TYPES)
globals().update(inf=float("inf"), nan=float("nan"), pi=3.141592653589793, newaxis=None)


def __getattr__(name: str) -> object:
    return getattr(_host.import_foreign("numpy"), name)
