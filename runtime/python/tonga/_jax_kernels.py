"""NKI kernels on JAX's arrays. In a traced function or on Tonga's device, a kernel is an op."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from ._kernel_call import KernelCall
from ._library import numpy_dtype

kernel_p = Primitive("nki_kernel")
kernel_p.multiple_results = True


@kernel_p.def_abstract_eval
def _results(*arrays: Any, call: KernelCall, **_: Any) -> list[Any]:
    """Inside a shard_map, they vary over the axes that any operand does."""
    like = max(arrays, key=lambda array: len(array.manual_axis_type.varying))
    sharding = like.sharding.update(spec=jax.P())
    return [
        like.update(shape=shape, dtype=numpy_dtype(dtype), weak_type=False, sharding=sharding)
        for shape, dtype in call.outputs
    ]


@kernel_p.def_impl
def _compile_alone(*arrays: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(lambda *given: kernel_p.bind(*given, **parameters))(*arrays)


def _lower(context: Any, *operands: Any, name: str, **_: Any) -> Any:
    return jax.ffi.ffi_lowering(name)(context, *operands)


def _call_back(*arrays: Any, call: KernelCall, **_: Any) -> Any:
    """XLA computes the rest of the function, and each call of the kernel is a run of its own."""

    def simulate(*given: Any) -> list[Any]:
        return call.run([np.array(array) for array in given])

    types = [jax.ShapeDtypeStruct(shape, numpy_dtype(dtype)) for shape, dtype in call.outputs]
    returned = len(call.compile().outputs)
    hidden = [jnp.zeros(each.shape, each.dtype) for each in types[returned:]]
    return [*jax.pure_callback(simulate, types[:returned], *arrays), *hidden]


mlir.register_lowering(kernel_p, _lower)
mlir.register_lowering(kernel_p, mlir.lower_fun(_call_back), platform="cpu")


def _is_on_host(array: Any) -> bool:
    if isinstance(array, jax.core.Tracer):
        return False
    return not isinstance(array, jax.Array) or next(iter(array.devices())).platform != "tonga"


def call_on_arrays(call: KernelCall, arrays: Sequence[Any]) -> Sequence[Any]:
    """JAX's arrays never change, so a kernel must return an input that it writes."""
    if all(map(_is_on_host, arrays)):
        return [jnp.asarray(output) for output in call.run(arrays)]
    return list(kernel_p.bind(*arrays, name=call.enter_model(), call=call))
