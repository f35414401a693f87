"""The host's cost of a small loaded program, beside that of JAX on the CPU.

usage: PYTHONPATH=build/python PYTHON tests/bench/calls.py build/tests/bench_calls

Times are the process's CPU time for each call after the first. Exits with 1 if a goal is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tonga

CALLS = 3000
GOAL_US, GOAL_BYTES = 100, 2e6
TRANSFORMER = Path(__file__).resolve().parents[2] / "examples" / "transformer" / "model.mlir"
FUNCTIONS = {
    "add, 8 x 8": (jnp.add, 8),
    "tanh of a matmul, 32 x 32": (lambda a, b: jnp.tanh(a @ b), 32),
    "softmax of a sum, 32 x 32": (lambda a, b: jax.nn.softmax(a + b), 32),
}


def call_us(function, *arguments):
    function(*arguments)
    started = time.process_time()
    for _ in range(CALLS):
        function(*arguments)
    return (time.process_time() - started) / CALLS * 1e6


def from_c(*arguments):
    return json.loads(subprocess.check_output([sys.argv[1], *arguments]))


def measure(function, size):
    x = np.ones((size, size), np.float32)
    jitted, on_cpu = jax.jit(function), jnp.asarray(x)
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as model:
        print(jitted.lower(x, x).as_text(), file=model, flush=True)
        figures, program = from_c(model.name), tonga.compile(model.name)
    device = tonga.Instance().devices[0]
    return figures | {
        "buffers_us": call_us(program.load(device), device.put(x), device.put(x)),
        "arrays_us": call_us(program, x, x),
        "jax_us": call_us(lambda: jitted(on_cpu, on_cpu).block_until_ready()),
    }


def main():
    print(
        "| Program | C | with a report | Python, buffers | Python, arrays | JAX | C / JAX | Idle |"
    )
    print("|---" * 8 + "|")
    rows = {name: measure(*case) for name, case in FUNCTIONS.items()}
    for name, row in rows.items():
        keys = ("call_us", "call_with_report_us", "buffers_us", "arrays_us", "jax_us")
        times = " | ".join(f"{row[key]:.0f} us" for key in keys)
        ratio = row["call_us"] / row["jax_us"]
        print(f"| {name} | {times} | {ratio:.1f} | {row['idle_bytes'] / 1e6:.2f} MB |")
    idle = from_c(TRANSFORMER, "idle")["idle_bytes"]
    print(f"| examples/transformer {'| ' * 7}{idle / 1e6:.2f} MB |")
    is_met = all(
        row["call_us"] < GOAL_US and row["idle_bytes"] < GOAL_BYTES for row in rows.values()
    )
    return 0 if is_met and idle < GOAL_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
