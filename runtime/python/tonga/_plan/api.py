"""`tonga.plan`."""

import importlib.util
import json
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

from .._errors import MISSING_PACKAGE, USAGE, refusal
from .._options import StrPath, Target
from . import files
from .request import Request, listed
from .result import Plan

Counts = int | Iterable[int] | None
Types = str | Iterable[str] | None


def plan(
    model: Any,
    instance: Target,
    *,
    input: int = 2048,
    output: int = 256,
    tp: Counts = None,
    ep: Counts = None,
    lnc: Counts = None,
    batch: Counts = None,
    dtype: Types = None,
    cache_dtype: Types = None,
    train: bool = False,
    remat: bool | None = None,
    price: float | None = None,
    ttft: float | None = None,
    tpot: float | None = None,
    report: StrPath | None = None,
    executor: Executor | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Plan:
    """Finds how a language model fits an instance, and how fast it then is. No weights are read.

    `model` is a Hugging Face name, folder, config.json or config. Each of `tp` to `cache_dtype`
    is one value, or those to search. Without an executor, the points run in `jobs` processes.
    """
    target = json.dumps(instance) if isinstance(instance, Mapping) else os.fspath(instance)
    tps, eps, lncs, batches = map(listed, (tp, ep, lnc, batch))
    choices = tps, eps, lncs, batches, listed(dtype), listed(cache_dtype), listed(remat)
    request = Request(target, input, output, *choices, train, price, ttft, tpot, jobs, progress)
    if report == "-":
        raise refusal(USAGE, "a report has a folder of profiles beside it, so it needs a file")
    files.check_outputs([report], model)
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise refusal(MISSING_PACKAGE, "plan needs two packages: pip install torch transformers")
    from .search import search

    found, profiles = search(model, request, executor, with_pages=report is not None)
    if report is not None:
        files.write_report(report, found, profiles)
    return found
