"""How Tonga's CPU time and memory grow with the work, and what an estimate of a large model takes.

Prints the rows of docs/performance.md, and exits with 1 if a goal is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FACTOR = 10
TIMES = "\N{MULTIPLICATION SIGN}"
MOST_FOR_TOKENS = 1.25  # compiling follows the number of ops, and not their size
INDEX = "tensor<i32>"


def tensor(*shape, element="bf16"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def function(parameters, lines, results, replicas=1):
    """Parameters and results map names to types."""
    declared = ", ".join(f"{name}: {type_}" for name, type_ in parameters.items())
    types = ", ".join(results.values())
    return "\n".join(
        [
            f"module attributes {{mhlo.num_replicas = {replicas} : i32}} {{",
            f"func.func public @main({declared}) -> ({types}) {{",
            *lines,
            f"return {', '.join(results)} : {types}",
            "}\n}",
        ]
    )


def layer(i, tokens, width, hidden):
    """A norm, two matmuls and a residual, from %x{i} to %x{i + 1}. Gives its weights and ops."""
    x, h, rows = tensor(tokens, width), tensor(tokens, hidden), tensor(tokens)
    up, down, scalar = tensor(width, hidden), tensor(hidden, width), tensor()
    dot = "stablehlo.dot_general {}, {}, contracting_dims = [1] x [0] : ({}, {}) -> {}".format
    return {f"%u{i}": up, f"%d{i}": down}, [
        f"%z{i} = stablehlo.constant dense<0.0> : {scalar}",
        f"%q{i} = stablehlo.multiply %x{i}, %x{i} : {x}",
        f"%s{i} = stablehlo.reduce(%q{i} init: %z{i}) applies stablehlo.add"
        f" across dimensions = [1] : ({x}, {scalar}) -> {rows}",
        f"%r{i} = stablehlo.rsqrt %s{i} : {rows}",
        f"%b{i} = stablehlo.broadcast_in_dim %r{i}, dims = [0] : ({rows}) -> {x}",
        f"%n{i} = stablehlo.multiply %x{i}, %b{i} : {x}",
        f"%h{i} = {dot(f'%n{i}', f'%u{i}', x, up, h)}",
        f"%a{i} = stablehlo.tanh %h{i} : {h}",
        f"%y{i} = {dot(f'%a{i}', f'%d{i}', h, down, x)}",
        f"%x{i + 1} = stablehlo.add %x{i}, %y{i} : {x}",
    ]


def stack(hiddens, tokens=256, width=256, replicas=1):
    x = tensor(tokens, width)
    parameters, lines, result = {"%x0": x}, [], f"%x{len(hiddens)}"
    for i, hidden in enumerate(hiddens):
        weights, ops = layer(i, tokens, width, hidden)
        parameters |= weights
        lines += ops
    if replicas > 1:
        lines.append(f"""%sum = "stablehlo.all_reduce"({result}) ({{
          ^bb0(%left: {tensor()}, %right: {tensor()}):
          %both = stablehlo.add %left, %right : {tensor()}
          stablehlo.return %both : {tensor()}
        }}) {{replica_groups = dense<[{list(range(replicas))}]> : tensor<1x{replicas}xi64>}}
        : ({x}) -> {x}""")
        result = "%sum"
    return function(parameters, lines, {result: x}, replicas)


def chain(ops):
    x = tensor(128, 512, element="f32")
    forms = ["multiply {}, %w", "tanh {}", "add {}, %x0"]
    lines = [f"%x{i + 1} = stablehlo.{forms[i % 3].format(f'%x{i}')} : {x}" for i in range(ops)]
    return function({"%x0": x, "%w": x}, lines, {f"%x{ops}": x})


def updates(count):
    """An optimiser's step: each donated argument has a result."""
    x = tensor(128, 64, element="f32")
    parameters = {f"%w{i}": f"{x} {{tf.aliasing_output = {i} : i32}}" for i in range(count)}
    lines = [f"%n{i} = stablehlo.subtract %w{i}, %g{i} : {x}" for i in range(count)]
    parameters |= {f"%g{i}": x for i in range(count)}
    return function(parameters, lines, {f"%n{i}": x for i in range(count)})


def loop(trips):
    x = tensor(128, 64, element="f32")
    body = f"""%zero = stablehlo.constant dense<0> : {INDEX}
      %r:2 = stablehlo.while(%i = %zero, %v = %x) : {INDEX}, {x} cond {{
        %n = stablehlo.constant dense<{trips}> : {INDEX}
        %c = stablehlo.compare LT, %i, %n : ({INDEX}, {INDEX}) -> tensor<i1>
        stablehlo.return %c : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : {INDEX}
        %j = stablehlo.add %i, %one : {INDEX}
        %t = stablehlo.tanh %v : {x}
        %w = stablehlo.add %t, %x : {x}
        stablehlo.return %j, %w : {INDEX}, {x}
      }}"""
    return function({"%x": x}, [body], {"%r#1": x})


# What grows: its usual count, and the model with a given count.
CASES = {
    "Identical layers": (32, lambda count: stack([512] * count)),
    "Different layers": (12, lambda count: stack([256 + 8 * (i * 7 % 120) for i in range(count)])),
    "Tokens": (2048, lambda count: stack([512] * 4, tokens=count)),
    "Ops in one chain": (300, chain),
    "Arguments": (600, lambda count: updates(count // 2)),
    "Devices": (3, lambda count: stack([512] * 4, tokens=1024, replicas=count)),
    "Trips of a loop": (2000, loop),
}
COMMANDS = {
    "compile": ["-o", os.devnull],
    "estimate": [],
    "run": ["--random", "1", "--threads", "1"],
}


@dataclass
class Usage:
    cpu_s: float
    wall_s: float
    megabytes: float


def measure_once(command):
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    return cpu_s, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def measure(options, *arguments):
    """The least of each figure over several runs of the whole process."""
    runs = [measure_once([options.tonga, *arguments]) for _ in range(options.runs)]
    return Usage(*map(min, zip(*runs, strict=True)))


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def growth(options, scratch):
    """Returns whether all grows in proportion, at most."""
    print_row("Ten times the", "From", *(f"`{name}`" for name in COMMANDS), "Memory")
    print_row(*["---"] * (len(COMMANDS) + 3))
    model, is_met = scratch / "model.mlir", True
    for title in options.only:
        count, write = CASES[title]
        usages = []
        for size in (count, FACTOR * count):
            model.write_text(write(size))
            usages.append([measure(options, name, model, *rest) for name, rest in COMMANDS.items()])
        pairs = list(zip(*usages, strict=True))
        ratios = [large.cpu_s / small.cpu_s for small, large in pairs]
        ratios.append(max(large.megabytes / small.megabytes for small, large in pairs))
        print_row(title, str(count), *(f"{ratio:.1f} {TIMES}" for ratio in ratios))
        is_met &= max(ratios) <= FACTOR and (title != "Tokens" or ratios[0] <= MOST_FOR_TOKENS)
    return is_met


def whole_model(options, scratch):
    """Returns whether the estimate is ready before the chip would be."""
    report = scratch / "report.json"
    usage = measure(options, "estimate", options.model, "--json", report)
    chip_s = json.loads(report.read_text())["time_ns"] / 1e9
    print()
    print_row(
        f"`estimate` of {options.model.parent.name}, whole process",
        f"{usage.wall_s:.2f} s, which is {usage.wall_s / chip_s:.1f} {TIMES} its time on one trn1 core;"
        f" {usage.cpu_s:.2f} s of CPU time ({usage.cpu_s / chip_s:.1f} {TIMES}),"
        f" and {usage.megabytes:.0f} MB",
    )
    return usage.wall_s < chip_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="such as llama8b_prefill/model.mlir")
    parser.add_argument("--tonga", default=ROOT / "build" / "tonga")
    parser.add_argument("--only", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3, help="the best counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        is_met = growth(options, Path(scratch))
        if options.model:
            is_met &= whole_model(options, Path(scratch))
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
