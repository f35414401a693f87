"""Seeded random programs: chains and DAGs of ops with awkward shapes and types.

As a command, runs many seeds and names those that fail:

    python3 tests/end_to_end/random_programs.py 0 500 [--xla] [--ops sort scatter] [--keep FOLDER]

With --xla, which needs JAX, the outputs must match XLA:CPU's as well as numpy's.
With --near-misses, the programs are those of near_misses.py, one for each seed and pattern.
"""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import near_misses
import numpy as np
from generator import Generator
from program import (
    FP8,
    STORAGE,
    Program,
    Value,
    assert_matches,
    stored_array,
)
from random_steps import STEPS

MOST_ELEMENTS = 150_000
# Its cores meet at no cost and move bytes slowly, so that they divide even the smallest nests.
EAGER_PAIR = (
    '{"base": "trn2", "core_signal_ns": 0, "dma_latency_ns": 0, "dma_signal_ns": 0, '
    '"dma_engine_bytes_per_ns": 0.02}'
)
TARGETS = ["trn1", "trn1", EAGER_PAIR, "trn2", "trn3"]
# On these even the smallest copies of one computation are compiled once.
FREE_TRANSFERS = [
    f'{{"base": "{base}", "core_signal_ns": 0, "dma_latency_ns": 0, "dma_signal_ns": 0, '
    '"dma_engine_bytes_per_ns": 1e5}'
    for base in ("trn1", "trn2", "trn3")
]
# Steps that are drawn more often.
EVERYDAY = "arithmetic normalize stencil transpose reshape broadcast reduce dot"
VIEWS = "reshape broadcast reverse static_slice pad concatenate convert"


def draw_steps(g: Generator, names: Sequence[str], steps: int, kinds: int) -> list[Value]:
    choices = [*STEPS, *EVERYDAY.split() * 2]
    if kinds:  # some step must suit every value
        choices = [*g.sample(list(STEPS), kinds), *g.sample(VIEWS.split(), 2), "transpose"]
    outputs: list[Value] = []
    remaining = steps or g.randint(1, 10)
    while remaining:
        is_new = bool(names) or not g.values or g.random() < 0.05
        x = g.start() if is_new else g.choice(g.values[-1:] * 9 + g.values[-6:])
        results = g.try_step(STEPS[g.choice(names or choices)], x)
        if results:
            outputs = [y for y in outputs if y is not x or g.random() < 0.15] + list(results)
            remaining -= 1
        elif is_new:
            del g.values[-1], g.p.inputs[-1]
    return outputs


def generate(
    seed: int,
    names: Sequence[str] = (),
    steps: int = 0,
    most: int = MOST_ELEMENTS,
    copies: int = 1,
    kinds: int = 0,
) -> tuple[Program, list[Value]]:
    """Return a program and its outputs. With `names`, each step is one of those on a new input.

    Each of the `copies` draws the same steps on other data. With `kinds`, they are only that many
    sorts of step and a few views, which then meet often.
    """
    g = Generator(seed, most)
    outputs: list[Value] = []
    for _ in range(copies):
        g.seed(seed)
        g.values = []
        outputs += draw_steps(g, names, steps, kinds)
    outputs = list(dict.fromkeys(outputs))
    for position, y in enumerate(outputs):
        donors = [x for x in g.p.inputs if x.type == y.type and x not in g.p.donations]
        if donors and g.random() < 0.5:
            g.p.donations[g.choice(donors)] = position
    return g.p, outputs


def flags_for(seed: int, copies: int = 1) -> list[str]:
    targets = TARGETS if copies == 1 else FREE_TRANSFERS
    return [f"-O{seed % 4}", "--target", targets[seed % len(targets)]]


def run_on_xla(text: str, inputs: Sequence[Value]) -> list[np.ndarray]:
    import jax
    import jax.extend
    from jaxlib import xla_client

    jax.config.update("jax_enable_x64", True)
    device = jax.devices("cpu")[0]
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = device.client.compile_and_load(text, xla_client.DeviceList((device,)), options)
    types = STORAGE | {"bf16": "bfloat16", FP8: "float8_e5m2"}
    results = program.execute([jax.device_put(x.array.astype(types[x.element])) for x in inputs])
    return [
        np.asarray(y, np.float32 if y.dtype in ("bfloat16", "float8_e5m2") else None)
        for y in results
    ]


class Oracle:
    """XLA:CPU, in a process of its own, since it aborts on some valid programs."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1)

    def check(self, program: Program, outputs: Sequence[Value]) -> None:
        try:
            arrays = self.pool.submit(run_on_xla, program.text(outputs), program.inputs).result()
        except RuntimeError as error:
            print("XLA:CPU gave no answer:", str(error)[:100])
            self.pool.shutdown()
            self.pool = ProcessPoolExecutor(1)
        else:
            assert_matches(arrays, outputs)


def report(seed: int, flags: Sequence[str], error: AssertionError) -> None:
    print(f"seed {seed} with", *flags, "-", " ".join(str(error).split())[:300], flush=True)


def save(stem: Path, program: Program, outputs: Sequence[Value]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".mlir").write_text(program.text(outputs))
    np.savez(stem.with_suffix(".npz"), *map(stored_array, program.inputs))


def try_chain(seed: int, options: argparse.Namespace, oracle: Oracle) -> bool:
    program, outputs = generate(
        seed, options.ops, options.steps, options.elements, options.copies, options.kinds
    )
    flags = flags_for(seed, options.copies)
    try:
        program.check(outputs, flags)
        if options.xla:
            oracle.check(program, outputs)
    except AssertionError as error:
        report(seed, flags, error)
        if options.keep:
            save(options.keep / str(seed), program, outputs)
        return False
    return True


def try_near_misses(seed: int, name: str, keep: Path | None) -> bool:
    misses = near_misses.generate(seed, name)
    try:
        misses.check(flags_for(seed))
    except AssertionError as error:
        report(seed, flags_for(seed), error)
        if keep:
            save(keep / f"{name}{seed}", misses.literal.p, [x.value for x in misses.outputs])
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description="Run random programs on the simulator.")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("limit", type=int, help="the seed after the last")
    parser.add_argument("--xla", action="store_true", help="compare with XLA:CPU too")
    parser.add_argument("--ops", nargs="+", default=[], choices=list(STEPS), metavar="OP")
    parser.add_argument("--steps", type=int, default=0, help="the ops in each program")
    parser.add_argument("--elements", type=int, default=MOST_ELEMENTS, help="the most in a tensor")
    parser.add_argument("--copies", type=int, default=1, help="of those ops, as identical layers")
    parser.add_argument("--kinds", type=int, default=0, help="of op in each program, beside views")
    parser.add_argument("--keep", type=Path, help="a folder for the programs that fail")
    parser.add_argument(
        "--near-misses",
        nargs="*",
        choices=list(near_misses.PATTERNS),
        metavar="PATTERN",
        help="run those rewrites' patterns, or all, and near misses of them",
    )
    options = parser.parse_args()
    seeds, oracle = range(options.first, options.limit), Oracle()
    if options.near_misses is None:
        passed = [try_chain(seed, options, oracle) for seed in seeds]
    else:
        names = options.near_misses or near_misses.PATTERNS
        passed = [try_near_misses(seed, name, options.keep) for seed in seeds for name in names]
    print(f"{passed.count(False)} of {len(passed)} programs failed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
