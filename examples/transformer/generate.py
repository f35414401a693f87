"""Write a Llama-style transformer block as StableHLO, with inputs and XLA:CPU's outputs."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

TOKENS, WIDTH, HEADS, HIDDEN = 160, 64, 2, 176


def rms_norm(x: jax.Array, gain: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain


def attention(x: jax.Array, weights: dict[str, jax.Array]) -> jax.Array:
    q, k, v = ((x @ weights[name]).reshape(TOKENS, HEADS, -1) for name in "qkv")
    scores = jnp.einsum("thd,shd->hts", q, k) * (WIDTH / HEADS) ** -0.5
    is_past = jnp.arange(TOKENS)[:, None] >= jnp.arange(TOKENS)
    probabilities = jax.nn.softmax(jnp.where(is_past, scores, -jnp.inf))
    mixed = jnp.einsum("hts,shd->thd", probabilities, v)
    return mixed.reshape(TOKENS, WIDTH) @ weights["out"]


def feed_forward(x: jax.Array, weights: dict[str, jax.Array]) -> jax.Array:
    gate = jax.nn.silu(x @ weights["gate"])
    return (gate * (x @ weights["up"])) @ weights["down"]


def block(x: jax.Array, weights: dict[str, jax.Array]) -> jax.Array:
    x = x + attention(rms_norm(x, weights["attention_gain"]), weights)
    return x + feed_forward(rms_norm(x, weights["feed_forward_gain"]), weights)


def main() -> None:
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(["q", "k", "v", "out"], (WIDTH, WIDTH))
    shapes |= {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    weights = {name: random.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    for name in "attention_gain", "feed_forward_gain":
        weights[name] = random.uniform(0.5, 1.5, WIDTH)
    arguments = jax.tree.map(np.float32, (random.normal(size=(TOKENS, WIDTH)), weights))

    # Debug information lets Tonga name the lines of this file, without the folders above it.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/(?=examples/)")
    text = jax.jit(block).lower(*arguments).as_text(debug_info=True)

    folder = Path(__file__).parent
    (folder / "model.mlir").write_text(text)
    np.savez(folder / "inputs.npz", *jax.tree.leaves(arguments))
    np.savez(folder / "expected.npz", output0=jax.jit(block)(*arguments))


if __name__ == "__main__":
    main()
