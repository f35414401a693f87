import io
import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import TONGA, tonga
from models import CONTROL_FLOW, X, Y

RUN = ("run", "model.mlir", "--inputs", "inputs.npz")


def listing():
    return sorted(os.listdir())


def test_one_bad_path_leaves_no_other_output():
    Path("out.npz").write_text("old")
    before = listing()
    failed = tonga(*RUN, "-o", "out.npz", "--trace", "t.json", "--json", "no/r.json", status=1)
    assert failed.stderr.startswith("no/r.json:1:1: error NCC_EFIO002")
    assert (listing(), Path("out.npz").read_text()) == (before, "old")


def test_two_outputs_cannot_share_a_name():
    Path("here").symlink_to(".")
    for other in ("out", "here/out"):
        assert "two outputs" in tonga(*RUN, "-o", "out", "--trace", other, status=1).stderr


@pytest.mark.parametrize("flag", ["-o", "--json", "--trace", "--report"])
@pytest.mark.parametrize("source", ["model.mlir", "inputs.npz", "expected.npz", "chip.json"])
def test_no_output_replaces_a_file_that_is_read(flag, source):
    np.savez("expected.npz", X - Y)
    Path("chip.json").write_text('{"base": "trn1"}')
    Path("model.mlir").write_text("not even a model, since the refusal comes first")
    Path("soft").symlink_to(source)
    Path("hard").hardlink_to(source)
    before = Path(source).read_bytes()
    for name in (source, "soft", "hard"):
        read = ("--expect", "expected.npz", "--target", "chip.json")
        message = tonga(*RUN, *read, flag, name, status=1).stderr
        assert "NCC_EFIO002" in message
        assert f"{source}; choose another name" in message
    assert Path(source).read_bytes() == before


def test_compiling_does_not_replace_the_model():
    assert "is the model" in tonga("compile", "model.mlir", "-o", "./model.mlir", status=1).stderr


@pytest.mark.parametrize("flags", [("-o", "out.npz"), ("-o", "out.npy"), ("--trace", "t.json")])
def test_running_out_of_room_leaves_no_file(flags):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    before = listing()
    assert "File too large" in tonga(*RUN, *flags, status=1, preexec_fn=limit_files).stderr
    assert listing() == before


def test_standard_output_gets_the_file_alone():
    done = tonga(*RUN, "-o", "/dev/stdout", text=False)
    assert (np.load(io.BytesIO(done.stdout))["output0"] == X - Y).all()
    assert b"Simulated time" in done.stderr


def test_a_link_and_permissions_survive():
    Path("real.npz").touch(0o600)
    Path("link.npz").symlink_to("real.npz")
    tonga(*RUN, "-o", "link.npz")
    assert Path("link.npz").is_symlink()
    assert Path("real.npz").stat().st_mode & 0o777 == 0o600
    assert (np.load("real.npz")["output0"] == X - Y).all()


def test_a_long_run_shows_progress_and_stops_at_ctrl_c():
    Path("model.mlir").write_text(CONTROL_FLOW)
    np.savez("inputs.npz", np.zeros(4, np.float32), np.int32(-1))
    before = listing()
    screen, terminal = pty.openpty()
    command = [TONGA, *RUN, "-o", "out.npz", "--trip-limit", str(2**40)]
    process = subprocess.Popen(
        command, stderr=terminal, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    os.close(terminal)
    try:
        shown = b""
        while b"simulating" not in shown:
            shown += os.read(screen, 100)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    finally:
        process.kill()
        os.close(screen)
    assert listing() == before
