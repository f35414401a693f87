"""Compares Tonga's values with XLA:CPU's on full-size models, with the hazard checker on.

usage: agreement.py MODEL.mlir... [-- TONGA_FLAG...]    Needs JAX. Exits with 1 if one disagrees.
"""

import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from peers import compile_with_xla, numpy_type, parsed

TONGA = Path(__file__).resolve().parents[2] / "build" / "tonga"
TOLERANCE = {2: 0.03, 4: 5e-5}  # of the largest expected value, by the bytes of the narrowest input


def lifelike_input(generator, tensor_type):
    """Vectors are gains or variances. The rest are centred and scaled as weights are."""
    shape, dtype = tensor_type.shape, numpy_type(tensor_type)
    if dtype in (np.bool_, np.int32):
        return np.asarray(generator.integers(0, 8, shape)).astype(dtype)
    if len(shape) <= 1:
        return np.asarray(0.25 + 0.5 * generator.random(shape)).astype(dtype)
    is_activation = len(shape) > 2 and shape[0] in (1, 2, 4, 8) and shape[1] > 7
    fan_in = (
        1
        if is_activation
        else max(
            shape[0], math.prod(shape[:-1]) // shape[-1], math.prod(shape[:3]) * (len(shape) == 4)
        )
    )
    return (generator.standard_normal(shape, np.float32) / math.sqrt(fan_in)).astype(dtype)


def compare(model, flags):
    """Prints the model's row of the table, and returns whether it agrees."""
    text, generator = model.read_text(), np.random.default_rng(0)
    with parsed(text) as (_, types):
        inputs = [lifelike_input(generator, tensor_type) for tensor_type in types]
    expected = [x.astype(np.float32) for x in compile_with_xla(text)[1](inputs)]
    with tempfile.TemporaryDirectory() as scratch:
        given, taken = Path(scratch) / "inputs.npz", Path(scratch) / "outputs.npz"
        np.savez(given, *inputs)
        command = [TONGA, "run", model, "--inputs", given, "-o", taken, "--check-hazards", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with np.load(taken) as outputs:
            pairs = [(outputs[f"output{i}"] - want, want) for i, want in enumerate(expected)]
    largest = np.max([np.abs(error).max() / np.abs(want).max() for error, want in pairs])
    typical = np.max([np.linalg.norm(error) / np.linalg.norm(want) for error, want in pairs])
    name = model.parent.name if model.stem == "model" else model.stem
    print(f"| {name} | {largest:.2%} | {typical:.2%} |", flush=True)
    return largest <= TOLERANCE[min(x.itemsize for x in inputs if x.dtype.kind not in "bi")]


def main():
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    print("| Model | Largest error / largest value | RMS error / RMS value |\n|---|---|---|")
    agreed = [compare(Path(model), sys.argv[cut + 1 :]) for model in sys.argv[1:cut]]
    return 0 if agreed and all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
