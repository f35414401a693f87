"""Runs models through the tonga binary, which $TONGA names, with every check turned on.

A model is a path, or the text of StableHLO, Penguin Python or BIR JSON.
"""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
TONGA = Path(os.environ.get("TONGA", ROOT / "build" / "tonga")).resolve()

Model = str | Path
Flags = Sequence[str | Path]

MLIR_TYPES = {"b1": "i1", "V2": "bf16", "c8": "complex<f32>", "c16": "complex<f64>"}


@dataclass
class Result:
    outputs: list[np.ndarray]  # bf16 and fp8 come back as float32
    report: dict[str, Any]
    stdout: str
    stderr: str


def tonga(*arguments: str | Path, status: int = 0, **options: Any) -> subprocess.CompletedProcess:
    """Run the binary and insist on its exit status."""
    options = {"capture_output": True, "text": True, "timeout": 300} | options
    done = subprocess.run([TONGA, *arguments], check=False, **options)
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def save_model(folder: Path, model: Model) -> Path:
    if isinstance(model, Path):
        return model
    is_python = re.search(r"^(import|from) ", model, re.MULTILINE)
    suffix = "py" if is_python else "json" if model.startswith("{") else "mlir"
    path = folder / f"model.{suffix}"
    path.write_text(model)
    return path


def run_arguments(folder: Path, model: Model, inputs: Sequence[np.ndarray]) -> list[str | Path]:
    np.savez(folder / "inputs.npz", *inputs)
    files = ["--inputs", folder / "inputs.npz", "-o", folder / "outputs.npz"]
    return ["run", save_model(folder, model), *files, "--check-hazards", "--verify-each"]


def run_with_report(model: Model, *inputs: np.ndarray, flags: Flags = ()) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        done = tonga(*run_arguments(folder, model, inputs), "--json", folder / "run.json", *flags)
        with np.load(folder / "outputs.npz") as saved:
            outputs = [saved[f"output{i}"] for i in range(len(saved.files))]
        report = json.loads((folder / "run.json").read_text())
        return Result(outputs, report, done.stdout, done.stderr)


def run(model: Model, *inputs: np.ndarray, flags: Flags = ()) -> list[np.ndarray]:
    """Return the model's outputs."""
    return run_with_report(model, *inputs, flags=flags).outputs


def estimate(model: Model, flags: Flags = ()) -> dict[str, Any]:
    """Return what --json holds."""
    with tempfile.TemporaryDirectory() as scratch:
        path = save_model(Path(scratch), model)
        return json.loads(tonga("estimate", path, "--verify-each", "--json", "-", *flags).stdout)


def emit(model: Model, stage: str, flags: Flags = ()) -> str:
    """Return the text that `compile --emit STAGE` writes."""
    with tempfile.TemporaryDirectory() as scratch:
        path, out = save_model(Path(scratch), model), Path(scratch) / "emitted"
        tonga("compile", path, "--verify-each", "--emit", stage, "-o", out, *flags)
        return out.read_text()


def refusal(model: Model, *inputs: np.ndarray, flags: Flags = ()) -> str:
    """Insist that the run is refused with a code and leaves no file; return the message."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        message = tonga(*run_arguments(folder, model, inputs), *flags, status=1).stderr
        assert re.search(r"error NCC_[A-Z]{3,4}\d{3}: ", message), message
        assert not list(folder.glob("outputs*"))
        return message


def typed(shape: Sequence[int], element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def tensor_type(array: np.ndarray, element: str | None = None) -> str:
    """Spell an array's MLIR type. Name the element type for fp8, which numpy lacks."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    element = element or MLIR_TYPES.get(f"{kind}{size}") or f"{kind.replace('u', 'ui')}{8 * size}"
    return typed(array.shape, element)


def module(body: str, arguments: Sequence[str], results: dict[str, str]) -> str:
    """Wrap ops in a main function of %arg0, %arg1, ... that returns {"%name": type, ...}."""
    parameters = ", ".join(f"%arg{i}: {type_}" for i, type_ in enumerate(arguments))
    types = ", ".join(results.values())
    return (
        f"module {{\nfunc.func public @main({parameters}) -> ({types}) {{\n{body}\n"
        f"return {', '.join(results)} : {types}\n}}\n}}\n"
    )


def round_bf16(values: np.ndarray) -> np.ndarray:
    """Round to the nearest bfloat16, ties to even, and return it as float32."""
    wide = np.asarray(values, np.float32)
    bits = wide.view(np.uint32).astype(np.uint64)
    bits = (bits + 0x7FFF + (bits >> np.uint64(16)) % np.uint64(2)).astype(np.uint32)
    rounded = np.asarray(bits & np.uint32(0xFFFF0000)).view(np.float32)
    return np.where(np.isnan(wide), np.float32(np.nan), rounded)


def bf16(values: np.ndarray) -> np.ndarray:
    """Round to bfloat16, held as numpy saves it: two-byte voids."""
    halves = round_bf16(values).view(np.uint32) >> np.uint32(16)
    return np.asarray(halves).astype(np.uint16).view("V2")
