import os
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, TONGA

BUILD = TONGA.parent


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_the_c_example_builds_through_pkg_config(prefix):
    environment = os.environ | {"PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    flags = call("pkg-config", "--cflags", "--libs", "tonga", env=environment).split()
    if "TONGA_SANITIZE:BOOL=ON" in Path(BUILD, "CMakeCache.txt").read_text():
        flags.append("-fsanitize=address,undefined")
    source = ROOT / "examples" / "c_api" / "matmul.c"
    call("cc", "-std=c99", "-Wall", "-Werror", source, *flags, "-o", "matmul")
    assert call("./matmul").startswith("4 5\n10 11\n\nSimulated time")


def test_the_library_exports_its_api_alone_and_leaves_python_to_its_host(prefix):
    library = next(prefix.rglob("libtonga.so"))
    symbols = call("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert [name for name in symbols if not name.startswith(("tonga_", "_"))] == []
    assert "libpython" not in call("readelf", "--dynamic", library)


def test_the_installed_command_ignores_the_users_python(prefix):
    environment = os.environ | {"PATH": "", "PYTHONHOME": "/absent", "PYTHONPATH": "."}
    Path("numpy.py").write_text("raise SystemExit(7)")
    summary = call(prefix / "bin" / "tonga", "estimate", "model.mlir", env=environment)
    assert "Simulated time" in summary
