"""Exports one Llama-3-8B layer, divided among cores as Megatron-LM does it.

python examples/tensor_parallel_llama.py 8 layer.mlir
build/tonga estimate layer.mlir --target trn2
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

TOKENS, WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD = 2048, 4096, 14336, 32, 8, 128


def rms_norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)
    return (wide * scale).astype(x.dtype) * weight


def rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    first, second = jnp.split(x, 2, -1)
    return x * cos[:, None] + jnp.concatenate([-second, first], -1) * sin[:, None]


def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    q = q.reshape(TOKENS, k.shape[1], -1, HEAD)
    scores = jnp.einsum("qhgd,khd->hgqk", q, k, preferred_element_type=jnp.float32) * HEAD**-0.5
    scores = jnp.where(jnp.tri(TOKENS, dtype=bool), scores, -1e30)
    weights = jax.nn.softmax(scores).astype(v.dtype)
    return jnp.einsum("hgqk,khd->qhgd", weights, v).reshape(TOKENS, -1)


def layer(x: jax.Array, cos: jax.Array, sin: jax.Array, w: dict[str, jax.Array]) -> jax.Array:
    normed = rms_norm(x, w["attention_norm"])
    q, k, v = ((normed @ w[name]).reshape(TOKENS, -1, HEAD) for name in "qkv")
    x += jax.lax.psum(attention(rotate(q, cos, sin), rotate(k, cos, sin), v) @ w["o"], "tp")
    normed = rms_norm(x, w["mlp_norm"])
    x += jax.lax.psum((jax.nn.silu(normed @ w["gate"]) * (normed @ w["up"])) @ w["down"], "tp")
    return x


def export(cores: int) -> str:
    """Past 8 cores, each has its own copy of a key and value head."""
    whole, rows, columns = PartitionSpec(), PartitionSpec("tp"), PartitionSpec(None, "tp")
    weights = {
        **dict.fromkeys(("attention_norm", "mlp_norm"), ((WIDTH,), whole)),
        **dict.fromkeys("kv", ((WIDTH, max(KV_HEADS, cores) * HEAD), columns)),
        **dict.fromkeys(("gate", "up"), ((WIDTH, HIDDEN), columns)),
        "q": ((WIDTH, HEADS * HEAD), columns),
        "o": ((HEADS * HEAD, WIDTH), rows),
        "down": ((HIDDEN, WIDTH), rows),
    }
    specs = (whole, whole, whole, {name: spec for name, (_, spec) in weights.items()})
    mesh = jax.make_mesh((cores,), ("tp",), axis_types=(jax.sharding.AxisType.Auto,))
    sharded = jax.shard_map(layer, mesh=mesh, in_specs=specs, out_specs=whole)
    x, angles = (jax.ShapeDtypeStruct((TOKENS, n), jnp.bfloat16) for n in (WIDTH, HEAD))
    w = {name: jax.ShapeDtypeStruct(shape, jnp.bfloat16) for name, (shape, _) in weights.items()}
    return str(jax.jit(sharded).lower(x, angles, angles, w).as_text(debug_info=True))


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    Path(sys.argv[2]).write_text(export(int(sys.argv[1])))
