"""JAX on Tonga's devices, against JAX on the CPU."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tonga
from samples import W, X, random

jax = pytest.importorskip("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec
RAISED = jax.errors.JaxRuntimeError, ValueError  # the latter from a jitted function's later calls
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "TONGA_TARGET"} | {
    "PYTHONPATH": str(Path(tonga.__file__).parents[1]),
    "JAX_PLATFORMS": "tonga",
}


@pytest.fixture
def device():
    with jax.default_device(jax.devices("tonga")[0]):
        yield jax.devices("tonga")[0]


def script(code, **variables):
    command = [sys.executable, "-c", f"import jax, jax.numpy as jnp, numpy as np\n{code}"]
    done = subprocess.run(command, env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*arguments)


def assert_close(got, expected, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), got, expected)


def mesh_of(devices, *shape):
    return jax.sharding.Mesh(np.array(devices).reshape(shape), ("x", "y")[: len(shape)])


def loss(w, x):
    return jnp.mean(jax.nn.gelu(x @ w, approximate=False) ** 2)


def test_installing_leaves_the_default_back_end():
    assert jax.default_backend() == "cpu"
    assert [(d.id, d.device_kind) for d in jax.devices("tonga")] == [
        (id, "trn1.32xlarge") for id in range(32)
    ]


def test_a_bad_target_troubles_only_those_who_ask():
    code = "print(jax.default_backend())\ntry: jax.devices('tonga')\nexcept RuntimeError as e: print(e)"
    words = script(code, JAX_PLATFORMS="", TONGA_TARGET="trn9")
    assert words[0] == "cpu" and any("NCC_ETGT" in word for word in words)


def test_transformations_and_eager_ops_run_on_the_device(device):
    def work(w, x):
        key = jax.random.split(jax.random.key(1))[1]
        steps = jax.lax.scan(lambda total, row: (total + row, total[0]), x[0], x)
        by_row = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(w, x[:3])
        return steps, by_row, jax.random.normal(key, (5,)), jax.lax.top_k(jnp.tan(x[0] / 9), 2)

    with tonga.profile() as p:
        got = work(W, X)
    assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(got))
    assert_close(got, on_cpu(work, W, X), 1e-4)
    assert p.programs["jit_loss"].flops >= 2 * 3 * 96 * 32


def test_a_function_takes_the_time_that_tonga_jit_gives_it(device):
    def function(x):
        return jax.lax.erf(x) + jax.lax.erfc(x)

    with tonga.profile() as p:
        jax.jit(function)(X)
    assert p.report.time_ns == tonga.jit(function).estimate(X).time_ns
    costs = jax.jit(jnp.matmul).lower(X, W).compile().cost_analysis()
    assert costs["flops"] == 2 * 64 * 96 * 32


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint32", "bfloat16", "float8_e5m2", "complex64"]
)
def test_arrays_travel_whole_whatever_their_strides(device, dtype):
    whole = (random(4, 5, 6) * 9).astype(jnp.dtype(dtype))
    for array in (whole, whole.T, whole[::-1, 1:4, ::2], whole[:0], whole[1, 1, 1]):
        moved = jax.device_put(jax.device_put(array, device), jax.devices("tonga")[5])
        assert (moved.device.id, moved.dtype) == (5, array.dtype)
        np.testing.assert_array_equal(moved, array)


def test_donation_reuses_the_buffer_and_memory_is_counted():
    device = jax.devices("tonga")[9]
    x = jax.device_put(X, device)
    assert device.memory_stats()["bytes_in_use"] == X.nbytes
    address, step = x.unsafe_buffer_pointer(), jax.jit(lambda a, b: a + b, donate_argnums=0)
    y = step(x, 1.0)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address
    assert step.lower(y, 1.0).compile().memory_analysis().alias_size_in_bytes == X.nbytes
    with pytest.raises(RAISED, match="deleted"):
        step(x, 1.0)
    z = step(y, y)
    np.testing.assert_array_equal(z, 2 * (X + 1))
    z.delete()
    assert device.memory_stats()["bytes_in_use"] == 0


def test_a_model_too_big_for_the_host_is_timed_and_can_fill_the_device():
    with jax.default_device(jax.devices("tonga")[10]), tonga.profile(values=False) as p:
        first = jnp.ones((1 << 16, 40000))  # 10 GB of the 16
        with pytest.raises(RAISED, match=r"RESOURCE_EXHAUSTED.*NCC_EOOM002"):
            jnp.ones((1 << 16, 40000))
        with pytest.raises(jax.errors.JaxRuntimeError, match="has no values"):
            float(jnp.add(1.0, 2.0))
    assert p.report.hbm_write_bytes >= first.nbytes


def test_a_refusal_names_the_users_line_and_options_reach_the_compiler(device):
    call = jax.ffi.ffi_call("lapack_sgeev_ffi", jax.ShapeDtypeStruct(X.shape, X.dtype))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)UNIMPLEMENTED.*test_pjrt.py"):
        jax.jit(lambda x: call(x))(X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="there is no option 'speed'"):
        jax.jit(jnp.negative, compiler_options={"speed": 9})(X)
    narrow = jax.jit(jnp.matmul, compiler_options={"auto-cast": "matmult", "O": 1})(X, W)
    rounded = [array.astype(jnp.bfloat16).astype(np.float32) for array in (X, W)]
    assert_close(narrow, rounded[0] @ rounded[1])


def test_sharded_programs_run_on_the_devices_of_their_mesh():
    def work(devices):
        mesh = mesh_of(devices, 2, 2)
        x = jax.device_put(X, jax.NamedSharding(mesh, P("x")))
        w = jax.device_put(W, jax.NamedSharding(mesh, P(None, "y")))
        rotate = jax.shard_map(
            lambda block: jax.lax.ppermute(block, "x", [(0, 1), (1, 0)]) + jax.lax.axis_index("x"),
            mesh=mesh,
            in_specs=P("x"),
            out_specs=P("x"),
        )
        return x @ w, jax.jit(jax.grad(loss))(w, x), rotate(x)

    devices = [jax.devices("tonga")[id] for id in (7, 2, 4, 3)]
    with tonga.profile() as p:
        got = work(devices)
    expected = work(jax.devices("cpu")[:4])
    assert_close(got, expected, 1e-4)
    assert [a.sharding.spec for a in got] == [a.sharding.spec for a in expected]
    assert [shard.device for shard in got[0].addressable_shards] == devices
    assert (p.programs["jit_matmul"].cores, p.programs["jit_matmul"].flops) == (4, 2 * X.size * 32)


def test_lu_factorises_each_devices_own_matrices():
    mesh, matrices = (
        mesh_of(jax.devices("tonga")[:2], 2),
        random(2, 5, 5) + 4 * np.eye(5, dtype="f4"),
    )
    invert = jax.shard_map(jnp.linalg.inv, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert_close(jax.jit(invert)(matrices), np.linalg.inv(matrices))


def test_unreduced_arrays_keep_each_devices_part():
    mesh = jax.make_mesh((2,), ("x",), devices=jax.devices("tonga")[:2])
    with jax.set_mesh(mesh):
        x, w = jax.device_put(X, P(None, "x")), jax.device_put(W, P("x"))
        parts = jnp.dot(x, w, out_sharding=P(unreduced={"x"}))
        whole = jax.reshard(parts, P())
    assert_close(parts.addressable_shards[1].data, X[:, 48:] @ W[48:], 1e-4)
    assert_close(whole, X @ W, 1e-4)


def test_tokens_pass_through_a_program(device):
    token, y = jax.jit(lambda token, x: (jax.lax.after_all(token), -x))(jax.lax.create_token(), X)
    token.block_until_ready()
    np.testing.assert_array_equal(y, -X)


def test_threads_compile_and_run_at_once(device):
    def work(size):
        return jnp.cumsum(jax.device_put(np.ones(size, np.int32), device))[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(map(int, pool.map(work, range(1, 9)))) == list(range(1, 9))


def test_the_persistent_cache_spares_compiling_for_the_same_target(tmp_path):
    code = """
import tonga._pjrt as plugin
reads, read = [], plugin.read
plugin.read = lambda *arguments: reads.append(1) or read(*arguments)
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[::-1], "x"), jax.P("x"))
x = jax.device_put(np.arange(8.0), rows)
y = jax.jit(lambda x: x - x.sum(), donate_argnums=0)(x)
print(len(reads), jax.default_backend(), len(jax.devices()), y.sharding == rows, x.is_deleted(), *np.asarray(y))
"""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TONGA_TARGET": "trn1",
    }
    rest = ["tonga", "2", "True", "True", *map(str, np.arange(8.0) - 28)]
    assert script(code, **cache) == ["1", *rest]
    assert script(code, **cache) == ["0", *rest]
    assert script(code, **cache, TONGA_OPTIONS="O=1") == ["1", *rest]


def test_by_default_there_is_one_core_and_float64_can_be_demoted():
    code = "x = jnp.array([1 + 2.0**-30]) * 3\nprint(*jax.devices(), x.dtype, x[0], jax.devices('cpu')[0])"
    words = script(code, JAX_ENABLE_X64="1", TONGA_OPTIONS="demote-f64")
    assert words == ["tonga:0", "float64", "3.0", "cpu:0"]


def test_ctrl_c_stops_a_run():
    code = """
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
endless = jax.jit(lambda x: jax.lax.while_loop(lambda y: y >= x, lambda y: y + x, x)).lower(1.0).compile()
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    try:
        endless(1.0)
    finally:
        threading.Event().wait(0)
except KeyboardInterrupt as error:
    print("stopped", "NCC_EDRV002" in str(error.__context__), jnp.add(1, 2))
"""
    assert script(code, TONGA_OPTIONS=f"trip-limit={10**12}") == ["stopped", "True", "3"]
