"""NKI kernels on the two cores of a logical core, and on several ranks."""

import numpy as np
import pytest
from harness import emit, refusal, run, save_model, tonga

HEAD = """import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl

@nki.jit
def kernel(x):
    me, out = nl.program_id(0), nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    rows = x.shape[0] // nl.num_programs(0)
    own = nl.ds(me * rows, rows)
"""
THROUGH_HBM = f"""{HEAD}    scratch = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    nl.store(scratch[own, :], nl.load(x[own, :]))
    nisa.core_barrier(scratch, (0, 1))
    nl.store(out[own, :], nl.load(scratch[nl.ds((1 - me) * rows, rows), :]))
    return out
"""
THROUGH_SBUF = f"""{HEAD}    got = nl.ndarray((rows, x.shape[1]), x.dtype)
    nisa.sendrecv(nl.load(x[own, :]), got, 1 - me, 1 - me, 0)
    nl.store(out[own, :], got)
    return out

if __name__ == "__main__":
    kernel[2](None)
"""
ALL_REDUCE = f"""{HEAD}    part = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    nl.store(part[own, :], nl.load(x[own, :]))
    ncc.all_reduce([part], [out], ncc.ReplicaGroup([[0, 1, 2]]), nl.add)
    return out
"""
GATHER_TILES = f"""{HEAD}    wide = nl.ndarray((rows, 2 * x.shape[1]), x.dtype)
    ncc.all_gather([nl.load(x)], [wide], ncc.ReplicaGroup([[1, 0]]), 1)
    out = nl.ndarray(wide.shape, x.dtype, nl.shared_hbm)
    nl.store(out, wide)
    return out
"""
X = np.arange(64 * 10, dtype=np.float32).reshape(64, 10)
TRN2 = ["--target", "trn2"]
PAIR = [*TRN2, "--lnc", "2"]


@pytest.mark.parametrize(("kernel", "flags"), [(THROUGH_HBM, PAIR), (THROUGH_SBUF, TRN2)])
def test_cores_swap_halves(kernel, flags):
    swapped = np.roll(X, 32, 0)
    np.testing.assert_array_equal(run(kernel, X, flags=flags)[0], swapped)
    for stage in "isa", "bir":
        text = emit(kernel, stage, [*flags, "--shapes", "f32[64,10]"])
        np.testing.assert_array_equal(run(text, X)[0], swapped)


def test_a_missing_barrier_is_a_hazard():
    unordered = THROUGH_HBM.replace("nisa.core_barrier(scratch, (0, 1))", "pass")
    assert "NCC_EHAZ00" in refusal(unordered, X, flags=PAIR)


def test_a_barrier_on_one_core_is_an_error():
    lonely = THROUGH_HBM.replace("nisa.core_barrier", "if me: nisa.core_barrier")
    assert "NCC_ESIM003" in refusal(lonely.replace("(1 - me)", "me"), X, flags=PAIR)


def test_pairs_need_a_later_chip(tmp_path):
    path = save_model(tmp_path, THROUGH_HBM)
    assert "NCC_EARG001" in tonga("estimate", path, "--lnc", "2", status=2).stderr


@pytest.mark.parametrize("flags", [TRN2, PAIR])
def test_all_reduce_over_ranks(flags):
    x = np.stack([X, 2 * X, 4 * X])
    np.testing.assert_array_equal(
        run(ALL_REDUCE, x, flags=[*flags, "--ranks", "3"])[0], [7 * X] * 3
    )
    assert "--ranks 3" in refusal(ALL_REDUCE, X, flags=flags)


def test_gather_along_the_free_axis():
    (result,) = run(GATHER_TILES, np.stack([X, -X]), flags=["--ranks", "2"])
    np.testing.assert_array_equal(result, [np.hstack([-X, X])] * 2)
