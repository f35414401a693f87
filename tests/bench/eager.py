"""The host's cost of an eager JAX op on a Tonga device, beside that on the CPU back end.

usage: PYTHONPATH=build/python PYTHON tests/bench/eager.py

A first call traces, lowers, compiles and runs the op for a new shape. Times are medians of the
process's CPU time. Exits with 1 if a first call on Tonga misses the goal.
"""

import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

GOAL_MS, SHAPES, LATER_CALLS = 20, 15, 50
OPS = {
    "`x + x`": lambda x: x + x,
    "`jnp.tanh(x)`": jnp.tanh,
    "`x.sum()`": jnp.sum,
    "`x @ x`": lambda x: x @ x,
    "`x.T`": jnp.transpose,
}


def call_ms(op, x, calls=1):
    started = time.process_time()
    for _ in range(calls):
        op(x).block_until_ready()
    return (time.process_time() - started) / calls * 1e3


def measure(op, platform):
    """The first call and a later one."""
    jax.clear_caches()  # so that each platform traces for itself
    device = jax.devices(platform)[0]
    arrays = [
        jax.device_put(np.ones((size, size), np.float32), device) for size in range(8, 8 + SHAPES)
    ]
    times = [(call_ms(op, x), call_ms(op, x, LATER_CALLS)) for x in arrays]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main():
    print("| Op | First call | On the CPU | Ratio | Later calls | On the CPU |")
    print("|---" * 6 + "|")
    slowest = 0
    for name, op in OPS.items():
        (first, later), (cpu_first, cpu_later) = measure(op, "tonga"), measure(op, "cpu")
        firsts = f"{first:.1f} ms | {cpu_first:.1f} ms | {first / cpu_first:.2f}"
        print(f"| {name} | {firsts} | {later * 1e3:.0f} µs | {cpu_later * 1e3:.0f} µs |")
        slowest = max(slowest, first)
    return 0 if slowest < GOAL_MS else 1


if __name__ == "__main__":
    sys.exit(main())
