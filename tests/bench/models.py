"""Writes the benchmarks' full-size models as FOLDER/NAME/model.mlir, and tabulates their schedules.

Needs JAX. The models have the shapes of those they are named for, in bfloat16, and no weights.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax
from layers import (
    ROOT,
    Program,
    array,
    arrays,
    attend,
    causal,
    convolve,
    estimate,
    layer_norm,
    max_pool,
    rms_norm,
    rotate,
)

PEAK_FLOPS_PER_NS, DMA_BYTES_PER_NS = 92e3, 272
LLAMA_1B, LLAMA_8B = (2048, 8192, 64), (4096, 14336, 128)  # widths: hidden, inner, of a head
LLAMA_LAYERS, LLAMA_HEADS, LLAMA_KEY_HEADS, LLAMA_WORDS = 32, 32, 8, 128256

half, halves = partial(array, "bfloat16"), partial(arrays, "bfloat16")


def llama_weights(hidden, inner, head):
    projections = [(hidden, heads * head) for heads in (LLAMA_HEADS, *[LLAMA_KEY_HEADS] * 2)]
    attention = halves((hidden,), *projections, (LLAMA_HEADS * head, hidden))
    return attention + halves((hidden,), (hidden, inner), (hidden, inner), (inner, hidden))


def llama_block(x, weights, turns, mask, remember=lambda *new: new):
    """`remember` gives all keys and values from the new ones. Returns those too."""
    first_gain, *projections, mix, second_gain, gate, up, down = weights
    normed, head = rms_norm(x, first_gain), 2 * turns[0].shape[1]
    q, k, v = ((normed @ w).reshape(*x.shape[:2], -1, head) for w in projections)
    cache = remember(rotate(k, *turns), v)
    x += attend(rotate(q, *turns), *cache, mask) @ mix
    normed = rms_norm(x, second_gain)
    return x + (jax.nn.silu(normed @ gate) * (normed @ up)) @ down, cache


def llama_layer(widths, tokens):
    return Program(
        lambda x, weights, turns: llama_block(x, weights, turns, causal(tokens))[0],
        [half(1, tokens, widths[0]), llama_weights(*widths), [half(tokens, widths[2] // 2)] * 2],
    )


def whole_llama(tokens):
    hidden, _, head = LLAMA_8B
    ends = halves((LLAMA_WORDS, hidden), (hidden,), (hidden, LLAMA_WORDS))
    layers, turns = [llama_weights(*LLAMA_8B)] * LLAMA_LAYERS, [half(tokens, head // 2)] * 2
    return [array("int32", 1, tokens), ends, layers, turns]


def llama_prefill(tokens=2048):
    def prefill(words, ends, layers, turns):
        x = ends[0][words]
        for weights in layers:
            x, _ = llama_block(x, weights, turns, causal(tokens))
        return rms_norm(x[:, -1], ends[1]) @ ends[2]

    return Program(prefill, whole_llama(tokens))


def llama_decode(length=2048):
    def step(words, ends, layers, turns, caches, place):
        def extend(cache, *new):
            update = partial(lax.dynamic_update_slice_in_dim, start_index=place, axis=1)
            return list(map(update, cache, new))

        x, mask, updated = ends[0][words], jnp.arange(length) <= place, []
        for weights, old in zip(layers, caches, strict=True):
            x, cache = llama_block(x, weights, turns, mask, partial(extend, old))
            updated.append(cache)
        return rms_norm(x[:, -1], ends[1]) @ ends[2], updated

    caches = [[half(1, length, LLAMA_KEY_HEADS, LLAMA_8B[2])] * 2] * LLAMA_LAYERS
    return Program(step, [*whole_llama(1), caches, array("int32")], donated=(4,))


def dense(x, weights):
    return x @ weights[0] + weights[1]


def bert_layer(batch=8, tokens=512, width=768, heads=12):
    def layer(x, is_word, projections, mix, up, down, norms):
        q, k, v = (dense(x, w).reshape(batch, tokens, heads, -1) for w in projections)
        x = layer_norm(x + dense(attend(q, k, v, is_word[:, None, None, None]), mix), *norms[0])
        return layer_norm(x + dense(jax.nn.gelu(dense(x, up)), down), *norms[1])

    square = halves((width, width), (width,))
    up, down = halves((width, 4 * width), (4 * width,)), halves((4 * width, width), (width,))
    data = [half(batch, tokens, width), array("bool", batch, tokens)]
    return Program(layer, [*data, [square] * 3, square, up, down, [[half(width)] * 2] * 2])


def normed_convolution(x, weights, stride=1):
    kernel, mean, variance, gain, bias = weights
    return (convolve(x, kernel, stride) - mean) * (lax.rsqrt(variance + 1e-5) * gain) + bias


def bottleneck(x, weights, stride):
    y = jax.nn.relu(normed_convolution(x, weights[0]))
    y = jax.nn.relu(normed_convolution(y, weights[1], stride))
    skip = normed_convolution(x, weights[3], stride) if weights[3:] else x
    return jax.nn.relu(normed_convolution(y, weights[2]) + skip)


def resnet50(batch=8):
    def unit(size, inputs, outputs):
        return halves((size, size, inputs, outputs), *[(outputs,)] * 4)

    def stage(inputs, width, depth):
        rest = [unit(3, width, width), unit(1, width, 4 * width)]
        first = [unit(1, inputs, width), *rest, unit(1, inputs, 4 * width)]
        return [first] + [[unit(1, 4 * width, width), *rest]] * (depth - 1)

    def network(x, stem, stages, head):
        x = max_pool(jax.nn.relu(normed_convolution(x, stem, 2)), 3, 2)
        for level, blocks in enumerate(stages):
            for i, weights in enumerate(blocks):
                x = bottleneck(x, weights, 2 if level and not i else 1)
        return dense(x.mean((1, 2)), head)

    stages = [stage(64, 64, 3), stage(256, 128, 4), stage(512, 256, 6), stage(1024, 512, 3)]
    head = halves((2048, 1000), (1000,))
    return Program(network, [half(batch, 224, 224, 3), unit(7, 3, 64), stages, head])


def small_perceptron():
    shapes = (64, 300), (300, 500), (500, 100)
    return Program(lambda x, a, b: jax.nn.relu(x @ a) @ b, arrays("float32", *shapes))


MODELS = {
    "matmul_4096": lambda: Program(jnp.matmul, [half(4096, 4096)] * 2),
    "llama8b_layer": lambda: llama_layer(LLAMA_8B, 2048),
    "llama8b_prefill": llama_prefill,
    "llama1b_layer": lambda: llama_layer(LLAMA_1B, 512),
    "bert_base_layer": bert_layer,
    "attention_8192": lambda: Program(
        lambda *x: attend(*x, causal(8192)), [half(1, 8192, 8, 128)] * 3
    ),
    "resnet50": resnet50,
    "softmax_8192": lambda: Program(jax.nn.softmax, [half(8192, 8192)]),
    "layernorm_16384": lambda: Program(layer_norm, halves((16384, 4096), (4096,), (4096,))),
    "llama8b_decode": llama_decode,
    "mlp_f32": small_perceptron,
}


def bytes_of(tree):
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def schedule_row(name, program, lowered, tonga):
    report = estimate(lowered.as_text(), tonga=tonga)
    updated = [program.arguments[i] for i in program.donated]
    least = bytes_of(program.arguments) + bytes_of(lowered.out_info) - bytes_of(updated)
    ns, moved = report["time_ns"], report["hbm_read_bytes"] + report["hbm_write_bytes"]
    utilisation = lowered.cost_analysis()["flops"] / ns / PEAK_FLOPS_PER_NS
    figures = f"{utilisation:.0%} | {ns * DMA_BYTES_PER_NS / least:.2f} | {moved / least:.2f}"
    return f"| `{name}` | {ns / 1e6:.3g} | {figures} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tonga", default=ROOT / "build" / "tonga")
    options = parser.parse_args()
    print("| Model | Time, ms | Utilisation | Slowdown | Traffic |\n|---|---|---|---|---|")
    for name in options.only:
        program = MODELS[name]()
        lowered = program.traced().lower()
        (options.folder / name).mkdir(parents=True, exist_ok=True)
        (options.folder / name / "model.mlir").write_text(lowered.as_text())
        print(schedule_row(name, program, lowered, options.tonga), flush=True)


if __name__ == "__main__":
    main()
