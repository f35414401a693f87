"""The tensor-parallel example. $TONGA_JAX_PYTHON names a Python with jax."""

import os
import subprocess

import pytest
from harness import ROOT, estimate

JAX_PYTHON = os.environ.get("TONGA_JAX_PYTHON", "")
CORES = 2, 8, 32

# One process for all sizes, since importing JAX takes longer than the rest.
EXPORT = f"""
import pathlib, runpy, sys, jax
jax.config.update("jax_num_cpu_devices", {max(CORES)})
export = runpy.run_path(sys.argv[1])["export"]
for cores in {CORES}:
    pathlib.Path(f"{{cores}}.mlir").write_text(export(cores))
"""


@pytest.mark.skipif(not JAX_PYTHON, reason="TONGA_JAX_PYTHON is not set")
def test_more_cores_are_faster_but_not_in_proportion(tmp_path):
    example = ROOT / "examples" / "tensor_parallel_llama.py"
    subprocess.run([JAX_PYTHON, "-c", EXPORT, example], cwd=tmp_path, check=True)
    reports = [estimate(tmp_path / f"{cores}.mlir", ["--target", "trn2"]) for cores in CORES]
    for cores, report in zip(CORES, reports, strict=True):
        assert report["cores"] == len(report["per_core"]) == 2 * cores
        assert report["collectives"]["count"] == 2 * report["cores"]
    two, eight, many = (report["time_ns"] for report in reports)
    assert 2 < two / eight < 4
    assert 1.25 < eight / many < 4
