"""Fusion, layout and tiling: what they achieve, and that no schedule changes the values.

`python3 test_schedules.py FOLDER...` tries random schedules on the cases under the folders.
"""

import math
import random
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from harness import bf16, emit, estimate, module, round_bf16, run, run_arguments, tonga, typed
from harness import tensor_type as type_of

RNG = np.random.default_rng(0)
NEST = re.compile(
    r"LoopNest\(extents=\(([\d, ]*)\)(.*?)schedule=m0\.Schedule\(.*?\)(?=, (parent|dl)=)", re.S
)


def tensor(*shape, element="f32"):
    return typed(shape, element)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def fold(name, source, op, initial, dims, shape):
    kept = [size for dim, size in enumerate(shape) if dim not in dims]
    return f"""
      %{name}_0 = stablehlo.constant dense<{initial}> : tensor<f32>
      %{name} = stablehlo.reduce({source} init: %{name}_0) applies stablehlo.{op}
        across dimensions = {dims} : ({tensor(*shape)}, tensor<f32>) -> {tensor(*kept)}"""


def attention(heads, steps, width, element="f32"):
    data, rows = tensor(heads, steps, width, element=element), tensor(heads, steps)
    shape = (heads, steps, steps)
    scores, positions = tensor(*shape), tensor(*shape, element="i32")
    weights = tensor(*shape, element=element)
    body = f"""
      %s = stablehlo.dot_general %arg0, %arg1, batching_dims = [0] x [0],
        contracting_dims = [2] x [2] : ({data}, {data}) -> {scores}
      %q = stablehlo.iota dim = 1 : {positions}
      %k = stablehlo.iota dim = 2 : {positions}
      %keep = stablehlo.compare GE, %q, %k : ({positions}, {positions}) -> {tensor(*shape, element="i1")}
      %low = stablehlo.constant dense<-1.0e30> : {scores}
      %x = stablehlo.select %keep, %s, %low : {tensor(*shape, element="i1")}, {scores}
      {fold("m", "%x", "maximum", "0xFF800000", [2], shape)}
      %mb = stablehlo.broadcast_in_dim %m, dims = [0, 1] : ({rows}) -> {scores}
      %d = stablehlo.subtract %x, %mb : {scores}
      %e = stablehlo.exponential %d : {scores}
      {fold("t", "%e", "add", "0.0", [2], shape)}
      %tb = stablehlo.broadcast_in_dim %t, dims = [0, 1] : ({rows}) -> {scores}
      %p = stablehlo.divide %e, %tb : {scores}
      %w = stablehlo.convert %p : ({scores}) -> {weights}
      %o = stablehlo.dot_general %w, %arg2, batching_dims = [0] x [0],
        contracting_dims = [2] x [1] : ({weights}, {data}) -> {data}"""
    return module(body, [data] * 3, {"%o": data})


def attend(q, k, v):
    scores = np.where(np.tri(q.shape[1], dtype=bool), q @ k.transpose(0, 2, 1), -1e30)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def attention_case():
    inputs = [normal(3, 301, 21) / 2 for _ in range(3)]
    return attention(3, 301, 21), inputs, attend(*inputs)


def dense(rows, inner, columns, element="f32"):
    x, w, b, y = (
        tensor(*s, element=element)
        for s in [(rows, inner), (inner, columns), (columns,), (rows, columns)]
    )
    body = f"""
      %y = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
      %b = stablehlo.broadcast_in_dim %arg2, dims = [1] : ({b}) -> {y}
      %s = stablehlo.add %y, %b : {y}
      %o = stablehlo.tanh %s : {y}"""
    return module(body, [x, w, b], {"%o": y})


def dense_case():
    x, w, b = normal(263, 131) / 8, normal(131, 601), normal(601)
    return dense(263, 131, 601), [x, w, b], np.tanh(x @ w + b)


def convolution(batch, size, channels, features, stride):
    x, w = tensor(batch, size, size, channels), tensor(3, 3, channels, features)
    y = tensor(batch, *[(size - 1) // stride + 1] * 2, features)
    body = f"""
      %y = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
        window = {{stride = [{stride}, {stride}], pad = [[1, 1], [1, 1]]}}
        {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}} : ({x}, {w}) -> {y}"""
    return module(body, [x, w], {"%y": y})


def convolution_case():
    x, w = normal(2, 23, 23, 5), normal(3, 3, 5, 37)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    return convolution(2, 23, 5, 37, 2), [x, w], np.einsum("bhwcij,ijcf->bhwf", windows, w)


def centring_case():
    x = normal(150, 7, 45)
    flipped = tensor(45, 7, 150)
    body = f"""
      {fold("t", "%arg0", "add", "0.0", [0, 2], x.shape)}
      %tb = stablehlo.broadcast_in_dim %t, dims = [1] : ({tensor(7)}) -> {type_of(x)}
      %i = stablehlo.iota dim = 0 : {type_of(x)}
      %d = stablehlo.subtract %arg0, %tb : {type_of(x)}
      %s = stablehlo.add %d, %i : {type_of(x)}
      %r = stablehlo.reverse %s, dims = [2] : {type_of(x)}
      %o = stablehlo.transpose %r, dims = [2, 1, 0] : ({type_of(x)}) -> {flipped}"""
    shifted = x - x.sum((0, 2), keepdims=True) + np.arange(150, dtype=np.float32)[:, None, None]
    return module(body, [type_of(x)], {"%o": flipped}), [x], shifted[:, :, ::-1].T


def random_schedule(chooser, extents, stored, reduced):
    lead = chooser.choice([*stored, *stored, *reduced, -1])
    packed = []
    for axis in stored if lead in stored else []:
        fits = math.prod(extents[a] for a in [*packed, axis]) <= 128
        if axis != lead and len(packed) < 2 and fits and chooser.random() < 0.3:
            packed.append(axis)
    sizes = [[n, n, n, -(-n // 2), -(-n // 3), -(-n // 5), 128, 256] for n in extents]
    fields = {
        "tiles": tuple(chooser.choice(choices) for choices in sizes),
        "order": tuple(chooser.sample(range(len(extents)), len(extents))),
        "lead": lead,
        "packed": sum(1 << axis for axis in packed),
        "contraction_axes": chooser.randint(1, 3),
        "psum_banks": chooser.randint(1, 4),
        "resident": chooser.randrange(16),
        "fold_across_partitions": int(chooser.random() < 0.3),
        "invariant_in_psum": int(chooser.random() < 0.2),
        "chains_in_psum": int(chooser.random() < 0.3),
        "transposes_by_dma": int(chooser.random() < 0.3),
        "engines": chooser.randrange(4),
    }
    return f"schedule=m0.Schedule({', '.join(f'{k}={v}' for k, v in fields.items())})"


def reschedule(graph, chooser, share=1.0):
    def replace(nest):
        if chooser.random() >= share:
            return nest[0]
        extents = [int(n) for n in re.findall(r"\d+", nest[1])]
        strides = re.search(r'(?s:.*)"store".*strides=\(([-\d, ]*)\)', nest[2])
        steps = re.findall(r"-?\d+", strides[1]) if strides else []
        stored = [axis for axis, step in enumerate(steps) if int(step)]
        along = re.findall(r'"reduce".*along=\(([\d, ]*)\)', nest[2])
        reduced = sorted({int(axis) for axis in re.findall(r"\d+", " ".join(along))})
        schedule = random_schedule(chooser, extents, stored, reduced)
        return f"LoopNest(extents=({nest[1]}){nest[2]}{schedule}"

    changed, count = NEST.subn(replace, graph)
    assert count
    return changed


def run_if_it_fits(graph, inputs):
    try:
        return run(graph, *inputs)
    except AssertionError as refusal:
        if re.search("NCC_EOOM10|NCC_ETIL003", str(refusal)):
            return None
        raise


@pytest.mark.parametrize("case", [attention_case, dense_case, convolution_case, centring_case])
@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_every_schedule_gives_the_same_values(case, target):
    model, inputs, expected = case()
    graph, chooser = emit(model, "graph", ["--target", target]), random.Random(target)
    results = [run_if_it_fits(reschedule(graph, chooser), inputs) for _ in range(8)]
    assert sum(result is not None for result in results) >= 3
    for result in filter(None, results):
        np.testing.assert_allclose(result[0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3"])
def test_attention_is_right_at_every_level(level):
    q, k, v = (round_bf16(normal(2, 1300, 32) / 2) for _ in range(3))
    (got,) = run(attention(2, 1300, 32, "bf16"), bf16(q), bf16(k), bf16(v), flags=[level])
    np.testing.assert_allclose(got, attend(q, k, v), atol=8e-3)


def traffic(report):
    return report["hbm_read_bytes"] + report["hbm_write_bytes"]


def test_attention_scores_never_reach_hbm():
    assert traffic(estimate(attention(4, 4096, 128, "bf16"))) <= 2 * (4 * 4 * 4096 * 128 * 2)


def test_a_causal_mask_spares_the_matmuls_that_it_hides():
    model = attention(1, 4096, 128, "bf16")
    masked, unmasked = (
        estimate(text) for text in [model, model.replace("compare GE", "compare NE")]
    )
    assert masked["engines"]["tensor"]["busy_ns"] < 0.95 * unmasked["engines"]["tensor"]["busy_ns"]


def test_an_epilogue_joins_its_matmul():
    model = dense(512, 512, 512)
    assert emit(model, "graph").count("LoopNest(") == 1
    assert estimate(model)["hbm_write_bytes"] == 512 * 512 * 4


def test_a_convolution_keeps_no_copy_of_its_windows():
    image = 8 * 58 * 58 * 64 * 4
    assert estimate(convolution(8, 56, 64, 64, 1))["hbm_write_bytes"] <= 3 * image


def test_a_large_matmul_keeps_the_tensor_engine_busy():
    report = estimate(dense(3072, 5120, 2560, "bf16"))
    assert 2 * 3072 * 5120 * 2560 / report["time_ns"] > 0.75 * 92e3


def test_program_size_does_not_follow_tensor_size():
    small, large = (len(emit(dense(n, n, n, "bf16"), "bir")) for n in (1024, 4096))
    assert large <= 2 * small


def test_tritium_fusion_the_autotuner_is_deterministic_and_never_slower():
    model = attention(4, 700, 64, "bf16")
    tuned = [estimate(model, ["-O3"])["cycles"] for _ in range(2)]
    assert tuned[0] == tuned[1] <= estimate(model, ["-O2"])["cycles"]


def test_a_long_prime_row_fills_the_partitions():
    x = normal(100003)
    model = module(
        f"%y = stablehlo.multiply %arg0, %arg0 : {type_of(x)}", [type_of(x)], {"%y": type_of(x)}
    )
    np.testing.assert_array_equal(run(model, x)[0], x * x)
    assert estimate(model)["engines"]["scalar"]["busy_ns"] < 100003 / 1.4 / 20


def test_a_schedule_that_does_not_suit_its_nest_is_refused():
    graph = re.sub(r"order=\([\d, ]*\)", "order=(0, 0, 0)", emit(dense(8, 8, 8), "graph"))
    with tempfile.TemporaryDirectory() as scratch:
        arguments = run_arguments(Path(scratch), graph, [normal(8, 8), normal(8, 8), normal(8)])
        assert "NCC_ETIL002" in tonga(*arguments, status=1).stderr


def try_folder(case, seed):
    with np.load(case / "inputs.npz") as saved:
        inputs = [saved[f"input{i}"] for i in range(len(saved.files))]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "graph.py"
        target = ["trn1", "trn2"][seed % 2]
        tonga("compile", case / "model.mlir", "--emit", "graph", "--target", target, "-o", path)
        expected, graph = run(path, *inputs), path.read_text()
        share = min(1.0, 6 / max(1, graph.count("LoopNest(")))
        path.write_text(reschedule(graph, random.Random(f"{case.name}{seed}"), share))
        for got, want in zip(run_if_it_fits(path, inputs) or [], expected, strict=False):
            scale = np.abs(np.nan_to_num(want.astype(np.complex128), posinf=0, neginf=0)).max(
                initial=0
            )
            np.testing.assert_allclose(got, want, atol=0.03 * scale * (want.dtype.kind in "fc"))


if __name__ == "__main__":
    for found in sorted(p.parent for root in sys.argv[1:] for p in Path(root).rglob("inputs.npz")):
        for trial in range(4):
            try:
                try_folder(found, trial)
            except AssertionError as fault:
                print(found.name, trial, str(fault)[:400], flush=True)
