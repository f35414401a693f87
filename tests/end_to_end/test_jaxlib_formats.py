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


def test_a_python_without_jax_says_what_to_install(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (tmp_path / "model.hlo").write_text("HloModule m")
    flags = ["--jax-python", tmp_path / "bare" / "bin" / "python"]
    assert "pip install jax" in refusal(tmp_path / "model.hlo", flags=flags)
