"""Compare Tonga's estimates with published measurements, and rewrite the table in docs/accuracy.md.

Names given as arguments select the measurements that contain them, and leave the docs alone.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TONGA = os.environ.get("TONGA", str(ROOT / "build" / "tonga"))
PAGE = ROOT / "docs" / "accuracy.md"
BEGIN, END = "<!-- calibration table -->\n", "<!-- end of calibration table -->\n"
NS_PER_UNIT = {"ms": 1e6, "us": 1e3, "ns": 1.0, "GB/s": 1.0}

Measurement = dict[str, Any]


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
    steady = estimate.slices[1:]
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


def tonga(*arguments: str | Path) -> None:
    subprocess.run([TONGA, *arguments], check=True, stdout=subprocess.DEVNULL)


def predict(measurement: Measurement) -> float:
    """The measured quantity as Tonga estimates it, in the measurement's unit."""
    file, kernel = measurement["kernel"].split(".")
    target, opcode = ["--target", measurement["target"]], measurement.get("opcode")
    with tempfile.TemporaryDirectory() as folder:
        program, report, trace = (Path(folder) / f"{name}.json" for name in ("bir", "out", "trace"))
        flags = measurement.get("flags", [])
        choice = ["--kernel", kernel, *flags, "--shapes", *measurement["shapes"]]
        tonga("compile", HERE / "kernels" / f"{file}.py", *target, *choice, "-o", program)
        if "cores" in measurement:
            bir = json.loads(program.read_text())
            bir["cores"] = measurement["cores"]
            program.write_text(json.dumps(bir))
        tracing = ["--trace", str(trace)] if opcode else []
        tonga("estimate", program, *target, "--json", report, *tracing)
        estimate = Estimate(
            json.loads(report.read_text()), read_slices(trace, opcode) if opcode else []
        )
    return QUANTITIES[measurement["quantity"]](estimate) / NS_PER_UNIT[measurement["unit"]]


def load_measurements() -> list[Measurement]:
    measurements: list[Measurement] = json.loads((HERE / "measurements.json").read_text())
    return sorted(measurements, key=lambda measurement: measurement["grade"])


def summary_rows(errors: list[tuple[Measurement, float]]) -> list[str]:
    rows = ["| Grade | Measurements | Count | Mean error | Median | Largest |", "|---" * 6 + "|"]
    for grade in "ABC":
        for title, takes_fitted in (("all", True), ("not fitted to", False)):
            sizes = [
                abs(error)
                for item, error in errors
                if item["grade"] == grade and (takes_fitted or not item.get("fitted"))
            ]
            if sizes:
                figures = (statistics.mean(sizes), statistics.median(sizes), max(sizes))
                rows.append(
                    f"| {grade} | {title} | {len(sizes)} | "
                    + " | ".join(f"{x:.1%}" for x in figures)
                    + " |"
                )
    return rows


def main(names: list[str]) -> None:
    rows = ["| Measurement | Grade | Measured | Tonga | Error | Fitted to |", "|---" * 6 + "|"]
    errors = []
    for item in load_measurements():
        if names and not any(name in item["id"] for name in names):
            continue
        predicted = predict(item)
        error = predicted / item["measured"] - 1
        errors.append((item, error))
        figures = (
            f"{item['measured']:g} {item['unit']} | {float(f'{predicted:.4g}'):g} | {error:+.1%}"
        )
        rows.append(
            f"| {item['id']} | {item['grade']} | {figures} | {'yes' if item.get('fitted') else ''} |"
        )
        print(rows[-1], flush=True)
    summary = summary_rows(errors)
    print("", *summary, sep="\n")
    if not names:
        page = PAGE.read_text()
        table = "\n".join([*summary, "", *rows, ""])
        PAGE.write_text(page[: page.index(BEGIN) + len(BEGIN)] + table + page[page.index(END) :])


if __name__ == "__main__":
    main(sys.argv[1:])
