"""What needs a process of its own: Ctrl-C, the command, and what an import brings in."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tonga
from samples import ENDLESS, MATMUL, ROOT, doubling

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(tonga.__file__).parents[1])}
PRINTING_LOOP = ENDLESS.replace(
    "  %0 =",
    '  stablehlo.custom_call @AwsNeuronDevicePrint(%x) {backend_config = "started", has_side_effect = true} : (tensor<f32>) -> ()\n  %0 =',
)
ENDLESS_KERNEL = "import nki, os\nos.write(1, b'started\\n')\nwhile True: pass\n"
INTERRUPTED = f"""
import signal, threading, tonga
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    WORK
except KeyboardInterrupt:
    for thread in set(threading.enumerate()) - {{threading.main_thread()}}:
        thread.join()
    print(*tonga.compile({doubling("f32")!r})(2.0))
"""


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "work",
    [
        f"tonga.compile({PRINTING_LOOP!r}).run(1.0, trip_limit=10**15, trace='trace.json', trace_window=(0, 1))",
        f"tonga.compile({ENDLESS_KERNEL!r})",
        f"p = tonga.compile({ENDLESS!r}, trip_limit=10**15); [p(-1.0) for _ in range(9)]; print('started'); p(1.0)",
    ],
    ids=["simulating", "tracing", "after quick calls"],
)
def test_ctrl_c_stops_the_work_and_leaves_the_package_usable(work, tmp_path):
    command = [sys.executable, "-u", "-c", INTERRUPTED.replace("WORK", work)]
    with subprocess.Popen(command, env=ENVIRONMENT, cwd=tmp_path, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline().startswith(b"started")
            time.sleep(0.1)  # for the work to be under way
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == b"4.0\n"
        finally:
            child.kill()
    assert not list(tmp_path.iterdir())


def test_the_command_runs_in_this_interpreter():
    done = python("-m", "tonga", "estimate", "-", "--json", "-", input=MATMUL)
    assert json.loads(done.stdout)["cycles"] == tonga.compile(MATMUL).estimate().cycles
    assert python("-m", "tonga", "--version").stdout == f"tonga {tonga.__version__}\n"
    assert python("-m", "tonga", "estimate", "absent.mlir").returncode == 1


def test_every_option_of_the_library_has_a_keyword():
    table = (ROOT / "runtime" / "options.c").read_text()
    names = {name.replace("-", "_") for name in re.findall(r'^    \{"([\w-]+)",', table, re.M)}
    assert names ^ set(tonga.Options.__annotations__) == {"O", "opt_level", "arg", "args"}


def test_text_needs_no_framework_and_leaves_no_private_module():
    done = python("-c", f"import sys, tonga; tonga.compile({MATMUL!r}); print(*sys.modules)")
    assert "tonga" in done.stdout.split()
    assert not {"jax", "torch", "nki", "neuronxcc", "_penguin"} & set(done.stdout.split())
