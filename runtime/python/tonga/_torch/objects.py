"""Finds the tensors in arguments and results, also within objects such as a KV cache."""

import copy
import enum
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

_OPAQUE = (type, enum.Enum, types.FunctionType, types.ModuleType, torch.nn.Module, torch.Tensor)


@dataclass(frozen=True)
class Structure:
    """All of a value but its tensors."""

    rebuild: Callable[[Iterator[Any]], Any]
    outline: list[Any]  # equal for values that trace alike

    def fill(self, tensors: Iterable[Any]) -> Any:
        return self.rebuild(iter(tensors))


def is_object(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, _OPAQUE)


class _Walk:
    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        self.outline: list[Any] = []
        self._within: set[int] = set()

    def tree(self, value: Any) -> Callable[[Iterator[Any]], Any]:
        leaves, layout = pytree.tree_flatten(value)
        self.outline.append(layout)
        parts = [self._leaf(leaf) for leaf in leaves]
        return lambda tensors: layout.unflatten([part(tensors) for part in parts])

    def _leaf(self, leaf: Any) -> Callable[[Iterator[Any]], Any]:
        if is_traceable_wrapper_subclass(leaf):
            return self._subclass(leaf)
        if isinstance(leaf, torch.Tensor):
            self.tensors.append(leaf)
            self.outline.append(torch.Tensor)
            return next
        if is_object(leaf) and id(leaf) not in self._within:
            return self._object(leaf)
        self.outline.append(leaf)
        return lambda _: leaf

    def _subclass(self, tensor: Any) -> Callable[[Iterator[Any]], Any]:
        names, context = tensor.__tensor_flatten__()
        inner = self.tree({name: getattr(tensor, name) for name in names})
        kind, shape, steps = type(tensor), tensor.shape, tensor.stride()
        return lambda tensors: kind.__tensor_unflatten__(inner(tensors), context, shape, steps)

    def _object(self, value: Any) -> Callable[[Iterator[Any]], Any]:
        self._within.add(id(value))
        self.outline.append(type(value))
        attributes, shell = self.tree(vars(value)), copy.copy(value)
        self._within.remove(id(value))

        def rebuild(tensors: Iterator[Any]) -> Any:
            rebuilt = copy.copy(shell)
            vars(rebuilt).update(attributes(tensors))
            return rebuilt

        return rebuild


def flatten(value: Any) -> tuple[list[torch.Tensor], Structure]:
    walk = _Walk()
    rebuild = walk.tree(value)
    return walk.tensors, Structure(rebuild, walk.outline)
