"""Devices, buffers and loaded programs."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tonga
from samples import ENDLESS, MATMUL, W, X, doubling, random

MIB = 1 << 20
SMALL = {"base": "trn1", "hbm_bytes": MIB}
STEP = """
func.func @main(%x: tensor<256x256xf32> {tf.aliasing_output = 0 : i32}, %row: tensor<1x256xf32>,
                %at: tensor<i32>) -> tensor<256x256xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_update_slice %x, %row, %at, %zero
      : (tensor<256x256xf32>, tensor<1x256xf32>, tensor<i32>, tensor<i32>) -> tensor<256x256xf32>
  return %0 : tensor<256x256xf32>
}
"""
ALL_REDUCE = """
module attributes {mhlo.num_replicas = 2 : i32} {
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = "stablehlo.all_reduce"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = stablehlo.negate %x : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}
}
"""


@pytest.fixture
def device():
    return tonga.Instance().devices[0]


def in_use(device):
    return device.stats()["bytes_in_use"]


def test_buffers_stay_on_the_device_between_runs(device):
    program = tonga.compile(doubling("64x96xf32"))
    double, mine = program.load(device), X.copy()
    x = device.put(mine)
    mine[:] = 0
    for _ in range(3):
        (x,), report = double.run(x, check_hazards=True)
    assert np.array_equal(x, 8 * X) and (x.shape, x.dtype) == (X.shape, X.dtype)
    from_the_host = program.estimate()
    assert report.ops == from_the_host.ops and report.end_to_end_ns < from_the_host.end_to_end_ns
    stats = device.stats()
    assert (stats["bytes_in_use"], stats["buffers"], stats["runs"]) == (X.nbytes, 1, 3)
    assert stats["peak_bytes_in_use"] == 2 * X.nbytes
    assert stats["time_ns"] == pytest.approx(3 * report.time_ns)
    del x
    assert device.stats()["bytes_free"] == stats["bytes_limit"] == 16 << 30


def test_a_loaded_program_holds_room_for_its_constants(device):
    table = random(64)
    model = f"""func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {{
      %c = stablehlo.constant dense<"0x{table.tobytes().hex()}"> : tensor<64xf32>
      %0 = stablehlo.add %x, %c : tensor<64xf32>
      return %0 : tensor<64xf32> }}"""
    loaded = tonga.compile(model).load(device)
    assert in_use(device) == table.nbytes
    assert np.array_equal(loaded(table)[0], 2 * table)
    del loaded
    assert in_use(device) == 0


def test_a_donated_buffer_is_updated_where_it_lies(device):
    step, expected = tonga.compile(STEP).load(device), random(256, 256)
    kept = device.put(expected)
    (cache,) = step(kept, expected[:1], 0)
    assert np.array_equal(kept, expected)
    kept.delete()
    peak = device.stats()["peak_bytes_in_use"]
    kept = device.put(expected)  # so that any further copy would raise the peak
    for at in range(3):
        expected[at] = at
        old, (cache,) = cache, step(cache, expected[at : at + 1], at, donate=[0])
        assert old.is_deleted
    assert np.array_equal(cache, expected)
    assert device.stats()["peak_bytes_in_use"] == peak
    with pytest.raises(tonga.InputError, match="deleted or donated"):
        old.numpy()


def test_a_full_device_refuses_and_loses_nothing():
    device = tonga.Instance(SMALL).devices[0]
    step = tonga.compile(STEP, target=SMALL).load(device)
    x = random(256, 256)
    cache, ballast = device.put(x), device.placeholder([MIB // 2 + 4096], "uint8")
    before = in_use(device)
    for action in (lambda: device.put(x), lambda: step(cache, x[:1], 0, donate=[1])):
        with pytest.raises(tonga.CapacityError, match=r"NCC_EOOM002.*needs 262144 bytes"):
            action()
    assert in_use(device) == before and not ballast.is_deleted
    assert np.array_equal(step(cache, x[:1], 0, donate=[0])[0], x)


def test_devices_on_one_stack_share_its_room():
    first, second, third = tonga.Instance("trn2", devices=3, lnc=1).devices
    held = first.placeholder([20 << 30], "uint8")
    with pytest.raises(tonga.CapacityError, match="shares"):
        second.placeholder(held.shape, held.dtype)
    assert (in_use(second), second.stats()["bytes_free"]) == (0, 4 << 30)
    third.placeholder(held.shape, held.dtype)


def test_a_run_without_values_needs_no_host_memory(device):
    program = tonga.compile(doubling("32768x32768xf32"))
    loaded, x = program.load(device), device.placeholder((32768, 32768), np.float32)
    (y,), report = loaded.run(x, values=False)
    assert report.time_ns == program.estimate().time_ns and in_use(device) == 8 << 30
    for action in (y.numpy, lambda: loaded(y)):
        with pytest.raises(tonga.InputError, match="has no values"):
            action()


def test_each_device_has_its_own_buffers():
    _, first, second = tonga.Instance(devices=3).devices
    loaded = tonga.compile(ALL_REDUCE).load([second, first])
    x = random(2, 4)
    sums, negated = loaded([second.put(x[0]), first.put(second.put(x[1]))])
    assert all(np.array_equal(total, x.sum(0)) for total in sums)
    assert np.array_equal([row.numpy() for row in negated], -x)
    assert [buffer.device for buffer in sums] == [second, first]
    with pytest.raises(tonga.InputError, match="is on device 1, but is needed on device 2"):
        loaded(sums[::-1])


@pytest.mark.parametrize("lnc", [1, 2])
def test_a_kernel_updates_a_buffer(lnc):
    kernel = """import nki, nki.language as nl
@nki.jit
def k(x, y):
    half = 64 // nl.num_programs(0)
    rows = nl.ds(nl.program_id(0) * half, half)
    nl.store(y[rows], nl.negative(nl.load(x[rows])))
    return x
"""
    device = tonga.Instance("trn2", lnc=lnc).devices[0]
    loaded = tonga.compile(kernel, X, X, target="trn2", lnc=lnc).load(device)
    y = device.put(np.zeros_like(X))
    assert np.array_equal(loaded(X, y)[0], X) and np.array_equal(y, -X)


def test_a_failed_run_frees_its_outputs_and_spends_what_was_donated(device):
    loaded, x = tonga.compile(ENDLESS).load(device), device.put(np.float32(1))
    with pytest.raises(tonga.SimulationError):
        loaded.run(x, donate=[0], trip_limit=9)
    assert x.is_deleted and in_use(device) == 0


@pytest.mark.parametrize(
    ("kind", "words", "action"),
    [
        (tonga.InputError, "2 inputs, not 1", lambda f, d: f(X)),
        (tonga.InputError, "96,32", lambda f, d: f(d.put(W), W)),
        (tonga.InputError, "float32", lambda f, d: f(d.put(X.astype(np.int32)), W)),
        (tonga.InputError, "another", lambda f, d: f(tonga.Instance().devices[0].put(X), W)),
        (tonga.InputError, "object", lambda f, d: d.put(None)),
        (tonga.InputError, "negative", lambda f, d: d.placeholder([-1], "int8")),
        (tonga.UsageError, "positions", lambda f, d: f(X, W, donate=[2])),
        (tonga.UsageError, "copied", lambda f, d: copy.copy(d.put(X))),
        (tonga.UsageError, "trn2", lambda f, d: tonga.compile(MATMUL, target="trn2").load(d)),
        (tonga.UsageError, "2 devices", lambda f, d: tonga.compile(ALL_REDUCE).load(d)),
        (tonga.UsageError, "twice", lambda f, d: tonga.compile(ALL_REDUCE).load([d, d])),
        (tonga.UsageError, "not 0", lambda f, d: tonga.Instance(devices=0)),
        (tonga.UsageError, "lnc", lambda f, d: tonga.Instance("trn1", lnc=2)),
    ],
)
def test_refusals(device, kind, words, action):
    with pytest.raises(kind, match=words):
        action(tonga.compile(MATMUL).load(device), device)


def test_saving_and_pickling_do_not_compile_again(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(MATMUL)
    program = tonga.compile(path, target="trn2")
    path.unlink()
    program.save(tmp_path / "saved.json")
    for again in (tonga.compile(tmp_path / "saved.json"), pickle.loads(pickle.dumps(program))):
        assert np.array_equal(again(X, W), program(X, W))
        assert again.estimate() == program.estimate()


def test_threads_share_a_loaded_program(device):
    double = tonga.compile(doubling("f32")).load(device)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: float(double(float(n))[0].numpy()), range(200)))
    assert results == list(range(0, 400, 2))
    assert (in_use(device), device.stats()["runs"]) == (0, 200)
