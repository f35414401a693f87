"""Models sharded by annotations, against the same functions whole on XLA:CPU."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import tonga

jax = pytest.importorskip("jax")
partition = pytest.importorskip("tonga._partition").partition
jnp, lax = jax.numpy, jax.lax
Mesh, NamedSharding, P = jax.sharding.Mesh, jax.sharding.NamedSharding, jax.sharding.PartitionSpec

MESH = Mesh(np.array(jax.devices()).reshape(4, 2), ("x", "y"))
RNG = np.random.default_rng(0)


def on(*axes):
    return NamedSharding(MESH, P(*axes))


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def constrain(x, *axes):
    return lax.with_sharding_constraint(x, on(*axes))


def mlp(x, up, down):
    return jax.nn.gelu(x @ up, approximate=False) @ down


def train(x, up, down):
    loss, grads = jax.value_and_grad(lambda *w: (mlp(x, *w) ** 2).mean(), (0, 1))(up, down)
    return up - 0.1 * grads[0], down - 0.1 * grads[1], loss


def attention(x, wq, wo):
    q = jnp.einsum("sd,dhk->hsk", x, wq)
    scores = jnp.where(jnp.tri(len(x), dtype=bool), q @ q.swapaxes(1, 2) / 30, -1e9)
    return jnp.einsum("hsk,hkd->sd", jax.nn.softmax(scores) @ q, wo)


def convolve(x, w):
    y = lax.conv_general_dilated(x, w, (1, 1), "SAME")
    return lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")


def mixed(x):
    summed = jax.shard_map(lambda v: lax.psum(v, "x"), mesh=MESH, in_specs=P("x"), out_specs=P())
    return summed(x * 2) + 1


def partly_manual(x):
    region = jax.shard_map(
        lambda v: lax.psum(v @ v.T, "x"),
        mesh=MESH,
        in_specs=P("x"),
        out_specs=P(),
        axis_names={"x"},
    )
    return region(x)


X, UP, DOWN = normal(16, 24), normal(24, 32), normal(32, 24)
IDS = RNG.integers(0, 16, (8, 5), np.int32)
XY = [on("x", "y")]
CASES = {
    "tensor_parallel": (mlp, [X, UP, DOWN], [on(), on(None, "x"), on("x")]),
    "data_parallel_step": (train, [X, UP, DOWN], [on(("x", "y")), on(), on()]),
    "fsdp_step": (train, [X, UP, DOWN], [on("x"), on("x", "y"), on("y", "x")]),
    "attention": (attention, [X, normal(24, 4, 6), normal(4, 6, 24)], [on("y"), on(None, "x"), on("x")]),
    "reshards": (lambda x: constrain(constrain(x, "y", "x") + 1, None, ("y", "x")).T.reshape(-1), [X], XY),
    "uneven": (lambda x: jnp.cumsum(constrain(x[1:14, :23], "x", "y") + 1, 0).sum(1), [X], XY),
    "extremes": (lambda x: (x.argmax(0), x.max(1), jax.nn.logsumexp(x), (x > 0).any(0)), [X], XY),
    "shifts": (lambda x: (x[::-1], jnp.roll(x, 3, 0), jnp.pad(x, 4), jnp.concatenate([x, -x])), [X], XY),
    "sorts": (lambda x: (jnp.sort(x, 0), *lax.top_k(x, 3), *lax.top_k(-abs(x).ravel(), 5)), [X], XY),
    "gather": (lambda table, ids: table[ids], [X, IDS], [on("x"), on("y")]),
    "scatter": (lambda table, ids: table.at[ids].add(1.5), [X, IDS], [on("x", "y"), on("x")]),
    "update": (lambda x, at: lax.dynamic_update_slice(x, -x[:3], (at, 0)), [X, np.int32(7)], [*XY, on()]),
    "scan": (lambda x, ws: lax.scan(lambda h, w: (jnp.tanh(h @ w / 5), h.sum()), x, ws), [X, normal(3, 24, 24)], [on("x"), on(None, "y")]),
    "branch": (lambda x: lax.cond(x.sum() > 0, lambda: x * x.mean(0), lambda: x - x.mean(0)), [X], XY),
    "random": (lambda x: x * jax.random.uniform(jax.random.key(1), x.shape), [X], XY),
    "halo": (convolve, [normal(2, 3, 16, 8), normal(4, 3, 3, 3)], [on("y", None, "x"), on()]),
    "mixed": (mixed, [X], XY),
    "partly_manual": (partly_manual, [X], XY),
}  # fmt: skip


def assert_close(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5 * np.abs(np.float32(wanted)).max())


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    function, arrays, shardings = CASES[name]
    result = tonga.jit(function, in_shardings=shardings, check_hazards=True).run(*arrays)
    assert result.report.cores == 8
    assert_close(result.outputs, jax.jit(function)(*arrays))


def test_an_arrays_own_sharding_chooses_the_program():
    function = tonga.jit(mlp)
    assert function.run(X, UP, DOWN).report.cores == 1
    result = function.run(jax.device_put(X, on("x")), UP, DOWN)
    assert result.report.cores == 8
    assert_close(result.outputs, mlp(X, UP, DOWN))


def test_shardings_that_propagation_chose():
    lowered = jax.jit(lambda a, b: (a + b, a.sum()), in_shardings=(on("x"), None)).lower(X, X)
    divided = partition(lowered.as_text())
    tiles = [each.tile_assignment_dimensions for each in (*divided.inputs, *divided.outputs)]
    assert tiles == [[4, 1, 2], [4, 1, 2], [4, 1, 2], []]


def test_functions_and_donations_survive():
    jitted = jax.jit(lambda x: lax.erfc(x), in_shardings=on("x"), donate_argnums=0)
    text = partition(jitted.lower(X).as_text()).text
    assert re.search(r"chlo\.erfc .*tensor<4x24xf32>", text)
    assert re.search("buffer_donor|aliasing_output", text)


def test_top_k_keeps_to_each_devices_rows():
    text = partition(
        jax.jit(lambda x: lax.top_k(x, 3), in_shardings=on("x")).lower(X).as_text()
    ).text
    assert re.search(r"chlo\.top_k.*tensor<4x24xf32>", text) and "all_gather" not in text


def manual_layer(x, up, down):
    return lax.psum(mlp(x, up, down), ("x", "y"))


def manual_sequence_layer(x, up, down):
    whole = lax.all_gather(x, ("x", "y"), tiled=True)
    return lax.psum_scatter(mlp(whole, up, down), ("x", "y"), tiled=True)


def manual_step(x, up, down):
    def loss(*blocks):
        weights = [lax.all_gather(block, ("x", "y"), tiled=True) for block in blocks]
        return lax.pmean((mlp(x, *weights) ** 2).mean(), ("x", "y"))

    value, grads = jax.value_and_grad(loss, (0, 1))(up, down)
    return up - 0.1 * grads[0], down - 0.1 * grads[1], value


ROWS, COLUMNS = P(("x", "y")), P(None, ("x", "y"))
TWINS = {
    "tensor_parallel": (mlp, manual_layer, 2048, (P(), COLUMNS, ROWS), P()),
    "sequence_parallel": (mlp, manual_sequence_layer, 2048, (ROWS, COLUMNS, ROWS), ROWS),
    "fsdp": (train, manual_step, 16384, (ROWS, ROWS, ROWS), (ROWS, ROWS, P())),
}


@pytest.mark.parametrize("name", TWINS)
def test_as_fast_as_its_shard_map_twin(name):
    automatic, manual, tokens, ins, outs = TWINS[name]
    shapes = [(tokens, 1024), (1024, 4096), (4096, 1024)]
    arrays = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]
    named = jax.tree.map(lambda spec: NamedSharding(MESH, spec), (ins, outs))
    annotated = tonga.jit(automatic, in_shardings=named[0], out_shardings=named[1])
    twin = tonga.jit(jax.shard_map(manual, mesh=MESH, in_specs=ins, out_specs=outs))
    times = [each.estimate(*arrays).time_ns for each in (annotated, twin)]
    assert times[0] < 1.15 * times[1]


def test_the_command_line_partitions_through_jax_python(tmp_path):
    function, arrays, shardings = CASES["fsdp_step"]
    (tmp_path / "model.mlir").write_text(
        jax.jit(function, in_shardings=shardings).lower(*arrays).as_text()
    )
    np.savez(tmp_path / "in.npz", *arrays)
    words = "run model.mlir --inputs in.npz -o out.npz --json run.json --jax-python"
    command = [sys.executable, "-m", "tonga", *words.split(), sys.executable]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "run.json").read_text())["cores"] == 8
    assert_close(list(np.load(tmp_path / "out.npz").values()), function(*arrays))


def test_the_older_annotations():
    tensor, tiles = "tensor<6x4xf32>", '{mhlo.sharding = "{devices=[2,1]<=[2]}"}'
    text = f"""func.func @main(%x: {tensor} {tiles}) -> {tensor} {{
      %y = stablehlo.negate %x : {tensor}
      return %y : {tensor}
    }}"""
    x = normal(6, 4)
    result = tonga.compile(text).run(x)
    assert result.report.hbm_read_bytes == x.nbytes and result.report.cores == 2
    np.testing.assert_array_equal(result.outputs[0], -x)
    with pytest.raises(tonga.CompileError, match=r"NCC_ESHD001.*does not divide input 0"):
        tonga.compile(text.replace("[2,1]<=[2]", "[4,1]<=[4]"))


def test_hlo_text_after_partitioning_takes_arrays_by_core():
    dump = jax.jit(lambda x: -x, in_shardings=on("x")).lower(X).compile().as_text()
    blocks = normal(8, 4, 24)
    np.testing.assert_array_equal(tonga.compile(dump)(blocks)[0], -blocks)
