"""Calling a kernel as its author does: on arrays, from a script, or under pytest."""

import enum
import json
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import tonga
import tonga.nki.isa as nisa
import tonga.nki.language as nl
from tonga import nki

X = np.arange(32 * 8, dtype=np.float32).reshape(32, 8)
SCRIPT = """
import sys, nki, nki.language as nl, numpy as np
from nki.isa.constants import oob_mode

@nki.jit
def triple(x):
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    nl.store(out, nl.multiply(nl.load(x), 3))
    return out

def test_triple():
    assert nki.simulate(triple)(np.ones((2, 2), np.float32)).sum() == 12

if __name__ == "__main__":
    test_triple()
    print(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def without_target(monkeypatch):
    monkeypatch.delenv("TONGA_TARGET")


def stored(tile):
    out = nl.ndarray(tile.shape, tile.dtype, buffer=nl.shared_hbm)
    nl.store(out, tile)
    return out


@nki.jit
def scaled(x, by=2.0):
    return stored(nl.multiply(nl.load(x), by))


def python(*words, cwd):
    return subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)


def test_a_script_runs_unchanged_and_only_when_asked(tmp_path):
    pytest.importorskip("ml_dtypes")
    (tmp_path / "test_k.py").write_text(SCRIPT)
    done = python("-m", "tonga.nki", "test_k.py", "--flag", cwd=tmp_path)
    assert done.stdout == "['--flag']\n" and "tonga: triple: " in done.stderr
    assert "1 passed" in python("-m", "pytest", "-p", "tonga.nki", "-q", cwd=tmp_path).stdout
    assert "No module named 'nki'" in python("-c", "import tonga.nki, nki", cwd=tmp_path).stderr
    assert python("-m", "tonga.nki", "absent.py", cwd=tmp_path).returncode == 2


def test_a_script_needs_no_neuron_software_to_place_its_tensors(tmp_path):
    pytest.importorskip("torch")
    imports = "import torch, torch_neuronx\nimport torch_xla.core.xla_model as xm\n"
    uses = "print(torch.ones(1, device=xm.xla_device()).device)\ntorch_neuronx.trace"
    (tmp_path / "k.py").write_text(imports + uses)
    done = python("-m", "tonga.nki", "k.py", cwd=tmp_path)
    assert done.stdout == "cpu\n"
    assert "torch_neuronx is not installed, and Tonga's lacks trace" in done.stderr


def test_another_nki_is_not_replaced(monkeypatch):
    pytest.importorskip("ml_dtypes")
    monkeypatch.setitem(sys.modules, "nki", enum)
    with pytest.raises(ImportError, match="imported already"):
        nki.install()
    assert "nki.language" not in sys.modules


def test_arrays_may_lie_anywhere_in_the_arguments_and_results():
    @dataclass(frozen=True)
    class Layer(nl.NKIObject):
        bias: object
        gain: float

    @nki.jit
    def apply(pair, *rest, layer, **named):
        total = nl.add(nl.load(pair[0]), nl.load(pair[1]))
        nl.store(rest[0], nl.add(total, nl.load(named["last"])))
        return {"sum": stored(total), "more": [scaled(layer.bias, layer.gain), "text"]}

    written = np.zeros_like(X)
    result = apply((X, 2 * X), written, layer=Layer(-X, 3), last=X)
    np.testing.assert_array_equal([result["sum"], result["more"][0]], [3 * X, -3 * X])
    np.testing.assert_array_equal(written, 4 * X)
    assert result["more"][1] == "text"


def test_a_compiled_kernel_takes_its_arrays_in_lists_or_in_order():
    @nki.jit
    def difference(pair, gain):
        return stored(nl.multiply(nl.subtract(nl.load(pair[0]), nl.load(pair[1])), gain))

    program = tonga.compile(difference, [X, X], 3)
    for results in (program([2 * X, X]), program(2 * X, X), program(pair_1=X, pair_0=2 * X)):
        np.testing.assert_array_equal(results, [3 * X])


def test_partials_and_methods_are_kernels_too():
    def by(gain, x, bias=0):
        return stored(nl.add(nl.multiply(nl.load(x), gain), bias))

    class Layer:
        gain = 2

        def plain(self, x):
            return by(self.gain, x, 1)

        jitted = nki.jit(plain)

    for kernel in (nki.jit(partial(by, 2, bias=1)), nki.jit(Layer().plain), Layer().jitted):
        np.testing.assert_array_equal(kernel(X), 2 * X + 1)
        np.testing.assert_array_equal(tonga.compile(kernel, X)(X), [2 * X + 1])


def test_the_target_comes_from_the_environment_then_the_decorator(monkeypatch):
    def target_of(kernel):
        kernel(X)
        return kernel.report.target

    on_gen3 = nki.jit(platform_target="gen3")(scaled.function)
    assert (target_of(scaled), target_of(on_gen3)) == ("trn3", "trn2")
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "gen2")
    assert target_of(on_gen3) == "trn1"
    assert (nl.tile_size.psum_fmax, nisa.get_nc_version()) == (512, nisa.nc_version.gen2)
    monkeypatch.setenv("TONGA_TARGET", "inf2")
    assert target_of(on_gen3) == "inf2"


def test_benchmark_and_profile_give_tonga_s_report(tmp_path, capsys):
    timed = nki.benchmark(warmup=5, iters=10)(scaled)
    np.testing.assert_array_equal(timed(X), 2 * X)
    expected = tonga.compile(scaled, X, target="trn3").estimate()
    assert timed.benchmark_result.nc_latency.get_latency_percentile(99) == expected.time_ns / 1000
    assert "trn3" in capsys.readouterr().out
    nki.profile(working_directory=str(tmp_path / "new"))(scaled)(X)
    assert json.loads((tmp_path / "new/scaled.trace.json").read_text())
    assert "<html" in (tmp_path / "new/scaled.html").read_text()


def test_names_show_in_the_trace_and_the_profile_is_by_line(tmp_path):
    @nki.jit
    def named(x):
        tile = nl.load(x)
        for step in range(3):
            nisa.tensor_scalar(tile, tile, nl.add, 1, name=f"step_{step}")
        return stored(tile)

    report = tonga.compile(named, X).estimate(trace=tmp_path / "trace.json")
    assert "name=step_2" in (tmp_path / "trace.json").read_text()
    (adding,) = [op for op in report.ops if op.name.startswith("tensor_scalar")]
    assert adding.instructions == 3 and "step" not in adding.name


@pytest.mark.parametrize("rows", [slice(99), slice(5, 9)])  # refused by the tracer; by the verifier
def test_an_error_gives_the_call_stack(rows):
    def inner(tile):
        nisa.tensor_copy(tile[rows], tile[rows])

    @nki.jit
    def outer(x):
        inner(nl.load(x))

    with pytest.raises(tonga.CompileError) as raised:
        outer(X)
    assert raised.value.line == inner.__code__.co_firstlineno + 1
    assert f"inside inner, called at {__file__}:{raised.value.line + 4}" in str(raised.value)


def test_the_kernel_s_own_exception_comes_out():
    with pytest.raises(ZeroDivisionError):
        nki.jit(lambda x: 1 // 0)(X)


def test_a_file_s_kernel_takes_any_value_and_installed_packages(tmp_path, monkeypatch):
    (tmp_path / "signs").mkdir()
    (tmp_path / "signs/__init__.py").write_text(
        "import importlib\nSign = importlib.import_module('.kinds', __name__).Sign\n"
    )
    (tmp_path / "signs/kinds.py").write_text(
        "import enum\nclass Sign(enum.Enum):\n  plus, minus = 1, 2\n"
        "def negated(tile):\n  import nki.language as nl\n  return nl.negative(tile)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from signs import Sign

    text = """
import nki, nki.language as nl
from signs.kinds import Sign, negated
@nki.jit
def k(x, sign, dtype, op, limit, local):
    assert sign is Sign.minus and dtype == nl.float16 and op is nl.minimum
    nl.store(x, op(negated(nl.load(x, dtype)), limit if local() else 0))
"""
    values = dict(sign=Sign.minus, dtype=np.float16, op=nl.minimum, limit=np.inf, local=lambda: 1)
    np.testing.assert_array_equal(tonga.compile(text, X, args=values)((-X).copy())[0], X)


def test_unwritten_memory_is_nan_unless_zeros_are_asked_for():
    @nki.jit
    def leftovers(x):
        out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
        nl.store(out, nl.add(nl.load(x), nl.multiply(nl.ndarray(x.shape, x.dtype), 0.0)))
        return out

    x = np.ones((4, 8), np.float32)
    assert np.isnan(leftovers(x)).all()
    np.testing.assert_array_equal(tonga.compile(leftovers, x, unwritten="zero")(x)[0], x)


def test_a_refused_launch_raises_the_reference_s_error():
    too_tall = nki.jit(fn=lambda x: nl.load(x))
    with pytest.raises(nki.isa.NkiValidationError, match="at most 128"):
        too_tall(np.ones((129, 8), np.float32))


def test_a_collective_s_name_shows_in_the_trace(tmp_path):
    @nki.jit
    def alone(x):
        out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
        nki.collectives.all_reduce([x], [out], [[0]], nl.add, 2, "gradients")
        return out

    x = np.ones((4, 8), np.float32)
    tonga.compile(alone, x, target="trn3").run(x, trace=tmp_path / "trace.json")
    assert "gradients" in (tmp_path / "trace.json").read_text()
