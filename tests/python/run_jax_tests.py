"""Runs a seeded sample of JAX's own tests on eight of Tonga's devices.

usage: PYTHONPATH=build/python PYTHON tests/python/run_jax_tests.py JAX_TESTS COUNT [SEED] [REGEX]

JAX_TESTS is the folder `tests` of JAX's sources, at the installed version. They need absl-py. Each
outcome is a line of JSON, in the order drawn, and the totals come last. A test that skips itself
or asks for float64 does not count. REGEX keeps to the tests whose names it matches.
"""

import collections
import importlib
import json
import os
import random
import re
import sys
import time
import unittest

FILES = "lax lax_numpy lax_control_flow nn random linalg pjit shard_map"
UNCOUNTED = ("skipped", "float64")


def flatten(suite):
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def collect(folder):
    os.environ.setdefault("JAX_PLATFORMS", "tonga")
    os.environ.setdefault("TONGA_OPTIONS", "devices=8")
    sys.path.insert(0, folder)
    del sys.argv[1:]  # the tests read absl's flags from it
    modules = [importlib.import_module(f"{name}_test") for name in FILES.split()]
    importlib.import_module("absl.flags").FLAGS.mark_as_parsed()
    suites = map(unittest.defaultTestLoader.loadTestsFromModule, modules)
    return sorted(flatten(suites), key=lambda test: test.id())


def outcome_of(test):
    result = unittest.TestResult()
    result.buffer = True
    unittest.TestSuite([test]).run(result)
    if result.wasSuccessful():
        return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")
    text = "".join(trace for _, trace in result.errors + result.failures)
    diagnostic = re.search(r"error NCC_\w+: .*|primitive .* not found for platform tonga", text)
    if not diagnostic:
        return "failed", text
    return "float64" if "--demote-f64" in diagnostic[0] else "refused", diagnostic[0]


def main(folder, count, seed="0", pattern=""):
    tests = collect(folder)
    random.Random(int(seed)).shuffle(tests)
    totals = collections.Counter()
    for test in (test for test in tests if re.search(pattern, test.id())):
        started = time.process_time()
        outcome, text = outcome_of(test)
        seconds = round(time.process_time() - started, 2)
        print(json.dumps([test.id(), outcome, seconds, text]), flush=True)
        totals[outcome] += 1
        if totals.total() - sum(totals[kind] for kind in UNCOUNTED) == int(count):
            break
    print(json.dumps({"of": len(tests), **totals}))
    return totals["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
