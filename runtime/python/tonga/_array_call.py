"""One call of an NKI kernel, with arrays anywhere among its arguments and results."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ._arrays import is_instance, type_name_of
from ._errors import USAGE, refusal
from ._kernel import BoundKernel
from ._library import TensorSpec
from ._model import Call


@dataclasses.dataclass(frozen=True)
class _Slot:
    """Stands for the array at that position."""

    position: int


def _replaced(value: Any, is_leaf: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """A copy of the containers and records around the leaves. What has none stays itself."""
    if is_leaf(value):
        return change(value)
    is_record = dataclasses.is_dataclass(type(value)) or is_instance(
        value, f"{__package__}.nki.language", "NKIObject"
    )
    if isinstance(value, list | tuple):
        parts = dict(enumerate(value))
    elif isinstance(value, dict) or (is_record and hasattr(value, "__dict__")):
        parts = value if isinstance(value, dict) else vars(value)
    else:
        return value
    changed = {key: _replaced(part, is_leaf, change) for key, part in parts.items()}
    if all(changed[key] is part for key, part in parts.items()):
        return value
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(changed.values())
    result = copy.copy(value)
    (result if isinstance(value, dict) else vars(result)).update(changed)
    return result


def _take(value: Any, is_leaf: Callable[[Any], bool], taken: list[Any]) -> Any:
    def slot(leaf: Any) -> _Slot:
        taken.append(leaf)
        return _Slot(len(taken) - 1)

    return _replaced(value, is_leaf, slot)


def _filled(template: Any, leaves: Sequence[Any]) -> Any:
    return _replaced(template, lambda part: type(part) is _Slot, lambda slot: leaves[slot.position])


def is_array(value: Any) -> bool:
    is_frameworks = is_instance(value, "torch", "Tensor") or is_instance(value, "jax", "Array")
    return is_frameworks or (isinstance(value, np.ndarray) and value.ndim > 0)


def holds_arrays(value: Any) -> bool:
    """Whether it is a container or a record with some in it."""
    return not is_array(value) and _take(value, is_array, []) is not value


def _unlisted(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from _unlisted(value) if isinstance(value, list | tuple) else [value]


class ArrayCall(BoundKernel):
    """Its program takes the arrays in order. It gives the results, then other inputs it writes."""

    def __init__(self, kernel: Any, values: dict[str, Any], inputs: list[Any]) -> None:
        super().__init__(kernel, values)
        self.inputs = inputs  # the name, shape and type of each
        self.outputs: list[tuple[tuple[int, ...], str]] = []
        self.updates: list[tuple[int, int]] = []  # an output, and the input whose new value it is
        self._result: Any = None

    @classmethod
    def bind(
        cls, kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Self, list[Any]]:
        """The call, and its arrays."""
        try:
            given = inspect.signature(kernel.function).bind(*args, **keywords).arguments
        except TypeError as error:
            raise refusal(USAGE, f"{kernel.__name__}: {error}") from None
        arrays: list[Any] = []
        values, inputs = {}, list[Any]()
        for name, value in given.items():
            values[name] = _take(value, is_array, arrays)
            for count, array in enumerate(arrays[len(inputs) :]):
                own_name = name if is_array(value) else f"{name}_{count}"
                inputs.append((own_name, tuple(map(int, array.shape)), type_name_of(array.dtype)))
        return cls(kernel, values, inputs), arrays

    def flatten(self, call: Call, inputs: Sequence[TensorSpec]) -> Sequence[Any]:
        return super().flatten(Call(tuple(_unlisted(call.args)), call.kwargs), inputs)

    def build(self) -> Any:
        from .nki._function import trace_kernel
        from .nki._tensor import NkiTensor

        def call(*tensors: NkiTensor) -> list[NkiTensor]:
            signature = inspect.signature(self.kernel.function)
            bound = inspect.BoundArguments(signature, _filled(self.values, tensors))
            result = self.kernel.function(*bound.args, **bound.kwargs)
            returned: list[NkiTensor] = []
            self._result = _take(result, lambda part: isinstance(part, NkiTensor), returned)
            return returned

        call.__name__ = self.kernel.__name__
        function = trace_kernel(call, {}, {"inputs": self.inputs})
        self.outputs = [(tuple(each.shape), each.dtype.name) for each in function.outputs]
        self.updates = [
            (function.outputs.index(output), function.inputs.index(given))
            for output, given in function.aliases
        ]
        return function

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the kernel returns, with these in the place of its tensors."""
        return _filled(self._result, outputs)
