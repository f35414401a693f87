"""Chooses a plan's points, has their steps measured, and puts the figures together."""

import contextlib
import functools
import itertools
import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any

import tqdm

from .._device import Instance
from .._errors import UNSUPPORTED_OP, USAGE, refusal
from .._program import compile
from . import architecture, measure
from .request import Request
from .result import Plan, Point
from .steps import Layout, Measurement, Step

PREFILL_TOKENS = 8192  # that one call takes, unless a single prompt is longer
SERVING_BATCHES, TRAINING_BATCHES = [2**power for power in range(9)], [1, 2, 4]
_CAUSES = ("compute", "memory", "network", "vector", "scalar", "gpsimd")


@dataclass(frozen=True)
class _Machine:
    devices: int
    lnc: int
    hbm_bytes: int  # of each device, when all are in use


def _machine(target: str, lnc: int) -> _Machine:
    """With an `lnc` of 0, the target's default."""
    devices = len(Instance(target, None, lnc).devices)
    idle = f"""module attributes {{mhlo.num_replicas = {devices} : i32}} {{
      func.func @main(%x: tensor<f32>) -> tensor<f32> {{ return %x : tensor<f32> }} }}"""
    options: dict[str, Any] = {"target": target, "lnc": lnc, "alike_cores": True}
    report = compile(idle, **options).estimate()
    return _Machine(devices, report.cores // devices, report.json["hbm_capacity_bytes"])


def _tensor_degrees(request: Request, machine: _Machine, can_split: bool) -> list[int]:
    most = machine.devices if can_split else 1
    usual = [tp for tp in range(1, most + 1) if most % tp == 0 or tp.bit_count() == 1]
    return [tp for tp in request.tp or usual if tp <= most]


def _expert_degrees(request: Request, tp: int, experts: int) -> list[int]:
    """By default, the two ends: each expert on all the devices, or on as few as can be."""
    most = math.gcd(tp, experts or 1)
    return [ep for ep in request.ep or sorted({1, most}) if most % ep == 0]


def _layouts(request: Request, config: Any, text: str) -> dict[Layout, _Machine]:
    outline, own_type = architecture.outline(text), architecture.float_name(config)
    can_split = bool(outline.tp_plan or outline.experts)
    machines = [_machine(request.instance, lnc) for lnc in request.lnc or [0]]
    layouts = {
        Layout(tp, machine.devices // tp, ep, machine.lnc, dtype, cache_dtype, remat): machine
        for machine in machines
        for tp in _tensor_degrees(request, machine, can_split)
        for ep in _expert_degrees(request, tp, outline.experts)
        for dtype in request.dtype or ["bf16" if request.train and own_type == "fp32" else own_type]
        for cache_dtype in request.cache_dtype or [dtype]
        for remat in (request.remat or [False, True] if request.train else [False])
    }
    for tp in request.tp:
        if not can_split and tp > 1:
            message = f"transformers has no tensor-parallel plan for {config.model_type}"
            raise refusal(USAGE, f"{message}, so tp must be 1")
        if tp > (most := max(machine.devices for machine in machines)):
            raise refusal(USAGE, f"tp is {tp}, but {request.instance} has {most} logical cores")
    if not layouts:
        raise refusal(USAGE, f"ep must divide both tp and the model's {outline.experts} experts")
    return layouts


def _steps(request: Request, config: str, layout: Layout, batch: int) -> dict[str, Step]:
    """The one that is repeated comes first. Prompts are prefilled a few at a time."""
    context = request.input + request.output
    step = functools.partial(Step, config, request.instance, layout)
    if request.train:
        return {"train": step("train", batch, request.input, 0)}
    most = max(1, min(batch, PREFILL_TOKENS // request.input))
    together = max(count for count in range(1, most + 1) if batch % count == 0)
    return {
        "decode": step("decode", batch, 1, context),
        "prefill": step("prefill", together, request.input, context),
    }


def _sized(layout: Layout, machine: _Machine, batch: int, footprint: Measurement) -> Point:
    point = Point(**asdict(layout), batch=batch, hbm_capacity_bytes=machine.hbm_bytes)
    if footprint.error:
        return replace(point, error=footprint.error)
    weights, cache = int(footprint.figures["weights"]), batch * int(footprint.figures["cache"])
    fits = weights + cache <= machine.hbm_bytes
    return replace(
        point,
        fits=fits,
        hbm_bytes_per_core=weights + cache,
        weight_bytes=weights,
        cache_bytes=cache,
    )


def _bottleneck(figures: Mapping[str, float]) -> str:
    """The busiest unit, unless most of the time passes without it or an exchange."""
    cause = max(_CAUSES, key=figures.__getitem__)
    accounted = sum(figures[name] for name in {cause, "network"})
    return cause if 2 * accounted > figures["time_ns"] else "waiting"


def _timed(
    request: Request, point: Point, steps: Mapping[str, Step], found: Mapping[Step, Measurement]
) -> Point:
    phases = {phase: found[step] for phase, step in steps.items()}
    if failed := next((each for each in phases.values() if each.error), None):
        least = point.hbm_capacity_bytes + 1 if failed.overflows else None
        return replace(point, fits=False, hbm_bytes_per_core=least, error=failed.error)
    scratch = int(max(each.figures["scratch"] for each in phases.values()))
    hbm_bytes = (point.hbm_bytes_per_core or 0) + scratch
    point = replace(point, scratch_bytes=scratch, hbm_bytes_per_core=hbm_bytes)
    if hbm_bytes > point.hbm_capacity_bytes:
        return replace(point, fits=False)
    main = next(iter(phases.values())).figures
    main_ms = main["time_ns"] / 1e6
    if request.train:  # a gradient takes two products for each of the forward pass
        share = 3 * main["forward_ns_at_peak"] / main["time_ns"]
        point = replace(point, step_ms=main_ms, peak_share=share)
        rate = request.input / main_ms
    else:
        calls = point.batch // steps["prefill"].batch
        first_ms = calls * phases["prefill"].figures["time_ns"] / 1e6
        point = replace(point, ttft_ms=first_ms, tpot_ms=main_ms)
        rate = request.output / (first_ms + (request.output - 1) * main_ms)
    tokens_per_s = 1e3 * rate * point.batch * point.dp
    return replace(
        point,
        tokens_per_s=tokens_per_s,
        cost_per_million_tokens=request.price and request.price / 3600 * 1e6 / tokens_per_s,
        bottleneck=_bottleneck(main),
        error_band={phase: each.error_band for phase, each in phases.items()},
        within_limits=all(getattr(point, name) <= most for name, most in request.limits.items()),
    )


@contextlib.contextmanager
def _own_processes(jobs: int | None) -> Iterator[Executor | None]:
    """They are forked, since importing transformers takes longer than many points. Ctrl-C ends
    them at once."""
    count = jobs or len(os.sched_getaffinity(0))
    if count == 1:
        yield None
        return
    pool = ProcessPoolExecutor(
        count, multiprocessing.get_context("fork"), signal.signal, (signal.SIGINT, signal.SIG_DFL)
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _each(
    work: Callable[[Step], Measurement], steps: Iterable[Step], executor: Executor | None, bar: Any
) -> dict[Step, Measurement]:
    unique = list(dict.fromkeys(steps))
    results = (executor.map if executor else map)(work, unique)
    return dict(zip(unique, bar(results, total=len(unique)), strict=True))


def search(
    model: Any, request: Request, executor: Executor | None, with_pages: bool
) -> tuple[Plan, Sequence[Mapping[str, str]]]:
    """The plan, and if they are wanted each point's profiles by phase, as HTML."""
    config = architecture.read_config(model)
    text = config.to_json_string(use_diff=False)
    layouts = _layouts(request, config, text)
    batches = request.batch or (TRAINING_BATCHES if request.train else SERVING_BATCHES)
    steps_of = functools.partial(_steps, request, text)
    probes = {layout: next(iter(steps_of(layout, 1).values())) for layout in layouts}
    bar = functools.partial(tqdm.tqdm, leave=False, disable=None if request.progress else True)
    workers = contextlib.nullcontext(executor) if executor else _own_processes(request.jobs)
    with workers as pool:
        sizes = _each(
            measure.footprint, probes.values(), pool, functools.partial(bar, desc="sizing")
        )
        if all(size.error for size in sizes.values()):
            code, _, message = (sizes[next(iter(probes.values()))].error or "").partition(": ")
            raise refusal(code or UNSUPPORTED_OP, message)
        sized = [
            (_sized(layout, layouts[layout], batch, sizes[probes[layout]]), steps_of(layout, batch))
            for layout, batch in itertools.product(layouts, batches)
        ]
        wanted = (step for point, steps in sized if point.fits for step in steps.values())
        work = functools.partial(measure.measure, with_page=with_pages)
        found = _each(work, wanted, pool, functools.partial(bar, desc="simulating"))
    points = [
        _timed(request, point, steps, found) if point.fits else point for point, steps in sized
    ]
    pages = [
        {phase: page for phase, step in steps.items() if point.fits and (page := found[step].page)}
        for point, (_, steps) in zip(points, sized, strict=True)
    ]
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else config.model_type
    output = None if request.train else request.output
    count = architecture.outline(text).parameters
    return Plan(name, count, request.instance, request.input, output, request.limits, points), pages
