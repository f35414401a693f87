"""Every intermediate value of a JAX function, from the simulator and from XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src.source_info_util import user_frame  # has no public name
from jax.extend import core, source_info_util

from ._model import Call, ValuePair

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")
# These cannot change a number, and a broadcast would take the most room.
_MOVES = ("broadcast_in_dim", "reshape", "transpose", "squeeze", "slice", "rev", "iota", "copy")

Tap = tuple[Any, Any, Any]  # an equation, the user's frame behind it, and one of its results


def _is_numeric(value: Any) -> bool:
    dtype = getattr(value, "dtype", jax.dtypes.float0)
    return dtype != jax.dtypes.float0 and not jax.dtypes.issubdtype(dtype, jax.dtypes.extended)


def _evaluate(function: Any, args: Sequence[Any], taps: list[Tap], caller: Any = None) -> list[Any]:
    """Calls are opened. A loop or a branch is one op."""
    jaxpr, consts = getattr(function, "jaxpr", function), getattr(function, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, params, source = equation.primitive, equation.params, equation.source_info
        frame = user_frame(source.traceback) or caller
        if primitive.name in _CALLS:
            callee = params.get("jaxpr") or params["call_jaxpr"]
            results = _evaluate(callee, read(equation.invars), taps, frame)
        else:
            stack = source_info_util.current_name_stack() + source.name_stack
            context = source_info_util.user_context(source.traceback, name_stack=stack)
            with context, equation.ctx.manager:
                result = primitive.bind(*read(equation.invars), **primitive.get_bind_params(params))
            results = result if primitive.multiple_results else [result]
            if primitive.name not in _MOVES:
                taps += [(equation, frame, each) for each in results if _is_numeric(each)]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def gather(function: Any, call: Call, simulate: Callable[[Any, Call], Any]) -> list[ValuePair]:
    flat = Call(tuple(jax.tree.leaves((call.args, dict(call.kwargs)))), {})
    closed = jax.make_jaxpr(function)(*call.args, **call.kwargs)
    taps: list[Tap] = []

    def tapped(*args: Any) -> list[Any]:
        taps.clear()
        _evaluate(closed, args, taps)
        return [value for _, _, value in taps]

    def outputs(*args: Any) -> list[Any]:
        return [value for value in core.jaxpr_as_fun(closed)(*args) if _is_numeric(value)]

    def on_both(subject: Any) -> Any:
        with jax.default_device(jax.devices("cpu")[0]):
            return zip(simulate(subject, flat), jax.jit(subject)(*flat.args), strict=True)

    steps = []
    for pair, (equation, frame, _) in zip(on_both(tapped), taps, strict=True):
        module = str(equation.source_info.name_stack) or (frame.function_name if frame else "")
        place = (frame.file_name, frame.start_line) if frame else ("", 0)
        steps.append(ValuePair(equation.primitive.name, pair[0], pair[1], module, *place))
    ends = enumerate(on_both(outputs))
    return steps + [ValuePair(f"output{at}", got, own, is_output=True) for at, (got, own) in ends]
