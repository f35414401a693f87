"""Compiling text and files, and running them on numpy's arrays."""

import gc
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tonga
from samples import ENDLESS, KERNEL, MATMUL, ROOT, W, X, doubling, random
from scipy.special import erf
from tonga.testing import assert_matches


@pytest.fixture(scope="module")
def matmul():
    return tonga.compile(MATMUL, check_hazards=True)


def test_a_run_gives_values_and_the_estimates_figures(matmul):
    (product,), report = matmul.run(X, W)
    np.testing.assert_allclose(product, X @ W, atol=1e-4)
    assert report == matmul.estimate()
    assert report.flops == 2 * 64 * 96 * 32
    assert report.hbm_write_bytes == product.nbytes
    assert 0 < report.engines["tensor"].busy_ns < report.time_ns == report.json["time_ns"]
    assert "dot" in report.ops[0].name
    assert str(report).startswith("Simulated time")


def test_a_program_describes_its_arrays(matmul):
    assert [(spec.name, spec.shape) for spec in matmul.inputs] == [("x", X.shape), ("w", W.shape)]
    assert matmul.outputs[0].dtype == np.float32


def test_text_bytes_paths_copies_and_saved_stages_agree(matmul, tmp_path):
    path = tmp_path / "módel {1}.mlir"
    path.write_text(MATMUL)
    matmul.save(tmp_path / "saved.json")
    matmul.save(tmp_path / "saved.py", "isa")
    models = [MATMUL.encode(), path, str(path), tmp_path / "saved.json", tmp_path / "saved.py"]
    for program in [*map(tonga.compile, models), pickle.loads(pickle.dumps(matmul))]:
        outputs, report = program.run(X, W)
        assert np.array_equal(outputs, matmul(X, W))
        assert report.cycles == matmul.estimate().cycles


def test_inputs_go_by_position_or_name(matmul, tmp_path):
    np.savez(tmp_path / "inputs.npz", X, W)
    with np.load(tmp_path / "inputs.npz") as saved:
        results = [matmul(w=W, x=X), matmul({"x": X}, W), matmul(X, input1=W), matmul(saved)]
    assert all(np.array_equal(result, matmul(X, W)) for result in results)


def test_the_bundled_transformer_matches_its_golden_outputs():
    folder = ROOT / "examples" / "transformer"
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "expected.npz") as expected:
        assert_matches(tonga.compile(folder / "model.mlir").run(inputs), list(expected.values()))


def test_any_layout_gives_the_same_bits(matmul):
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (np.asfortranarray(X), X.astype(">f4"), np.repeat(X, 2, 1)[:, ::2], misaligned):
        assert np.array_equal(matmul(x, W), matmul(X, W))


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e5m2"])
def test_arrays_are_neither_copied_nor_changed(name):
    types = np if name == "float32" else pytest.importorskip("ml_dtypes")
    x = random(1024, 1024).astype(getattr(types, name))
    x.flags.writeable = False
    element = {"float32": "f32", "bfloat16": "bf16", "float8_e5m2": "f8E5M2"}[name]
    program = tonga.compile(doubling(f"1024x1024x{element}"))
    tracemalloc.start()
    (doubled,) = program(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert doubled.dtype == x.dtype and np.array_equal(doubled, x + x)
    assert x.nbytes <= peak < 1.5 * x.nbytes


def test_scalars_and_empty_arrays():
    assert tonga.compile(doubling("i8"))(21) == [42]
    assert tonga.compile(doubling("0x3xf32"))(np.zeros((0, 3), np.float32))[0].shape == (0, 3)
    with pytest.raises(tonga.InputError):
        tonga.compile(doubling("i8"))(1.5)


def test_float64_is_demoted_only_on_request():
    with pytest.raises(tonga.UnsupportedError, match="demote-f64"):
        tonga.compile(doubling("2xf64"))
    (doubled,) = tonga.compile(doubling("2xf64"), demote_f64=True)(np.array([0.1, 2]))
    assert np.array_equal(doubled, np.float32([0.2, 4]))


def test_a_kernel_takes_its_shapes_from_examples():
    x, w, bias = random(128, 128), random(128, 512, seed=1), random(1, 512)
    z = x.T @ w + bias
    program = tonga.compile(KERNEL, x, w, bias)
    assert_matches(program(x, w, bias), z * (1 + erf(z / 2**0.5)) / 2)
    from_text = tonga.compile(KERNEL.read_text(), "f32[128,128]", kwargs={"w": w, "bias": bias})
    assert from_text.estimate().cycles == program.estimate().cycles


def test_options_reach_the_compiler(matmul):
    usual = matmul.estimate()
    assert tonga.compile(MATMUL, target="trn2").estimate().target == "trn2"
    times = [
        tonga.compile(MATMUL, target={"base": "trn1", "launch_ns": ns}).estimate().time_ns
        for ns in (0, np.int64(500))
    ]
    assert times[1] - times[0] == pytest.approx(500)
    narrow = tonga.compile(MATMUL, auto_cast="matmult", opt_level=1)
    assert narrow.estimate().flops == usual.flops
    assert 1e-3 < np.abs(narrow(X, W)[0] - X @ W).max() < 0.5


def test_diff_names_the_op_where_two_configurations_part(matmul):
    assert "dot" in matmul.diff(X, W, auto_cast="matmult", rtol=1e-4).json["parting"]["op"]
    assert matmul.diff(X, W, auto_cast="matmult", atol=1).json["parting"] is None
    overflow = matmul.diff(X * 1e30, W * 1e30).json["configurations"][0]
    assert "dot" in overflow["first_infinity"]["op"]


def test_a_trace_is_written(matmul, tmp_path):
    def slices(**options):
        matmul.estimate(trace=tmp_path / "trace.json", **options)
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return sum(event["ph"] == "X" for event in events)

    assert slices() > slices(trace_window=(1e6, None))


def test_an_error_has_a_type_a_code_and_a_place():
    with pytest.raises(tonga.CompileError) as caught:
        tonga.compile(MATMUL.replace("return %0", "return %1"))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.code, error.file, error.line) == ("NCC_EPRS001", "<model>", 4)
        assert error.message in str(error) and "return %1" in str(error)


@pytest.mark.parametrize(
    ("kind", "words", "action"),
    [
        (tonga.FileError, "absent.mlir", lambda _: tonga.compile("absent.mlir")),
        (tonga.FileError, "absent", lambda p: p.estimate(trace="absent/trace.json")),
        (tonga.UsageError, "not a model", lambda _: tonga.compile(X)),
        (tonga.UsageError, "null", lambda _: tonga.compile("model\0.mlir")),
        (tonga.UsageError, "trn9", lambda _: tonga.compile(MATMUL, target="trn9")),
        (tonga.UsageError, "ghz", lambda _: tonga.compile(MATMUL, target={"ghz": 1})),
        (tonga.UsageError, "'taget'", lambda _: tonga.compile(MATMUL, taget="trn2")),
        (tonga.UsageError, "compile it again", lambda p: p.estimate(target="trn2")),
        (tonga.InputError, "2 inputs", lambda p: p(X)),
        (tonga.InputError, "'y' matches no input", lambda p: p(X, y=W)),
        (tonga.InputError, "twice", lambda p: p(x=X, input0=X)),
        (tonga.InputError, "96,32", lambda p: p(W, X)),
        (tonga.InputError, "float32", lambda p: p(X.astype(np.float64), W)),
        (tonga.InputError, "object", lambda p: p(None, W)),
        (tonga.UnsupportedError, "dynamic", lambda _: tonga.compile(doubling("?xf32"))),
        (tonga.CapacityError, "HBM", lambda _: tonga.compile(doubling("131072x131072xf32"))),
        (tonga.SimulationError, "trip", lambda _: tonga.compile(ENDLESS).run(1.0, trip_limit=9)),
    ],
)
def test_refusals(matmul, kind, words, action):
    with pytest.raises(kind, match=words):
        action(matmul)


def with_call(call):
    return MATMUL.replace("  return", f"  {call}\n  return")


def test_a_warning_points_at_the_callers_line():
    x = X.copy()
    x[3, 0] = np.nan
    with pytest.warns(tonga.TongaWarning, match="NCC_WSIM104") as caught:
        tonga.compile(MATMUL, exact_transposes=False)(x, W)
    assert caught[0].filename == __file__


def test_the_device_prints_to_pythons_output(capsys):
    call = 'stablehlo.custom_call @AwsNeuronDevicePrint(%0) {backend_config = "product", has_side_effect = true} : (tensor<64x32xf32>) -> ()'
    tonga.compile(with_call(call))(X, W)
    assert capsys.readouterr().out.startswith("product")


def test_threads_compile_and_run_at_once(matmul):
    def work(scale):
        program = matmul if scale % 2 else tonga.compile(MATMUL)
        gc.collect()
        return program(X * 2.0**scale, W)[0] / 2.0**scale

    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(result, matmul(X, W)[0]) for result in pool.map(work, range(8)))


def test_an_estimate_of_a_loop_on_data_needs_inputs_or_trips():
    program, start = (
        tonga.compile(
            ENDLESS.replace("GE, %y, %x", "LT, %y, %end").replace(
                "%x: tensor<f32>", "%x: tensor<f32>, %end: tensor<f32>"
            )
        ),
        np.float32(1),
    )
    with pytest.raises(tonga.SimulationError, match="us a trip") as refused:
        program.estimate(start, None)
    name = refused.value.message.split("--trips ")[1].removesuffix("=N")
    time_ns = program.run(start, 41.0).report.time_ns
    assert program.estimate(start, 41.0).time_ns == time_ns
    assert program.estimate(trips={name: 40}).time_ns == time_ns


def test_no_file_replaces_the_model(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(MATMUL)
    program = tonga.compile(path)
    for write in (program.save, lambda path: program.run(X, W, trace=path)):
        with pytest.raises(tonga.FileError, match="it is the model"):
            write(path)
    assert path.read_text() == MATMUL


def kernel(body):
    return f"import nki, nki.language as nl\n@nki.jit\ndef k(x, y):\n    {body}\n"


def test_a_refusal_raised_in_python_keeps_its_code():
    with pytest.raises(tonga.CompileError) as refused:
        tonga.compile(kernel("return nl.load(x[:999])"), X, X)
    assert refused.value.code == "NCC_ENKI001"


@pytest.mark.parametrize(("result", "count"), [("None", 1), ("y", 1), ("x", 1), ("y[0], x", 2)])
@pytest.mark.parametrize("stage", ["bir", "isa", "nki"])
def test_a_kernel_that_stores_into_an_input_updates_the_array(tmp_path, result, count, stage):
    program = tonga.compile(kernel(f"nl.store(y[:2], nl.load(x[2:4])); return {result}"), X, X)
    path = tmp_path / ("saved.json" if stage == "bir" else "saved.py")
    program.save(path, stage)
    expected = np.concatenate([X[2:4], np.zeros_like(X[2:])])
    for runnable, order in ((program, "C"), (tonga.compile(path), "F")):
        x, y = X.copy(), np.zeros(X.shape, X.dtype, order)
        assert len(runnable.run(x, y, check_hazards=True).outputs) == count
        assert np.array_equal(x, X)
        assert np.array_equal(y, expected)
        assert [spec.name for spec in runnable.outputs] == ["output0", "output1"][:count]
    frozen = np.broadcast_to(np.float32(0), X.shape)
    program(X, frozen)
    assert not frozen.any()
