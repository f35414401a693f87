"""What the user asks of a plan."""

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import USAGE, refusal
from .steps import FLOATS, QUANTISED

MOST_TOKENS, MOST_SEQUENCES = 2**24, 2**16


def listed(value: Any) -> list[Any]:
    """One value, or several; None is none, which leaves the choice to the search."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(dict.fromkeys(value)) if is_several else [] if value is None else [value]


def _check_counts(name: str, values: Sequence[Any], most: int) -> None:
    for value in values:
        if not isinstance(value, int) or isinstance(value, bool) or not 1 <= value <= most:
            raise refusal(USAGE, f"{name} takes a whole number from 1 to {most}, not {value!r}")


@dataclass(frozen=True)
class Request:
    instance: str
    input: int
    output: int
    tp: Sequence[int]
    ep: Sequence[int]
    lnc: Sequence[int]
    batch: Sequence[int]
    dtype: Sequence[str]
    cache_dtype: Sequence[str]
    remat: Sequence[bool]
    train: bool
    price: float | None
    ttft: float | None
    tpot: float | None
    jobs: int | None
    progress: bool

    def __post_init__(self) -> None:
        for name in "input", "output":
            _check_counts(name, [getattr(self, name)], MOST_TOKENS)
        for name in "tp", "ep", "lnc", "batch", "jobs":
            _check_counts(name, listed(getattr(self, name)), MOST_SEQUENCES)
        for name in "price", "ttft", "tpot":
            for value in listed(getattr(self, name)):
                if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
                    raise refusal(USAGE, f"{name} takes a number above 0, not {value!r}")
        known = [*FLOATS, *([] if self.train else QUANTISED)]
        for dtype in *self.dtype, *self.cache_dtype:
            if dtype not in known:
                raise refusal(USAGE, f"the types here are {', '.join(known)}, and not {dtype!r}")
        if self.train and (self.limits or self.cache_dtype):
            raise refusal(USAGE, "ttft, tpot and the cache's type are for serving, not training")
        if self.remat and not self.train:
            raise refusal(USAGE, "remat is for training")

    @property
    def limits(self) -> dict[str, float]:
        """By the field of a point that each holds down."""
        given = {"ttft_ms": self.ttft, "tpot_ms": self.tpot}
        return {name: most for name, most in given.items() if most is not None}
