"""Linear algebra, narrow types, callbacks and symbolic sizes, through both of JAX's doors."""

import pickle

import numpy as np
import pytest
import tonga
from samples import random

jax = pytest.importorskip("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec
A = random(4, 3)


def on_device(function):
    def call(*arguments):
        with jax.default_device(jax.devices("tonga")[0]):
            results = jax.block_until_ready(jax.jit(function)(*arguments))
        jax.effects_barrier()
        return results

    return call


@pytest.fixture(params=[tonga.jit, on_device], ids=["jit", "device"])
def door(request):
    return request.param


def assert_close(got, expected):
    for one, other in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert one.dtype == other.dtype
        np.testing.assert_allclose(np.float32(one), np.float32(other), 1e-4, 1e-5)


def factorisations(a):
    """Products in which the vectors' signs cancel."""
    square = a.T @ a + jnp.eye(3)
    w, v = jnp.linalg.eigh(square)
    u, s, vh = jnp.linalg.svd(a.T, full_matrices=False)
    factors = jax.lax.linalg.lu(a), jnp.linalg.cholesky(square), jnp.linalg.qr(a)
    return w, v / w @ v.T, s, u @ vh, jnp.linalg.solve(square, a.T), factors


@pytest.fixture(scope="module")
def factors():
    return jax.jit(factorisations)(A)


def test_linear_algebra(door, factors):
    assert_close(door(factorisations)(A), factors)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_linear_algebra_as_exported_for_other_platforms(platform, factors):
    lowered = jax.jit(factorisations).trace(A).lower(lowering_platforms=(platform,))
    assert_close(tonga.compile(lowered)(A), factors)


def test_narrow_types(door):
    def function(x, w):
        pairs = jax.lax.bitcast_convert_type(w[:, :2], jnp.uint8)
        return x @ w.astype(x.dtype), pairs, x.astype(jnp.float4_e2m1fn), w.astype(jnp.uint2)

    w = np.arange(-8, 7).reshape(3, 5).astype(jnp.int4)
    assert_close(door(function)(A, w), jax.jit(function)(A, w))


def test_narrow_integers_move_sort_and_fold():
    def function(w):
        moved = w.T, jnp.concatenate([w, w], 1), w[jnp.array([2, 0])], w.at[1].set(w[0])
        total = jax.lax.reduce(w, np.array(0, w.dtype), jax.lax.add, (1,))
        recast = [jax.lax.bitcast_convert_type(w, to) for to in (jnp.uint4, jnp.int2)]
        return moved, jax.lax.sort(w), w.max(0), total, jax.lax.iota(jnp.uint4, 20), recast

    w = (np.arange(15).reshape(3, 5) * 7).astype(jnp.int4)
    assert_close(tonga.jit(function)(w), jax.jit(function)(w))


def test_a_device_holds_narrow_arrays_packed():
    device = jax.devices("tonga")[5]
    before = device.memory_stats()["bytes_in_use"]
    held = jax.device_put(np.zeros((512, 512), jnp.int2), device)
    assert device.memory_stats()["bytes_in_use"] - before == held.size / 4


def test_narrow_arrays_are_sharded_along_their_rows():
    mesh = jax.sharding.Mesh(np.array(jax.devices("tonga")[:2]), ("x",))
    w = np.arange(24).reshape(4, 6).astype(jnp.int4)
    placed = jax.device_put(w, jax.NamedSharding(mesh, P(None, "x")))
    double = jax.shard_map(
        lambda w: w + w, mesh=mesh, in_specs=P(None, "x"), out_specs=P(None, "x")
    )
    assert_close([jax.jit(double)(placed), tonga.jit(double)(w)], [w + w] * 2)


def test_callbacks_run_in_order_and_give_values(door, capsys):
    seen = []

    def step(total, row):
        jax.debug.print("row {}", row[0] > 0, ordered=True)
        jax.experimental.io_callback(
            lambda row: seen.append(np.array(row)), None, row, ordered=True
        )
        return total + jax.pure_callback(np.sort, row, row), None

    total = door(lambda x: jax.lax.scan(step, jnp.zeros(3), x)[0])(A)
    assert_close(total, np.sort(A).sum(0))
    np.testing.assert_array_equal(seen, A)
    assert capsys.readouterr().out.splitlines() == [f"row {first > 0}" for first in A[:, 0]]


def test_callbacks_without_elements_are_still_made(capsys):
    def function(x):
        jax.debug.print("nothing", ordered=True)
        jax.debug.print("{}", x[:0], ordered=True)
        return jax.pure_callback(lambda x: (x[:0], -x), (x[:0], x), x)

    assert_close(tonga.jit(function, check_hazards=True)(A), [A[:0], -A])
    assert capsys.readouterr().out.split() == ["nothing", "[]"]


def test_a_callbacks_exception_stops_the_run(door):
    def complain(_):
        raise KeyError("not today")

    with pytest.raises((tonga.Error, jax.errors.JaxRuntimeError), match="not today"):
        door(lambda x: jax.pure_callback(complain, x, x))(A)


@pytest.mark.parametrize("is_manual", [False, True])
def test_a_sharded_program_calls_back_once_or_on_each_device(door, is_manual):
    mesh = jax.sharding.Mesh(np.array(jax.devices("tonga")[:2]), ("x",))
    whole, blocks = [], []

    def block(x):
        jax.debug.callback(lambda x: blocks.append(float(x)), x[0, 0])
        return 2 * x

    def function(x):
        if is_manual:
            x = jax.shard_map(block, mesh=mesh, in_specs=P("x"), out_specs=P("x"))(x)
        else:
            x = 2 * jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, P("x")))
        jax.debug.callback(whole.append, x.sum())
        return x

    assert_close([door(function)(A), *whole], [2 * A, 2 * A.sum()])
    assert sorted(blocks) == sorted(A[::2, 0]) * is_manual


def test_a_pickled_program_lacks_its_callbacks():
    program = tonga.compile(lambda x: jax.pure_callback(lambda x: x, x, x), A)
    with pytest.raises(tonga.Error, match="another process"):
        pickle.loads(pickle.dumps(program))(A)


def test_asynchronous_collectives(door):
    mesh = jax.sharding.Mesh(np.array(jax.devices("tonga")[:2]), ("x",))
    start = jax._src.lax.parallel.psum_start
    total = jax.shard_map(lambda x: start(x, "x").done(), mesh=mesh, in_specs=P("x"), out_specs=P())
    assert_close(door(total)(A), A[:2] + A[2:])


def test_symbolic_sizes_are_taken_from_the_example():
    def function(x):
        return jnp.concatenate([x, x]).reshape(2, -1) / x.shape[0]

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2 * b, 3"), "f4")
    exported = jax.export.export(jax.jit(function), platforms=["neuron", "tonga"])(spec)
    assert_close([tonga.compile(exported, A)(A), on_device(exported.call)(A)], [function(A)] * 2)
    with pytest.raises(tonga.Error, match="could not fix this model's symbolic sizes"):
        tonga.compile(exported, A[:3])
    with pytest.raises(tonga.Error, match="--shapes"):
        tonga.compile(exported)
