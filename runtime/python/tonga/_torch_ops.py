"""Which ATen ops run, and in which types. An op that is not named here is refused.

torchax's lowerings often ignore an argument or follow JAX's rules for types. So only those that
were read against PyTorch are used, and their operands are converted by PyTorch's rules first.
"""

from collections.abc import Mapping
from typing import Any
from unittest import mock

import jax.numpy as jnp
import numpy as np
import torch
from torch._decomp import decompositions as rules
from torch.fx import Node
from torch.utils import _pytree as pytree
from torchax.decompositions import DECOMPOSITIONS
from torchax.ops.ops_registry import all_aten_ops

from ._arrays import torch_type_name
from ._library import numpy_dtype
from ._torch_lowerings import LOWERINGS  # whose import of torchax's ops fills all_aten_ops


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Beyond PyTorch's default decompositions.
DECOMPOSED = _names("""
    _adaptive_avg_pool2d _native_batch_norm_legit _native_batch_norm_legit_functional elu
    grid_sampler_2d grid_sampler_3d upsample_bicubic2d upsample_bilinear2d upsample_nearest2d
    upsample_trilinear3d
""")
# Their operands take one type, in which they compute.
PROMOTING = _names("""
    abs bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__
    __rshift__ bucketize cat ceil clamp copysign eq floor fmax fmin gcd ge gt hardtanh lcm le lt
    maximum minimum ne neg nextafter relu searchsorted trunc where
""")
# Likewise, but they round once: a float narrower than float32 is widened to that.
WIDENING = _names("""
    acos acosh add asin asinh atan atan2 atanh cos cosh digamma div erf erfc erfinv exp exp2 expm1
    fmod gelu hypot i0 igamma igammac leaky_relu lgamma log log10 log1p log2 mul polygamma pow
    reciprocal remainder round rsqrt sigmoid sin sinh sqrt sub tan tanh
    special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 special_i0e special_i1
    special_i1e special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0
    special_modified_bessel_k1 special_ndtri special_zeta special_chebyshev_polynomial_t
    special_chebyshev_polynomial_u special_hermite_polynomial_h special_hermite_polynomial_he
    special_laguerre_polynomial_l
    _adaptive_avg_pool3d _cdist_forward _log_softmax _native_batch_norm_legit_no_training
    _pdist_forward _softmax _trilinear avg_pool2d avg_pool3d cumprod cumsum dist histc
    linalg_vector_norm logcumsumexp mean native_group_norm native_layer_norm prod sum var var_mean
""")
# They take their operands as they are.
PLAIN = _names("""
    _assert_tensor_metadata _conj _conj_physical _fft_c2c _fft_r2c _linalg_check_errors
    _linalg_slogdet alias argmax argmin as_strided as_strided_scatter bitwise_not bmm
    broadcast_in_dim cholesky clone constant_pad_nd diagonal embedding empty empty_permuted
    empty_strided expand flip frexp gather index isinf isnan lift_fresh_copy linalg_matrix_exp
    linalg_solve_triangular logical_and logical_not logical_or logical_xor max min mm mode
    narrow_copy new_empty_strided ones permute permute_copy polar repeat select signbit slice
    slice_copy split_with_sizes squeeze triangular_solve tril_indices triu_indices unbind_copy
    unfold unsqueeze view view_as_complex view_as_real view_copy zeros
""")
FROM_TORCHAX = PROMOTING | WIDENING | PLAIN
FACTORIES = _names("arange full full_like scalar_tensor")
NOT_OPERANDS = _names("alpha condition correction max min ord p sorter")
STORAGE_KEYWORDS = _names("device dtype layout memory_format pin_memory")


def _attention(query: Any, *args: Any, **keywords: Any) -> Any:
    """Lays the result out as the real op does, since the views that follow count on that."""
    result, weights = rules.scaled_dot_product_flash_attention_for_cpu(query, *args, **keywords)
    order = sorted(range(query.ndim), key=lambda axis: -query.stride(axis))
    return result.permute(order).contiguous().permute(np.argsort(order).tolist()), weights


def mended_lstm() -> Any:
    """While PyTorch traces an LSTM, it squeezes the wrong axis of the final states."""
    layer = rules.one_layer_lstm

    def mended(x: Any, hidden: Any, *args: Any, **keywords: Any) -> Any:
        result, states = layer(x, hidden, *args, **keywords)
        return result, tuple(
            new.reshape(old.shape) for new, old in zip(states, hidden, strict=True)
        )

    return mock.patch.object(rules, "select_one_layer_lstm_function", lambda *_: mended)


def decompositions() -> Any:
    table = torch.export.default_decompositions()
    table[torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default] = _attention
    table.update(
        {
            op: rule
            for op, rule in DECOMPOSITIONS.items()
            if op.overloadpacket.__name__ in DECOMPOSED
        }
    )
    return table


def jax_type(dtype: torch.dtype) -> Any:
    return numpy_dtype(torch_type_name(dtype))


def _traced(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, Node) else argument


def _operand_names(op: Any, name: str) -> list[str]:
    """The arguments that take part in type promotion."""
    excluded = NOT_OPERANDS - {"min", "max"} if name == "clamp" else NOT_OPERANDS
    kinds = ("Tensor", "number", "Optional[Tensor]", "Optional[number]", "List[Tensor]")
    arguments = op._schema.arguments
    return [a.name for a in arguments if str(a.type) in kinds and a.name not in excluded]


def _common_type(operands: list[Any], result: torch.dtype, name: str) -> torch.dtype:
    """The result's, unless that is a truth value, a position or a complex number's size."""
    first = next(operand for operand in operands if torch.is_tensor(operand))
    if result == torch.bool or name in ("bucketize", "searchsorted"):
        return torch.result_type(operands[0], operands[-1])
    return result.to_complex() if first.is_complex() else result


def _converted(value: Any, dtype: Any) -> Any:
    if value is None:
        return None
    return value.astype(dtype) if hasattr(value, "astype") else np.array(value).astype(dtype)


def _promoted(node: Node, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    traced = dict(zip(given, [*node.args, *node.kwargs.values()], strict=True))
    keys = [key for key in _operand_names(node.target, name) if given.get(key) is not None]
    operands = [_traced(leaf) for leaf in pytree.tree_leaves([traced[key] for key in keys])]
    dtype = _common_type(operands, pytree.tree_leaves(node.meta["val"])[0].dtype, name)
    steps = [dtype]
    if name in WIDENING and dtype.is_floating_point and dtype.itemsize < 4:
        steps = [dtype, torch.float32] if given.get("dtype") else [torch.float32]
    values = {key: given[key] for key in keys}
    for step in steps:
        values = pytree.tree_map(lambda value, to=step: _converted(value, jax_type(to)), values)
    return {**given, **values}


def _check_storage(node: Node, name: str) -> None:
    """Arrays have no strides here, so these ops must see just a dense tensor's own elements."""
    if name in ("as_strided", "as_strided_scatter"):
        x = _traced(node.args[0])
        is_whole = x.untyped_storage().nbytes() == x.nbytes
        if not (x.is_contiguous() and is_whole):
            raise NotImplementedError("its tensor is a view; call .contiguous().clone() first")


def _lowering(op: Any, name: str) -> Any:
    if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
        raise NotImplementedError("it draws random numbers; for dropout, call .eval() first")
    if name in LOWERINGS:
        return LOWERINGS[name]
    if name not in FROM_TORCHAX:
        raise NotImplementedError("Tonga has no lowering for it")
    return (all_aten_ops.get(op) or all_aten_ops[op.overloadpacket]).func


def run(node: Node, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Raises an exception, with the reason, if the op cannot be lowered."""
    op: Any = node.target
    name = op.overloadpacket.__name__ if getattr(op, "namespace", "") in ("aten", "prims") else ""
    results = pytree.tree_leaves(node.meta.get("val"))
    if node.meta.get("unbacked_bindings"):
        raise NotImplementedError("it makes a shape or a Python number from a tensor's values")
    lowering = _lowering(op, name)
    _check_storage(node, name)
    given = dict(zip((a.name for a in op._schema.arguments), args, strict=False), **kwargs)
    if name in PROMOTING or name in WIDENING:
        given = _promoted(node, name, given)
    keywords = {key: given[key] for key in kwargs if key not in STORAGE_KEYWORDS}
    if name in FACTORIES:
        keywords["dtype"] = jax_type(results[0].dtype)
    return lowering(*list(given.values())[: len(args)], **keywords)


def typed_like(value: Any, traced: Any) -> Any:
    """A result in the type that PyTorch gives it. Those of several are taken as they are used."""
    if not isinstance(traced, torch.Tensor) or value is None:
        return value
    if jnp.shape(value) != traced.shape:
        raise NotImplementedError("its lowering does not cover these arguments")
    return jnp.asarray(value).astype(jax_type(traced.dtype))
