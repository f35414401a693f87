"""Finds schedule cliffs: estimates generated programs, and lists those furthest from their bound.

Needs JAX. Exits with 1 if too few are near their bound, or one is far from it.
"""

import argparse
import random
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from bounds import CORES, lower_bound
from families import FAMILIES, Draw
from layers import ROOT, estimate

NEAR, FAR = 2, 10


@dataclass(order=True)
class Finding:
    ratio: float
    name: str
    time_ns: float
    resource: str


def examine(family, number, options):
    draw = Draw(random.Random(f"{options.seed} {family} {number}"))
    program = FAMILIES[family](draw)
    name, traced = " ".join([family, *draw.picked]), program.traced()
    text = traced.lower().as_text()
    if options.keep:
        (options.keep / f"{family}_{number}.mlir").write_text(text)
    bound_ns, resource = lower_bound(program, traced, options.target)
    time_ns = estimate(text, options.target, options.tonga)["time_ns"]
    return Finding(time_ns / bound_ns, f"{name} (#{number})", time_ns, resource)


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="?", default="", help="a pattern for their names")
    parser.add_argument("--each", type=int, default=8, help="programs of each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--near", type=float, default=0.9, help=f"the least share within {NEAR} x")
    parser.add_argument("--show", type=int, default=20, help="how many to list")
    parser.add_argument("--keep", type=Path, help="a folder in which to save the programs")
    parser.add_argument("--target", choices=CORES, default="trn1")
    parser.add_argument("--tonga", default=ROOT / "build" / "tonga")
    return parser.parse_args(arguments)


def survey(options):
    families = [name for name in FAMILIES if re.search(options.families, name)]
    findings = (examine(name, i, options) for name in families for i in range(options.each))
    return sorted(findings, reverse=True)


def near_share(findings):
    return statistics.mean(finding.ratio <= NEAR for finding in findings)


def summary(findings):
    median = statistics.median(finding.ratio for finding in findings)
    return (
        f"Of {len(findings)} programs, {near_share(findings):.0%} are within {NEAR} times their "
        f"bound. The median is {median:.2f} times, and the furthest {findings[0].ratio:.1f}."
    )


def main():
    options = parse(sys.argv[1:])
    findings = survey(options)
    for finding in findings[: options.show]:
        print(
            f"{finding.ratio:6.1f} x {finding.resource:6} {finding.time_ns / 1e3:9.0f} us  {finding.name}"
        )
    print(summary(findings))
    return int(near_share(findings) < options.near or findings[0].ratio > FAR)


if __name__ == "__main__":
    sys.exit(main())
