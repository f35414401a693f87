"""Layers in plain JAX, for the benchmarks' programs, and Tonga's estimate of such a program."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax

ROOT = Path(__file__).resolve().parents[2]
NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def array(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, dtype)


def arrays(dtype, *shapes):
    return [array(dtype, *shape) for shape in shapes]


@dataclass
class Program:
    function: object
    arguments: list
    donated: tuple = ()

    def traced(self):
        return jax.jit(self.function, donate_argnums=self.donated).trace(*self.arguments)


def estimate(text, target="trn1", tonga=ROOT / "build" / "tonga"):
    """What --json holds. A schedule is judged on one core, without the chip's power limit."""
    unthrottled = json.dumps({"base": target, "throttling": 0})
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.mlir"
        model.write_text(text)
        command = [tonga, "estimate", model, "--target", unthrottled, "--lnc", "1", "--json", "-"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def standardize(x, axes):
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(axes, keepdims=True)
    return (centred * lax.rsqrt((centred**2).mean(axes, keepdims=True) + 1e-5)).astype(x.dtype)


def layer_norm(x, gain, bias):
    return standardize(x, -1) * gain + bias


def rms_norm(x, gain):
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * gain


def rotate(x, cos, sin):
    """Rotary embedding of [batch, token, head, feature]."""
    first, second = jnp.split(x, 2, -1)
    cos, sin = cos[:, None], sin[:, None]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def causal(tokens):
    return jnp.arange(tokens)[:, None] >= jnp.arange(tokens)


def attend(q, k, v, mask=None):
    """On [batch, token, head, feature]. Groups of query heads share a key head."""
    batch, tokens, heads, width = q.shape
    q = q.reshape(batch, tokens, k.shape[2], -1, width)
    scores = jnp.einsum("bqhgd,bkhd->bhgqk", q, k, preferred_element_type=jnp.float32)
    scores = scores * width**-0.5
    if mask is not None:
        scores = jnp.where(mask, scores, -1e30)
    weights = jax.nn.softmax(scores).astype(v.dtype)
    return jnp.einsum("bhgqk,bkhd->bqhgd", weights, v).reshape(batch, tokens, heads * width)


def convolve(x, kernel, stride=1, layout=NHWC, **options):
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", dimension_numbers=layout, **options
    )


def max_pool(x, size, stride):
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "SAME")


def cross_entropy(logits, labels):
    scores = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.take_along_axis(scores, labels[..., None], -1).mean()


def adam(weight, gradient, mean, square):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    return weight - 1e-3 * (mean / (jnp.sqrt(square) + 1e-8) + 0.01 * weight), mean, square
