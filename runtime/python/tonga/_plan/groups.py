"""Collectives among devices, with their gradients. Only the first device's program is traced."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch import hlo
from .._torch.hlo import Value
from .._torch.text import Type, matrix
from .._torch.tracer import TRACER, on_values

Move = Callable[[Tensor], Tensor]


def emitted(name: str, function: Callable[..., Value], *tensors: Tensor) -> Tensor:
    """Applies a function of StableHLO values, as an op of the line that is running."""
    with TRACER.get().lowering(name):
        result: Tensor = on_values(function, *tensors)
    return result


class _Paired(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, forward: Move, backward: Move) -> Tensor:
        context.move = backward
        return forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.move(gradient), None, None


def _with_gradient(x: Tensor, forward: Move, backward: Move) -> Any:
    return _Paired.apply(x, forward, backward) if x.requires_grad else forward(x)


def _same(x: Tensor) -> Tensor:
    return x.view_as(x)


def opaque(x: Tensor) -> Any:
    """What is computed from the result is not shared with the same work on `x`."""

    def pin(value: Value) -> Value:
        return hlo.emit("reshape", [value], value, **{"neuron.no_opt": "1 : i32"})

    return _with_gradient(x, lambda x: emitted("opaque", pin, x), _same)


def parts(size: int, count: int) -> int:
    """The size of each part, of which the last may be padded."""
    return -(-size // count)


class Group:
    """The devices along one axis of the instance's mesh."""

    def __init__(self, members: list[list[int]]) -> None:
        self.size, self._members = len(members[0]), matrix(members)
        self._shared: tuple[Tensor, Tensor] | None = None

    def total(self, x: Tensor) -> Any:
        """Of each device's partial sum."""
        return x if self.size == 1 else _with_gradient(x, self._all_reduce, _same)

    def shared(self, x: Tensor) -> Any:
        """An input of which each device computes a part. Projections of one input, such as those
        to queries, keys and values, sum their gradients once."""
        if self.size == 1 or not x.requires_grad:
            return x
        if not self._shared or self._shared[0] is not x:
            self._shared = x, _with_gradient(x, _same, self._all_reduce)
        return self._shared[1]

    def joined(self, x: Tensor) -> Any:
        """Each device's part of the last axis, for all to use alike."""
        return x if self.size == 1 else _with_gradient(x, self._all_gather, self._own_part)

    def own_part(self, x: Tensor) -> Any:
        return x if self.size == 1 else _with_gradient(x, self._own_part, self._all_gather)

    def unsharded(self, x: Tensor) -> Any:
        """The same as `joined`, for each to use on its own data."""
        return x if self.size == 1 else _with_gradient(x, self._all_gather, self._reduce_scatter)

    def _collective(self, op: str, x: Tensor, last: int, sums: bool, **axis: int) -> Any:
        def emit(value: Value) -> Value:
            result = Type((*value.shape[:-1], last), value.dtype)
            regions = [hlo.combiner("add", value.dtype)] if sums else []
            return hlo.emit(op, [value], result, *regions, replica_groups=self._members, **axis)

        return emitted(op, emit, x)

    def _all_reduce(self, x: Tensor) -> Any:
        return self._collective("all_reduce", x, x.shape[-1], True)

    def _all_gather(self, x: Tensor) -> Any:
        last = x.shape[-1] * self.size
        return self._collective("all_gather", x, last, False, all_gather_dim=x.dim() - 1)

    def _reduce_scatter(self, x: Tensor) -> Any:
        last = x.shape[-1] // self.size
        return self._collective("reduce_scatter", x, last, True, scatter_dimension=x.dim() - 1)

    def _own_part(self, x: Tensor) -> Tensor:
        return x[..., : x.shape[-1] // self.size]


def mesh(tp: int, dp: int) -> tuple[Group, Group]:
    """A replica's devices are neighbours, since they exchange the most."""
    replicas = [list(range(first, first + tp)) for first in range(0, tp * dp, tp)]
    return Group(replicas), Group([list(peers) for peers in zip(*replicas, strict=True)])
