"""Attention and its gradient, as users spell them: their values, and what their schedules cost."""

import functools
import re

import numpy as np
import pytest
from harness import bf16, emit, estimate, round_bf16, run, run_with_report

jax = pytest.importorskip("jax")
jnp = jax.numpy

LEVELS = ["-O0", "-O1", "-O2", "-O3"]
PEAK_FLOPS_PER_NS = 92e3
DMA_BYTES_PER_NS = 272
WINDOW = 200


def positions(scores):
    return jnp.arange(scores.shape[-2])[:, None], jnp.arange(scores.shape[-1])[None]


def causal(scores):
    return jnp.tril(jnp.ones(scores.shape[-2:], bool))


def by_hand(mask, scores_type=None, softmax_type=jnp.float32):
    def attend(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=scores_type)
        scores = mask(scores * q.shape[-1] ** -0.5)
        weights = jax.nn.softmax(scores.astype(softmax_type or scores.dtype))
        return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)

    return attend


def library(**options):
    return lambda q, k, v: jax.nn.dot_product_attention(q, k, v, **options)


def grouped(q, k, v):
    return jax.nn.dot_product_attention(q, k[:, :, :1], v[:, :, :1], is_causal=True)


def like_flax(q, k, v):
    """A scaled query, a mask of floats, and a softmax in the inputs' type."""
    scores = jnp.einsum("bqhd,bkhd->bhqk", q / jnp.sqrt(q.shape[-1]).astype(q.dtype), k)
    mask = jnp.greater_equal(*positions(scores)).astype(jnp.float32)
    weights = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(q.dtype).min))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def divided_last(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32) / 8
    scores = jnp.where(~causal(scores), -jnp.inf, scores)
    terms = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    sums = jnp.einsum("bhqk,bkhd->bhqd", terms.astype(v.dtype), v)
    return (sums / terms.sum(-1, keepdims=True)).astype(v.dtype).swapaxes(1, 2)


def capped_band(scores):
    row, column = positions(scores)
    return jnp.where(abs(row - column) < WINDOW, 32 * jnp.tanh(scores / 32), -1e30)


def additive(scores):
    return scores + jnp.where(causal(scores), 0, jnp.finfo(scores.dtype).min).astype(scores.dtype)


# Each hides at least half of the scores.
MASKED = {
    "causal": library(is_causal=True),
    "window": library(is_causal=True, local_window_size=(WINDOW, 0)),
    "grouped": grouped,
    "flax": like_flax,
    "divided_last": divided_last,
    "where": by_hand(lambda s: jnp.where(causal(s), s, -jnp.inf)),
    "additive": by_hand(additive),
    "triu": by_hand(lambda s: s + jnp.triu(jnp.full(s.shape[-2:], -jnp.inf), 1), jnp.float32),
    "constant": by_hand(lambda s: jnp.where(np.tri(s.shape[-1]) == 0, -1e4, s), jnp.float32),
    "capped_band": by_hand(capped_band, jnp.float32),
}
SPELLINGS = MASKED | {
    "unmasked": library(),
    "small_bias": by_hand(lambda s: s + (1 - causal(s).astype(s.dtype)) * -1e4, jnp.float32),
}


def with_gradients(attend):
    def both(q, k, v, cotangent):
        result, pull_back = jax.vjp(attend, q, k, v)
        return result, *pull_back(cotangent)

    return both


def gradients(attend):
    return lambda *arrays: with_gradients(attend)(*arrays)[1:]


def lowered(function, *shapes, dtype=jnp.bfloat16):
    arguments = [jax.ShapeDtypeStruct(s, dtype) if isinstance(s, tuple) else s for s in shapes]
    return jax.jit(function, keep_unused=True).lower(*arguments).as_text()


def normal(count, shape):
    return list(round_bf16(np.random.default_rng(0).standard_normal((count, *shape))))


def in_blocks(graph, length, block):
    """The graph with every axis of that length cut into blocks, as a far longer one would be."""

    def cut(nest):
        tiles = zip(*(map(int, re.findall(r"\d+", nest[i])) for i in (2, 4)), strict=True)
        sizes = [block if extent == length else tile for extent, tile in tiles]
        return f"{nest[1]}{nest[2]}{nest[3]}{''.join(f'{size},' for size in sizes)}"

    pattern = r"(LoopNest\(extents=\()([\d, ]+)(\).*?Schedule\(tiles=\()([\d, ]+)"
    return re.sub(pattern, cut, graph, flags=re.DOTALL)


def assert_close(results, expected, tolerance):
    """Each row is held to its own size, or to the usual one if that is greater."""
    for got, want in zip(results, map(np.asarray, jax.tree.leaves(expected)), strict=True):
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        sizes = np.abs(np.nan_to_num(want), dtype=float).max(-1, keepdims=True)
        errors = np.abs(np.nan_to_num(got - want)) / np.maximum(sizes, sizes.mean())
        assert errors.max() < tolerance


def check(function, arrays, flags=(), block=None, dtype=jnp.bfloat16, tolerance=0.04):
    """Compare with XLA's results in float32. Arrays that are not floats pass as they are."""
    is_float = [array.dtype == np.float32 for array in arrays]
    shapes = [a.shape if real else a for a, real in zip(arrays, is_float, strict=True)]
    model = lowered(function, *shapes, dtype=dtype)
    if block:
        model, flags = in_blocks(emit(model, "graph", flags), arrays[1].shape[1], block), []
    store = bf16 if dtype == jnp.bfloat16 else lambda array: array.astype(dtype)
    inputs = [store(a) if real else a for a, real in zip(arrays, is_float, strict=True)]
    assert_close(run(model, *inputs, flags=flags), jax.jit(function)(*arrays), tolerance)


@pytest.mark.parametrize("name", SPELLINGS)
def test_values(name):
    arrays = normal(4, (1, 700, 2, 32))
    check(SPELLINGS[name], arrays[:3])
    check(with_gradients(SPELLINGS[name]), arrays, block=256)


@pytest.mark.parametrize("name", ["causal", "window", "additive"])
def test_values_in_whole_tiles_on_trn2(name):
    arrays, flags = normal(4, (1, 768, 2, 32)), ["--target", "trn2"]
    check(MASKED[name], arrays[:3], flags, block=384)
    check(gradients(MASKED[name]), arrays, flags)


@pytest.mark.parametrize("level", LEVELS)
def test_long_rows_at_every_level(level):
    """Too long for SBUF, whatever the schedule."""
    (q,), (k, v) = normal(1, (1, 256, 1, 32)), normal(2, (1, 50000, 1, 32))
    attend = by_hand(lambda s: jnp.where(positions(s)[1] <= positions(s)[0] + 40000, s, -1e30))
    check(attend, [q * 4, k, v], [level], tolerance=0.08)


def steep(edges):
    def mask(scores):
        row, column = positions(scores)
        behind = row - 6 * column
        return jnp.where(
            (behind >= 0) & (behind < 3000) if edges == 2 else behind >= 0, scores, -1e30
        )

    return by_hand(mask)


@pytest.mark.parametrize(
    ("attend", "queries", "keys"),
    [
        (MASKED["causal"], (1, 1100, 8, 64), (1, 1100, 1, 64)),
        (steep(1), (1, 8400, 1, 64), (1, 1400, 1, 64)),
        (steep(2), (1, 8400, 1, 64), (1, 1400, 1, 64)),
    ],
)
def test_gradients_over_more_queries_than_sbuf_holds(attend, queries, keys):
    (q, cotangent), (k, v) = normal(2, queries), normal(2, keys)
    check(gradients(attend), [q, k[:, ::-1], v, cotangent])


@functools.cache
def full_size(name):
    """A model with the lengths of a real one but few heads, its inputs and XLA's results."""
    function, queries, keys = {
        "forward": (MASKED["causal"], [(1, 8192, 1, 128)], (1, 8192, 1, 128)),
        "gradient": (gradients(MASKED["causal"]), [(1, 4096, 1, 128)] * 2, (1, 4096, 1, 128)),
        "decoding": (library(), [(4, 1, 4, 128)], (4, 8192, 1, 128)),
    }[name]
    q, *cotangent = normal(len(queries), queries[0])
    arrays = [q * 2, *normal(3, keys)[1:], *(c[:, ::-1] for c in cotangent)]
    model = lowered(function, *(array.shape for array in arrays))
    return model, [bf16(array) for array in arrays], jax.jit(function)(*arrays)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ["forward", "gradient", "decoding"])
def test_full_size_at_every_level(name, level):
    model, inputs, expected = full_size(name)
    assert_close(run(model, *inputs, flags=[level]), expected, 0.04)


def up_to(fill, kept=lambda row, column, length: column < length):
    def attend(q, k, v, lengths):
        def mask(scores):
            return jnp.where(kept(*positions(scores), lengths[:, None, None, None]), scores, fill)

        return by_hand(mask, jnp.float32)(q, k, v)

    return attend


def library_lengths(q, k, v, lengths):
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)


LIMITED = {
    "library": library_lengths,
    "infinite": up_to(-np.inf),
    "negated": up_to(-1e30, lambda row, column, length: ~(length <= column)),
    "offset": up_to(-np.inf, lambda row, column, length: column <= row + length),
}


@pytest.mark.parametrize("name", LIMITED)
@pytest.mark.parametrize("queries", [1, 130])
def test_lengths_from_data(name, queries):
    """At the edges of blocks, and out of range. A row that is left empty is the mean, or NaN."""
    (q,), (k, v) = normal(1, (2, queries, 1, 32)), normal(2, (2, 4096, 1, 32))
    for lengths in [1025, 3], [1024, 0], [-(2**31), 2**31 - 1]:
        check(LIMITED[name], [q * 2, k, v, np.int32(lengths)])


@pytest.mark.parametrize("fill", [-np.inf, -3e4, np.finfo(np.float32).min])
def test_decoding_up_to_one_length_runs_near_the_speed_of_memory(fill):
    shapes = [(8, rows, 1, 128) for rows in (1, 8192, 8192)]
    report = estimate(lowered(up_to(fill), *shapes, np.int32([0])))
    assert report["time_ns"] < 1.7 * 2 * 2 * np.prod(shapes[1]) / DMA_BYTES_PER_NS


@pytest.mark.parametrize("name", LIMITED)
def test_blocks_past_a_length_cost_nothing(name):
    arrays = [np.zeros((1, rows, 1, 128), np.float32) for rows in (512, 8192, 8192)]
    model = lowered(LIMITED[name], *(array.shape for array in arrays), np.int32([0]))
    short, whole = (
        run_with_report(model, *map(bf16, arrays), np.int32([length])).report["time_ns"]
        for length in (1000, 8192)
    )
    assert short < 0.45 * whole
    assert estimate(model)["time_ns"] == pytest.approx(whole)


@pytest.mark.parametrize(("rows", "is_causal"), [(4096, False), (8192, True)])
def test_gradients_stop_at_a_length(rows, is_causal):
    def function(q, k, v, cotangent, lengths):
        attend = library(key_value_seq_lengths=lengths, is_causal=is_causal)
        return with_gradients(attend)(q, k, v, cotangent)

    arrays, lengths = normal(4, (1, rows, 1, 64)), np.int32([1025])
    model = lowered(function, *(array.shape for array in arrays), lengths)
    result = run_with_report(model, *map(bf16, arrays), lengths)
    assert_close(result.outputs, jax.jit(function)(*arrays, lengths), 0.06)
    assert result.report["time_ns"] < 0.7 * estimate(model)["time_ns"]


def test_positions_and_lengths_in_int64():
    def function(x, lengths):
        row, column = positions(x)
        in_band = (3 * row - column + 2**29 < 2**29 + 40) & (column - 2**40 < 0)
        return jnp.where(in_band & (column < lengths[:, None]), x, -1), row - column

    lengths = np.resize(np.int64([0, 7, 2**32, 2**32 + 5, -(2**32) + 9, 2**63 - 1, -(2**63)]), 130)
    (x,) = normal(1, (130, 140))
    with jax.enable_x64():
        model, expected = lowered(function, x, lengths), function(x, lengths)
    for got, want in zip(run(model, x, lengths), expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("block", [None, 256])
def test_float32_keeps_its_accuracy(block):
    function = with_gradients(MASKED["window"])
    check(function, normal(4, (1, 700, 2, 32)), block=block, dtype=jnp.float32, tolerance=1e-5)


def test_float16():
    function = with_gradients(MASKED["additive"])
    check(function, normal(4, (1, 700, 2, 32)), block=256, dtype=jnp.float16, tolerance=0.01)


@pytest.mark.parametrize(
    ("target", "fill", "block"),
    [("trn1", -1e30, 256), ("trn2", -1e30, None), ("trn1", -np.inf, 256)],
)
def test_padding_that_empties_rows(target, fill, block):
    """With a finite fill those rows take the mean of all values, the future's too; else NaN."""

    def attend(q, k, v, is_real):
        return by_hand(lambda s: jnp.where(causal(s) & is_real, s, fill), jnp.float32)(q, k, v)

    def both(q, k, v, cotangent, is_real):
        return with_gradients(lambda *qkv: attend(*qkv, is_real))(q, k, v, cotangent)

    arrays, is_real = normal(4, (1, 700, 2, 32)), np.arange(700) >= 300
    check(attend, [*arrays[:3], is_real], ["--target", target], block)
    if np.isfinite(fill):
        check(both, [*arrays, is_real], ["--target", target], block)


@pytest.mark.parametrize("block", [None, 256])
def test_scores_below_the_fill_let_the_hidden_ones_count(block):
    q, k, v, cotangent = normal(4, (1, 700, 2, 32))
    k[..., 0], q[..., 0] = 1, 0
    q[0, 5, 1, 0] = -(2.0**17)
    check(with_gradients(MASKED["constant"]), [q, k, v, cotangent], block=block)


@pytest.mark.parametrize("block", [None, 256])
def test_a_query_spoils_only_its_own_row(block):
    q, k, v = normal(3, (1, 700, 2, 32))
    q[0, 300, 1, 3] = np.nan
    check(MASKED["causal"], [q, k, v], block=block)


@pytest.mark.parametrize("scale", [1e38, 1e-33])
def test_a_running_maximum_over_extreme_values(scale):
    """The last block's scores are the greatest by far, so the sums before it are too large."""
    q, k, v = normal(3, (1, 700, 2, 32))
    q[..., 0], k[:, 600:, :, 0] = 4, 128
    v = round_bf16((np.abs(v).clip(0, 1) + 1) * scale)
    q[..., 1:] = 0
    check(library(), [q, k / 2, v], block=256)


@pytest.mark.parametrize("change", [None, (0, 0), (129, 3), (7, 139), "diagonal"])
def test_constants_that_are_nearly_positions(change):
    band, steps = np.tri(130, 140, 5) - np.tri(130, 140, -9), np.arange(140, dtype=np.int32) - 4
    if change == "diagonal":
        band += np.eye(130, 140, -30)
    elif change:
        band[change] = 1 - band[change]
        steps[change[1]] += 1
    (x,) = normal(1, band.shape)
    model = lowered(
        lambda x: jnp.where(jnp.greater(steps, 1), x * band, 3), x.shape, dtype=jnp.float32
    )
    np.testing.assert_array_equal(run(model, x)[0], np.where(steps > 1, x * band, 3))
    assert (estimate(model)["hbm_read_bytes"] > x.nbytes) == bool(change)


@pytest.mark.parametrize("name", ["flax", "where", "additive"])
def test_huge_scores_are_recomputed_to_the_same_bits(name):
    """Each row's weights sum to 1, so the gradients of the values sum to the cotangents."""
    q, k, v = normal(3, (1, 700, 2, 32))
    model = lowered(gradients(MASKED[name]), *[q.shape] * 4)
    *_, of_values = run(model, *map(bf16, [q * 128, k * 128, v, np.ones_like(v)]))
    np.testing.assert_allclose(of_values.sum(1), 700, rtol=0.01)


def traffic(report):
    return report["hbm_read_bytes"] + report["hbm_write_bytes"]


def utilisation(report, matmuls, shape):
    """Counting the hidden half too."""
    return matmuls * 2 * np.prod(shape) * shape[1] / report["time_ns"] / PEAK_FLOPS_PER_NS


@pytest.mark.parametrize("name", MASKED)
def test_hidden_blocks_cost_nothing(name):
    shape = (1, 4096, 2, 128)
    report = estimate(lowered(MASKED[name], *[shape] * 3))
    assert traffic(report) < 2 * 4 * 2 * np.prod(shape)
    assert utilisation(report, 2, shape) > 0.36


@pytest.mark.parametrize("name", ["causal", "window", "grouped", "flax", "additive"])
def test_gradients_store_no_scores(name):
    shape = (1, 4096, 2, 128)
    report = estimate(lowered(gradients(MASKED[name]), *[shape] * 4))
    assert traffic(report) < 4 * 7 * 2 * np.prod(shape)
    assert utilisation(report, 5, shape) > 0.22


@pytest.mark.parametrize("heads", [2, 8])
def test_decoding_runs_at_the_speed_of_memory(heads):
    cache = (8, 8192, 2, 128)
    report = estimate(lowered(library(), (8, 1, heads, 128), cache, cache))
    assert report["time_ns"] < 1.4 * 2 * 2 * np.prod(cache) / DMA_BYTES_PER_NS


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_length_does_not_slow_attention(target):
    shape = (1, 40960, 1, 128)
    report = estimate(lowered(MASKED["causal"], *[shape] * 3), ["--target", target])
    assert traffic(report) < 6 * 4 * 2 * np.prod(shape)
    assert utilisation(report, 2, shape) > 0.55


def test_a_window_costs_in_proportion_to_the_length():
    short, long = (
        estimate(lowered(MASKED["window"], *[(1, length, 1, 128)] * 3))["time_ns"]
        for length in (8192, 65536)
    )
    assert long < 9 * short
