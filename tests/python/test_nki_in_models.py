"""Kernels that JAX functions and PyTorch modules call."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tonga
import tonga.nki.collectives as ncc
import tonga.nki.isa as nisa
import tonga.nki.language as nl
from tonga import nki

X = np.random.default_rng(0).standard_normal((64, 96), np.float32)


@nki.jit
def scale_and_sum(x, by):
    """It fills most of SBUF, and has a dynamic loop."""
    out, total = (nl.ndarray(shape, x.dtype, buffer=nl.shared_hbm) for shape in (x.shape, (64, 1)))
    tile = nl.zeros((64, nl.tile_size.sbuf_fmax - 256), x.dtype)[:, : x.shape[1]]
    nl.fori_loop(0, nisa.register_alloc(by), lambda _: nisa.dma_compute(tile, [tile, x], nl.add))
    nl.store(out, tile)
    nl.store(total, nl.sum(tile, 1))
    return out, total


@nki.jit
def negate(x):
    nl.store(x, nl.negative(nl.load(x)))
    return x


@nki.jit
def add_the_other_half(x):
    """Each core doubles its rows into shared scratch, and adds the other core's to its own."""
    out, scratch = (nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm) for _ in range(2))
    rows = x.shape[0] // nl.num_programs(0)
    own, other = (nl.ds(rows * side, rows) for side in (nl.program_id(0), 1 - nl.program_id(0)))
    tile = nl.load(x[own])
    nl.store(scratch[own], nl.multiply(tile, 2))
    nisa.core_barrier(scratch, (0, 1))
    nisa.sendrecv(tile, swapped := nl.ndarray(tile.shape, x.dtype), *[1 - nl.program_id(0)] * 2, 0)
    nl.store(out[own], nl.add(nl.add(tile, swapped), nl.load(scratch[other])))
    return out


@nki.jit
def write_rows(cache, rows):
    side = nl.program_id(0)
    nisa.dma_copy(cache[side : side + 1], rows[side : side + 1])
    return cache


@nki.jit
def sum_and_add_rank(x, groups):
    out, total = (nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm) for _ in range(2))
    ncc.all_reduce([x], [total], ncc.ReplicaGroup(groups), nl.add)
    nisa.register_store(rank := nl.ndarray((1, 1), nl.int32), ncc.rank_id())
    if nl.program_id(0) == 0:
        nisa.dma_copy(out[1:], total[1:])
        nl.store(out[:1], nl.add(nl.load(total[:1]), nl.copy(rank, dtype=nl.float32)))
    return out


def with_the_other_half(x):
    return x + 3 * np.roll(x, len(x) // 2, 0)


def model(array_module, x):
    early = array_module.tanh(x)
    tripled, total = scale_and_sum(early.T.reshape(64, 96), 3)
    return tripled * early + total


def expected(x):
    tripled = 3 * np.tanh(x).T.reshape(64, 96)
    return tripled * np.tanh(x) + tripled.sum(1, keepdims=True)


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_a_kernel_joins_a_jax_function_s_program(target):
    jnp = pytest.importorskip("jax.numpy")
    function = tonga.jit(
        lambda x: model(jnp, x), target=target, check_hazards=True, verify_each=True
    )
    result, report = function.run(X)
    np.testing.assert_allclose(result, expected(X), atol=1e-3)
    assert {"tanh", "dma_compute"} <= {
        w for op in report.ops for w in ("tanh", "dma_compute") if w in op.name
    }


def test_in_a_loop_a_kernel_leaves_its_argument_alone():
    jax = pytest.importorskip("jax")
    function = tonga.jit(
        lambda x: jax.lax.fori_loop(0, 3, lambda _, y: 2 * y + negate(y) / 2, x), check_hazards=True
    )
    np.testing.assert_allclose(function(X), 1.5**3 * X, rtol=1e-6)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("width", [96, 8192])
def test_a_kernel_on_two_cores_joins_the_program(level, width):
    """At the larger width the ops around it are divided too."""
    jax = pytest.importorskip("jax")
    x = np.resize(X.T, (64, width))

    def layers(x):
        x = add_the_other_half[2](negate(add_the_other_half[2](x + 1)) * 0.25)
        return jax.lax.fori_loop(0, 2, lambda _, y: add_the_other_half[2](y[::-1]) / 4, x)

    options = {"opt_level": level, "check_hazards": True, "verify_each": True}
    result, report = tonga.jit(layers, target="trn2", **options).run(x)
    wanted = with_the_other_half(with_the_other_half(x + 1) * -0.25)
    for _ in range(2):
        wanted = with_the_other_half(wanted[::-1]) / 4
    np.testing.assert_allclose(result, wanted, atol=1e-5)
    assert report.json["cores"] == 2


def test_a_kernel_takes_as_long_in_a_model_as_alone():
    pytest.importorskip("jax")

    @nki.jit
    def by_blocks(x):
        out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
        for block in range(4):
            columns = nl.ds(4096 * block, 4096)
            nl.store(out[:, columns], nl.exp(nl.load(x[:, columns])))
        return out

    x, options = np.zeros((128, 16384), np.float32), {"target": "trn2", "lnc": 1}
    alone, inside = (
        tonga.compile(each, x, **options).estimate(x).time_ns
        for each in (by_blocks, lambda x: by_blocks(x))
    )
    assert inside == pytest.approx(alone, rel=0.02)


def test_a_kernel_on_two_cores_needs_them():
    pytest.importorskip("jax")
    with pytest.raises(tonga.CompileError, match="launched on 2 cores"):
        tonga.jit(lambda x: add_the_other_half[2](x + 1), target="trn2", lnc=1)(X)


@pytest.mark.parametrize("is_donated", [False, True])
def test_a_kernel_updates_a_donated_argument_in_place(is_donated):
    pytest.importorskip("jax")
    options = {"target": "trn2", "check_hazards": True, "donate_argnums": (0,) * is_donated}
    step = tonga.jit(lambda cache, x: write_rows[2](cache, -x[:2]), **options)
    cache = np.tile(X, (16, 1))
    result, report = step.run(cache.copy(), X)
    np.testing.assert_array_equal(result, np.concatenate([-X[:2], cache[2:]]))
    assert (report.json["hbm_write_bytes"] < cache.nbytes) == is_donated


@pytest.mark.parametrize(
    ("target", "cores", "width"),
    [("trn1", 1, 96), ("trn2", 1, 96), ("trn2", 1, 8192), ("trn2", 2, 96)],
)
def test_a_kernel_s_ranks_are_the_devices_of_a_shard_map(target, cores, width):
    jax = pytest.importorskip("jax")
    mesh, groups = jax.sharding.Mesh(jax.devices("cpu")[:4], ("rows",)), [[0, 3], [1, 2]]
    each = jax.shard_map(
        lambda x: jax.lax.psum(sum_and_add_rank[cores](x * 2, groups)[:2] ** 2, "rows") + x[:2],
        mesh=mesh,
        in_specs=jax.P("rows"),
        out_specs=jax.P("rows"),
    )
    x = np.resize(X.T, (4, 16, width))
    sums = 2 * (x + x[::-1])
    sums[:, 0] += np.arange(4)[:, None]
    function = tonga.jit(each, target=target, check_hazards=True, verify_each=True)
    wanted = (sums[:, :2] ** 2).sum(0) + x[:, :2]
    np.testing.assert_allclose(function(x.reshape(64, -1)), wanted.reshape(8, -1), atol=1e-4)


def test_a_kernel_s_groups_need_their_devices():
    pytest.importorskip("jax")
    with pytest.raises(tonga.CompileError, match="span 2 ranks; the model has 1"):
        tonga.jit(lambda x: sum_and_add_rank(x, [[0, 1]]))(X)


def test_a_kernel_s_harmless_read_is_only_a_warning():
    pytest.importorskip("jax")

    @nki.jit
    def padded(x):
        out, tile = (
            nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm),
            nl.ndarray((64, 128), x.dtype),
        )
        nisa.dma_copy(tile[:, :96], x)
        nl.store(out, nl.negative(tile)[:, :96])
        return out

    with pytest.warns(Warning, match="NCC_WHAZ002"):
        np.testing.assert_array_equal(
            tonga.jit(lambda x: padded(2 * x), check_hazards=True)(X), -2 * X
        )


def test_jax_s_own_devices_call_the_simulator():
    jax = pytest.importorskip("jax")
    x = jax.device_put(X, jax.devices("cpu")[0])
    assert isinstance(negate(x), jax.Array)
    np.testing.assert_allclose(jax.jit(lambda x: model(jax.numpy, x))(x), expected(X), atol=1e-3)


def test_on_tonga_s_device_a_kernel_is_an_op_of_each_shard():
    pytest.importorskip("jax")
    script = f"""
import sys; sys.path.insert(0, {os.path.dirname(__file__)!r})
from test_nki_in_models import *
import jax
mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
each = jax.shard_map(lambda x: negate(x + 1), mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
with tonga.profile() as profile:
    np.testing.assert_allclose(jax.jit(each)(X), -X - 1)
assert any("negative" in op.name for op in profile.report.ops)
np.testing.assert_array_equal(negate(jax.numpy.asarray(X)), -X)
np.testing.assert_allclose(add_the_other_half[2](jax.numpy.asarray(X)), with_the_other_half(X), atol=1e-5)
each = jax.shard_map(lambda x: sum_and_add_rank[2](x, [[0, 1]])[:1], mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
np.testing.assert_allclose(jax.jit(each)(X), X[0] + X[32] + np.arange(2)[:, None], atol=1e-5)
"""
    environment = os.environ | {"JAX_PLATFORMS": "tonga", "TONGA_TARGET": "trn2.3xlarge"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_kernel_joins_a_pytorch_module_s_program():
    torch = pytest.importorskip("torch")

    class Block(torch.nn.Module):
        def forward(self, x):
            result = model(torch, x)
            negate(result)
            return result

    x = torch.from_numpy(X)
    np.testing.assert_allclose(Block()(x), -expected(X), atol=1e-3)
    np.testing.assert_allclose(
        tonga.compile(Block(), x, check_hazards=True)(x), -expected(X), atol=1e-3
    )
    with tonga.profile() as profile, torch.no_grad():
        result = torch.compile(Block(), backend="tonga", fullgraph=True)(x)
    np.testing.assert_allclose(result, -expected(X), atol=1e-3)
    assert any("dma_compute" in op.name for op in profile.report.ops)


def test_a_pytorch_module_launches_a_kernel_on_two_cores():
    torch = pytest.importorskip("torch")

    class Block(torch.nn.Module):
        def forward(self, x):
            return add_the_other_half[2](x + 1).relu()

    x, wanted = torch.from_numpy(X), np.maximum(with_the_other_half(X + 1), 0)
    program = tonga.compile(Block(), x, target="trn2", check_hazards=True)
    np.testing.assert_allclose(program(x), wanted, atol=1e-5)
    with torch.no_grad():
        compiled = torch.compile(
            Block(), backend="tonga", options={"target": "trn2"}, fullgraph=True
        )
        np.testing.assert_allclose(compiled(x), wanted, atol=1e-5)


def test_a_kernel_s_ranks_are_pytorch_s():
    torch = pytest.importorskip("torch")

    class Block(torch.nn.Module):
        def forward(self, x):
            return sum_and_add_rank[2](x * (1 + torch.distributed.get_rank()), [[0, 1]])

    x = torch.from_numpy(X)
    program = tonga.compile(tonga.Ranks(Block, 2), x, target="trn2", check_hazards=True)
    for rank, result in enumerate(program(x)):
        np.testing.assert_allclose(result, 3 * X + rank * (np.arange(64) == 0)[:, None], atol=1e-5)


def test_a_model_s_text_cannot_name_a_kernel_that_is_not_there():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = stablehlo.custom_call @TongaKernel.KEY(%x) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32> }"""
    for key, cause in (
        ("7", "of another process"),
        ("print", "not name an NKI"),
        ("7.1", "not name an NKI"),
    ):
        with pytest.raises(tonga.CompileError, match=cause):
            tonga.compile(text.replace("KEY", key))
