"""Infeed, outfeed and callbacks from the command line, and the note on neuronx-cc."""

import numpy as np
import pytest
from harness import estimate, module, refusal, run_with_report

X, PAIR, TOKEN = np.float32([1, 2]), "tensor<2xf32>", "!stablehlo.token"
RUNNING_TOTAL = module(
    f"""%start = stablehlo.create_token : {TOKEN}
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %r:3 = stablehlo.while(%i = %zero, %x = %arg0, %t = %start) : tensor<i32>, {PAIR}, {TOKEN} cond {{
      %three = stablehlo.constant dense<3> : tensor<i32>
      %go = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      %in:2 = "stablehlo.infeed"(%t) : ({TOKEN}) -> ({PAIR}, {TOKEN})
      %sum = stablehlo.add %x, %in#0 : {PAIR}
      %sent = "stablehlo.outfeed"(%sum, %in#1) : ({PAIR}, {TOKEN}) -> {TOKEN}
      %again = "stablehlo.outfeed"(%arg0, %sent) : ({PAIR}, {TOKEN}) -> {TOKEN}
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %next, %sum, %again : tensor<i32>, {PAIR}, {TOKEN}
    }}""",
    [PAIR],
    {"%r#1": PAIR},
)


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_feeds_keep_their_order_across_a_loop(target, tmp_path):
    given, saved = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(given, 10 * X, 100 * X, 1000 * X)
    flags = ["--target", target, "--infeed", given, "--outfeed", saved]
    np.testing.assert_array_equal(
        run_with_report(RUNNING_TOTAL, X, flags=flags).outputs, [1111 * X]
    )
    with np.load(saved) as fed:
        np.testing.assert_array_equal([*fed.values()], np.outer([11, 1, 111, 1, 1111, 1], X))


def test_an_infeed_that_does_not_fit_is_refused(tmp_path):
    given = tmp_path / "in.npz"
    for arrays, cause in ([X], "run out after 1"), ([X[:1]], "array 0 of the infeed is f32[1]"):
        np.savez(given, *arrays)
        assert cause in refusal(RUNNING_TOTAL, X, flags=["--infeed", given])
    assert estimate(RUNNING_TOTAL)["time_ns"] > 0


def test_a_callback_without_its_function_can_only_print():
    call = "stablehlo.custom_call @xla_ffi_python_cpu_callback(%arg0) "
    call += f"{{mhlo.backend_config = {{index = 4 : ui64}}}} : ({PAIR}) ->"
    printed = run_with_report(module(f"{call} ()", [PAIR], {"%arg0": PAIR}), X).stdout
    assert "callback 4: [1, 2]" in printed
    assert "tonga.jit" in refusal(module(f"%y = {call} {PAIR}", [PAIR], {"%y": PAIR}), X)


@pytest.mark.parametrize(
    ("element", "target", "note"),
    [
        ("complex<f32>", "trn1", "refuse complex numbers (NCC_EVRF004)"),
        ("f8E5M2FNUZ", "trn3", "refuse f8E5M2FNUZ (NCC_EVRF005)"),
        ("f8E4M3FN", "trn2", "refuse f8E4M3FN on this chip (NCC_EVRF051)"),
        ("i64", "trn1", "narrow 64-bit integers to 32 bits, unless --native-int64 is on"),
        ("f8E4M3FN", "trn3", None),
    ],
)
def test_one_note_says_where_neuronx_cc_would_differ(element, target, note):
    other = f"tensor<2x{element}>"
    body = f"""%there = stablehlo.convert %arg0 : ({PAIR}) -> {other}
    %back = stablehlo.convert %there : ({other}) -> {PAIR}"""
    done = run_with_report(module(body, [PAIR], {"%back": PAIR}), X, flags=["--target", target])
    assert done.stderr == (f"tonga: note: neuronx-cc would {note}\n" if note else "")
