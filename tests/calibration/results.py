"""Each measurement beside Tonga's figure for it, and which of them the constants came from."""

import csv
import json
import re
from dataclasses import astuple, dataclass, fields
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TABLE = HERE / "results.csv"
FITS = json.loads((HERE / "fits.json").read_text())
GROUPS = ("instruction", "kernel", "matmul", "collective", "decode", "prefill", "network")


def constant_sources() -> dict[str, str]:
    """What support/target.def says of each key's origin."""
    text = (ROOT / "support" / "target.def").read_text()
    return dict(re.findall(r'^[A-Z_]+\((\w+),[^"]*"[^"]*",\s*"([^"]*)"\)', text, re.MULTILINE))


SOURCES = constant_sources()
# Fitted to times that are not rows here: docs/nki.md has those.
LIBRARY_KEYS = [key for key, text in SOURCES.items() if "fitted to AWS's kernel library" in text]
READ_ROWS = {name for text in SOURCES.values() for name in re.findall(r"`(trn\d-[^`]+)`", text)}


@dataclass
class Result:
    id: str
    group: str
    target: str
    kind: str  # in Tonga's report; empty if the figure is not a whole program's time
    measured: float
    tonga: float
    unit: str
    source: str

    @property
    def ratio(self) -> float:
        return self.tonga / self.measured

    @property
    def is_held_out(self) -> bool:
        """No constant was read from it or fitted to it."""
        is_fitted = any(re.fullmatch(fit["rows"], self.id) for fit in FITS)
        return not is_fitted and self.id not in READ_ROWS


def load_results() -> list[Result]:
    with TABLE.open() as file:
        rows = list(csv.reader(file))[1:]
    return [Result(*row[:4], float(row[4]), float(row[5]), *row[6:8]) for row in rows]


def save_results(results: list[Result]) -> None:
    with TABLE.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*(field.name for field in fields(Result)), "ratio", "held_out"])
        for result in results:
            writer.writerow([*astuple(result), f"{result.ratio:.3f}", result.is_held_out])
