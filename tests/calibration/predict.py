"""Tonga's figure for each published measurement: of a kernel here, or of a program in a folder."""

import hashlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from results import HERE, ROOT, Result

TONGA = os.environ.get("TONGA", str(ROOT / "build" / "tonga"))
EXPORTS = ROOT / "build" / "calibration"
NS_PER_UNIT = {"ms": 1e6, "us": 1e3, "ns": 1.0, "GB/s": 1.0}

Measurement = dict[str, Any]


def tonga(*arguments: str | Path) -> str:
    done = subprocess.run([TONGA, *arguments], check=False, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def estimate_file(model: Path, chip: str, keys: dict[str, float], *flags: str) -> dict[str, Any]:
    target = json.dumps({"base": chip} | keys)
    return json.loads(tonga("estimate", model, "--target", target, "--json", "-", *flags))


def load_measurements(folder: Path = HERE) -> list[Measurement]:
    """Those of a folder that have no group are too uncertain to score."""
    rows = json.loads((folder / "measurements.json").read_text())
    return [row for row in rows if row.get("group", "kernel")]


@dataclass
class Slice:
    """One instruction's times in nanoseconds."""

    issue: float
    start: float
    end: float
    done: float


@dataclass
class Estimate:
    report: dict[str, Any]
    slices: list[Slice]  # of the measurement's opcode, in order


def table_load(estimate: Estimate) -> float:
    first, second = estimate.slices[:2]
    return (first.end - first.start) - (second.end - second.start)


def interval(estimate: Estimate) -> float:
    steady = estimate.slices[len(estimate.slices) // 2 :]  # the engine has warmed up
    return (steady[-1].start - steady[0].start) / (len(steady) - 1)


QUANTITIES: dict[str, Callable[[Estimate], float]] = {
    "time": lambda e: e.report["time_ns"],
    "load_rate": lambda e: e.report["hbm_read_bytes"] / e.report["time_ns"],
    "duration": lambda e: e.slices[0].end - e.slices[0].start,
    "latency": lambda e: e.slices[0].done - e.slices[0].start,
    "trigger_to_done": lambda e: e.slices[0].done - e.slices[0].issue,
    "span": lambda e: e.slices[-1].done - e.slices[0].issue,
    "interval": interval,
    "table_load": table_load,
}


def read_slices(trace: Path, opcode: str) -> list[Slice]:
    slices = []
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event.get("cat") == opcode:
            start, end, details = (
                event["ts"] * 1e3,
                (event["ts"] + event["dur"]) * 1e3,
                event["args"],
            )
            slices.append(Slice(start - details["lead_ns"], start, end, end + details["drain_ns"]))
    return sorted(slices, key=lambda item: item.start)


def predict_kernel(measurement: Measurement, keys: dict[str, float]) -> Result:
    """`keys` change the target's constants for the simulator."""
    file, kernel = measurement["kernel"].split(".")
    target, opcode = ["--target", measurement["target"]], measurement.get("opcode")
    with tempfile.TemporaryDirectory() as folder:
        program, trace = Path(folder) / "bir.json", Path(folder) / "trace.json"
        flags = measurement.get("flags", [])
        choice = ["--kernel", kernel, *flags, "--shapes", *measurement["shapes"]]
        tonga("compile", HERE / "kernels" / f"{file}.py", *target, *choice, "-o", program)
        if "cores" in measurement:
            bir = json.loads(program.read_text())
            bir["cores"] = measurement["cores"]
            program.write_text(json.dumps(bir))
        tracing = ["--trace", str(trace)] if opcode else []
        report = estimate_file(program, measurement["target"], keys, *tracing)
        estimate = Estimate(report, read_slices(trace, opcode) if opcode else [])
    quantity, unit = measurement["quantity"], measurement["unit"]
    return Result(
        measurement["id"],
        "kernel" if quantity in ("time", "load_rate") else "instruction",
        measurement["target"],
        "kernel" if quantity == "time" else "",
        measurement["measured"],
        float(f"{QUANTITIES[quantity](estimate) / NS_PER_UNIT[unit]:.5g}"),
        unit,
        measurement["source"],
    )


def builders(folder: Path) -> Any:
    sys.dont_write_bytecode = True
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return importlib.import_module("programs")


def export(folder: Path, builder: str, params: dict[str, Any]) -> tuple[Path, int]:
    """A program's StableHLO and its count of weights. Tracing is slow, so both are kept."""
    digest = hashlib.md5(json.dumps(params, sort_keys=True).encode()).hexdigest()[:8]
    model, weights = (EXPORTS / f"{builder}-{digest}.{suffix}" for suffix in ("mlir", "n"))
    if not weights.exists():
        text, count = builders(folder).stablehlo(builder, params)
        EXPORTS.mkdir(parents=True, exist_ok=True)
        model.write_text(text)
        weights.write_text(str(count))
    return model, int(weights.read_text())


def program_us(
    folder: Path, row: Measurement, keys: dict[str, float], **params: int
) -> tuple[float, str]:
    """Its time, and the kind that Tonga's report gives it."""
    model, weights = export(folder, row["builder"], row["params"] | params)
    flags = [*row.get("flags", []), "--lnc", "1"]  # the programs are written for physical cores
    if row.get("weights_inlined"):
        flags += ["--weights", f"0:{weights}"]
    report = estimate_file(model, row["target"], keys, *flags)
    ns = report[row.get("compare", "time_ns")]
    if row["builder"] == "collective":  # nccom-test leaves the launch out
        ns = sum(report["critical_path_ns"].values())
    return ns / 1e3, report["error_band"]["kind"]


def predict_program(folder: Path, row: Measurement, keys: dict[str, float]) -> Result:
    if row["builder"] == "llm":  # layers are alike, so two short stacks give the slope
        (one, _), (three, kind) = (program_us(folder, row, keys, layers=n) for n in (1, 3))
        us = one + (three - one) / 2 * (builders(folder).LLMS[row["params"]["model"]][-1] - 1)
    else:
        us, kind = program_us(folder, row, keys)
    us = float(f"{us + row.get('host_us', 0):.5g}")
    source = f"{row['source']['repo']}: {row['source']['path']}"
    return Result(
        row["id"], row["group"], row["target"], kind, row["measured_us"], us, "us", source
    )
