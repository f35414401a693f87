"""The wheel, as scripts/test-wheel has installed it in a Python of its own."""

import importlib.metadata
import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PREFIX = Path(sys.prefix).resolve()
PACKAGE = Path(sysconfig.get_path("platlib"), "tonga")
# What manylinux lets any wheel take from the system. numpy and the frameworks take its libstdc++.
SYSTEM = re.compile(r"/(ld-linux[\w-]*|lib(c|m|dl|rt|util|pthread|resolv|z|gcc_s|stdc\+\+))\.so")

START = "import numpy as np, tonga\nx = np.arange(6, dtype=np.float32).reshape(2, 3)\n"
PRINT_LIBRARIES = (
    "\nprint(*(line.split()[-1] for line in open('/proc/self/maps') if '.so' in line))"
)
# Each leaves x @ x.T in y.
SCRIPTS = {
    "jax_function": "y = tonga.jit(lambda x: x @ x.T)(x)",
    "jax_device": """
import jax
with tonga.profile() as p:
    y = jax.jit(lambda x: x @ x.T)(jax.device_put(x, jax.devices("tonga")[0]))
assert p.report.time_ns > 0 and y.device.platform == "tonga"
""",
    "torch_module": """
import torch
layer = torch.nn.Linear(3, 2, bias=False).requires_grad_(False)
layer.weight.copy_(torch.from_numpy(x))
y = tonga.compile(layer, torch.from_numpy(x))(torch.from_numpy(x))
""",
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def run_script(script):
    """Insist that it loads Tonga, and nothing from outside this Python that a system may lack."""
    loaded = set(call(sys.executable, "-I", "-c", script + PRINT_LIBRARIES).split())
    outside = [path for path in loaded if not Path(path).is_relative_to(PREFIX)]
    assert [path for path in outside if not SYSTEM.search(path) and "/gconv/" not in path] == []
    assert str(PACKAGE.resolve() / "libtonga.so") in loaded


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_framework_runs(name):
    run_script(f"{START}{SCRIPTS[name]}\nassert np.asarray(y).tolist() == [[5, 14], [14, 50]]")


@pytest.mark.parametrize("imports", ["tonga, torch, jax", "jax, torch, tonga"])
def test_the_frameworks_own_compilers_work_beside_it_even_with_global_symbols(imports):
    run_script(f"""
import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import {imports}
{START}
assert np.allclose(tonga.jit(jax.numpy.sin)(x), torch.sin(torch.from_numpy(x)), atol=1e-6)
assert np.allclose(jax.jit(jax.numpy.sin)(x), np.sin(x), atol=1e-6)
""")


def test_a_kernel_runs():
    run_script(f"""
import ml_dtypes, numpy as np, tonga
from scipy.special import ndtr
x, w = np.eye(128, dtype=ml_dtypes.bfloat16), np.ones((128, 512), ml_dtypes.bfloat16)
bias = np.linspace(-3, 3, 512, dtype=np.float32)[None]
(y,) = tonga.compile({str(EXAMPLES / "nki_linear_gelu.py")!r}, x, w, bias)(x, w, bias)
assert np.allclose(y.astype(np.float32), (bias + 1) * ndtr(bias + 1), rtol=2**-8, atol=1e-6)
""")


def test_the_command_runs_and_writes_a_report():
    folder = EXAMPLES / "transformer"
    files = ["--inputs", folder / "inputs.npz", "-o", "out.npz", "--report", "page.html"]
    call(PREFIX / "bin" / "tonga", "run", folder / "model.mlir", *files, env={})
    (got,), (want,) = np.load("out.npz").values(), np.load(folder / "expected.npz").values()
    np.testing.assert_allclose(got, want, atol=1e-4)
    page = Path("page.html").read_text()
    assert json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page)[1])["time_ns"] > 0
    assert "class Plot" in page


def test_a_c_program_links_the_library():
    python = call(PREFIX / "bin" / "python3-config", "--embed", "--ldflags").split()
    tonga = [f"-I{PACKAGE}", f"-L{PACKAGE}", f"-Wl,-rpath,{PACKAGE}:{PREFIX / 'lib'}", "-ltonga"]
    call("cc", EXAMPLES / "c_api" / "matmul.c", *tonga, *python, "-o", "matmul")
    assert call("./matmul").startswith("4 5\n10 11\n\nSimulated time")


def test_the_library_neither_offers_nor_seeks_any_cxx_symbol():
    def symbols(kind):
        return call("nm", "--dynamic", "--just-symbols", kind, PACKAGE / "libtonga.so").split()

    offered = [name for name in symbols("--defined-only") if not name.startswith("tonga_")]
    assert offered == ["GetPjrtApi"]
    sought = symbols("--undefined-only")
    assert [name for name in sought if name.startswith(("_Z", "mlir", "LLVM"))] == []
    assert "libstdc++" not in call("ldd", PACKAGE / "libtonga.so")


def test_it_has_its_tag_its_types_and_the_licences_of_what_it_holds():
    distribution = importlib.metadata.distribution("tonga")
    assert "Tag: py3-none-manylinux_2_28_" in distribution.read_text("WHEEL")
    assert (PACKAGE / "py.typed").exists()
    folders = [path.parent for path in distribution.files if path.parent.parent.name == "licenses"]
    licensed = {folder.name.rpartition("-")[0] for folder in folders}
    assert licensed >= {"mlir", "llvmdev", "libstdcxx", "jansson", "libffi", "libzip", "sleef"}
