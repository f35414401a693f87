"""Holds an ordinary training script on Tonga to the losses that it prints on the CPU.

usage: PYTHONPATH=build/python PYTHON tests/python/compare_losses.py jax|torch SCRIPT

A JAX script prints its platform and how many devices it uses, of at most 8, and then its losses.
A PyTorch script takes the name of a back end for torch.compile, and prints numbers.
"""

import contextlib
import io
import os
import runpy
import subprocess
import sys

import numpy as np
import tonga


def assert_near(words, expected):
    print(*words, flush=True)
    assert words
    np.testing.assert_allclose(np.double(words), np.double(expected), 2e-3, equal_nan=False)


def jax_losses(script, platform, devices, target=""):
    environment = os.environ | {"JAX_PLATFORMS": platform, "TONGA_TARGET": target}
    words = subprocess.check_output([sys.executable, script], env=environment, text=True).split()
    assert words[:2] == [platform, str(devices)]
    return words[2:]


def compare_jax(script):
    expected = jax_losses(script, "cpu", 1)
    for devices, target in ((1, ""), (8, "trn1.32xlarge")):
        assert_near(jax_losses(script, "tonga", devices, target), expected)


def torch_losses(script, backend):
    sys.argv = [script, backend]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(script, run_name="__main__")
    return printed.getvalue().split()


def compare_torch(script):
    with tonga.profile() as profile:
        losses = torch_losses(script, "tonga")
    assert_near(losses, torch_losses(script, "eager"))
    assert {"forward", "backward"} <= profile.programs.keys()


if __name__ == "__main__":
    {"jax": compare_jax, "torch": compare_torch}[sys.argv[1]](sys.argv[2])
