import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, TONGA, estimate
from models import SUBTRACT

BUILD = TONGA.parent
IS_SANITIZED = "TONGA_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()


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
    if IS_SANITIZED:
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


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer cannot join a running process")
def test_the_library_works_inside_a_running_python(prefix):
    library = ctypes.CDLL(str(next(prefix.rglob("libtonga.so"))))
    library.tonga_compile.restype = library.tonga_estimate.restype = ctypes.c_void_p
    library.tonga_report_time_ns.restype = ctypes.c_double
    program, report = ctypes.c_void_p(), ctypes.c_void_p()
    assert not library.tonga_compile(b"model.mlir", None, 0, None, ctypes.byref(program))
    assert not library.tonga_estimate(program, None, ctypes.byref(report))
    assert library.tonga_report_time_ns(report) == pytest.approx(estimate(SUBTRACT)["time_ns"])
    assert not [name for name in sys.modules if name.startswith(("neuronxcc", "nki"))]
    library.tonga_report_destroy(report)
    library.tonga_program_destroy(program)
