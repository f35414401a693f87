"""Folds integer arithmetic that no input reaches.

Models build masks by indexing and summing ranges of positions. Where such a result is linear in its
own indices it is written so, and the compiler can then see which blocks a mask hides.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from . import hlo
from .hlo import Value
from .strided import Storage

_MOST_ELEMENTS = 2**22


def _is_foldable(op: Any, result: Any) -> bool:
    is_defined = torch.Tag.nondeterministic_seeded not in op.tags and "empty" not in op.name()
    types = torch.bool, torch.int32, torch.int64
    is_index = isinstance(result, Tensor) and result.dtype in types
    return op.namespace == "aten" and is_defined and is_index and result.numel() <= _MOST_ELEMENTS


@_disable_current_modes()
def as_linear(values: Tensor) -> Value | None:
    numbers, total = values.long(), hlo.constant(0, torch.int32)
    if not values.numel() or not -(2**29) < numbers.min() <= numbers.max() < 2**29:
        return None
    for axis in (axis for axis, size in enumerate(values.shape) if size > 1):
        steps = numbers.diff(dim=axis)
        step = int(steps.max())
        if step != steps.min():
            return None
        total = total + hlo.iota(values.shape, axis) * step if step else total
    return total + int(numbers.flatten()[0])


class Positions:
    def __init__(self, storage_of: Callable[[Tensor], Storage]) -> None:
        self._storage_of = storage_of
        self._known: dict[int, tuple[Value, Tensor]] = {}  # by storage, until that is written

    def values_of(self, tensor: Tensor) -> Tensor | None:
        storage = self._storage_of(tensor)
        value, memory = self._known.get(id(storage), (None, None))
        if value is not storage.value or memory is None or memory.dtype != tensor.dtype:
            return None
        with _disable_current_modes():
            return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def evaluate(self, op: Any, args: Any, kwargs: Any, result: Any) -> Tensor | None:
        """With the strides of `result`."""
        if not _is_foldable(op, result):
            return None
        tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        known = {id(tensor): self.values_of(tensor) for tensor in tensors}
        if any(values is None for values in known.values()):
            return None
        args, kwargs = pytree.tree_map_only(Tensor, lambda x: known[id(x)], (args, kwargs))
        kwargs |= {"device": "cpu"} if "device" in kwargs else {}
        with _disable_current_modes():
            memory = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype)
            return memory.copy_(op(*args, **kwargs))

    def remember(self, tensor: Tensor, values: Tensor) -> None:
        storage = self._storage_of(tensor)
        self._known[id(storage)] = storage.value, values
