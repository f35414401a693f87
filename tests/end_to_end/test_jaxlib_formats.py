"""Formats that go through jaxlib. $TONGA_JAX_PYTHON names a Python with jax and flatbuffers."""

import os
import subprocess
import sys

import numpy as np
import pytest
from harness import refusal, run

JAX_PYTHON = os.environ.get("TONGA_JAX_PYTHON", "")
X = np.arange(6, dtype=np.float32).reshape(2, 3)

SAVE_MODELS = """
import json, pathlib, jax, numpy as np
def save(name, data):
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_bytes(data)
x, w = np.zeros((2, 3), "f4"), np.float32([1, 2, 3])
f = jax.jit(lambda x: x * w + 1)
exported, hlo = jax.export.export(f)(x), f.lower(x).compiler_ir("hlo")
save("model.export", exported.serialize())
save("model.mlirbc", exported.mlir_module_serialized)
save("model.pb", hlo.as_serialized_hlo_module_proto())
save("model.hlo", hlo.as_hlo_text().encode())
with_weight = jax.export.export(jax.jit(lambda w, x: x * w + 1))(w, x)
save("folder/functions/forward.bytecode", with_weight.mlir_module_serialized)
locations = [{"type_": "parameter", "name": "w"}, {"type_": "input_arg", "position": 0}]
save("folder/functions/forward.meta", json.dumps({"input_locations": locations}).encode())
save("folder/data/w", b"")
with open("folder/data/w", "wb") as file:
    np.save(file, w)
def by_platform(x):
    return jax.lax.platform_dependent(x, cpu=lambda x: x + 1, tpu=lambda x: x + 2, default=lambda x: x + 3)
def solve(x):
    return jax.scipy.linalg.solve_triangular(2 * jax.numpy.eye(2, dtype="f4"), x)
for platforms in "cpu neuron", "neuron cpu", "cpu tpu cuda", "tpu neuron", "cuda cpu":
    for function in by_platform, solve:
        with jax.enable_x64("tpu" in platforms):
            several = jax.export.export(jax.jit(function), platforms=platforms.split())(x)
        save(f"{platforms}/{function.__name__}.export", several.serialize())
        save(f"{platforms}/{function.__name__}.mlir", several.mlir_module().encode())
def update(x):
    layouts = {"input_layouts": [(1, 0)], "output_layouts": (1, 0)}
    return jax.ffi.ffi_call("update", x, input_output_aliases={0: 0}, **layouts)(x, at=np.int32(1))
save("ffi.mlir", jax.jit(update).lower(x).as_text().encode())
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    if not JAX_PYTHON:
        pytest.skip("TONGA_JAX_PYTHON is not set")
    folder = tmp_path_factory.mktemp("models")
    subprocess.run([JAX_PYTHON, "-c", SAVE_MODELS], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    "name", ["model.export", "model.mlirbc", "model.pb", "model.hlo", "folder"]
)
def test_format(models, name):
    (actual,) = run(models / name, X, flags=["--jax-python", JAX_PYTHON])
    np.testing.assert_array_equal(actual, X * [1, 2, 3] + 1)


@pytest.mark.parametrize(
    ("platforms", "added"),
    [("cpu neuron", 3), ("neuron cpu", 3), ("tpu neuron", 3), ("cpu tpu cuda", 2)],
)
def test_an_export_runs_as_neuron_or_else_as_tpu(models, platforms, added):
    (actual,) = run(
        models / platforms / "by_platform.export", X, flags=["--jax-python", JAX_PYTHON]
    )
    np.testing.assert_array_equal(actual, X + added)


@pytest.mark.parametrize("platforms", ["cpu neuron", "neuron cpu", "cpu tpu cuda", "cuda cpu"])
def test_an_exports_text_runs_as_a_portable_platform_unless_they_differ(models, platforms):
    np.testing.assert_allclose(run(models / platforms / "solve.mlir", X)[0], X / 2, rtol=1e-6)
    assert "NCC_EUOC005" in refusal(models / platforms / "by_platform.mlir", X)


def test_an_ffi_call_has_its_aliases_and_layouts(models, tmp_path):
    (tmp_path / "ops.c").write_text("void update(float *x, float *y, int at) { y[at] = -1; }")
    subprocess.run(["cc", "-shared", "-fPIC", "ops.c", "-o", "ops.so"], cwd=tmp_path, check=True)
    (actual,) = run(models / "ffi.mlir", X, flags=["--custom-op", tmp_path / "ops.so"])
    assert actual.tolist() == [[0, 1, 2], [-1, 4, 5]]


def test_a_python_without_jax_says_what_to_install(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (tmp_path / "model.hlo").write_text("HloModule m")
    flags = ["--jax-python", tmp_path / "bare" / "bin" / "python"]
    assert "pip install jax" in refusal(tmp_path / "model.hlo", flags=flags)


NEURON_DUMP = """HloModule Layer
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}
ENTRY Layer {
  given = f32[2,3] parameter(0)
  x = f32[2,3] custom-call(given), custom_call_target="AwsNeuronTransferWithStaticRing",
    api_version=API_VERSION_UNSPECIFIED
  zero = f32[] constant(0)
  start = token[] after-all()
  g = (f32[4,3], f32[]) all-gather(x, zero), replica_groups={{0,1}}, dimensions={0}
  chain = f32[] get-tuple-element(g), index=1
  s = (f32[1,3], f32[]) reduce-scatter(x, chain), replica_groups={{0,1}}, dimensions={0}, to_apply=add
  r = (f32[2,3], token[]) all-reduce(x, start), replica_groups={{0,1}}, to_apply=add
  minus = f32[2,3] negate(x)
  t = (f32[2,3], f32[2,3]) all-to-all(x, minus), replica_groups={{0,1}}
  gathered = f32[4,3] get-tuple-element(g), index=0
  scattered = f32[1,3] get-tuple-element(s), index=0
  reduced = f32[2,3] get-tuple-element(r), index=0
  traded = f32[2,3] get-tuple-element(t), index=1
  ROOT all = (f32[4,3], f32[1,3], f32[2,3], f32[2,3]) tuple(gathered, scattered, reduced, traded)
}
"""


def test_torch_neuronx_hlo_with_tokens_and_a_tuple_all_to_all():
    if not JAX_PYTHON:
        pytest.skip("TONGA_JAX_PYTHON is not set")
    x = np.stack([X, 10 * X + 1])
    gathered, scattered, reduced, traded = run(NEURON_DUMP, x, flags=["--jax-python", JAX_PYTHON])
    np.testing.assert_array_equal(gathered, [x.reshape(4, 3)] * 2)
    np.testing.assert_array_equal(scattered, x.sum(0)[:, None])
    np.testing.assert_array_equal(reduced, [x.sum(0)] * 2)
    np.testing.assert_array_equal(traded, [x[1], -x[1]])
