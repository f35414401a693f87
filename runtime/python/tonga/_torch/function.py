"""Traced functions as a StableHLO module."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._errors import UNSUPPORTED_OP, refusal
from .._model import Source
from . import ops  # noqa: F401
from .hlo import Value
from .text import quoted, tensor_type, tensor_types
from .tracer import Tracer


@dataclass(frozen=True)
class Output:
    value: Value
    donor: int | None = None  # the input whose new value it is


@dataclass(frozen=True)
class Traced:
    tracer: Tracer
    outputs: Sequence[Output]
    weights: Sequence[int]  # the inputs that stay the same between calls

    @property
    def results(self) -> str:
        return tensor_types(output.value for output in self.outputs)

    @property
    def header(self) -> str:
        donated = {
            x.donor: f" {{tf.aliasing_output = {i} : i32}}" for i, x in enumerate(self.outputs)
        }
        arguments = (
            f"%input{i}: {tensor_type(given.value)}{donated.get(i, '')} loc({quoted(given.name)})"
            for i, given in enumerate(self.tracer.inputs)
        )
        return f"func.func public @main({', '.join(arguments)}) -> ({self.results})"

    def body(self, terminator: str) -> str:
        names = ", ".join(output.value.name for output in self.outputs)
        return "\n".join(
            [*self.tracer.writer.lines, f'"{terminator}"({names}) : ({self.results}) -> ()']
        )


def changed_inputs(tracer: Tracer) -> list[Output]:
    inputs = enumerate(tracer.inputs)
    return [Output(x.storage.read(x.strides, x.value.dtype), i) for i, x in inputs if x.is_changed]


def _body_by_rank(ranks: Sequence[Traced]) -> str:
    """Ranks whose code differs, if only in a constant, each take a branch of their own."""
    first = ranks[0]
    if any(rank.header != first.header for rank in ranks):
        raise refusal(UNSUPPORTED_OP, "the ranks' tensors differ in shape; shard them evenly")
    bodies = [f"{{\n{rank.body('stablehlo.return')}\n}}" for rank in ranks]
    if len(set(bodies)) == 1:
        return first.body("func.return")
    names = ", ".join(f"%result{at}" for at in range(len(first.outputs)))
    return f"""%replica = stablehlo.replica_id : tensor<ui32>
%rank = stablehlo.convert %replica : (tensor<ui32>) -> tensor<i32>
{names} = "stablehlo.case"(%rank) ({", ".join(bodies)}) : (tensor<i32>) -> ({first.results})
"func.return"({names}) : ({first.results}) -> ()"""


def source(name: str, ranks: Sequence[Traced], count: int) -> Source:
    """The last of `count` ranks may be left out, if they are like the first."""
    first = ranks[0]
    function = f"{first.header} {{\n{_body_by_rank(ranks)}\n}}"
    text = f"module attributes {{mhlo.num_replicas = {count} : i32}} {{\n{function}\n}}\n"
    # Any float64 that the user did not ask for is a Python number, or within a decomposition.
    options: dict[str, Any] = {"demote_f64": not first.tracer.uses_float64}
    if first.weights:
        options["weights"] = [range(at, at + 1) for at in first.weights]
    return Source(f"<{name}>.mlir", text.encode(), options)


def to_torch(array: Any) -> torch.Tensor:
    """An array without values becomes a tensor on the meta device."""
    dtype = getattr(torch, array.dtype.name)
    if not isinstance(array, np.ndarray) or not array.size:
        return torch.empty(
            array.shape, dtype=dtype, device="cpu" if isinstance(array, np.ndarray) else "meta"
        )
    return torch.from_numpy(array.reshape(-1).view(np.uint8)).view(dtype).reshape(array.shape)
