"""Calling an NKI kernel on the arrays of numpy, JAX or PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

from tonga_penguin import host

from ._arrays import is_instance
from ._errors import CompileError
from ._kernel_call import KernelCall


def launch(kernel: Any, args: Sequence[Any], keywords: Mapping[str, Any], lnc: int = 0) -> Any:
    """The results are arrays of the arguments' kind. While a model is traced, the call joins it."""
    if kernel.is_in_dynamo():
        from ._torch.kernels import call_in_graph

        return call_in_graph(kernel, args, keywords, lnc or kernel.lnc)
    if kernel.is_nested():
        return kernel.function(*args, **keywords)
    call, arrays = KernelCall.bind(kernel, args, keywords)
    if any(is_instance(array, "jax", "Array") for array in arrays):
        from ._jax_kernels import call_on_arrays

        return call.result(call_on_arrays(call, arrays))
    if any(is_instance(array, "torch", "Tensor") for array in arrays):
        from ._torch.kernels import call_on_tensors

        return call.result(call_on_tensors(call, arrays))
    return call.result(call.run(arrays))


def default_target() -> dict[str, Any]:
    from .nki import Kernel
    from .nki._trace import request

    fields: dict[str, Any] = {}
    KernelCall(Kernel(lambda: fields.update(request().target)), {}, []).compile(ranks=None)
    return fields


host.launch, host.default_target, host.compile_error = launch, default_target, CompileError
