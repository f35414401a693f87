"""Branches and loops, which run on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .. import hlo
from ..hlo import Value
from ..table import decomposes, replaces
from ..text import CannotLowerError, tensor_types
from ..tracer import TRACER

State = Sequence[Tensor]


def _as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else torch.full((), x)


def _region(types: Sequence[Value], body: Callable[..., Any], device: Any) -> tuple[str, Any]:
    """Its text, and the values that it returns, in the structure that `body` gives them."""
    tracer, returned = TRACER.get(), []

    def lowered(*arguments: Value) -> Sequence[Value]:
        with tracer.unchanging():
            results = body(*(tracer.tensor_of(x, device) for x in arguments))
            returned.append(pytree.tree_map(lambda x: tracer.read(_as_tensor(x)), results))
        return pytree.tree_leaves(returned[0])

    return hlo.region(types, lowered), returned[0]


def _require_alike(first: Any, second: Any) -> None:
    types = [tensor_types(pytree.tree_leaves(values)) for values in (first, second)]
    if types[0] != types[1]:
        raise CannotLowerError(f"its paths give different types: {types[0]} and {types[1]}")


def repeat_while(
    test: Callable[..., Any], step: Callable[..., State], state: State
) -> list[Tensor]:
    tracer, device = TRACER.get(), state[0].device
    values = [tracer.read(x) for x in state]
    tracer.loop_depth += 1
    condition, _ = _region(values, lambda *now: _as_tensor(test(*now)).reshape(()).bool(), device)
    body, stepped = _region(values, step, device)
    tracer.loop_depth -= 1
    _require_alike(values, stepped)
    return [
        tracer.tensor_of(x, device) for x in hlo.emit_many("while", values, values, condition, body)
    ]


def repeat(count: int, step: Callable[..., State], state: State) -> list[Tensor]:
    """`step` takes the trip's number and the state."""
    start = torch.zeros((), dtype=torch.int32, device=state[0].device)
    return repeat_while(
        lambda trip, *_: trip < count,
        lambda trip, *now: [trip + 1, *step(trip, *now)],
        [start, *state],
    )[1:]


def _users(function: Callable[..., Any], *extra: Any) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        with TRACER.get().user_code():
            return TRACER.get().call(function, *args, *extra)

    return call


@replaces("higher_order::cond")
def cond(test: Any, on_true: Any, on_false: Any, operands: Sequence[Any]) -> Any:
    if not isinstance(test, Tensor):
        return _users(on_true if test else on_false, *operands)()
    tracer = TRACER.get()
    first, results = _region([], _users(on_true, *operands), test.device)
    second, others = _region([], _users(on_false, *operands), test.device)
    _require_alike(results, others)
    types, structure = pytree.tree_flatten(results)
    chosen = hlo.emit_many("if", [tracer.read(test.reshape(()).bool())], types, first, second)
    return structure.unflatten([tracer.tensor_of(x, test.device) for x in chosen])


@replaces("higher_order::while_loop")
def while_loop(test: Any, step: Any, state: Sequence[Any], extra: Sequence[Any]) -> Any:
    tensors = [_as_tensor(x) for x in state]
    return tuple(repeat_while(_users(test, *extra), _users(step, *extra), tensors))


@replaces("higher_order::associative_scan")
def associative_scan(combine: Any, inputs: State, extra: Sequence[Any]) -> Any:
    """Along the first axis, by spans that double."""
    totals, length = list(inputs), len(inputs[0])
    for doubling in range((length - 1).bit_length()):
        span = 2**doubling
        later = _users(combine, *extra)(*(x[:-span] for x in totals), *(x[span:] for x in totals))
        totals = [torch.cat([x[:span], y]) for x, y in zip(totals, later, strict=True)]
    return totals


@replaces("higher_order::wrap_with_set_grad_enabled")
def with_gradient_mode(is_enabled: bool, function: Any, *args: Any) -> Any:
    return _users(function, *args)()


@replaces("higher_order::wrap_with_autocast")
def with_autocast(*args: Any) -> Any:
    with torch.autocast(*args[:4]):
        return _users(*args[4:])()


@decomposes("gcd")
def greatest_divisor(x: Tensor, y: Tensor) -> Tensor:
    def step(a: Tensor, b: Tensor) -> State:
        return [torch.where(b == 0, a, b), a.fmod(b.clamp(min=1))]

    dtype = torch.result_type(x, y)
    start = [z.to(dtype).abs() for z in torch.broadcast_tensors(x, y)]
    # Euclid's algorithm is slowest on Fibonacci numbers, which gain 0.69 bits a step.
    return repeat(12 * dtype.itemsize, lambda _, a, b: step(a, b), start)[0]
