"""A model as the library takes it, and how a user's call maps onto its arrays."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ._errors import ARRAY_COUNT, refusal
from ._library import TensorSpec, encode


@dataclass(frozen=True)
class Source:
    """Plain data, so that it can travel to another process."""

    path: str  # only a name, if there are contents
    contents: bytes | None = field(default=None, repr=False)
    options: Mapping[str, Any] = field(default_factory=dict)  # which the user's override

    def arguments(self) -> tuple[bytes, bytes | None, int]:
        return encode(self.path), self.contents, len(self.contents or b"")


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class Ranks:
    """A PyTorch model on several devices. `build` makes one rank's module, as each process of a
    distributed script would."""

    build: Callable[[], Any]
    count: int


def _position(key: str, names: Sequence[str]) -> int:
    if key in names:
        return names.index(key)
    numbered = re.fullmatch(r"(?:input_?|arr_)(\d+)", key)
    if not numbered or int(numbered[1]) >= len(names):
        raise refusal(ARRAY_COUNT, f"'{key}' matches no input; the model has {', '.join(names)}")
    return int(numbered[1])


class Convention:
    """Arrays in order or by name, and a list of outputs. Frameworks have their own."""

    def flatten(self, call: Call, inputs: Sequence[TensorSpec]) -> Sequence[Any]:
        names = [spec.name for spec in inputs]
        by_name = [*(arg for arg in call.args if isinstance(arg, Mapping)), call.kwargs]
        in_order = [arg for arg in call.args if not isinstance(arg, Mapping)]
        named = [(_position(key, names), arrays[key]) for arrays in by_name for key in arrays]
        placed = dict(named)
        if len(placed) < len(named):
            raise refusal(ARRAY_COUNT, "an input is given twice")
        if (count := len(placed) + len(in_order)) != len(names):
            message = f"the model has {len(names)} inputs ({', '.join(names)}), not {count}"
            raise refusal(ARRAY_COUNT, message)
        return [placed[i] if i in placed else in_order.pop(0) for i in range(len(names))]

    def unflatten(self, call: Call, outputs: list[NDArray[Any]]) -> Any:
        return outputs


@dataclass(frozen=True)
class Model:
    source: Source
    convention: Convention = field(default_factory=Convention)


@dataclass(frozen=True)
class ValuePair:
    """One value of a model, from the simulator and from the model's framework."""

    op: str
    got: Any
    expected: Any
    module: str = ""
    file: str = ""
    line: int = 0
    is_output: bool = False
