"""JAX functions that run on the simulator."""

import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack, overload

from ._errors import USAGE, refusal
from ._kernel import for_target
from ._load import load
from ._model import Call
from ._options import Options, check_names
from ._program import Program
from ._report import Report, Result

Positions = int | Iterable[int] | None
Names = str | Iterable[str] | None
SHARDINGS = ("in_shardings", "out_shardings")


class JitOptions(Options, total=False):
    static_argnums: Positions
    static_argnames: Names
    donate_argnums: Positions
    weight_argnums: Positions
    in_shardings: Any
    out_shardings: Any


def _parameters(
    function: Callable[..., Any], positions: Positions, names: Names
) -> tuple[set[int], set[str]]:
    """A parameter is meant whether it is passed by position or by name."""
    numbers = {positions} if isinstance(positions, int) else set(positions or ())
    words = {names} if isinstance(names, str) else set(names or ())
    if numbers or words:
        for number, parameter in enumerate(inspect.signature(function).parameters.values()):
            is_meant = number in numbers or parameter.name in words
            if is_meant and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                numbers.add(number)
                words.add(parameter.name)
    return numbers, words


def _from_start(positions: set[int], args: tuple[Any, ...]) -> set[int]:
    return {position + len(args) if position < 0 else position for position in positions}


def _placements(*arguments: Any) -> tuple[Any, ...]:
    """The sharding of each array that lies on several devices."""
    import jax

    shardings = (getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(arguments))
    return tuple(each if getattr(each, "num_devices", 1) > 1 else None for each in shardings)


class Function:
    """A JAX function that is compiled once for each set of shapes, types and static arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: Positions = None,
        static_argnames: Names = None,
        donate_argnums: Positions = None,
        weight_argnums: Positions = None,
        **options: Any,
    ) -> None:
        import jax

        shardings = {name: options.pop(name) for name in SHARDINGS if name in options}
        check_names(options, Options)
        if weight_argnums is not None and options.get("weights") is not None:
            raise refusal(USAGE, "give weight_argnums or weights, not both")
        functools.update_wrapper(self, function, updated=())
        self._positions, self._names = _parameters(function, static_argnums, static_argnames)
        self._weights = _parameters(function, weight_argnums, None)
        self._jitted = jax.jit(
            function,
            static_argnums=tuple(self._positions),
            static_argnames=tuple(self._names),
            donate_argnums=donate_argnums,  # type: ignore[arg-type, unused-ignore]
            keep_unused=True,
            **shardings,
        )
        self._options = options
        self._programs: dict[object, Program] = {}
        self._lock = threading.Lock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The function's result, with numpy arrays as its leaves."""
        dynamic = self._dynamic(args, kwargs)
        return self.compile(*args, **kwargs)(*dynamic.args, **dynamic.kwargs)

    def run(self, /, *args: Any, **kwargs: Any) -> Result:
        """The result and the report."""
        dynamic = self._dynamic(args, kwargs)
        return self.compile(*args, **kwargs).run(*dynamic.args, kwargs=dynamic.kwargs)

    def estimate(self, /, *args: Any, **kwargs: Any) -> Report:
        """The report alone. A `jax.ShapeDtypeStruct` may stand for an array."""
        dynamic = self._dynamic(args, kwargs)
        return self.compile(*args, **kwargs).estimate(*dynamic.args, kwargs=dynamic.kwargs)

    def _dynamic(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        static = _from_start(self._positions, args)
        return Call(
            tuple(arg for position, arg in enumerate(args) if position not in static),
            {name: arg for name, arg in kwargs.items() if name not in self._names},
        )

    def _weight_ranges(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[range]:
        """Where the weights' leaves lie among the inputs, in JAX's order."""
        import jax

        static, (numbers, names) = _from_start(self._positions, args), self._weights
        chosen = _from_start(numbers, args)
        given = [(i in chosen, arg) for i, arg in enumerate(args) if i not in static]
        given += [(key in names, kwargs[key]) for key in sorted(kwargs.keys() - self._names)]
        ranges, first = [], 0
        for is_weight, arg in given:
            leaves = range(first, first + len(jax.tree.leaves(arg)))
            ranges += [leaves] if is_weight else []
            first = leaves.stop
        return ranges

    def compile(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program for these arguments, which takes those that are not static."""
        with for_target(self._options):
            traced = self._jitted.trace(*args, **kwargs)
        # JAX gives the same jaxpr again unless a shape, a static value or a setting has changed.
        key = (traced.jaxpr, traced.in_tree, traced.out_tree, _placements(args, kwargs))
        with self._lock:
            if key not in self._programs:
                options = dict(self._options)
                if any(self._weights):
                    options["weights"] = self._weight_ranges(args, kwargs)
                self._programs[key] = Program(load(traced, Call((), {})), options)
            return self._programs[key]


@overload
def jit(function: Callable[..., Any], **options: Unpack[JitOptions]) -> Function: ...
@overload
def jit(**options: Unpack[JitOptions]) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, **options: Unpack[JitOptions]) -> Any:
    """Like `jax.jit`, for the simulator. Without a function, it gives a decorator."""
    wrap = functools.partial(Function, **options)
    return wrap if function is None else wrap(function)
