"""Ordinary programs of many kinds. Each function draws one from its kind's sizes and types."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from layers import (
    NCHW,
    NHWC,
    Program,
    adam,
    array,
    arrays,
    attend,
    causal,
    convolve,
    cross_entropy,
    layer_norm,
    max_pool,
    rms_norm,
    rotate,
    standardize,
)

FAMILIES = {}
WIDTHS = [256, 384, 512, 768, 1000, 1024, 1280, 2048, 3072, 4096]
ROWS = [64, 197, 256, 512, 1000, 2048, 4096, 8192]


class Draw:
    """Picks from lists, and remembers what for the program's name."""

    def __init__(self, chooser):
        self.chooser, self.picked = chooser, []
        self.dtype = self(["bfloat16", "bfloat16", "float16", "float32"])

    def __call__(self, options):
        choice = self.chooser.choice(list(options))
        self.picked.append("x".join(map(str, choice)) if isinstance(choice, tuple) else str(choice))
        return options[choice] if isinstance(options, dict) else choice

    def program(self, function, *shapes, donated=()):
        """A shape stands for an array of the drawn type."""
        arguments = [array(self.dtype, *x) if isinstance(x, tuple) else x for x in shapes]
        return Program(function, arguments, donated)

    def matrix(self):
        return self(ROWS), self(WIDTHS)

    def image(self):
        size, features = self([(112, 32), (56, 64), (56, 128), (28, 256), (32, 192), (14, 512)])
        return self([1, 4, 16]), size, size, features

    def heads(self):
        return self([1, 4]), self([128, 384, 1024, 2048]), self([8, 12]), self([64, 128])


def family(function):
    FAMILIES[function.__name__] = function
    return function


def indices(*shape):
    return array("int32", *shape)


def gradient(function, count):
    """The gradients of the first arguments, given that of the result as the last."""
    return lambda *x: jax.vjp(lambda *y: function(*y, *x[count:-1]), *x[:count])[1](x[-1])


@family
def matmul(draw):
    sizes = dict(zip("mkn", (*draw.matrix(), draw(WIDTHS)), strict=True))
    terms = draw(["mk,kn", "mk,nk", "km,kn"])
    shapes = [tuple(sizes[axis] for axis in term) for term in terms.split(",")]
    return draw.program(partial(jnp.einsum, f"{terms}->mn"), *shapes)


@family
def batched_matmul(draw):
    batch, rows, depth, columns = draw([8, 32, 96]), *(draw([64, 128, 200, 512]) for _ in range(3))
    return draw.program(jnp.matmul, (batch, rows, depth), (batch, depth, columns))


@family
def few_rows(draw):
    rows, depth, columns = draw([1, 4, 16]), draw(WIDTHS), draw([4096, 11008, 32000])
    if draw(["kn", "nk"]) == "kn":
        return draw.program(jnp.matmul, (rows, depth), (depth, columns))
    return draw.program(lambda x, w: x @ w.T, (rows, depth), (columns, depth))


def perceptron(activation):
    return lambda x, up, bias, down: x + activation(x @ up + bias) @ down


@family
def feed_forward(draw):
    rows, width = draw(ROWS), draw(WIDTHS[:7])
    block = perceptron(draw({"relu": jax.nn.relu, "gelu": jax.nn.gelu, "silu": jax.nn.silu}))
    return draw.program(block, (rows, width), (width, 4 * width), (4 * width,), (4 * width, width))


@family
def feed_forward_gradient(draw):
    rows, width = draw(ROWS), draw(WIDTHS[:6])
    block = perceptron(draw({"relu": jax.nn.relu, "gelu": jax.nn.gelu}))
    weights = (width, 4 * width), (4 * width,), (4 * width, width)
    return draw.program(gradient(block, 4), (rows, width), *weights, (rows, width))


@family
def gated_feed_forward(draw):
    rows, (width, inner) = draw(ROWS), draw([(512, 1408), (1024, 2816), (2048, 5632)])
    return draw.program(
        lambda x, gate, up, down: (jax.nn.silu(x @ gate) * (x @ up)) @ down,
        *[(rows, width), (width, inner), (width, inner), (inner, width)],
    )


@family
def low_rank_adapter(draw):
    (rows, width), rank = draw.matrix(), draw([8, 16, 64])
    shapes = (rows, width), (width, width), (width, rank), (rank, width)
    return draw.program(lambda x, w, a, b: x @ w + 0.5 * (x @ a @ b), *shapes)


@family
def distances(draw):
    def squared(x, y):
        return (x * x).sum(1)[:, None] - 2 * x @ y.T + (y * y).sum(1)

    width = draw([64, 128, 768])
    return draw.program(squared, (draw(ROWS), width), (draw(ROWS), width))


@family
def attention(draw):
    shape, is_causal = draw.heads(), draw({"full": False, "causal": True})
    return draw.program(
        lambda *x: attend(*x, causal(shape[1]) if is_causal else None), *[shape] * 3
    )


@family
def decoding_attention(draw):
    batch, keys, width = draw([1, 8]), draw([512, 2048, 8192]), draw([64, 128])
    return draw.program(attend, (batch, 1, 32, width), *[(batch, keys, 8, width)] * 2)


@family
def rotary_embedding(draw):
    shape = draw.heads()
    return draw.program(rotate, shape, *[(shape[1], shape[3] // 2)] * 2)


@family
def softmax(draw):
    function = draw({"plain": jax.nn.softmax, "log": jax.nn.log_softmax})
    return draw.program(partial(function, axis=draw([1, 1, 0])), draw.matrix())


@family
def loss(draw):
    rows, classes = draw(ROWS[:6]), draw([1000, 8192, 32000])
    function = draw({"value": cross_entropy, "gradient": jax.grad(cross_entropy)})
    return draw.program(function, (rows, classes), indices(rows))


@family
def row_norm(draw):
    rows, width = draw.matrix()
    function, vectors = draw({"layer": (layer_norm, 2), "rms": (rms_norm, 1)})
    return draw.program(function, (rows, width), *[(width,)] * vectors)


@family
def image_norm(draw):
    shape = draw.image()
    axes = draw({"batch": (0, 1, 2), "instance": (1, 2)})
    return draw.program(
        lambda x, gain, bias: jax.nn.relu(standardize(x, axes) * gain + bias),
        *[shape, shape[3:], shape[3:]],
    )


def arranged(layout, shape, size, features):
    """An image's and a kernel's shapes."""
    if layout == NHWC:
        return shape, (size, size, shape[3], features)
    return (shape[0], shape[3], *shape[1:3]), (features, shape[3], size, size)


@family
def convolution(draw):
    shape, (size, stride) = draw.image(), draw([(1, 1), (3, 1), (3, 1), (3, 2), (5, 1)])
    layout = draw({"NHWC": NHWC, "NCHW": NCHW})
    shapes = arranged(layout, shape, size, shape[3] * draw([1, 2]))
    return draw.program(lambda *x: jax.nn.relu(convolve(*x, stride, layout)), *shapes)


@family
def first_convolution(draw):
    size, stride, features = draw([(3, 1, 64), (3, 2, 32), (7, 2, 64), (4, 4, 96), (16, 16, 768)])
    layout = draw({"NHWC": NHWC, "NCHW": NCHW})
    shapes = arranged(layout, (draw([1, 8]), 224, 224, 3), size, features)
    return draw.program(partial(convolve, stride=stride, layout=layout), *shapes)


@family
def residual_block(draw):
    shape, layout = draw.image(), draw({"NHWC": NHWC, "NCHW": NCHW})
    image, kernel = arranged(layout, shape, 3, shape[3])

    def block(x, first, second):
        inner = jax.nn.relu(convolve(x, first, 1, layout))
        return jax.nn.relu(x + convolve(inner, second, 1, layout))

    return draw.program(block, image, kernel, kernel)


@family
def convolution_gradient(draw):
    shape, stride = draw.image(), draw([1, 1, 2])
    result = (shape[0], shape[1] // stride, shape[2] // stride, shape[3])
    function = gradient(partial(convolve, stride=stride), 2)
    return draw.program(function, *arranged(NHWC, shape, 3, shape[3]), result)


@family
def transposed_convolution(draw):
    shape, layout = draw.image(), draw({"NHWC": NHWC, "NCHW": NCHW})
    function = partial(lax.conv_transpose, strides=(2, 2), padding="SAME", dimension_numbers=layout)
    return draw.program(function, *arranged(layout, shape, draw([2, 3, 4]), shape[3] // 2))


@family
def depthwise_convolution(draw):
    shape, size = draw.image(), draw([3, 3, 5])
    function = partial(convolve, stride=draw([1, 2]), feature_group_count=shape[3])
    return draw.program(function, shape, (size, size, 1, shape[3]))


@family
def sequence_convolution(draw):
    length, width = draw([1500, 4096]), draw([80, 256, 512])
    function = partial(lax.conv_general_dilated, window_strides=(draw([1, 2]),), padding="SAME")
    return draw.program(function, (draw([1, 8]), width, length), (512, width, draw([3, 7])))


@family
def pooling(draw):
    def average(x):
        return lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4

    pools = {
        "max2": partial(max_pool, size=2, stride=2),
        "max3": partial(max_pool, size=3, stride=2),
    }
    return draw.program(
        draw(pools | {"mean2": average, "global": lambda x: x.mean((1, 2))}), draw.image()
    )


@family
def upsampling(draw):
    def shuffle(x):
        batch, size = x.shape[:2]
        blocks = x.reshape(batch, size, size, 2, 2, -1).transpose(0, 1, 3, 2, 4, 5)
        return blocks.reshape(batch, 2 * size, 2 * size, -1)

    function = draw({"nearest": lambda x: x.repeat(2, 1).repeat(2, 2), "shuffle": shuffle})
    return draw.program(function, draw.image())


@family
def transpose(draw):
    shape, order = draw({
        "matrix": lambda: (draw.matrix(), (1, 0)),
        "heads": lambda: (draw.heads(), (0, 2, 1, 3)),
        "image": lambda: (draw.image(), (0, 3, 1, 2)),
    })()  # fmt: skip
    return draw.program(lambda x: x.transpose(order), shape)


@family
def rearrangement(draw):
    function = draw({
        "concatenate": lambda x: jnp.concatenate([x, 2 * x], -1),
        "pad": lambda x: jnp.pad(x, ((1, 2), (3, 5))),
        "slice": lambda x: x[1:, 3:-4],
        "reverse": lambda x: x[::-1, ::-1],
        "roll": lambda x: jnp.roll(x, 5, 1),
        "triangle": jnp.tril,
        "interleave": lambda x: jnp.stack([x, -x], -1),
    })  # fmt: skip
    return draw.program(function, draw.matrix())


@family
def elementwise(draw):
    function = draw({
        "add": jnp.add,
        "blend": lambda x, y: 0.9 * x + 0.1 * y,
        "gate": lambda x, y: jax.nn.sigmoid(x) * jnp.tanh(y),
        "where": lambda x, y: jnp.where(x > 0, y, 0.1 * y),
        "clip": lambda x, y: jnp.clip(x - y, -1, 1),
        "softplus": lambda x, y: jax.nn.softplus(x) + y,
        "divide": jnp.divide,
    })  # fmt: skip
    shape = draw(
        {
            "matrix": draw.matrix,
            "image": draw.image,
            "flat": lambda: (math.prod(draw.matrix()) + 1,),
        }
    )()
    return draw.program(function, shape, shape)


@family
def broadcast(draw):
    rows, width = draw.matrix()
    shapes = draw(
        {
            "rows": [(rows, width), (width,)],
            "columns": [(rows, width), (rows, 1)],
            "outer": [(rows, 1), (width,)],
        }
    )
    return draw.program(draw({"add": jnp.add, "multiply": jnp.multiply}), *shapes)


@family
def reduction(draw):
    folds = {"sum": jnp.sum, "max": jnp.max, "variance": jnp.var, "argmax": jnp.argmax}
    return draw.program(partial(draw(folds), axis=draw([0, 1, None])), draw.matrix())


@family
def quantization(draw):
    def quantize(x):
        scale = jnp.abs(x).max(1, keepdims=True) / 127
        return jnp.round(x * (1 / scale)).astype(jnp.int8), scale

    return draw.program(quantize, draw.matrix())


@family
def quantized_weights(draw):
    rows, (depth, columns) = draw([1, 16, 512]), (draw(WIDTHS), draw(WIDTHS))
    shapes = (rows, depth), array("int8", depth, columns), (columns,)
    return draw.program(lambda x, w, scale: x @ w.astype(x.dtype) * scale, *shapes)


@family
def cumulative_sum(draw):
    return draw.program(partial(jnp.cumsum, axis=draw([0, 1, 1])), draw.matrix())


@family
def top_k(draw):
    shape = draw([8, 128, 1024]), draw([64, 1000, 32000])
    return draw.program(partial(lax.top_k, k=draw([2, 8, 40])), shape)


@family
def embedding(draw):
    rows, width = draw.matrix()
    return draw.program(lambda table, ids: table[ids], (32000, width), indices(rows))


@family
def cache_update(draw):
    batch, _, heads, width = shape = draw.heads()
    return draw.program(
        lambda cache, new, at: lax.dynamic_update_slice(cache, new, (0, at, 0, 0)),
        *[shape, (batch, 1, heads, width), indices()],
        donated=(0,),
    )


@family
def optimiser(draw):
    shapes = [(draw(WIDTHS), draw(WIDTHS)) for _ in range(2)]
    rule = draw(
        {"adam": adam, "momentum": lambda w, g, m, _: (w - 0.1 * (0.9 * m + g), 0.9 * m + g)}
    )
    states = [arrays("float32", *[shape] * 4) for shape in shapes]
    return Program(lambda states: [rule(*state) for state in states], [states])


@family
def recurrence(draw):
    def unroll(state, steps, weights):
        return lax.scan(lambda h, x: (jnp.tanh(x + h @ weights),) * 2, state, steps)

    batch, width = draw([32, 128, 256]), draw([512, 1024, 2048])
    return draw.program(unroll, (batch, width), (draw([16, 64]), batch, width), (width, width))
