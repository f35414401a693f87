"""What the decorators make of a function, and what calling it does."""

import sys
from collections.abc import Callable
from copy import copy
from functools import partial, update_wrapper, wraps
from types import MethodType, SimpleNamespace
from typing import Any, Self

from tonga_penguin import host

from . import _trace
from ._order import apply_schedule


def as_function(callee: Any) -> Any:
    """A partial or a bound method has no code that tells which parameters it leaves."""
    if not isinstance(callee, partial | MethodType):
        return callee
    import inspect  # which is slow to import

    def function(*args: Any, **keywords: Any) -> Any:
        return callee(*args, **keywords)

    function.__name__ = (callee.func if isinstance(callee, partial) else callee).__name__
    vars(function)["__signature__"] = inspect.signature(callee)
    return function


class Kernel:
    """A function in NKI, with how to launch it."""

    default_target = "trn3"  # as in AWS's simulator

    def __init__(self, function: Any, platform_target: str | None = None, **_: object) -> None:
        if isinstance(function, Kernel):
            vars(self).update(vars(function))
        else:
            self.__name__: str
            function = as_function(function)
            update_wrapper(self, function, updated=())
            self.function, self.lnc = function, 0
            self.target: str | None = None
            self.run_options: dict[str, Any] = {}
            self.latest = SimpleNamespace(report=None)  # shared with the kernel's variants
        self.target = platform_target or self.target

    @property
    def report(self) -> Any:
        """Tonga's report on the latest call, or None."""
        return self.latest.report

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return host.launch(self, args, keywords)

    @staticmethod
    def is_nested() -> bool:
        """Whether a kernel is being traced, so that a call is only a call of `function`."""
        return _trace.active() is not None

    @staticmethod
    def is_in_dynamo() -> bool:
        """Whether torch.compile is reading the caller."""
        return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def changed(self, **fields: Any) -> Self:
        variant = copy(self)
        vars(variant).update(fields)
        return variant

    def __getitem__(self, grid: Any) -> Any:
        (lnc,) = grid if isinstance(grid, tuple) else (grid,)
        if self.is_in_dynamo():  # which cannot follow a copy
            return lambda *args, **keywords: host.launch(self, args, keywords, lnc)
        return self.changed(lnc=lnc)

    def with_schedule(self, edges: Any) -> Self:
        """Each edge is an instruction's name, and the name or names of those that it follows."""

        @wraps(self.function)
        def scheduled(*args: Any, **keywords: Any) -> Any:
            result = self.function(*args, **keywords)
            apply_schedule(edges)
            return result

        return self.changed(function=scheduled)


class Benchmark:
    """Runs a kernel, and prints its report."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        update_wrapper(self, kernel, updated=())

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        result = self.kernel(*args, **keywords)
        if not _trace.active():
            print(self.report)
        return result

    def __getitem__(self, grid: Any) -> "Benchmark":
        return Benchmark(self.kernel[grid])

    @property
    def report(self) -> Any:
        return self.kernel.report

    @property
    def benchmark_result(self) -> SimpleNamespace:
        """Every run takes the same time, so all its percentiles are one number of microseconds."""
        microseconds = self.report.time_ns / 1000
        latency = SimpleNamespace(get_latency_percentile=lambda _: microseconds)
        return SimpleNamespace(nc_latency=latency)


def with_files(kernel: Kernel, working_directory: str) -> Kernel:
    """Its runs write Tonga's page and trace, in the place of a NEFF and its profile."""
    stem = f"{working_directory}/{kernel.__name__}"
    files = {"report": f"{stem}.html", "trace": f"{stem}.trace.json"}
    return kernel.changed(run_options=kernel.run_options | files)


def decorator(make: Callable[..., Any]) -> Callable[..., Any]:
    """It may be used bare, or called with keywords first."""

    def decorate(kernel: Any = None, fn: Any = None, **options: Any) -> Any:
        kernel = kernel or fn  # the earlier API's name for it, and the current one's
        if kernel is None:
            return partial(decorate, **options)
        return make(kernel.kernel if isinstance(kernel, Benchmark) else kernel, **options)

    return decorate


def decorators(kind: type[Kernel]) -> tuple[Callable[..., Any], ...]:
    """jit, benchmark and profile, for kernels of that kind."""

    def as_kernel(function: Any, **options: Any) -> Kernel:
        return (type(function) if isinstance(function, Kernel) else kind)(function, **options)

    def as_benchmark(function: Any, **options: Any) -> Benchmark:
        return Benchmark(as_kernel(function, **options))

    def as_profiled(function: Any, working_directory: str = ".", **options: Any) -> Kernel:
        return with_files(as_kernel(function, **options), working_directory)

    def by_mode(function: Any, mode: str = "auto", **options: Any) -> Any:
        make: Any = {"benchmark": as_benchmark, "profile": as_profiled}.get(mode, as_kernel)
        return make(function, **options)

    return decorator(by_mode), decorator(as_benchmark), decorator(as_profiled)


jit, benchmark, profile = decorators(Kernel)
simulate = baremetal = jit
