"""Compare Tonga with published measurements, and rewrite all that is said of its accuracy."""

import argparse
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean

from predict import load_measurements, predict_kernel, predict_program
from publish import error_table, published_files
from results import FITS, Result, load_results, save_results


def predictions(folder: Path | None, rows: str, keys: dict[str, float]) -> Iterator[Result]:
    for row in load_measurements():
        if re.fullmatch(rows, row["id"]):
            yield predict_kernel(row, keys)
    for row in load_measurements(folder) if folder else []:
        if re.fullmatch(rows, row["id"]):
            yield predict_program(folder, row, keys)


def scan(folder: Path | None, key: str, values: list[str]) -> None:
    for fit, value in product((fit for fit in FITS if key in fit["keys"]), values):
        ratios = [result.ratio for result in predictions(folder, fit["rows"], {key: float(value)})]
        error = mean(abs(ratio - 1) for ratio in ratios)
        name = f"{fit.get('core', 'every')} {key}"
        print(f"{name} = {value}: mean error {error:.1%};", *(f"{x:.2f}" for x in ratios))


def publish(folder: Path | None, rows: str) -> None:
    results = {result.id: result for result in load_results()}
    for result in predictions(folder, rows, {}):
        results[result.id] = result
        print(
            f"{result.id:48} {result.measured:12g} {result.unit:4} x {result.ratio:.2f}", flush=True
        )
    every = list(results.values())
    save_results(every)
    for path, text in published_files(every).items():
        path.write_text(text)
    print(error_table(every))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        help="with measurements.json and programs.py, which needs JAX; without it, only the kernels are run again",
    )
    parser.add_argument("--rows", default=".*", help="run again only the ids that this matches")
    parser.add_argument(
        "--scan",
        nargs="+",
        metavar=("KEY", "VALUE"),
        help="only print the error of a fitted constant's rows, at each value",
    )
    options = parser.parse_args()
    if options.scan:
        scan(options.folder, options.scan[0], options.scan[1:])
    else:
        publish(options.folder, options.rows)


if __name__ == "__main__":
    main()
