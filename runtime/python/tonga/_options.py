"""Keyword options, and their spelling in the library."""

import ast
import contextlib
import io
import json
import os
import pickle
import shlex
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, Literal, TypedDict

import numpy as np

from ._errors import USAGE, refusal
from ._report import Report

StrPath = str | os.PathLike[str]
Target = StrPath | Mapping[str, Any]
InputRange = str | range | slice | tuple[int, int]


class SimulationOptions(TypedDict, total=False):
    """What may change from one run of a program to the next."""

    trace: StrPath | None
    trace_window: tuple[float | None, float | None] | None
    trace_limit: int | None
    report: StrPath | None
    findings: bool
    baseline: StrPath | Report | None
    check_hazards: bool
    alike_cores: bool
    threads: int | None
    trips: Mapping[str, int] | None
    trip_limit: int | None
    instruction_limit: int | None
    infeed: StrPath | Sequence[StrPath] | None
    outfeed: StrPath | None
    unwritten: Literal["nan", "zero"]
    stochastic_rounding: int | None


class Options(SimulationOptions, total=False):
    """The command line's options. Those for simulating become the defaults of each run."""

    target: Target
    opt_level: int
    auto_cast: Literal["none", "matmult", "all"]
    auto_cast_type: Literal["bf16", "fp16", "tf32", "fp8_e4m3"]
    keep_f32: str | Sequence[str]
    promote_f32: bool
    demote_f64: bool
    exact_transposes: bool
    mx_scale: Literal["doubled", "ocp"]
    weights: InputRange | Sequence[InputRange] | None
    custom_op: StrPath | Sequence[StrPath]
    jax_python: StrPath
    kernel: str
    shapes: Sequence[str]
    lnc: int
    ranks: int
    args: Mapping[str, Any]
    verify_each: bool
    dump_after: str | Sequence[str]
    time_passes: bool


def check_names(options: Mapping[str, Any], allowed: type) -> None:
    for name in options:
        if name in allowed.__annotations__:
            continue
        if name in Options.__annotations__:
            raise refusal(USAGE, f"{name} is fixed once a program is compiled; compile it again")
        known = ", ".join(allowed.__annotations__)
        raise refusal(USAGE, f"there is no option '{name}'; there are {known}")


def plain(value: Any) -> Any:
    """numpy's scalars as Python's."""
    return value.item() if hasattr(value, "item") else value


def tolerances(rtol: float | None, atol: float | None) -> tuple[float, float]:
    """To the library, a negative tolerance means the default."""
    if not all(tolerance is None or tolerance >= 0 for tolerance in (rtol, atol)):
        raise refusal(USAGE, "rtol and atol must be numbers from 0")
    return -1 if rtol is None else rtol, -1 if atol is None else atol


def _word(value: Any) -> str:
    if isinstance(plain(value), bool):
        return "true" if value else "false"
    if isinstance(value, Mapping):
        return json.dumps({key: plain(item) for key, item in value.items()}, default=str)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _ranges(value: Any) -> str:
    """Inputs as FIRST:LAST. What has no such form is left for the library to refuse."""
    if isinstance(value, range | slice) and value.step in (1, None):
        return f"{value.start or 0}:{'' if value.stop is None else value.stop}"
    if not isinstance(value, list | tuple):
        return str(value)
    if value and all(isinstance(plain(end), int) for end in value):
        return ":".join(map(str, value))
    return ",".join(map(_ranges, value)) or "0:0"


# Classes and functions that pickle cannot name. nki/_imports.py looks them up here.
LOCAL_OBJECTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, type | FunctionType) or "<" not in value.__qualname__:
            return None
        LOCAL_OBJECTS[id(value)] = value
        return id(value)


def _python_text(value: Any) -> str:
    """An expression that gives a kernel's file the value."""
    if isinstance(value, np.generic):
        value = value.item()
    with contextlib.suppress(ValueError, SyntaxError):
        if type(ast.literal_eval(repr(value))) is type(value) in (bool, int, float, str):
            return repr(value)
    data = io.BytesIO()
    try:
        _Pickler(data).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise refusal(USAGE, f"a kernel's file cannot be given {value!r}: {error}") from None
    return f"tonga_pickle({data.getvalue()!r})"


def environment_settings() -> dict[str, str]:
    """The library's options, from the environment. A name alone sets a flag."""
    words = (word.partition("=") for word in shlex.split(os.environ.get("TONGA_OPTIONS", "")))
    chosen = {name.lstrip("-"): value if equals else "true" for name, equals, value in words}
    if target := os.environ.get("TONGA_TARGET"):
        chosen["target"] = target
    return chosen


def environment_options() -> dict[str, Any]:
    """The same as keywords, for an NKI kernel, which also heeds AWS's variable."""
    chip = os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE")
    chosen = ({"target": chip_name(chip)} if chip else {}) | environment_settings()
    chosen.pop("devices", None)
    return {{"O": "opt_level"}.get(name, name.replace("-", "_")): chosen[name] for name in chosen}


def chip_name(platform: str) -> str:
    """Tonga's target for one of NKI's."""
    return {"gen2": "trn1", "trn1n": "trn1", "gen3": "trn2", "gen4": "trn3"}.get(platform, platform)


def settings(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The names and values for tonga_options_set."""
    for name, value in options.items():
        if value is None:
            continue
        spelling = "O" if name == "opt_level" else name.replace("_", "-")
        is_list = isinstance(value, list | tuple)
        if name == "args":
            yield from (("arg", f"{key}={_python_text(item)}") for key, item in value.items())
        elif name == "trips" and isinstance(value, Mapping):
            yield from ((spelling, f"{loop}={trips}") for loop, trips in value.items())
        elif name == "weights":
            yield spelling, _ranges(value)
        elif name == "keep_f32" and is_list:
            yield spelling, ",".join(value)
        elif isinstance(value, Report):
            yield spelling, json.dumps(value.json)
        elif name == "trace_window" and is_list:
            yield spelling, ":".join("" if end is None else str(end) for end in value)
        elif name in ("custom_op", "shapes", "dump_after", "infeed") and is_list:
            yield from ((spelling, _word(item)) for item in value)
        else:
            yield spelling, _word(value)
