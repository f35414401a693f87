"""NKI kernels on PyTorch's tensors. While a module is traced, a kernel is an op."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from .._errors import UNSUPPORTED_OP, refusal
from .._kernel_call import INSIDE_MODELS, KernelCall
from . import hlo
from .function import to_torch
from .table import lowers


@torch.library.custom_op("tonga::nki_kernel", mutates_args=())
def nki_kernel(tensors: Sequence[torch.Tensor], name: str) -> list[torch.Tensor]:
    """Under another back end, each call is a run of its own."""
    call, copies = INSIDE_MODELS[name], [tensor.clone() for tensor in tensors]
    outputs = [to_torch(output) for output in call.run(copies)]
    return outputs + [copies[given] for output, given in call.updates if output >= len(outputs)]


@nki_kernel.register_fake
def _results(tensors: Sequence[torch.Tensor], name: str) -> list[torch.Tensor]:
    outputs = INSIDE_MODELS[name].outputs
    return [tensors[0].new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in outputs]


@lowers("tonga::nki_kernel")
def _lower(out: Any, tensors: Sequence[hlo.Value], name: str) -> list[hlo.Value]:
    return hlo.custom_call(name, tensors, out)


def _as_op(name: str, updates: Any, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    outputs: list[torch.Tensor] = nki_kernel(tensors, name)
    for output, given in updates:
        tensors[given].copy_(outputs[output].reshape(tensors[given].shape))
    return outputs


def call_on_tensors(call: KernelCall, tensors: Sequence[Any]) -> list[torch.Tensor]:
    if any(is_fake(tensor) for tensor in tensors):
        return _as_op(call.enter_model(), call.updates, tensors)
    return [to_torch(output) for output in call.run(tensors)]


@torch.compiler.assume_constant_result
def _enter_graph(function: Any, launch: Any, leaves: Any, names: Any) -> Any:
    """Dynamo runs this for real. It takes and gives only constants."""
    from ..nki import Kernel

    values = [
        torch.empty(leaf[0], dtype=leaf[1], device="meta") if is_tensor else leaf
        for is_tensor, leaf in leaves
    ]
    lnc, target = launch
    positional = len(values) - len(names)
    keywords = dict(zip(names, values[positional:], strict=True))
    call, arrays = KernelCall.bind(Kernel(function, target)[lnc], values[:positional], keywords)
    name = call.enter_model()
    order = [next(at for at, value in enumerate(values) if value is array) for array in arrays]
    result = call.result(range(len(call.outputs)))
    is_sequence = isinstance(result, tuple | list)
    positions = list(result) if is_sequence else [] if result is None else [result]
    if positions != list(range(len(positions))):
        raise refusal(UNSUPPORTED_OP, "under torch.compile a kernel returns tensors, or a tuple")
    return name, tuple(order), tuple(call.updates), len(positions), is_sequence


def call_in_graph(kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any], lnc: int) -> Any:
    """For Dynamo to trace. Tensors must be arguments by themselves."""
    values = [*args, *keywords.values()]
    leaves = [
        (True, ([int(size) for size in value.shape], value.dtype))
        if isinstance(value, torch.Tensor)
        else (False, value)
        for value in values
    ]
    launch = lnc, kernel.target or kernel.default_target
    name, order, updates, count, is_sequence = _enter_graph(
        kernel.function, launch, leaves, [*keywords]
    )
    outputs = _as_op(name, updates, [values[at] for at in order])
    results = [outputs[at] for at in range(count)]
    return tuple(results) if is_sequence else results[0] if results else None
