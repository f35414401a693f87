"""Compares a run with the framework's own, op by op."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from ._arrays import as_array, is_instance
from ._calls import Session
from ._errors import USAGE, InputError, refusal
from ._library import Array, Handle, c, describe
from ._model import Call, ValuePair
from ._options import Options, tolerances
from ._program import compile
from ._report import Diff

Runner = Callable[[Any, Call], Any]


class _CStep(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("op", "module", "file")),
        ("line", ctypes.c_int),
        ("is_output", ctypes.c_bool),
        ("got", Array),
        ("expected", Array),
    )


@dataclass(frozen=True)
class _Framework:
    name: str
    steps: Callable[[Any, Call, Runner], Sequence[ValuePair]]


def _framework_of(model: Any) -> _Framework:
    if is_instance(model, "torch.nn", "Module"):
        from ._torch import steps

        return _Framework("PyTorch on the CPU", steps.gather)
    if callable(model):
        from . import _jax_steps

        return _Framework("JAX on the CPU", _jax_steps.gather)
    message = "diff takes a PyTorch module or a JAX function; for any other model, use Program.diff"
    raise refusal(USAGE, message)


def diff(
    model: Any,
    *arguments: Any,
    kwargs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[Options],
) -> Diff:
    """Finds the first op of a PyTorch module or a JAX function whose result on the simulator parts
    from the framework's own. Every intermediate value is kept, twice."""
    framework, limits = _framework_of(model), tolerances(rtol, atol)

    def simulate(subject: Any, call: Call) -> Any:
        program = compile(subject, *call.args, kwargs=call.kwargs, **options)
        return program(*call.args, **call.kwargs)

    steps = framework.steps(model, Call(arguments, kwargs or {}), simulate)
    pairs = [(as_array(step.got), as_array(step.expected)) for step in steps]
    described = (_CStep * len(steps))()
    for place, step, (got, expected) in zip(described, steps, pairs, strict=True):
        names = (os.fsencode(name) or None for name in (step.op, step.module, step.file))
        place.op, place.module, place.file = names
        place.line, place.is_output = step.line, step.is_output
        place.got, place.expected = describe(got), describe(expected)
    report, name = Handle(c.tonga_report_destroy), framework.name.encode()
    Session(options).call(
        lambda given: c.tonga_diff_steps(given, name, described, len(steps), *limits, report.out),
        InputError,
    )
    return Diff.read(report)
