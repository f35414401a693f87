import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, estimate, module, refusal, run, tonga
from models import CONTROL_FLOW, SUBTRACT, TRANSFORMER, X, Y, identity

RUN = ("run", "model.mlir", "--inputs", "inputs.npz")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "a command must come first"),
        ("walk model.mlir", "no command 'walk'"),
        ("run", "no MODEL"),
        ("run model.mlir inputs.npz", "inputs go after --inputs"),
        ("run model.mlir --fast", "no option '--fast'"),
        ("run model.mlir -O7", "-O takes 0|1|2|3"),
        ("run model.mlir --random", "needs SEED"),
        ("run model.mlir --random 1 --inputs inputs.npz", "exclude each other"),
        ("estimate model.mlir --threads many", "a whole number"),
        ("estimate model.mlir --target trn9", "trn1, trn1n, inf2, trn2"),
        ("estimate model.mlir -o out.npz", "estimate does not take -o"),
        ("estimate model.mlir --dump-after nothing", "fuse_nests"),
        ("estimate model.mlir --trace t.json --trace-window 5:1", "FROM:TO"),
        ("run model.mlir --random -1", "not '-1'"),
        ("estimate model.mlir --shapes f32[4]", "for NKI kernels"),
        ("compile model.mlir", "needs -o"),
        ("compile model.mlir --emit neff -o out", "penguin|graph|isa|bir|nki"),
    ],
)
def test_bad_usage_is_status_2(words, cause):
    assert cause in tonga(*words.split(), status=2).stderr


def test_help_and_manual_list_the_same_options():
    in_help = set(re.findall(r"^  (--?[\w-]+)", tonga("--help").stdout, re.MULTILINE))
    manual = (ROOT / "docs" / "cli.md").read_text()
    assert len(in_help) > 20
    assert in_help == set(re.findall(r"^\| `(--?[A-Za-z][\w-]*)", manual, re.MULTILINE))
    assert re.fullmatch(r"tonga \d+\.\d+\.\d+\n", tonga("--version").stdout)


def test_the_example_matches_its_golden_values():
    files = ("--inputs", TRANSFORMER / "inputs.npz", "--expect", TRANSFORMER / "expected.npz")
    summary = tonga("run", TRANSFORMER / "model.mlir", *files, "--check-hazards").stdout
    for part in "matches", "Simulated time", "Tensor", "HBM traffic", "Bottleneck", "generate.py:":
        assert part in summary


def test_estimate_gives_the_figures_of_a_run():
    ran = json.loads(tonga(*RUN, "--json", "-", "--target=trn2").stdout)
    estimated = json.loads(tonga("estimate", "model.mlir", "--json", "-", "--target=trn2").stdout)
    assert ran.pop("host").keys() == estimated.pop("host").keys() == {"compile_s", "simulate_s"}
    assert ran == estimated
    assert ran["target"] == "trn2"
    assert (ran["hbm_read_bytes"], ran["hbm_write_bytes"]) == (2 * X.nbytes, X.nbytes)
    assert ran["engines"].keys() == {"tensor", "vector", "scalar", "gpsimd", "dma"}
    assert 0 < sum(op["time_ns"] for op in ran["ops"]) < ran["time_ns"]
    alone = json.loads(tonga(*RUN, "--json", "-", "--lnc=1").stdout)  # an op's are one core's
    assert sum(op["instructions"] for op in alone["ops"]) == alone["instructions"]


def test_ops_are_ranked_with_their_bounds():
    square, wide = "tensor<2048x2048xbf16>", "tensor<4096x4096xf32>"
    body = f"""%0 = stablehlo.dot %arg0, %arg0 : ({square}, {square}) -> {square}
               %1 = stablehlo.negate %arg1 : {wide}"""
    report = estimate(module(body, [square, wide], {"%0": square, "%1": wide}))
    ranked = [(op["name"].split(".")[0], op["bound"]) for op in report["ops"]]
    assert ranked[:2] == [("negate", "memory"), ("dot", "compute")]
    assert sum(op["time_ns"] for op in report["ops"]) > 0.95 * report["time_ns"]


def test_random_inputs_follow_the_seed():
    def outputs(seed):
        tonga("run", "model.mlir", "--random", seed, "-o", "out.npz")
        return np.load("out.npz")["output0"]

    first = outputs("1")
    assert (first == outputs("1")).all()
    assert (first != outputs("2")).all()
    assert 0 < np.abs(first).min() < np.abs(first).max() < 2


def test_expect_names_the_worst_element():
    expected = X - Y
    expected[2, 1] = np.nextafter(np.nextafter(expected[2, 1], np.float32(0)), np.float32(0))
    np.save("near.npy", expected)
    assert "2 ULP" in tonga(*RUN, "--expect", "near.npy").stdout
    strict = tonga(*RUN, "--expect", "near.npy", "--rtol", "0", "-o", "out.npz", status=3).stdout
    assert "MISMATCH in 1 of 12" in strict
    assert "[2,1] is -31.5, expected -31.4999962" in strict
    assert (np.load("out.npz")["output0"] == X - Y).all()


@pytest.mark.parametrize(
    ("got", "expected", "status"),
    [
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), 0),
        (np.float32([np.nan, 1]), np.float32([1, 1]), 3),
        (np.float32([3e38, 1]), np.float32([np.inf, 1]), 3),
        (np.float32([-3e38, 1, 2]), np.float32([-3e38, 1, 3]), 3),
        (np.int64([2**62 + 1]), np.int64([2**62]), 3),
        (np.complex64([1 + 2j]), np.complex128([1 - 2j]), 3),
    ],
)
def test_expect_on_awkward_values(got, expected, status):
    Path("model.mlir").write_text(identity(got))
    np.savez("inputs.npz", got)
    np.savez("expected.npz", expected)
    tonga(*RUN, "--expect", "expected.npz", status=status)


def trace_tracks(*flags):
    tonga("estimate", TRANSFORMER / "model.mlir", "--trace", "t.json", "--json", "r.json", *flags)
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)
    return tracks, json.loads(Path("r.json").read_text())


def test_trace_has_every_instruction_on_its_track():
    tracks, report = trace_tracks()
    assert sum(map(len, tracks.values())) == report["instructions"]
    assert {"Tensor", "Vector", "Scalar", "DMA queue 0"} <= tracks.keys()
    assert any("dot_general" in event["name"] for event in tracks["Tensor"])
    for events in tracks.values():
        starts, lengths = (
            np.array([event[key] for event in events if event["dur"]]) for key in ("ts", "dur")
        )
        assert (starts[1:] >= (starts + lengths)[:-1] - 1e-9).all()

    middle = report["time_ns"] / 2000
    late = [
        event
        for track in trace_tracks("--trace-window", f"{middle}:")[0].values()
        for event in track
    ]
    assert 0 < len(late) < report["instructions"]
    assert min(event["ts"] + event["dur"] for event in late) >= middle - 1e-3


def test_names_from_the_model_stay_text():
    Path("model.mlir").write_text(SUBTRACT.replace("net.py", r"a\22\5C\1B[2J%s"))
    summary = tonga(*RUN, "--trace", "t.json").stdout
    assert "\x1b" not in summary
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert any('a"\\\x1b[2J%s' in event["args"].get("source", "") for event in events)


def test_a_refusal_quotes_the_model_and_the_users_line():
    Path("net.py").write_text("def net(x, y):\n    return frobnicate(x, y)\n")
    generic = '"stablehlo.frobnicate"(%x, %y) : (tensor<3x4xf32>, tensor<3x4xf32>) ->'
    Path("model.mlir").write_text(SUBTRACT.replace("stablehlo.subtract %x, %y :", generic))
    lines = tonga(*RUN, status=1).stderr.splitlines()
    assert re.match(r"model\.mlir:2:\d+: error NCC_\w+: .*frobnicate", lines[0])
    assert lines[1][lines[2].index("^") :].startswith(('"stablehlo.frobnicate', "%0"))
    assert lines[3].startswith("net.py:2: note: ")
    assert lines[4].endswith("return frobnicate(x, y)")


@pytest.mark.parametrize(
    "model", ["", SUBTRACT[:120], SUBTRACT.replace("3x4", "?x4"), SUBTRACT.replace("f32", "f16", 1)]
)
def test_bad_models_are_refused_at_a_place(model):
    assert re.match(r".*model\.mlir:\d+:\d+: error", refusal(model, X, Y))


def test_diagnostics_are_utf8_whatever_the_model_is():
    Path("model.mlir").write_bytes(b"func.func @caf\xe9(")
    assert "@caf?(" in tonga(*RUN, status=1, encoding="utf-8").stderr


def test_a_tensor_file_is_not_taken_for_a_model():
    assert "give tensors with --inputs" in tonga("run", "inputs.npz", status=1).stderr


def test_a_model_from_windows_or_a_pipe():
    assert (run("\ufeff" + SUBTRACT.replace("\n", "\r\n"), X, Y)[0] == X - Y).all()
    assert "Simulated time" in tonga("estimate", "-", input=SUBTRACT).stdout


def test_an_endless_loop_stops_at_the_limit():
    inputs = np.zeros(4, np.float32), np.int32(-1)
    assert "--trip-limit" in refusal(CONTROL_FLOW, *inputs, flags=["--trip-limit", "50"])


def test_passes_can_be_timed_and_dumped():
    log = tonga("estimate", "model.mlir", "--time-passes", "--dump-after", "load").stderr
    assert re.search(r"\d ms  allocate_memory", log)
    assert log.count("# After") == 1
