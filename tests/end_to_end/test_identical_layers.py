"""What identical layers repeat is compiled and estimated once. Each still acts as itself."""

import re

import numpy as np
import pytest
from harness import emit, estimate, module, run, typed
from program import Program, assert_matches, stored_array
from random_programs import FREE_TRANSFERS

TOKENS, WIDTH = 256, 160


def dot(program, x, weight, transposed=False):
    numbers = f"lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [{int(transposed)}]"
    product = x.array @ (weight.array.T if transposed else weight.array)
    attribute = f"dot_dimension_numbers = #stablehlo.dot<{numbers}>"
    return program.op("dot_general", [x, weight], product, attribute)


def exact_stack():
    """Twelve layers with caches, of which five differ from the rest in one small way each."""
    program, random = Program(), np.random.default_rng(0)

    def draw(*shape):
        return program.input("f32", random.integers(-2, 3, shape))

    def splat(number):
        scalar = program.constant("f32", number)
        array = np.full((TOKENS, WIDTH), number)
        return program.op("broadcast_in_dim", [scalar], array, "broadcast_dimensions = array<i64>")

    weights = [draw(WIDTH, WIDTH) for _ in range(12)]
    states, caches = [draw(TOKENS, WIDTH)], []
    for layer, weight in enumerate(weights):
        x = states[-1]
        y = dot(program, x, weights[0] if layer == 9 else weight, transposed=layer == 3)
        y = program.binary("subtract", *((x, y) if layer == 5 else (y, x)))
        y = program.binary("minimum", y, splat(4 if layer == 7 else 3))
        states.append(program.binary("maximum", y, splat(-3)))
        old = draw(TOKENS, WIDTH)
        program.donations[old] = layer
        caches.append(program.binary("multiply" if layer == 10 else "add", old, states[-1]))
    return program, [*caches, states[6], program.binary("add", states[2], states[-1])]


@pytest.mark.parametrize("weights", [[], ["--weights", "0:12"]], ids=str)
@pytest.mark.parametrize("target", ["trn1", "trn2", *FREE_TRANSFERS])
def test_layers_that_are_nearly_the_same_keep_their_own_values(target, weights):
    flags = ["--target", target, *weights]
    program, outputs = exact_stack()
    inputs = [stored_array(x) for x in program.inputs]
    assert_matches(run(program.text(outputs), *inputs, flags=flags), outputs)


def dense_stack(scales, tokens, width, place=lambda layer: ""):
    x, w = typed([tokens, width], "bf16"), typed([width, width], "bf16")
    lines, last, results = [], "%arg0", {}
    for i, scale in enumerate(scales):
        ops = [
            f"%p{i} = stablehlo.dot_general {last}, %arg{i + 1}, contracting_dims = [1] x [0]"
            f" : ({x}, {w}) -> {x}",
            f"%c{i} = stablehlo.constant dense<{scale:.4f}> : {x}",
            f"%s{i} = stablehlo.multiply %p{i}, %c{i} : {x}",
            f"%x{i} = stablehlo.tanh %s{i} : {x}",
        ]
        lines += [f"{op} {place(i)}" for op in ops]
        last = f"%x{i}"
        results[last] = x
    return module("\n".join(lines), [x, *[w] * len(scales)], results)


def test_repeated_lines_give_the_graph_that_executing_them_does():
    files = ["net.py", "net.py", r"a\22b\\c.py", "né.py", ", id=3, parent=v0, dl=v1"]

    def place(layer):
        scope = f"jit(f)/transpose(jvp(block{layer}))" if layer % 2 else f"jit(f)/block{layer}"
        return f'loc("{scope}/op"("{files[layer % 5]}":{10 + layer}:1))'

    model = dense_stack([0.5] * 10, 128, 128, place)
    direct, executed = emit(model, "graph"), emit(emit(model, "penguin"), "graph")
    position = r'model_file="[^"]*", model_line=\d+, model_column=\d+'
    assert re.sub(position, "", direct) == re.sub(position, "", executed)
    products = re.findall(r'"dot_general.(\d+)".*model_line=(\d+), model_column=7', direct)
    assert products == [(str(layer + 1), str(3 + 4 * layer)) for layer in range(10)]
    assert all(f"block{layer}" in direct for layer in range(10))


def test_a_repeated_scope_has_the_stages_and_buffers_that_it_would_get_alone():
    def plan(scales):
        isa = emit(dense_stack(scales, 2048, 2048), "isa")
        return re.findall(r"buffers=\d+|stage=\d+|address=\d+", isa)

    alike = plan([0.75] * 6)
    assert alike == plan([0.75 + layer / 64 for layer in range(6)])
    assert {"buffers=1", "buffers=2"} < set(alike)


def has_copied_tiles(isa):
    names = re.findall(r'name="(t\d+)".*memory="SBUF"', isa)
    return len(set(names)) < len(names)


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_large_layers_are_compiled_once_and_lose_next_to_no_time(target):
    flags = ["--target", target]
    alike, apart = (
        dense_stack([0.75 + step * layer for layer in range(12)], 8192, 4096)
        for step in (0, 1 / 64)
    )
    assert has_copied_tiles(emit(alike, "isa", flags))
    assert not has_copied_tiles(emit(apart, "isa", flags))
    ours, theirs = estimate(alike, flags), estimate(apart, flags)
    assert ours["time_ns"] < 1.005 * theirs["time_ns"]
    for key in ("flops", "hbm_read_bytes", "hbm_write_bytes"):
        assert ours[key] == pytest.approx(theirs[key], rel=1e-3)


def test_small_tensors_that_all_layers_read_do_not_keep_them_apart():
    """As a decoding step's mask and angles are."""
    x, w = typed([1, 8192], "bf16"), typed([8192, 8192], "bf16")
    shared = ["sine", "cosine", "exponential", "tanh"]
    lines = [f"%{name} = stablehlo.{name} %arg0 : {x}" for name in shared]
    last = "%arg0"
    for i in range(12):
        lines.append(
            f"%p{i} = stablehlo.dot_general {last}, %arg{i + 1}, contracting_dims = [1] x [0]"
            f" : ({x}, {w}) -> {x}"
        )
        last = f"%p{i}"
        for name, op in zip(shared, ["multiply", "add"] * 2, strict=True):
            lines.append(f"%{name}{i} = stablehlo.{op} {last}, %{name} : {x}")
            last = f"%{name}{i}"
    assert has_copied_tiles(emit(module("\n".join(lines), [x, *[w] * 12], {last: x}), "isa"))


def test_layers_whose_results_stay_in_sbuf_are_compiled_together():
    assert not has_copied_tiles(emit(dense_stack([0.75] * 12, 512, 1024), "isa"))


@pytest.mark.parametrize("stage", ["graph", "isa", "bir"])
def test_a_saved_stack_is_the_same_program(stage):
    model = dense_stack([0.75] * 8, 8192, 4096)
    direct, saved = estimate(model), estimate(emit(model, stage))
    for key in ("time_ns", "instructions", "sbuf_peak_bytes"):
        assert direct[key] == saved[key]


def test_each_copy_of_a_layer_has_its_own_lines():
    def place(layer):
        return f'loc("net.py":{10 + layer}:1)'

    report = estimate(dense_stack([0.75] * 8, 8192, 4096, place))
    products = {op["name"]: op for op in report["ops"] if op["name"].startswith("dot_general")}
    for layer in range(8):
        op = products[f"dot_general.{layer + 1}"]
        assert op["source"] == f"net.py:{10 + layer}"
        assert op["flops"] == pytest.approx(2 * 8192 * 4096**2, rel=0.01)


def test_an_estimate_of_many_layers_reports_what_a_whole_simulation_does(tmp_path):
    model = dense_stack([0.5 if layer == 13 else 0.75 for layer in range(24)], 4096, 4096)
    assert emit(model, "bir").count("AllEngineBarrier") >= 8
    skipped = estimate(model)
    whole = estimate(model, ["--trace", tmp_path / "trace.json", "--trace-window", "0:1"])
    for key in ("time_ns", "instructions", "flops", "hbm_read_bytes", "hbm_write_bytes"):
        assert skipped[key] == whole[key]
    assert skipped["critical_path_ns"] == pytest.approx(whole["critical_path_ns"], rel=1e-3, abs=99)
    ours, theirs = ({op["name"]: op for op in report["ops"]} for report in (skipped, whole))
    assert ours.keys() == theirs.keys()
    for name, op in ours.items():
        assert op == pytest.approx(theirs[name], rel=1e-3, abs=0.5), name
    products = [op for name, op in ours.items() if name.startswith("dot_general")]
    assert len({op["source"] for op in products}) == 24


def test_schedules_do_not_depend_on_the_number_of_threads():
    model = dense_stack([0.5, 0.75], 2048, 1536)
    one, several = (estimate(model, ["--threads", count]) for count in "14")
    assert one["ops"] == several["ops"]


def test_semaphores_do_not_depend_on_the_number_of_threads():
    model = dense_stack([0.75] * 48, 4096, 4096)
    bir = emit(model, "bir")
    assert bir.count("AllEngineBarrier") >= 8 and bir.count('"opcode"') > 3000
    one, several = (estimate(model, ["--threads", count]) for count in "14")
    for key in ("time_ns", "instructions", "critical_path_ns", "ops"):
        assert one[key] == several[key]


@pytest.mark.parametrize("variable", range(2, 10))
def test_a_path_that_spells_a_variable_stays_text(variable, tmp_path):
    row = "tensor<4xf32>"
    steps = "".join(f"%v{i + 1} = stablehlo.add %v{i}, %v{i} : {row}\n" for i in range(6))
    path = tmp_path / f"v{variable}.mlir"
    path.write_text(f"func.func @main(%v0: {row}) -> {row} {{\n{steps}return %v6 : {row}\n}}\n")
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(run(path, x)[0], 64 * x)
