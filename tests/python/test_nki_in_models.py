"""Kernels that JAX functions and PyTorch modules call."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tonga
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
"""
    environment = os.environ | {"JAX_PLATFORMS": "tonga", "TONGA_TARGET": "trn1"}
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


def test_a_model_s_text_cannot_name_a_kernel_that_is_not_there():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = stablehlo.custom_call @TongaKernel.KEY(%x) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32> }"""
    for key, cause in ("7", "of another process"), ("print", "does not name an NKI kernel"):
        with pytest.raises(tonga.CompileError, match=cause):
            tonga.compile(text.replace("KEY", key))
