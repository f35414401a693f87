import json
import re
from pathlib import Path

import pytest
from browser import in_browser, needs_browser
from harness import estimate, module, tonga
from models import LOG_SUM, SUBTRACT, TRANSFORMER

SQUARE, WIDE = "tensor<2048x2048xbf16>", "tensor<4096x2048xf32>"

# Each trip has a matmul, bound by compute, and a negation, bound by memory.
LOOP = f"""\
func.func @main(%a: {SQUARE}, %b: {WIDE}) -> ({SQUARE}, {WIDE}) {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<60> : tensor<i32>
  %0:3 = stablehlo.while(%i = %zero, %x = %a, %y = %b) : tensor<i32>, {SQUARE}, {WIDE}
  cond {{
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    %next = stablehlo.add %i, %one : tensor<i32>
    %product = stablehlo.dot %x, %a : ({SQUARE}, {SQUARE}) -> {SQUARE}
    %negated = stablehlo.negate %y : {WIDE}
    stablehlo.return %next, %product, %negated : tensor<i32>, {SQUARE}, {WIDE}
  }}
  return %0#1, %0#2 : {SQUARE}, {WIDE}
}}
"""

HOSTILE = "</script><!--<img src=x onerror=document.title='owned'>{{data}}\"\\&amp;\u2028.py"


def write_page(model, *flags):
    """Return the figures that the page holds."""
    tonga("estimate", model, "--report", "page.html", *flags)
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', Path("page.html").read_text())[1])


def test_ops_in_one_loop_keep_their_own_bounds():
    report = estimate(LOOP)
    ops = {op["name"].split(".")[0]: op for op in report["ops"]}
    assert (ops["dot"]["bound"], ops["negate"]["bound"]) == ("compute", "memory")
    assert ops["dot"]["time_ns"] > 0.8 * report["engines"]["tensor"]["busy_ns"]
    assert sum(op["time_ns"] for op in report["ops"]) == pytest.approx(
        sum(report["critical_path_ns"].values())
    )


def test_the_path_is_whole_through_loops_that_pick_their_weights():
    stack, one, x = "tensor<8x4096x1024xbf16>", "tensor<1x4096x1024xbf16>", "tensor<1x4096xbf16>"
    loop = f"""%N:2 = stablehlo.while(%i = %zero, %v = %FROM) : tensor<i32>, {x}
      cond {{
        %more = stablehlo.compare LT, %i, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %picked = stablehlo.dynamic_slice %arg2, %i, sizes = [1] : (tensor<2xi32>, tensor<i32>) -> tensor<1xi32>
        %at = stablehlo.reshape %picked : (tensor<1xi32>) -> tensor<i32>
        %w = stablehlo.dynamic_slice %arg1, %at, %zero, %zero, sizes = [1, 4096, 1024] : ({stack}, tensor<i32>, tensor<i32>, tensor<i32>) -> {one}
        %y = stablehlo.dot_general %v, %w, batching_dims = [0] x [0], contracting_dims = [1] x [1] : ({x}, {one}) -> tensor<1x1024xbf16>
        %z = stablehlo.concatenate %y, %y, %y, %y, dim = 1 : ({", ".join(["tensor<1x1024xbf16>"] * 4)}) -> {x}
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %z : tensor<i32>, {x}
      }}\n"""
    body = "".join(
        f"%{name} = stablehlo.constant dense<{i}> : tensor<i32>\n"
        for i, name in enumerate(["zero", "one", "two"])
    )
    body += loop.replace("%N", "%a").replace("%FROM", "%arg0") + loop.replace("%N", "%b").replace(
        "%FROM", "%a#1"
    )
    report = estimate(module(body, [x, stack, "tensor<2xi32>"], {"%b#1": x}), ["--target", "trn2"])
    assert report["critical_path_ns"]["control"] < report["time_ns"] / 10


def test_a_collective_is_bound_by_the_network():
    report = estimate(LOG_SUM)
    assert (report["ops"][0]["name"], report["ops"][0]["bound"]) == ("all_reduce.1", "network")
    assert report["critical_path_ns"]["collective"] >= report["engines"]["collective"]["busy_ns"]


def test_the_figures_add_up():
    page = write_page(TRANSFORMER / "model.mlir")
    after_launch = page["time_ns"] - page["launch_ns"]
    assert sum(page["critical_path_ns"].values()) == pytest.approx(after_launch)
    assert sum(len(track["spans"]) for track in page["timeline"]["tracks"]) == page["instructions"]
    assert 0 < max(page["sbuf_kib"]["levels"]) <= page["sbuf_peak_bytes"] / 1024
    assert page["sbuf_kib"]["levels"][0] == 0
    assert not re.search(r"<(script|link|img)[^>]* (src|href)=", Path("page.html").read_text())

    tonga("compile", TRANSFORMER / "model.mlir", "-o", "model.json")
    assert write_page("model.json")["statements"] == page["statements"]
    assert len({statement[2] for statement in page["statements"]}) > 3  # the fused ops


def test_a_long_run_is_summed_or_cut_to_a_window():
    Path("model.mlir").write_text(LOOP)
    page = write_page("model.mlir")
    spans = [span for track in page["timeline"]["tracks"] for span in track["spans"]]
    assert len(spans) <= 40000 < page["instructions"] == sum(span[3] for span in spans)
    assert Path("page.html").stat().st_size < 2e6

    window = write_page("model.mlir", "--trace-window", "5000:5200")["timeline"]
    assert (window["from"], window["to"], window["grain"]) == (5e6, 5.2e6, 0)

    warning = tonga("estimate", "model.mlir", "--trace", "t.json", "--trace-limit", "500").stderr
    assert "--trace-window" in warning
    slices = [e for e in json.loads(Path("t.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert 100 < len(slices) <= 500
    assert sum(e["args"].get("instructions", 1) for e in slices) == page["instructions"]
    busy = sum(e["args"].get("busy_ns", 1000 * e["dur"]) for e in slices if e["tid"] == 1)
    assert busy == pytest.approx(page["engines"]["tensor"]["busy_ns"], rel=0.01)


@needs_browser
def test_the_page_draws_sorts_and_leads_to_instructions():
    write_page(TRANSFORMER / "model.mlir")
    seen = in_browser("""
        const all = (query) => [...document.querySelectorAll(query)];
        const names = (depth) => all(`.depth${depth} td:first-child`).map((td) => td.textContent);
        const colored = (canvas) => canvas.getContext("2d")
            .getImageData(0, 0, canvas.width, canvas.height).data
            .filter((red, i, pixels) => i % 4 === 0 && Math.abs(red - pixels[i + 2]) > 35).length;
        const seen = {ink: all("canvas").map(colored), byTime: names(0)};
        all("#table th")[0].click();
        seen.byName = names(0);
        all(".depth0").find((row) => row.textContent.startsWith("generate.py:21")).click();
        all(".depth1").find((row) => row.textContent.startsWith("dot_general")).click();
        seen.instructions = names(2);

        const [timeline, , sbuf] = timeCharts, canvas = timeline.canvas;
        const point = (type, ns) => canvas.dispatchEvent(new PointerEvent(type, {
            clientX: canvas.getBoundingClientRect().left + timeline.xPixel(ns),
            clientY: canvas.getBoundingClientRect().top + timeline.top + 10}));
        const [start, length, , , id] = run.timeline.tracks[0].spans.find((span) => span[1] > 100);
        point("pointerdown", start - 500);
        point("pointerup", start + 500);
        seen.zoomed = sbuf.x.max - sbuf.x.min;
        point("pointerdown", start + length / 2);
        point("pointerup", start + length / 2);
        seen.clicked = [id, all("tr.selected")[0].textContent];

        const {x, y, fused} = largest(pointsOf(roofline), (point) => point.radius);
        const {left, top} = roofline.canvas.getBoundingClientRect();
        const hover = () => roofline.canvas.dispatchEvent(
            new PointerEvent("pointermove", {clientX: left + x, clientY: top + y}));
        hover();
        seen.tip = [byId("tip").hidden, byId("tip").textContent.includes(timeText(fused.time))];
        all("#legend input").forEach((box) => box.click());
        hover();
        seen.tip.push(byId("tip").hidden);
        return seen;""")
    assert seen["tip"] == [False, True, True]
    assert len(seen["ink"]) == 6
    assert min(seen["ink"]) > 200
    assert seen["byName"] == sorted(seen["byTime"]) != seen["byTime"]
    assert any(re.match(r"I-\d+ Matmult.*→ PSUM", row) for row in seen["instructions"])
    assert 800 < seen["zoomed"] < 1200
    assert seen["clicked"][1].startswith(f"I-{seen['clicked'][0]} ")


@needs_browser
def test_names_from_the_model_stay_text_in_the_page():
    name = HOSTILE.replace("/", "")  # a source file is shown without its folder
    escaped = "".join(f"\\{byte:02X}" for byte in name.encode())
    Path("<b>{{data}}.mlir").write_text(SUBTRACT.replace("net.py", escaped))
    tonga("compile", "<b>{{data}}.mlir", "-o", "model.json")
    bir = Path("model.json").read_text()
    named = re.sub(r'"op_name":"[^"]*"', lambda _: f'"op_name":{json.dumps(HOSTILE)}', bir)
    Path("<b>{{data}}.json").write_text(named)
    write_page("<b>{{data}}.json")
    seen = in_browser("""
        document.querySelector(".depth0").click();
        return [document.title, document.querySelectorAll("img, h1 b").length,
                ...[".depth0 td", ".depth1 td"].map((q) => document.querySelector(q).textContent)];
    """)
    assert seen == ["<b>{{data}}.json on trn1", 0, f"{name}:2{HOSTILE}", HOSTILE]
