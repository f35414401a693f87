"""What a simulation measured."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from ._library import Handle, c, decode

_Record = TypeVar("_Record")


def _record(kind: type[_Record], figures: dict[str, Any]) -> _Record:
    return kind(**{name: figures[name] for name in kind.__annotations__})


@dataclass(frozen=True)
class Engine:
    busy_ns: float
    utilization: float


@dataclass(frozen=True)
class Op:
    """A source op's share of the time."""

    name: str
    source: str | None
    module: str | None
    backward: bool
    time_ns: float
    bound: str
    engine: str
    instructions: int
    hbm_bytes: int
    flops: int


@dataclass(frozen=True)
class Finding:
    """Something to change, and what a simulation of that change saved."""

    kind: str
    advice: str
    source: str | None
    saved_ns: float
    saved_hbm_bytes: int
    is_bound: bool


@dataclass(frozen=True)
class Report:
    """The figures of --json. As a string, it is the command line's summary."""

    target: str
    cores: int
    time_ns: float
    end_to_end_ns: float
    load_time_ns: float
    cycles: int
    instructions: int
    flops: int
    bottleneck: str
    hbm_read_bytes: int
    hbm_write_bytes: int
    hbm_peak_bytes: int
    sbuf_peak_bytes: int
    peak_flops_share: float
    peak_bandwidth_share: float
    assumptions: list[str]
    runs: int
    engines: dict[str, Engine] = dataclasses.field(repr=False)
    ops: list[Op] = dataclasses.field(repr=False)
    findings: list[Finding] = dataclasses.field(repr=False)
    json: dict[str, Any] = dataclasses.field(repr=False, compare=False)
    summary: str = dataclasses.field(repr=False)

    @classmethod
    def read(cls, handle: Handle) -> Self:
        figures = json.loads(c.tonga_report_json(handle))
        parts = {
            "engines": {name: _record(Engine, row) for name, row in figures["engines"].items()},
            "ops": [_record(Op, row) for row in figures["ops"]],
            "findings": [_record(Finding, row) for row in figures.get("findings", [])],
            "json": figures,
            "summary": decode(c.tonga_report_text(handle)),
        }
        return _record(cls, {"runs": 1} | figures | parts)

    def __str__(self) -> str:
        return self.summary.rstrip()


class Result(NamedTuple):
    outputs: Any
    report: Report


@dataclass(frozen=True)
class Diff:
    """The findings of `tonga diff`, as its JSON. As a string, they are what it prints."""

    json: dict[str, Any]
    summary: str = dataclasses.field(repr=False)

    @classmethod
    def read(cls, handle: Handle) -> Self:
        return cls(json.loads(c.tonga_report_json(handle)), decode(c.tonga_report_text(handle)))

    def __str__(self) -> str:
        return self.summary.rstrip()
