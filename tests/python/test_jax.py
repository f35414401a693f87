"""JAX functions, lowerings and exports, against JAX's own results."""

import dataclasses
import inspect

import numpy as np
import pytest
import tonga
from samples import W, X, random
from tonga.testing import assert_matches

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.filterwarnings("error::tonga.TongaWarning")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    w: object
    bias: object


def predict(layer, x, unused=None, *, scale=1.0):
    return {"y": jax.nn.gelu(x @ layer.w + layer.bias) * scale, "more": (x.argmax(1), None)}


LAYER = Layer(W, jnp.arange(32.0))


def test_pytrees_keywords_and_unused_arguments():
    got = tonga.jit(predict, check_hazards=True)(LAYER, X, np.ones(3), scale=2)
    expected = predict(LAYER, X, scale=2)
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    assert_matches(got, expected)


def test_gradients():
    gradient = jax.grad(lambda layer, x: predict(layer, x)["y"].mean())
    got = tonga.jit(gradient)(LAYER, X)
    assert isinstance(got, Layer)
    assert_matches(got, gradient(LAYER, X))
    with pytest.raises(AssertionError, match=r"output\.bias"):
        assert_matches(got, Layer(got.w, got.bias + 1))


def test_a_function_compiles_once_for_each_signature():
    @tonga.jit(static_argnames="power")
    def raised(x, power):
        return x**power

    assert raised.compile(X, 2) is raised.compile(X + 1, 2)
    others = [raised.compile(X, 3), raised.compile(W, 2), raised.compile(X.astype(np.float16), 2)]
    assert len({raised.compile(X, 2), *others}) == 4
    assert_matches([raised(X, 2), raised(X, power=3)], [X**2, X**3])
    assert_matches(tonga.jit(lambda x, n: x * n, static_argnums=-1)(X, 2), X * 2)


def test_a_method_is_bound():
    class Scaler:
        @tonga.jit(static_argnums=0)
        def scale(self, x):
            return 3 * x

    assert_matches(Scaler().scale(X), 3 * X)


def test_types_narrow_as_in_jax():
    got = tonga.jit(lambda a, b, c: (a + 1, b + 1, c * 2))(
        np.ones(2), np.arange(2), jnp.bfloat16(1.5)
    )
    assert [leaf.dtype.name for leaf in got] == ["float32", "int32", "bfloat16"]
    assert_matches(got, ([2, 2], [1, 2], 3))
    with jax.enable_x64(True):
        assert tonga.jit(lambda a: a + 1)(np.int64(2**40)) == 2**40 + 1


def test_random_keys_go_in_and_out():
    def draw(key):
        key, used = jax.random.split(key)
        return key, jax.random.bits(used, (5,))

    got, expected = tonga.jit(draw)(jax.random.key(7)), draw(jax.random.key(7))
    assert got[0] == expected[0] and np.array_equal(got[1], expected[1])


def test_an_op_that_jax_cannot_lower_is_refused():
    with pytest.raises(tonga.UnsupportedError, match="eig"):
        tonga.jit(jnp.linalg.eig)(random(6, 6))


def test_a_donated_array_is_left_as_it_was():
    x = X.copy()
    got = tonga.jit(lambda x: x.at[3].set(1), donate_argnums=0)(x)
    assert np.array_equal(x, X) and np.array_equal(got, jnp.asarray(X).at[3].set(1))


def test_an_estimate_needs_no_data_and_names_the_source_line():
    line = inspect.currentframe().f_lineno + 1
    square = tonga.jit(lambda x: x @ x)
    report = square.estimate(jax.ShapeDtypeStruct((8192, 8192), jnp.bfloat16))
    assert report.flops == 2 * 8192**3
    assert report.ops[0].source.endswith(f"test_jax.py:{line}")


def test_every_stage_of_jax_compiles_and_sweeps():
    arguments = (LAYER, X, np.ones(3, np.float32))
    traced = jax.jit(predict).trace(*arguments)
    exported = jax.export.export(jax.jit(predict), platforms=["cpu", "tpu"])(*arguments)
    programs = [tonga.compile(model) for model in (traced, traced.lower(), exported)]
    for program in [*programs, tonga.compile(predict, *arguments)]:
        assert_matches(program.run(*arguments), predict(*arguments))
        with pytest.raises(tonga.InputError, match="PyTreeDef"):
            program(X, W)
    rows = tonga.sweep([(predict, *arguments), exported])
    assert [row["time_ns"] for row in rows] == [programs[i].estimate().time_ns for i in (0, 2)]


def test_a_serialized_export_is_read_by_this_interpreter(monkeypatch):
    monkeypatch.setenv("PATH", "")
    artifact = jax.export.export(jax.jit(jnp.matmul))(X, W).serialize()
    assert_matches(tonga.compile(artifact)(X, W), X @ W)


def test_a_checkpoint_trades_matmuls_for_memory():
    def block(x, w):
        return jnp.tanh(jnp.tanh(x @ w) @ w.T)

    def gradient(step):
        def loss(x, w):
            for _ in range(8):
                x = step(x, w)
            return x.sum()

        return jax.value_and_grad(loss, argnums=1)

    plain, again = (tonga.jit(gradient(step)) for step in (block, jax.checkpoint(block)))
    assert_matches(again(X, W / 8), gradient(block)(X, W / 8))
    large = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((8192, 512), (512, 4096))]
    kept, recomputed = plain.estimate(*large), again.estimate(*large)
    assert recomputed.flops - kept.flops == 8 * 2 * (2 * 8192 * 512 * 4096)
    assert recomputed.hbm_peak_bytes < kept.hbm_peak_bytes / 2


def test_expm1_of_an_infinite_angle_is_nan():
    z = np.array([complex(-np.inf, np.inf), complex(-np.inf, 1), complex(0.5, -np.inf)], "c8")
    np.testing.assert_array_equal(tonga.jit(jnp.expm1)(z), [np.nan, -1, np.nan])
