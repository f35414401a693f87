"""Models and targets as other editors and systems save them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from harness import tonga
from models import SUBTRACT, X, Y

FILES = {"penguin": "saved.py", "nki": "kernel.py", "bir": "saved.json", "stablehlo": "saved.mlir"}
TARGET = '{\n"base": "trn2",\n"launch_ns": 5\n}\n'


def save(kind):
    path = Path(FILES[kind])
    if kind == "stablehlo":
        path.write_text(f"// A comment ends with its line.\n{SUBTRACT}")
    else:
        tonga("compile", "model.mlir", "--target", "trn2", "--emit", kind, "-o", path)
    return path


def time_of(model, *flags):
    done = tonga("run", model, "--inputs", "inputs.npz", "-o", "out.npz", "--json", "-", *flags)
    assert (np.load("out.npz")["output0"] == X - Y).all()
    return json.loads(done.stdout)["time_ns"]


@pytest.mark.parametrize("kind", FILES)
def test_line_ends_and_a_byte_order_mark_change_nothing(kind):
    path = save(kind)
    text, expected = path.read_text(), time_of(path)
    for newline in ("\r\n", "\r"):
        path.write_text(text, "utf-8-sig", newline=newline)
        assert time_of(path) == expected


def test_a_target_with_a_byte_order_mark_and_bare_cr():
    Path("unix.json").write_text(TARGET)
    Path("mac.json").write_text(TARGET, "utf-8-sig", newline="\r")
    times = [time_of("model.mlir", "--target", name) for name in ("unix.json", "mac.json", "trn2")]
    assert times[0] == times[1] < times[2]


def test_a_refusal_counts_lines_that_end_in_cr():
    Path("model.mlir").write_text(SUBTRACT.replace("subtract", "subtrakt"), newline="\r")
    assert tonga("estimate", "model.mlir", status=1).stderr.startswith("model.mlir:2:8: ")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_is_named(encoding):
    for name in FILES.values():
        Path(name).write_text(SUBTRACT, encoding)
        assert "NCC_EFIO004: the file is UTF-16" in tonga("estimate", name, status=1).stderr
    Path("chip.json").write_text(TARGET, encoding)
    assert "UTF-16" in tonga("estimate", "model.mlir", "--target", "chip.json", status=1).stderr


def test_an_empty_file_is_named():
    for name in FILES.values():
        Path(name).write_text("\n")
        assert "this file is empty" in tonga("estimate", name, status=1).stderr


def test_a_control_character_in_a_comment_is_still_text():
    for kind, comment in (("penguin", "#"), ("stablehlo", "//")):
        path = save(kind)
        path.write_text(f"{comment} \x1b[31mred\x1b[0m\n{path.read_text()}")
        time_of(path)


@pytest.mark.parametrize("name", [b"a b'c\"d\\e $f", b"caf\xe9", "模型".encode(), b"a\nb"])
def test_any_bytes_in_paths_and_names(name):
    folder = Path(os.fsdecode(name))
    folder.mkdir()
    escaped = "".join(f"\\{byte:02X}" for byte in name)
    stem = folder / folder.name
    model, target = Path(f"{stem}.mlir"), Path(f"{stem}.target")
    text = SUBTRACT.replace('"x"', f'"{escaped}"').replace("net.py", escaped)
    model.write_text(text.replace("difference", escaped))
    target.write_text(TARGET)
    expected = time_of(model, "--target", target, "--trace", f"{stem}.trace")
    assert json.loads(Path(f"{stem}.trace").read_text())
    for stage in ("penguin", "graph", "isa", "nki", "bir"):
        emitted = f"{stem}.{'json' if stage == 'bir' else 'py'}"
        tonga("compile", model, "--target", target, "--emit", stage, "-o", emitted)
        assert time_of(emitted, "--target", target) == expected or stage == "nki"


def test_a_bad_option_in_a_saved_stage_is_blamed_on_the_file():
    path = save("penguin")
    path.write_text(path.read_text().replace("O=2", "O=7"))
    assert "`# tonga options:` line, -O takes" in tonga("estimate", path, status=2).stderr
