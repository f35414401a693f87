"""tonga.profile(), whose sums are checked against the reports of the single runs."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tonga
from samples import MATMUL, W, X, doubling
from test_device import ALL_REDUCE


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    texts = {"matmul": MATMUL, "double": doubling("64x32xf32"), "reduce": ALL_REDUCE}
    for name, text in texts.items():
        (folder / f"{name}.mlir").write_text(text)
    return [tonga.compile(folder / f"{name}.mlir") for name in texts]


def slices(path):
    events = json.loads(path.read_text())["traceEvents"]
    return sorted((e["ts"], e["pid"], e["name"]) for e in events if e["ph"] == "X")


def test_every_kind_of_run_is_summed(programs):
    matmul, double, reduce = programs
    loaded = double.load(tonga.Instance())
    matmul(X, W)
    with tonga.profile() as p:
        (product,), first = matmul.run(X, W)
        doubled, second = loaded.run(product)
        loaded(*doubled)
        third = reduce.estimate()
    matmul(X, W)
    singles = [first, second, second, third]
    for figure in ("time_ns", "instructions", "flops", "hbm_read_bytes", "hbm_write_bytes"):
        assert getattr(p.report, figure) == pytest.approx(sum(getattr(r, figure) for r in singles))
    assert (p.report.runs, p.report.cores) == (4, 2)
    ops = [op for single in singles for op in single.ops]
    assert sum(op.time_ns for op in p.report.ops) == pytest.approx(sum(op.time_ns for op in ops))
    assert {name: report.runs for name, report in p.programs.items()} == {
        "matmul": 1,
        "double": 2,
        "reduce": 1,
    }
    assert p.programs["matmul"].ops == first.ops
    assert "double, 2 runs" in str(p.report)


def test_the_trace_and_the_page_lay_runs_end_to_end(programs, tmp_path):
    matmul, _, reduce = programs
    with tonga.profile(trace=tmp_path / "all.json", report=tmp_path / "all.html") as p:
        first = matmul.estimate(trace=tmp_path / "first.json")
        reduce.estimate(trace=tmp_path / "second.json")
    later = [(ts + first.time_ns / 1000, *rest) for ts, *rest in slices(tmp_path / "second.json")]
    expected, got = slices(tmp_path / "first.json") + later, slices(tmp_path / "all.json")
    assert sorted(each[1:] for each in got) == sorted(each[1:] for each in expected)
    assert [each[0] for each in got] == pytest.approx([each[0] for each in expected], abs=0.002)

    page = json.loads(re.search(r'json">(.*?)</script>', (tmp_path / "all.html").read_text())[1])
    drawn = {span[4] for track in page["timeline"]["tracks"] for span in track["spans"]}
    assert drawn == {row[0] for row in page["statements"]}
    levels = [(a["permille"]["step"], sum(a["permille"]["levels"])) for a in page["activities"]]
    on_path = sum(step * total / 1000 for step, total in levels)
    assert on_path + page["launch_ns"] == pytest.approx(p.report.time_ns, rel=0.01)


def test_a_window_counts_from_the_profiles_start(programs, tmp_path):
    matmul, double, _ = programs
    start = matmul.estimate().time_ns / 1000 + 1
    with tonga.profile(trace=tmp_path / "late.json", trace_window=(start, None)):
        matmul.estimate()
        double.estimate(trace=tmp_path / "alone.json")
    assert len(slices(tmp_path / "late.json")) == len(slices(tmp_path / "alone.json"))


def test_without_values_runs_chain_and_cannot_be_read(programs):
    matmul, double, _ = programs
    loaded = double.load(tonga.Instance())
    with tonga.profile(values=False) as p:
        (on_host,) = double(*matmul(X, W))
        (on_device,) = loaded(*loaded(X[:, :32]))
    assert p.report.time_ns == pytest.approx(
        matmul.estimate().time_ns + 3 * double.estimate().time_ns
    )
    for unknown in (on_host, on_device):
        assert unknown.shape == (64, 32)
        with pytest.raises(tonga.InputError, match="has no values"):
            np.asarray(unknown)
    np.testing.assert_array_equal(loaded(X[:, :32])[0], 2 * X[:, :32])


def test_profiles_nest_see_other_threads_and_outlive_programs():
    with tonga.profile() as outer:
        assert (outer.report.runs, outer.report.time_ns, outer.programs) == (0, 0, {})
        program = tonga.compile(MATMUL)
        program(X, W)
        with tonga.profile() as inner, ThreadPoolExecutor(2) as pool:
            list(pool.map(program, [X] * 6, [W] * 6))
        del program
    assert (outer.report.runs, inner.report.runs) == (7, 6)
    assert outer.report.flops == 7 * 2 * 64 * 96 * 32
    with pytest.raises(tonga.UsageError, match="one `with` block"), inner:
        pass
