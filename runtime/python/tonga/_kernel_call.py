"""Runs a call of an NKI kernel, by itself or as a part of a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._array_call import ArrayCall
from ._errors import CompileError
from ._kernel import MODEL_TARGET
from ._options import environment_options
from ._program import Program

INSIDE_MODELS: dict[str, "KernelCall"] = {}  # a model's text may be compiled at any later time


class KernelCall(ArrayCall):
    def compile(self, **options: Any) -> Program:
        """By itself. An exception of the kernel's own Python comes out as it is."""
        target = self.target or self.kernel.default_target
        chosen = {"target": target, **environment_options(), **self.kernel.run_options, **options}
        try:
            return Program(self.model([]), chosen)
        except CompileError:
            if self.raised is None:
                raise
        raise self.raised

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """As a program of its own."""
        for path in self.kernel.run_options.values():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        outputs, self.kernel.latest.report = self.compile().run(*arrays)
        return list(outputs)

    def enter_model(self) -> str:
        """Finds its outputs, and gives the custom call's name that runtime/kernel.c looks for."""
        target, lnc = MODEL_TARGET.get(), self.kernel.lnc or 1
        _Sketch(self).compile(**({"target": target} if target else {}), lnc=lnc, ranks=None)
        updates = "".join(f".{output}={given}" for output, given in self.updates)
        name = f"TongaKernel.{'pair.' * (lnc > 1)}{self.key}{updates}"
        INSIDE_MODELS[name] = self
        return name


class _Sketch(KernelCall):
    """Traces a call for its outputs alone, before the model's devices are known."""

    def __init__(self, call: KernelCall) -> None:
        super().__init__(call.kernel, {}, [])
        self.call = call

    def build(self) -> Any:
        from .nki._function import trace_kernel
        from .nki._trace import request

        asked = request()
        asked.device_cores, asked.knows_devices = asked.lnc, False
        self.call.build()
        asked.lnc = 1
        return trace_kernel(lambda: None, {}, {})
