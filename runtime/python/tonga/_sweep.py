"""Estimates over models, targets and what-if constants."""

import csv
import dataclasses
import itertools
import json
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Unpack

from ._errors import USAGE, CompileError, SimulationError, refusal
from ._load import load
from ._model import Call, Model, Source
from ._options import Options, StrPath, Target, check_names, plain
from ._program import Program

Row = dict[str, Any]
_FIGURES = ("time_ns", "cycles", "bottleneck", "flops", "hbm_read_bytes", "hbm_write_bytes")
_ENGINES = ("tensor", "vector", "scalar", "gpsimd", "dma")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


class Table(list[Row]):
    """A list of rows with the same keys, which `pandas.DataFrame` takes as it is."""

    @property
    def columns(self) -> list[str]:
        return list(self[0]) if self else []

    def to_csv(self, path: StrPath) -> None:
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self.columns)
            writer.writeheader()
            writer.writerows(self)

    def __str__(self) -> str:
        shown = [name for name in self.columns if any(row[name] is not None for row in self)]
        lines = [shown, *([_cell(row[name]) for name in shown] for row in self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _estimate(source: Source, options: Mapping[str, Any]) -> Row:
    """A point where the model is refused, as for want of memory, is a finding like any other."""
    columns = [*_FIGURES, "sbuf_peak_bytes", *_ENGINES, "error"]
    try:
        report = Program(Model(source), options).estimate()
    except (CompileError, SimulationError) as error:
        return dict.fromkeys(columns) | {"error": f"{error.code}: {error.message}"}
    figures = report.json | {name: report.engines[name].utilization for name in _ENGINES}
    return {name: figures.get(name) for name in columns}


def _portable(model: Any) -> Source:
    """A worker may have neither the model's framework nor this machine's files."""
    if isinstance(model, Program):
        source = dataclasses.replace(model._model.source, options=model._options)
    else:
        model, *example = model if isinstance(model, tuple) else (model,)
        source = load(model, Call(tuple(example), {})).source
    if source.contents is not None:
        return source
    path = Path(source.path).absolute()
    return Source(str(path), path.read_bytes() if path.is_file() else None, source.options)


def _named(models: Any) -> dict[str, Source]:
    if isinstance(models, Mapping):
        return {name: _portable(model) for name, model in models.items()}
    listed = models if isinstance(models, list) else [models]
    sources = [_portable(model) for model in listed]
    names = [Path(source.path).stem.strip("<>") for source in sources]
    if len(set(names)) < len(names):
        names = [f"{name}.{index}" for index, name in enumerate(names)]
    return dict(zip(names, sources, strict=True))


def _changed(target: Target, changes: Mapping[str, Any]) -> Target:
    """A file is read here, since a worker may not see it."""
    if isinstance(target, Mapping):
        return {**target, **changes}
    if not os.path.isfile(target):
        return {"base": os.fspath(target), **changes} if changes else target
    try:
        return {**json.loads(Path(target).read_text(encoding="utf-8-sig")), **changes}
    except (ValueError, TypeError) as error:
        raise refusal(USAGE, f"{target} does not hold a JSON object: {error}") from None


def _target_name(target: Target) -> str:
    if isinstance(target, Mapping):
        return " ".join(str(v) if key == "base" else f"{key}={v}" for key, v in target.items())
    return os.fspath(target)


def sweep(
    models: Any,
    targets: Target | Iterable[Target] | None = None,
    constants: Mapping[str, Iterable[Any]] | None = None,
    *,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> Table:
    """Estimates every combination of a model, a target and one value of each constant.

    `models` is one model, a list or a dict by name. Each is what `compile` takes, a tuple of that
    and its example arguments, or a Program. Without an executor, the points run in turn.
    """
    check_names(options, Options)
    if options.get("trace") or options.get("report"):
        raise refusal(USAGE, "a sweep writes no trace or report; estimate one program for those")
    chosen = options.get("target") if targets is None else targets
    listed: Iterable[Any] = (
        [chosen] if isinstance(chosen, str | os.PathLike | Mapping | None) else chosen
    )
    axes = {name: [plain(value) for value in values] for name, values in (constants or {}).items()}
    rows, sources, settings = [], [], []
    for (name, source), target, *values in itertools.product(
        _named(models).items(), listed, *axes.values()
    ):
        target = target or source.options.get("target") or "trn1"
        changes = dict(zip(axes, values, strict=True))
        rows.append({"model": name, "target": _target_name(target), **changes})
        sources.append(source)
        settings.append({**options, "target": _changed(target, changes)})
    results = (executor.map if executor else map)(_estimate, sources, settings)
    return Table(row | result for row, result in zip(rows, results, strict=True))
