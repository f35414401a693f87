"""Every intermediate value of a module, from the simulator and from PyTorch."""

import collections
import contextlib
import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .._model import Call, ValuePair
from . import objects, origin
from .text import Origin

Place = tuple[
    str, Origin, int
]  # a function, where it is called, and how many results it gave there


class _Taps(TorchFunctionMode):
    def __init__(self, model: torch.nn.Module) -> None:
        self.values: dict[Place, torch.Tensor] = {}
        self._modules = {id(part): path for path, part in model.named_modules()}
        self._counts = collections.Counter[tuple[str, Origin]]()
        self._outermost = sys._getframe(1)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        results = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "op")
        is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        for result in pytree.tree_leaves(results) if "empty" not in name else ():
            if type(result) is torch.nn.Parameter or not isinstance(result, torch.Tensor):
                continue
            if is_in_place or not _shares_memory(result, args):
                key = name.strip("_"), origin.of_running_code(self._modules, self._outermost)
                self._counts[key] += 1
                self.values[(*key, self._counts[key])] = result.clone()  # it may change later
        return results


def _shares_memory(result: torch.Tensor, args: Any) -> bool:
    tensors = (leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor))
    return any(result.untyped_storage() is tensor.untyped_storage() for tensor in tensors)


class _Tapped(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, places: list[Place]) -> None:
        super().__init__()
        self.model, self._note_places = model, places.extend

    def forward(self, /, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        with _Taps(self.model) as taps:
            self.model(*args, **kwargs)
        self._note_places(taps.values)
        return list(taps.values.values())


@contextlib.contextmanager
def _afresh(model: torch.nn.Module, call: Call) -> Iterator[Call]:
    """A run may change the module's buffers and its arguments, such as a KV cache."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with torch.no_grad():
        arguments = call.args, dict(call.kwargs)
        detached = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
        try:
            yield Call(*copy.deepcopy(detached))
        finally:
            for name, buffer in model.named_buffers():
                buffer.copy_(before[name])


def gather(
    model: torch.nn.Module, call: Call, simulate: Callable[[Any, Call], Any]
) -> list[ValuePair]:
    """Code may take another path when it is traced, so only the ops that both ran are compared."""
    places: list[Place] = []
    with _afresh(model, call) as fresh:
        values = simulate(_Tapped(model, places), fresh)
    with _afresh(model, call) as fresh:
        outputs = objects.flatten(simulate(model, fresh))[0]
    with _afresh(model, call) as fresh:
        with _Taps(model) as own:
            result = model(*fresh.args, **fresh.kwargs)
        own_outputs = [tensor.clone() for tensor in objects.flatten(result)[0]]
    steps = [
        ValuePair(place[0], got, own.values[place], place[1].module, place[1].file, place[1].line)
        for place, got in zip(places, values, strict=True)
        if place in own.values and own.values[place].shape == got.shape
    ]
    ends = enumerate(zip(outputs, own_outputs, strict=True))
    return steps + [
        ValuePair(f"output{at}", got, wanted, is_output=True) for at, (got, wanted) in ends
    ]
