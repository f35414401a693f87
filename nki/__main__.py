"""python -m tonga.nki SCRIPT [ARGUMENT...]: runs a script in which `import nki` is Tonga's."""

import importlib.util
import os
import runpy
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tonga_penguin import host

from ._install import install

USAGE = "usage: python -m tonga.nki (SCRIPT | -m MODULE) [ARGUMENT...]"


class CpuAsXlaDevice:
    """Scripts use torch_xla to place a kernel's tensors. Without it, they stay on the CPU.

    They import torch_neuronx only to make Neuron that device.
    """

    NAMES = ("torch_xla", "torch_xla.core", "torch_xla.core.xla_model", "torch_neuronx")

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in self.NAMES:
            return None
        frame: Any = sys._getframe(1)
        while frame.f_code.co_filename.startswith("<frozen"):
            frame = frame.f_back
        if "-packages" in frame.f_code.co_filename:  # a library that probes would want the real one
            return None
        return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def device(*_: object, **__: object) -> Any:
            return importlib.import_module("torch").device("cpu")

        def wait(*_: object, **__: object) -> None:
            """Eager PyTorch has nothing pending."""

        def absent(name: str) -> None:
            raise AttributeError(f"{module.__name__} is not installed, and Tonga's lacks {name}")

        vars(module).update(__getattr__=absent)
        if module.__name__ != "torch_neuronx":
            vars(module).update(device=device, xla_device=device)
            vars(module).update(sync=wait, mark_step=wait, wait_device_ops=wait)


def announce_launches() -> None:
    launch = host.launch

    def announced(kernel: Any, *call: Any) -> Any:
        before, result = kernel.report, launch(kernel, *call)
        if (report := kernel.report) is not before:
            took = f"{report.time_ns / 1000:.1f} us on {report.target}"
            print(f"tonga: {kernel.__name__}: {took}, {report.bottleneck}", file=sys.stderr)
        return result

    host.launch = announced


def main(words: list[str]) -> int:
    is_module = words[:1] == ["-m"]
    words = words[is_module:]
    if not words or not (is_module or os.path.exists(words[0])):
        is_help = words in (["-h"], ["--help"])
        problem = f"there is no script {words[0]}\n" if words and not is_help else ""
        print(problem + USAGE, file=sys.stdout if is_help else sys.stderr)
        return 0 if is_help else 2
    install()
    announce_launches()
    sys.meta_path.append(CpuAsXlaDevice())
    sys.argv = words
    if is_module:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        return 0
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
    runpy.run_path(words[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
