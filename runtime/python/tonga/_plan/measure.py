"""The work of one task: a step's short stacks of layers are traced, compiled and estimated."""

import collections
import contextlib
import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import UNSUPPORTED_OP, CapacityError, Error, refusal
from .._model import Model, Source
from .._program import Program
from .._report import Report
from . import architecture, programs
from .steps import Measurement, Step

_GRADIENT_SHARE = 2 / 12  # 16 bits, beside a float32 weight and its two moments
_TRACING = threading.Lock()  # a model is changed while it is traced, and threads may share it


def _traces(step: Step) -> list[tuple[Source, dict[str, float], int]]:
    with _TRACING:
        replica = architecture.replica(step.config, step.layout)
        try:
            return [(*programs.trace(replica, step, at), factor) for at, factor in replica.stacks()]
        except (RuntimeError, TypeError, AttributeError, IndexError, KeyError) as error:
            message = (
                f"the model's code fails at tp {step.layout.tp}: {architecture.one_line(error)}"
            )
            raise refusal(UNSUPPORTED_OP, message) from error


def _guarded(work: Callable[[], Measurement]) -> Measurement:
    """A point that is refused is a finding like any other."""
    try:
        return work()
    except Error as error:
        overflows = isinstance(error, CapacityError) and "HBM" in error.message
        return Measurement(overflows=overflows, error=f"{error.code}: {error.message}")


def footprint(step: Step) -> Measurement:
    """The bytes of weights and cache alone, which take no compiling."""

    def work() -> Measurement:
        figures = collections.defaultdict[str, float](float)
        for _, sizes, factor in _traces(step):
            for name, size in sizes.items():
                figures[name] += factor * size
        return Measurement(dict(figures))

    return _guarded(work)


def _figures(report: Report, resident_bytes: float) -> dict[str, float]:
    engines, path = report.engines, report.json["critical_path_ns"]
    forward_flops = sum(op.flops for op in report.ops if not op.backward) * report.cores
    ns_at_peak = report.time_ns * report.peak_flops_share
    return {
        "time_ns": report.time_ns,
        "compute": engines["tensor"].busy_ns + path["throttle"],
        "memory": engines["dma"].busy_ns,
        "network": path["collective"],
        **{name: engines[name].busy_ns for name in ("vector", "scalar", "gpsimd")},
        "scratch": report.hbm_peak_bytes - resident_bytes,
        "forward_ns_at_peak": ns_at_peak * forward_flops / max(report.flops, 1),
    }


@contextlib.contextmanager
def _without_notes() -> Iterator[None]:
    """They are about the text of a program that the user did not write."""
    logger, nothing = logging.getLogger("tonga"), logging.Filter("none of them")
    logger.addFilter(nothing)
    try:
        yield
    finally:
        logger.removeFilter(nothing)


def _estimate(source: Source, step: Step, with_page: bool) -> tuple[Report, str | None]:
    options = {"target": step.target, "lnc": step.layout.lnc, "alike_cores": True}
    with _without_notes():
        program = Program(Model(source), options)
    if not with_page:
        return program.estimate(), None
    with tempfile.TemporaryDirectory() as folder:  # a worker may not see the caller's files
        path = Path(folder) / "page.html"
        return program.estimate(report=path, findings=False), path.read_text(encoding="utf-8")


def measure(step: Step, with_page: bool) -> Measurement:
    def work() -> Measurement:
        total, traces, scratch = collections.defaultdict[str, float](float), _traces(step), 0.0
        for source, sizes, factor in traces:
            report, page = _estimate(source, step, with_page and source is traces[-1][0])
            figures = _figures(report, sum(sizes.values()))
            scratch = max(scratch, figures["scratch"])
            for name, value in (figures | sizes).items():
                total[name] += factor * value
        # Serving frees each layer's scratch for the next. Training keeps activations, and later the
        # gradients, which a short stack's peak may come too early to show.
        if step.phase == "train":
            scratch = max(scratch, total["scratch"], total["weights"] * _GRADIENT_SHARE)
        total["scratch"] = scratch
        return Measurement(dict(total), report.json.get("error_band"), page)

    return _guarded(work)
