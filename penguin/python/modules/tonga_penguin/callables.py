"""Markers for np.add and the like, which name a function without importing its library."""

from __future__ import annotations

from . import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LIBRARIES = {"np": "numpy", "scipy.special": "scipy.special"}
SYNONYMS = {
    "absolute": "abs",
    "amax": "maximum",
    "amin": "minimum",
    "invert": "bitwise_not",
    "isfinite": "is_finite",
    "left_shift": "logical_left_shift",
    "max": "maximum",
    "min": "minimum",
    "prod": "multiply",
    "sum": "add",
    "true_divide": "divide",
    "where": "select",
}


class Callable:
    def __init__(self, library: str, name: str, index: int, is_test: int) -> None:
        self.library = library
        self.__name__ = name
        self.index = index
        self.is_test = is_test

    def __repr__(self) -> str:
        return self.__name__

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return getattr(host.import_foreign(self.library), self.__name__)(*args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(getattr(host.import_foreign(self.library), self.__name__), name)


def make_markers() -> dict[str, Callable]:
    markers = {}
    for spelling, entry in host.callables.items():
        prefix, _, name = spelling.rpartition(".")
        markers[name] = Callable(LIBRARIES.get(prefix, "numpy"), name, *entry)
    for other, name in SYNONYMS.items():
        markers[other] = Callable("numpy", other, markers[name].index, markers[name].is_test)
    return markers


MARKERS = make_markers()
