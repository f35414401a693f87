"""What a report says to change. Each gain is checked against the model with that change made."""

import json
import re
from pathlib import Path

import pytest
from browser import in_browser, needs_browser
from harness import emit, estimate, module, tonga, typed
from models import TRANSFORMER

MIB = 2**20


def matmul(rows, element="bf16", weight=None, size=1024):
    x, w = typed([rows, size], element), typed([size, size], element)
    stored = typed([size, size], weight or element)
    body = f"""%0 = stablehlo.convert %arg1 : ({stored}) -> {w}
               %1 = stablehlo.dot_general %arg0, %0, contracting_dims = [1] x [0] : ({x}, {w}) -> {x} loc("net.py":7:1)"""
    return module(body, [x, stored], {"%1": x})


def cache_write(donated=""):
    cache, row = typed([4096, 1024]), typed([1, 1024])
    body = f"""%zero = stablehlo.constant dense<0> : tensor<i32>
               %0 = stablehlo.dynamic_update_slice %arg0, %arg1, %arg2, %zero : ({cache}, {row}, tensor<i32>, tensor<i32>) -> {cache}"""
    return module(body, [f'{cache} {donated} loc("cache")', row, "tensor<i32>"], {"%0": cache})


def all_reduce(rows):
    x = typed([rows, 1024])
    body = f"""%0 = "stablehlo.all_reduce"(%arg0) ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %sum = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }}) {{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}} : ({x}) -> {x}"""
    return module(body, [x], {"%0": x}).replace(
        "module {", "module attributes {mhlo.num_replicas = 4 : i32} {"
    )


def findings(model, *flags):
    report = estimate(model, ["--findings", *flags])
    return report, {finding["kind"]: finding for finding in report["findings"]}


def assert_gain_is_real(before, finding, after):
    assert finding["saved_ns"] == pytest.approx(before["time_ns"] - after["time_ns"])
    assert finding["saved_hbm_bytes"] == before["hbm_peak_bytes"] - after["hbm_peak_bytes"]
    assert not finding["is_bound"]
    assert finding["kind"] not in [left["kind"] for left in after["findings"]]


def test_a_missing_donation():
    before, found = findings(cache_write())
    assert "cache" in found["donation"]["advice"]
    assert found["donation"]["saved_hbm_bytes"] == 16 * MIB
    after, _ = findings(cache_write("{tf.aliasing_output = 0 : i32}"))
    assert_gain_is_real(before, found["donation"], after)


def test_float32_matmuls():
    before, found = findings(matmul(1024, "f32"))
    assert found["float32_matmuls"]["source"] == "net.py:7"
    after, _ = findings(matmul(1024, "f32"), "--auto-cast", "matmult")
    assert_gain_is_real(before, found["float32_matmuls"], after)


def test_weights_that_are_cast_on_every_call():
    model = matmul(8, weight="f32", size=2048)
    before, found = findings(model)
    flags = re.search(r"casts .* (--weights) (\S+)$", found["weights"]["advice"]).groups()
    assert flags[1] == "1:2"
    assert_gain_is_real(before, found["weights"], findings(model, *flags)[0])


def test_a_size_just_past_a_tile():
    before, found = findings(matmul(8192, size=257))
    assert re.search("257 .* 256", found["size"]["advice"])
    assert_gain_is_real(before, found["size"], findings(matmul(8192, size=256))[0])


def test_a_narrow_dma_is_bounded_also_in_a_compiled_model():
    def columns(count):
        whole, part = typed([2**17 // count, 256]), typed([2**17 // count, count])
        body = f"%0 = stablehlo.slice %arg0 [0:{2**17 // count}, 0:{count}] : ({whole}) -> {part}"
        return module(body, [whole], {"%0": part})

    before, found = findings(emit(columns(2), "bir"))
    assert found["narrow_dma"]["is_bound"]
    assert "runs of 8 bytes" in found["narrow_dma"]["advice"]
    after, left = findings(columns(128))
    assert found["narrow_dma"]["saved_ns"] == pytest.approx(
        before["time_ns"] - after["time_ns"], rel=0.3
    )
    assert not left


def test_an_exposed_collective():
    report, found = findings(all_reduce(256))
    exposed = report["critical_path_ns"]["collective"]
    assert exposed / 2 < found["exposed_collective"]["saved_ns"] <= exposed
    assert found["exposed_collective"]["is_bound"]


def test_a_good_model_has_none_and_they_are_sought_only_when_asked():
    assert findings(matmul(2048))[1] == {}
    assert "findings" not in estimate(cache_write())
    assert estimate(cache_write(), ["--report", "page.html"])["findings"]
    assert "findings" not in estimate(cache_write(), ["--report", "page.html", "--no-findings"])


def test_the_hbm_peak_counts_scratch_only_while_it_is_live():
    x = typed([4096, 4096], "bf16")
    dots = [
        f'%{i + 1} = stablehlo.dot %{i or "arg0"}, %arg1 : ({x}, {x}) -> {x} loc("net.py":{i + 1}:1)'
        for i in range(5)
    ]
    report = estimate(module("\n".join(dots), [x, x], {"%5": x}))
    skewed = 36  # a product's 32 MiB, with the gaps that spread its rows over HBM's channels
    roles = {"inputs": 64, "outputs": 32, "constants": 0, "prepared": 0, "scratch": 2 * skewed}
    assert {role: size // MIB for role, size in report["hbm_peak_by_role"].items()} == roles
    assert report["hbm_peak_bytes"] == sum(report["hbm_peak_by_role"].values())
    assert report["hbm_capacity_bytes"] == 16 * 2**30
    scratch = [each["source"] for each in report["largest_tensors"] if each["role"] == "scratch"]
    assert sorted(scratch) == ["net.py:1", "net.py:2"]
    flops_per_ns = 2 * 128 * 128 * 2.8
    assert report["peak_flops_share"] == pytest.approx(
        10 * 4096**3 / report["time_ns"] / flops_per_ns
    )


def layers(locations):
    x = typed([512, 512], "bf16")
    dots = [
        f"%{i + 1} = stablehlo.dot %{i or 'arg0'}, %arg1 : ({x}, {x}) -> {x} {location}"
        for i, location in enumerate(locations)
    ]
    return module("\n".join(dots), [x, x], {f"%{len(dots)}": x})


def test_ops_are_grouped_by_module_line_and_pass():
    stacks = [
        *(f"jit(step)/jvp(Net)/Block_{i}/while/body/ab,bc->ac" for i in range(3)),
        *(f"jit(step)/transpose(jvp(Net))/Block_{i}" for i in range(2)),
        "jit(step)/jit(_where)",
    ]
    model = layers(f'loc("{stack}/dot"("Head.__call__"("net.py":4:1)))' for stack in stacks)
    for form in model, emit(model, "isa"), emit(model, "bir"):
        report = estimate(form)
        groups = {(x["name"], x["backward"]): x["flops"] / 2 / 512**3 for x in report["modules"]}
        assert groups == {("Net.Block_*", False): 3, ("Net.Block_*", True): 2, ("Head", False): 1}
    lines = {each["name"]: each for each in report["lines"]}
    assert lines.keys() == {"4 x dot", "2 x dot"}
    assert lines["2 x dot"]["time_ns"] == pytest.approx(report["backward_ns"])
    assert lines["2 x dot"]["flops"] == 2 * 2 * 512**3


def test_an_empty_name_keeps_its_source_line():
    report = estimate(layers(['loc(""("net.py":4:1))']))
    assert [op["source"] for op in report["ops"]] == ["net.py:4"]


def test_without_source_lines_like_ops_go_together():
    Path("model.mlir").write_text(layers([""] * 6))
    assert re.search(
        r"Costliest ops\n.* 6 x dot +model.mlir:3\n", tonga("estimate", "model.mlir").stdout
    )


@pytest.mark.parametrize("file", ["before.json", "before.html"])
def test_a_baseline_stands_beside_the_run(file):
    model = TRANSFORMER / "model.mlir"
    tonga("estimate", model, "--json", "before.json", "--report", "before.html", "--no-findings")
    before = json.loads(Path("before.json").read_text())
    after = estimate(model, ["--auto-cast", "matmult", "--baseline", file])
    rows = {row["label"]: (row["before"], row["after"]) for row in after["baseline"]}
    assert rows["Simulated time"] == pytest.approx((before["time_ns"], after["time_ns"]))
    attention = [
        next(each["time_ns"] for each in report["modules"] if each["name"] == "attention")
        for report in (before, after)
    ]
    assert rows["In attention"] == pytest.approx(attention)


@pytest.mark.parametrize("text", ["", "[1]", '{"time_ns": "soon", "engines": {}}', "<html>"])
def test_a_baseline_that_is_no_report_is_refused(text):
    Path("before.json").write_text(text)
    assert "--json" in tonga("estimate", "model.mlir", "--baseline", "before.json", status=2).stderr


@needs_browser
def test_the_page_shows_findings_modules_tensors_and_the_baseline():
    model = TRANSFORMER / "model.mlir"
    tonga("estimate", model, "-O0", "--json", "before.json")
    tonga("estimate", model, "--baseline", "before.json", "--report", "page.html")
    seen = in_browser("""
        const texts = (query) => [...document.querySelectorAll(query)]
            .filter((node) => node.offsetHeight).map((node) => node.textContent);
        [...document.querySelectorAll("#groups tbody tr")]
            .find((row) => row.textContent.startsWith("feed_forward")).click();
        return ["#findings li", "#baseline .better", "#tensors tbody tr", "#table .depth0"].map(texts);""")
    advice, gains, tensors, lines = seen
    assert any("--auto-cast matmult" in item and item.startswith("Saves") for item in advice)
    assert gains[0].startswith("-")
    assert any("weights['gate']" in row and "44 KiB" in row for row in tensors)
    assert {line[:14] for line in lines} == {"generate.py:26", "generate.py:27"}
