"""A plan's points, and what it prints and saves."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MOST_ROWS = 10
GIB = 2**30


@dataclass(frozen=True)
class Point:
    """One way to run the model. Without times, it was too large to simulate, or has an `error`."""

    tp: int
    dp: int
    ep: int
    lnc: int
    batch: int  # of each of the `dp` replicas
    dtype: str
    cache_dtype: str
    remat: bool
    fits: bool = False
    hbm_bytes_per_core: int | None = None
    hbm_capacity_bytes: int = 0
    weight_bytes: int | None = None  # in training, with the optimiser's state
    cache_bytes: int | None = None
    scratch_bytes: int | None = None
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    step_ms: float | None = None
    tokens_per_s: float | None = None  # of the whole instance
    peak_share: float | None = None
    cost_per_million_tokens: float | None = None
    bottleneck: str | None = None
    error_band: Mapping[str, Any] | None = None  # by phase
    within_limits: bool = False
    error: str | None = None

    @property
    def latency_ms(self) -> float:
        return self.tpot_ms or self.step_ms or math.inf

    @property
    def title(self) -> str:
        details = {
            f"tp {self.tp}": True,
            f"ep {self.ep}": self.ep > 1,
            f"dp {self.dp}": True,
            f"lnc {self.lnc}": self.lnc > 1,
            f"batch {self.batch}": True,
            self.dtype: True,
            f"{self.cache_dtype} cache": self.cache_dtype != self.dtype,
            "remat": self.remat,
        }
        return ", ".join(detail for detail, is_shown in details.items() if is_shown)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _gib(size: float | None) -> str:
    return f"{(size or 0) / GIB:.{1 if (size or 0) >= GIB else 2}f}"


def _band(point: Point) -> str:
    band = [*(point.error_band or {}).values(), None][0]
    return f"{band['low']:.2f}-{band['high']:.2f}x" if band and "low" in band else "unvalidated"


def _optional(name: str, spell: Callable[[float], str] = number) -> Callable[[Point], str]:
    return lambda point: "" if getattr(point, name) is None else spell(getattr(point, name))


COLUMNS: dict[str, Callable[[Point], str]] = {
    "tp": lambda point: str(point.tp),
    "ep": lambda point: str(point.ep),
    "dp": lambda point: str(point.dp),
    "lnc": lambda point: str(point.lnc),
    "batch": lambda point: str(point.batch),
    "dtype": lambda point: "/".join(dict.fromkeys([point.dtype, point.cache_dtype])),
    "remat": lambda point: "yes" if point.remat else "no",
    "HBM GiB": _optional("hbm_bytes_per_core", _gib),
    "TTFT ms": _optional("ttft_ms"),
    "TPOT ms": _optional("tpot_ms"),
    "step ms": _optional("step_ms"),
    "tokens/s": _optional("tokens_per_s"),
    "of peak": _optional("peak_share", "{:.0%}".format),
    "$/M tokens": _optional("cost_per_million_tokens"),
    "bound": lambda point: point.bottleneck or "" if point.fits else "does not fit",
    "error band": lambda point: _band(point) if point.fits else "",
}
_IF_VARIED = ("ep", "lnc", "dtype", "remat")


@dataclass(frozen=True)
class Plan:
    """As a string, it is what the command prints."""

    model: str
    parameters: int
    instance: str
    input: int
    output: int | None  # None in training
    limits: Mapping[str, float]
    points: Sequence[Point] = field(repr=False)

    @property
    def best(self) -> Point | None:
        """The most tokens a second within the limits."""
        allowed = (point for point in self.points if point.within_limits)
        return max(allowed, key=lambda point: point.tokens_per_s or 0, default=None)

    @property
    def front(self) -> list[Point]:
        """The points that fit and that no other beats in both latency and throughput, the quickest
        first."""
        front: list[Point] = []
        fitting = (point for point in self.points if point.fits)
        for point in sorted(fitting, key=lambda x: (x.latency_ms, -(x.tokens_per_s or 0))):
            if not front or (point.tokens_per_s or 0) > (front[-1].tokens_per_s or 0):
                front.append(point)
        return front

    @property
    def json(self) -> dict[str, Any]:
        best = self.best and dataclasses.asdict(self.best)
        return dataclasses.asdict(self) | {"best": best, "verdict": self.verdict}

    def json_text(self) -> str:
        return json.dumps(self.json, indent=2) + "\n"

    @property
    def heading(self) -> str:
        work = f"in, {self.output} out" if self.output else "a sequence, training"
        count = self.parameters
        size = f"{number(count / 1e9)}B" if count >= 1e9 else f"{number(count / 1e6)}M"
        return f"{self.model} ({size}) on {self.instance}, {self.input} tokens {work}"

    @property
    def verdict(self) -> str:
        if best := self.best:
            parts = zip(
                (best.weight_bytes, best.cache_bytes, best.scratch_bytes),
                ("weights", "cache", "scratch"),
                strict=True,
            )
            memory = " + ".join(f"{_gib(size)} {name}" for size, name in parts if size)
            return (
                f"Best{' within the limits' * bool(self.limits)}: {best.title}; "
                f"{number(best.tokens_per_s or 0)} tokens/s\n"
                f"HBM of each core: {memory}, of {_gib(best.hbm_capacity_bytes)} GiB"
            )
        return self._nearest() if self.front else self._needs()

    def shown(self) -> tuple[list[Point], dict[str, Callable[[Point], str]]]:
        """The points of a short table, and the columns that say something about them."""
        rows = list(self.points)
        if len(rows) > MOST_ROWS:
            front = self.front
            places = (at * (len(front) - 1) // (MOST_ROWS - 2) for at in range(MOST_ROWS - 1))
            rows = [front[at] for at in dict.fromkeys(places)] if front else []
            rows += [self.best] if self.best and self.best not in rows else []
            rows.sort(key=lambda point: point.latency_ms)
        columns = {
            title: cell
            for title, cell in COLUMNS.items()
            if len(set(map(cell, self.points))) > 1
            or (title not in _IF_VARIED and any(map(cell, rows)))
        }
        return rows, columns

    def __str__(self) -> str:
        rows, columns = self.shown()
        cells = [list(columns), *([cell(row) for cell in columns.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        marks = [" ", *("*" if row is self.best else " " for row in rows)]
        table = [
            f"{mark} {'  '.join(map(str.rjust, line, widths))}".rstrip()
            for mark, line in zip(marks, cells, strict=True)
        ]
        count = f"{sum(point.fits for point in self.points)} of {len(self.points)} points fit"
        count += "; these trade latency for throughput best" * (0 < len(rows) < len(self.points))
        errors = [
            point for point in self.points if point.error and point.hbm_bytes_per_core is None
        ]
        notes = [f"{len(errors)} were refused, as {x.title}: {x.error}" for x in errors[:1]]
        return "\n".join(
            [self.heading, count, *notes, "", *([*table, ""] if rows else []), self.verdict]
        )

    def _nearest(self) -> str:
        fitting = [point for point in self.points if point.fits]
        least = (
            f"{name[:4].upper()} is {number(getattr(point, name))} ms ({point.title})"
            for name in self.limits
            for point in [min(fitting, key=lambda point: getattr(point, name))]
        )
        return f"No point is within the limits. The least {'; the least '.join(least)}"

    def _needs(self) -> str:
        sized = [point for point in self.points if point.hbm_bytes_per_core]
        if not sized:
            return "No point could be simulated"
        point = min(sized, key=lambda x: (x.hbm_bytes_per_core or 0) / x.hbm_capacity_bytes)
        need, room = point.hbm_bytes_per_core or 0, point.hbm_capacity_bytes
        cores = point.tp * (1 if self.output else point.dp)
        remedies = [f"about {math.ceil(cores * need / room)} such cores for one copy of the model"]
        if self.output and point.dtype != "int4":
            remedies.append("a narrower --dtype")
        if (point.weight_bytes or 0) < room:
            remedies.append("a smaller batch or fewer tokens")
        return (
            f"Nothing fits. The nearest, {point.title}, needs at least {_gib(need)} GiB on each "
            f"core, which has {_gib(room)}.\nIt takes {', or '.join(remedies)}"
        )
