"""Compiling, and the compiled program."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from ._arrays import as_input, has_values, store_into
from ._errors import CompileError, SimulationError
from ._library import (
    Handle,
    TensorSpec,
    c,
    call,
    create_options,
    decode,
    describe_all,
    encode,
    read_specs,
)
from ._load import load
from ._model import Call, Model
from ._options import Options, SimulationOptions, StrPath, check_names, settings, tolerances
from ._report import Diff, Report


class Result(NamedTuple):
    outputs: Any
    report: Report


class Program:
    """A compiled model, which `tonga.compile` makes. Several threads may run it at once."""

    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        check_names(options, Options)
        self._model = model
        self._options = {"jax_python": sys.executable, **model.source.options, **options}
        self._handle = Handle(c.tonga_program_destroy)
        call(
            lambda given: c.tonga_compile(*model.source.arguments(), given, self._handle.out),
            settings(self._options),
            CompileError,
        )
        self.inputs = read_specs(c.tonga_program_inputs, self._handle)
        self.outputs = read_specs(c.tonga_program_outputs, self._handle)
        self._updated = [
            i for i in range(len(self.inputs)) if c.tonga_program_updates_input(self._handle, i)
        ]

    def __repr__(self) -> str:
        counts = f"{len(self.inputs)} inputs, {len(self.outputs)} outputs"
        return f"<tonga.Program of {self._model.source.path}: {counts}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, in this process or another, compiles again."""
        return Program, (self._model, self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs alone."""
        return self.run(*args, kwargs=kwargs).outputs

    def run(
        self,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SimulationOptions],
    ) -> Result:
        """Computes the outputs and the time. `kwargs` are the model's own keyword arguments."""
        given = Call(args, kwargs or {})
        values = self._model.convention.flatten(given, self.inputs)
        inputs = [self._as_input(*pair) for pair in zip(values, self.inputs, strict=True)]
        for i in self._updated:
            inputs[i] = inputs[i].copy()
        outputs = [np.zeros(spec.shape, spec.dtype) for spec in self.outputs]

        def simulate(program: Handle, handle: Handle, report: Any) -> Any:
            ins, outs = describe_all(inputs, self.inputs), describe_all(outputs, self.outputs)
            return c.tonga_run(program, handle, ins, len(ins), outs, len(outs), report)

        report = Report.parse(*self._simulate(simulate, options))
        for i in self._updated:
            store_into(values[i], inputs[i])
        return Result(self._model.convention.unflatten(given, outputs), report)

    def estimate(
        self,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SimulationOptions],
    ) -> Report:
        """Computes the time alone. Arguments are needed only where loops or branches use them."""
        values: Sequence[Any] = [None] * len(self.inputs)
        if args or kwargs:
            values = self._model.convention.flatten(Call(args, kwargs or {}), self.inputs)
        inputs = [
            self._as_input(value, spec) if has_values(value) else None
            for value, spec in zip(values, self.inputs, strict=True)
        ]

        def simulate(program: Handle, handle: Handle, report: Any) -> Any:
            ins = describe_all(inputs, self.inputs)
            return c.tonga_estimate_with_inputs(program, handle, ins, len(ins), report)

        return Report.parse(*self._simulate(simulate, options))

    def diff(
        self,
        *arguments: Any,
        kwargs: Mapping[str, Any] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        **changes: Unpack[Options],
    ) -> Diff:
        """Finds the first op where `changes` to the options alter the values, and the first NaN."""
        check_names(changes, Options)
        inputs, limits = self._bind(Call(arguments, kwargs or {})), tolerances(rtol, atol)
        second = create_options(settings({**self._options, **changes})) if changes else None

        def compare(_: Handle, first: Handle, report: Any) -> Any:
            model, ins = self._model.source.arguments(), describe_all(inputs, self.inputs)
            return c.tonga_diff(*model, first, second, ins, len(ins), *limits, report)

        return Diff.parse(*self._simulate(compare, {}))

    def save(
        self, path: StrPath, stage: Literal["penguin", "graph", "isa", "bir", "nki"] = "bir"
    ) -> None:
        """Compiles again as far as `stage`, and writes a file that is itself a model."""
        arguments = self._model.source.arguments()
        call(
            lambda given: c.tonga_emit(*arguments, given, encode(stage), encode(path)),
            settings(self._options),
            CompileError,
        )

    def _bind(self, given: Call) -> list[NDArray[Any]]:
        values = self._model.convention.flatten(given, self.inputs)
        return [self._as_input(*pair) for pair in zip(values, self.inputs, strict=True)]

    def _as_input(self, value: Any, spec: TensorSpec) -> NDArray[Any]:
        return as_input(value, spec, bool(self._options.get("demote_f64")))

    def _simulate(self, function: Any, options: Mapping[str, Any]) -> tuple[str, str]:
        """The report's JSON and text."""
        check_names(options, SimulationOptions)
        report = Handle(c.tonga_report_destroy)
        call(
            lambda given: function(self._handle, given, report.out),
            settings({**self._options, **options}),
            SimulationError,
        )
        return decode(c.tonga_report_json(report)), decode(c.tonga_report_text(report))


def compile(
    model: Any, *example: Any, kwargs: Mapping[str, Any] | None = None, **options: Unpack[Options]
) -> Program:
    """Compiles a model's text, bytes or path, a JAX function, lowering or export, or a PyTorch
    module or exported program.

    A function, a module and an NKI kernel need `example` arguments, and perhaps `kwargs`, whose
    shapes and types the program then has.
    """
    return Program(load(model, Call(example, kwargs or {})), options)
