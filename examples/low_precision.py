"""Saves one linear layer twice: with 2:4 sparse weights, and quantized to MX.

python examples/low_precision.py
build/tonga run sparse.mlir --inputs sparse.npz --target trn2 -o sparse_out.npz
build/tonga run mx.mlir --inputs mx.npz --target trn3 -o mx_out.npz
"""

import json
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np


def prune(dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the two largest of each four rows; return them and their places among the four."""
    columns = dense.shape[1]
    groups = dense.reshape(-1, 4, columns)
    places = np.sort(np.argsort(abs(groups), axis=1)[:, 2:], axis=1)
    kept = np.take_along_axis(groups, places, axis=1)
    return kept.reshape(-1, columns), places.reshape(-1, columns).astype(np.uint8)


def sparse_layer(x: jax.Array, weights: jax.Array, indices: jax.Array) -> jax.Array:
    result = jax.ShapeDtypeStruct((*x.shape[:-1], weights.shape[1]), jnp.float32)
    return jax.nn.relu(jax.ffi.ffi_call("TongaSparseMatmul", result)(x, weights, indices))


def quantize(x: jax.Array, dim: int) -> tuple[jax.Array, jax.Array]:
    blocks = [size // 32 if axis == dim else size for axis, size in enumerate(x.shape)]
    results = [
        jax.ShapeDtypeStruct(x.shape, jnp.float8_e4m3fn),
        jax.ShapeDtypeStruct(blocks, jnp.float8_e8m0fnu),
    ]
    config = json.dumps({"dtype": "float8_e4m3fn", "dim": dim})
    data, scales = jax.ffi.ffi_call(
        "QuantizeMX", results, custom_call_api_version=2, legacy_backend_config=config
    )(x)
    return data, scales


def mx_layer(x: jax.Array, weights: jax.Array) -> jax.Array:
    (lhs, lhs_scale), (rhs, rhs_scale) = quantize(x, 1), quantize(weights, 0)
    return jax.nn.relu(jax.lax.scaled_dot(lhs, rhs, lhs_scale=lhs_scale, rhs_scale=rhs_scale))


def save(name: str, layer: Callable[..., jax.Array], *inputs: np.ndarray) -> None:
    Path(f"{name}.mlir").write_text(jax.jit(layer).lower(*inputs).as_text(debug_info=True))
    np.savez(f"{name}.npz", *inputs)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, dense = (rng.standard_normal((size, 1024)).astype(jnp.bfloat16) for size in (256, 1024))
    save("sparse", sparse_layer, x, *prune(dense))
    save("mx", mx_layer, x, dense)
