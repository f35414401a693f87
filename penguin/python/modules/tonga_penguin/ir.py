"""Every module under neuronxcc.starfish.penguin: the vendor's files disagree on what is where."""

from __future__ import annotations

from . import graph
from .callables import MARKERS
from .graph import Function, Tensor, as_tensor
from .nodes import BAD_GRAPH, RefusalError
from .ops import CLASSES, NeuronTensorOp, iota

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GRAPH_CLASSES = "DebugLocation DependencyEdge EdgeKind Region SingleValueTensor TensorView"
CLASSES |= {name: getattr(graph, name) for name in GRAPH_CLASSES.split()}
__all__ = ["Function", "NeuronTensorOp", "Tensor", "iota"]
__all__ += list(CLASSES)
globals().update(CLASSES)


def __getattr__(name: str) -> Any:
    if name in MARKERS:
        return MARKERS[name]
    from .lowered import CLASSES as LOWERED

    if name in LOWERED:
        return LOWERED[name]
    raise AttributeError(f"Penguin has no {name}")


def find_tensor(key: Any, tensors: dict[str | None, Tensor], role: str) -> Tensor:
    if not isinstance(key, str):
        return as_tensor(key)
    if key not in tensors:
        raise RefusalError(BAD_GRAPH, f"aliasTensors names {key}, which is not an {role}")
    return tensors[key]


def separate_outputs(function: Function) -> None:
    """Makes each output a tensor of its own, copying inputs, constants and repeats."""
    for index, tensor in enumerate(function.outputs):
        if tensor.kind != "internal":
            copy = Tensor(f"output{index}", tensor.shape, tensor.dtype, function)
            NeuronTensorOp(srcs=[tensor], dsts=[copy], xla_op="mhlo.copy", parent=function)
            function.outputs[index] = copy
        function.outputs[index].kind = "output"


def load(importer: Any, _: None) -> Function:
    function = importer.load_script("__main__").get("ir")
    if not isinstance(function, Function):
        raise RefusalError(BAD_GRAPH, "Penguin Python must end by binding its Function to `ir`")
    marked = list(function.outputs)
    separate_outputs(function)
    inputs = {tensor.name: tensor for tensor in function.inputs}
    outputs = {old.name: new for old, new in zip(marked, function.outputs, strict=True)}
    outputs.update({tensor.name: tensor for tensor in function.outputs})
    function.aliases = [
        (find_tensor(output, outputs, "output"), find_tensor(donated, inputs, "input"))
        for output, donated in function.aliases
    ]
    return function
