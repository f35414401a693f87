"""Compiling, and the compiled program."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from ._arrays import Placeholder, as_input, has_values, store_into
from ._calls import Session, Simulations
from ._device import Device, Executable, Instance
from ._errors import CompileError, SimulationError
from ._kernel import for_target
from ._library import BytesCallback, Handle, c, check, describe_all, encode, read_specs
from ._load import load
from ._model import Call, Model, Source
from ._options import Options, SimulationOptions, StrPath, check_names, tolerances
from ._report import Diff, Report, Result


class Program:
    """A compiled model, which `tonga.compile` makes. Several threads may run it at once."""

    def __init__(self, model: Model, options: Mapping[str, Any], bir: bytes | None = None) -> None:
        check_names(options, Options)
        self._model = model
        self._options = {"jax_python": sys.executable, **model.source.options, **options}
        self._handle = Handle(c.tonga_program_destroy)
        source = Source(f"{model.source.path}.json", bir) if bir else model.source
        Session({} if bir else self._options).call(
            lambda given: c.tonga_compile(*source.arguments(), given, self._handle.out),
            CompileError,
        )
        self.inputs = read_specs(c.tonga_program_inputs, self._handle)
        self.outputs = read_specs(c.tonga_program_outputs, self._handle)
        self._simulations = Simulations(self._options)
        self._updated = [
            i for i in range(len(self.inputs)) if c.tonga_program_updates_input(self._handle, i)
        ]

    def __repr__(self) -> str:
        counts = f"{len(self.inputs)} inputs, {len(self.outputs)} outputs"
        return f"<tonga.Program of {self._model.source.path}: {counts}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, in this process or another, does not compile again."""
        parts: list[bytes] = []
        receive = BytesCallback(lambda _, start, length: parts.append(start[:length]))
        check(c.tonga_program_serialize(self._handle, receive, None))
        options = {name: value for name, value in self._options.items() if name != "callbacks"}
        return Program, (self._model, options, parts[0])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs alone."""
        return self._run(Call(args, kwargs), None, {})

    def run(
        self,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[SimulationOptions],
    ) -> Result:
        """Computes the outputs and the time. `kwargs` are the model's own keyword arguments."""
        report = Handle(c.tonga_report_destroy)
        return Result(self._run(Call(args, kwargs or {}), report.out, options), Report.read(report))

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
        report = Handle(c.tonga_report_destroy)
        self._estimate(values, report.out, options)
        return Report.read(report)

    def load(self, devices: Instance | Device | Sequence[Device]) -> Executable:
        """Puts the program on these devices, or on as many of an instance's as it needs."""
        if isinstance(devices, Instance):
            devices = devices.devices[: c.tonga_program_device_count(self._handle)]
        listed = [devices] if isinstance(devices, Device) else devices
        return Executable(self._handle, self._options, listed)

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
        values = self._model.convention.flatten(Call(arguments, kwargs or {}), self.inputs)
        inputs, limits = self._convert(values), tolerances(rtol, atol)
        second, report = Session({**self._options, **changes}), Handle(c.tonga_report_destroy)

        def compare(first: Handle) -> Any:
            model, ins = self._model.source.arguments(), describe_all(inputs, self.inputs)
            versus = second.handle if changes else None
            return c.tonga_diff(*model, first, versus, ins, len(ins), *limits, report.out)

        Session(self._options).call(compare, SimulationError)
        return Diff.read(report)

    def save(
        self, path: StrPath, stage: Literal["penguin", "graph", "isa", "bir", "nki"] = "bir"
    ) -> None:
        """Writes a file that is itself a model. An earlier stage than BIR is compiled again."""
        if stage == "bir":
            return check(c.tonga_program_save(self._handle, encode(path)))
        arguments = self._model.source.arguments()
        Session(self._options).call(
            lambda given: c.tonga_emit(*arguments, given, encode(stage), encode(path)), CompileError
        )

    def _convert(self, values: Sequence[Any], may_lack: bool = False) -> list[Any]:
        demotes_f64 = bool(self._options.get("demote_f64"))
        return [
            None if may_lack and not has_values(value) else as_input(value, spec, demotes_f64)
            for value, spec in zip(values, self.inputs, strict=True)
        ]

    def _estimate(self, values: Sequence[Any], report: Any, options: Mapping[str, Any]) -> None:
        inputs = self._convert(values, may_lack=True)

        def estimate(given: Handle) -> Any:
            ins = describe_all(inputs, self.inputs)
            return c.tonga_estimate_with_inputs(self._handle, given, ins, len(ins), report)

        self._simulations.call(estimate, options)

    def _run(self, call: Call, report: Any, options: Mapping[str, Any]) -> Any:
        values = self._model.convention.flatten(call, self.inputs)
        if c.tonga_profile_skips_values():
            self._estimate(values, report, options)
            unknown: list[Any] = [Placeholder(spec.shape, spec.dtype) for spec in self.outputs]
            return self._model.convention.unflatten(call, unknown)
        inputs = self._convert(values)
        for i in self._updated:
            inputs[i] = inputs[i].copy()
        outputs = [np.zeros(spec.shape, spec.dtype) for spec in self.outputs]

        def run(given: Handle) -> Any:
            ins, outs = describe_all(inputs, self.inputs), describe_all(outputs, self.outputs)
            return c.tonga_run(self._handle, given, ins, len(ins), outs, len(outs), report)

        self._simulations.call(run, options)
        for i in self._updated:
            store_into(values[i], inputs[i])
        return self._model.convention.unflatten(call, outputs)


def compile(
    model: Any, *example: Any, kwargs: Mapping[str, Any] | None = None, **options: Unpack[Options]
) -> Program:
    """Compiles a model's text, bytes or path, a JAX function, lowering or export, or a PyTorch
    module or exported program.

    A function, a module and an NKI kernel need `example` arguments, and perhaps `kwargs`, whose
    shapes and types the program then has.
    """
    with for_target(options):
        loaded = load(model, Call(example, kwargs or {}))
    return Program(loaded, options)
