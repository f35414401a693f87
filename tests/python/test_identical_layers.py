"""Stacks of layers whose instructions are compiled once, against XLA:CPU and numpy."""

import json
import re

import numpy as np
import pytest
import tonga
import tonga.nki.language as nl
from tonga import nki

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

LAYERS, TOKENS, WIDTH = 6, 192, 160
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def with_free_transfers(base):
    """A machine on which even small layers lose nothing by being compiled apart."""
    rates = {"dma_latency_ns": 0, "dma_signal_ns": 0, "dma_engine_bytes_per_ns": 1e5}
    return json.dumps({"base": base, **rates})


def norm(x):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def attention(x, weights):
    turns = jnp.sin(jnp.arange(TOKENS, dtype=jnp.float32))[:, None] * jnp.ones(WIDTH)
    for w in weights:
        q = norm(x) @ w * turns
        scores = jnp.where(jnp.tri(TOKENS, dtype=bool), q @ q.T / WIDTH, -1e9)
        x = x + jax.nn.softmax(scores) @ x @ w.T
    return x


def training(x, weights):
    def loss(weights):
        y = x
        for w in weights:
            y = y + jnp.tanh(norm(y) @ w)
        return (y * y).sum() / 100

    return jax.grad(loss)(weights)


def caches(x, weights):
    """Each layer writes a row, at a place that only data gives, into a cache of its own."""
    place, written = jnp.argmax(x[0]), []
    for w in weights:
        written.append(lax.dynamic_update_slice(w, x[:1], (place, 0)))
        x = norm(x @ written[-1])
    return x, written


def one_buffer(x, weights):
    """Every layer updates the same tensor in place."""
    rows = jnp.argsort(x[:, 0])[:8]
    for w in weights:
        x = x.at[rows].set(jnp.tanh(x[-8:] @ w))
    return x


def control_flow(x, weights):
    for w in weights:
        x = lax.fori_loop(0, 3, lambda i, y: jnp.tanh(y + i), x @ w)
        x = lax.cond(x[0, 0] > 0.9, jnp.negative, jnp.abs, x @ w.T)
        x = lax.while_loop(lambda y: y.max() > 0.1, lambda y: y / 2, norm(x @ w)) * 10
    return x


def skips(x, weights):
    """The second half reads the first's results, last to first."""
    kept = []
    for w in weights:
        kept.append(x := jnp.tanh(x @ w))
    for w in weights:
        x = norm(x @ w.T + kept.pop())
    return x


def run_shared(function, arguments, base, capfd):
    """Insists that some tiles are copies, which keep their originals' names."""
    options = {"check_hazards": True, "verify_each": True, "dump_after": "select_instructions"}
    result = tonga.jit(function, target=with_free_transfers(base), **options)(*arguments)
    names = re.findall(r'name="(t\d+)".*memory="SBUF"', capfd.readouterr().err)
    assert len(set(names)) < len(names)
    return result


def stack_arguments():
    return normal(TOKENS, WIDTH), [normal(WIDTH, WIDTH) / WIDTH**0.5 for _ in range(LAYERS)]


def assert_all_close(results, expected):
    for ours, theirs in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.nanmax(np.abs(theirs)))


@pytest.mark.parametrize("base", ["trn1", "trn2"])
@pytest.mark.parametrize("stack", [attention, training, caches, one_buffer, control_flow, skips])
def test_each_layer_computes_on_its_own_tensors(stack, base, capfd):
    arguments = stack_arguments()
    assert_all_close(run_shared(stack, arguments, base, capfd), jax.jit(stack)(*arguments))


NEAR_MISSES = {
    "offset": lambda x, w, is_odd: x @ w + w[int(is_odd)],
    "stride": lambda x, w, is_odd: x @ (w.T if is_odd else w),
    "constant": lambda x, w, is_odd: x @ w * (0.5 if is_odd else 0.75),
    "op": lambda x, w, is_odd: (jnp.minimum if is_odd else jnp.maximum)(x @ w, x),
    "operands": lambda x, w, is_odd: x - x @ w if is_odd else x @ w - x,
    "index": lambda x, w, is_odd: jnp.tril(x @ w, 40 if is_odd else 50),
    "trips": lambda x, w, is_odd: lax.fori_loop(0, 5 + is_odd, lambda _, y: y * 0.8 + x, x @ w),
}


@pytest.mark.parametrize("difference", NEAR_MISSES)
def test_a_layer_that_differs_in_one_way_is_not_taken_for_the_others(difference, capfd):
    def stack(x, weights):
        for layer, w in enumerate(2 * weights):
            x = jnp.tanh(NEAR_MISSES[difference](x, w, layer == 8))
        return x

    arguments = stack_arguments()
    assert_all_close(run_shared(stack, arguments, "trn1", capfd), stack(*arguments))


def test_a_nan_stays_in_its_row_through_every_layer(capfd):
    x, weights = stack_arguments()
    x[5, 7] = np.nan
    result = run_shared(skips, (x, weights), "trn1", capfd)
    assert np.isnan(result).any(1).nonzero()[0].tolist() == [5]
    assert_all_close(result, skips(x, weights))


@nki.jit
def negate(x):
    nl.store(x, nl.negative(nl.load(x)))
    return x


@pytest.mark.parametrize("base", ["trn1", "trn2"])
def test_layers_may_call_kernels(base, capfd):
    traced_once = jax.jit(negate)

    def stack(x, weights, negative=traced_once):
        for w in weights:
            x = x + negative(jnp.tanh(x @ w))
        return x

    x, weights = stack_arguments()
    result = run_shared(stack, (x[:128], weights), base, capfd)
    assert_all_close(result, stack(x[:128], weights, jnp.negative))


@pytest.mark.parametrize("base", ["trn1", "trn2"])
def test_layers_may_hold_collectives(base, capfd):
    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()[:2]), "x"), jax.sharding.PartitionSpec

    def stack(x, weights, total=lambda y: lax.psum(y, "x")):
        for w in weights:
            x = norm(x + total(jnp.tanh(x @ w) @ w.T))
        return x

    sharded = jax.shard_map(stack, mesh=mesh, in_specs=(spec(), spec(None, "x")), out_specs=spec())
    arguments = stack_arguments()
    assert_all_close(run_shared(sharded, arguments, base, capfd), stack(*arguments, lambda y: y))
