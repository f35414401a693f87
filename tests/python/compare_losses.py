"""Holds an ordinary JAX training script on Tonga's devices to the losses that it prints on the CPU.

usage: PYTHONPATH=build/python PYTHON tests/python/compare_losses.py SCRIPT

The script prints its platform and how many devices it uses, of at most 8, and then its losses.
"""

import os
import subprocess
import sys

import numpy as np


def losses(platform, devices, target=""):
    environment = os.environ | {"JAX_PLATFORMS": platform, "TONGA_TARGET": target}
    words = subprocess.check_output(
        [sys.executable, sys.argv[1]], env=environment, text=True
    ).split()
    print(*words, flush=True)
    assert words[:2] == [platform, str(devices)] and words[2:]
    return np.array(words[2:], float)


if __name__ == "__main__":
    expected = losses("cpu", 1)
    for devices, target in ((1, ""), (8, "trn1.32xlarge")):
        np.testing.assert_allclose(
            losses("tonga", devices, target), expected, 2e-3, equal_nan=False
        )
