"""Element types: neuronxcc.starfish.support.dtype."""

from __future__ import annotations

from . import host
from .nodes import RefusalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

UNSUPPORTED_TYPE = "NCC_PYP004"
SYNONYMS = {"bool_": "bool", "half": "float16", "single": "float32", "float32r": "tfloat32"}


class DType(str):
    """A type's name, which numpy also takes for a dtype."""

    @property
    def name(self) -> str:
        return str.__str__(self)

    @property
    def itemsize(self) -> int:
        return host.dtypes[self]

    def __eq__(self, other: object) -> bool:
        """numpy's spellings of the type equal it too."""
        name = other if isinstance(other, str) else getattr(other, "__name__", None)
        return str.__eq__(self, name or str(getattr(other, "name", ""))) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __call__(self, value: Any) -> Any:
        convert = getattr(host.import_foreign("numpy"), "bool_" if self == "bool" else self, None)
        return convert(value) if convert else value


TYPES = {name: DType(name) for name in host.dtypes}
TYPES.update({other: TYPES[name] for other, name in SYNONYMS.items() if name in TYPES})
globals().update({name: dtype for name, dtype in TYPES.items() if name != "bool"})


def as_dtype(spelling: Any) -> DType:
    name = spelling if isinstance(spelling, str) else getattr(spelling, "__name__", str(spelling))
    found = TYPES.get(name.rpartition(".")[2])
    if found is None:
        raise RefusalError(UNSUPPORTED_TYPE, f"{spelling!r} is not an element type")
    return found


def static_cast(value: Any, dtype: Any) -> Any:
    """A tensor rounds its value to its own type, so the type is only checked."""
    as_dtype(dtype)
    return value


def __getattr__(name: str) -> DType:
    if name in TYPES:
        return TYPES[name]
    raise AttributeError(f"there is no element type {name}")
