"""NKI kernels on the two cores of a logical core, and on several ranks."""

import numpy as np
import pytest
from harness import emit, refusal, run, run_with_report, save_model, tonga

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
    for stage in "isa", "bir", "nki":
        text = emit(kernel, stage, [*flags, "--shapes", "f32[64,10]"])
        np.testing.assert_array_equal(run(text, X)[0], swapped)


def test_a_missing_barrier_is_a_hazard():
    unordered = THROUGH_HBM.replace("nisa.core_barrier(scratch, (0, 1))", "pass")
    assert "NCC_EHAZ00" in refusal(unordered, X, flags=PAIR)


HARMLESS = """
import nki, nki.isa as nisa, nki.language as nl
@nki.jit
def kernel(x):
    out = nl.ndarray((64, 1), x.dtype, buffer=nl.shared_hbm)
    earlier = nl.ones((64, 16), x.dtype)
    nl.store(nl.ndarray((64, 16), x.dtype, buffer=nl.private_hbm), earlier)
    padded = nl.ndarray((64, 16), x.dtype)
    nisa.dma_copy(padded[:, :10], x)
    nisa.tensor_scalar(padded, padded, nl.add, {addend})
    nl.store(out, nl.{fold}(padded[:, :{columns}], 1))
    nl.load(out)
    return out
"""


def test_hazards_that_change_no_result_are_only_warnings():
    result = run_with_report(HARMLESS.format(addend=1, fold="max", columns=10), X, flags=PAIR)
    np.testing.assert_array_equal(result.outputs[0][:, 0], X[:, -1] + 1)
    assert "NCC_WHAZ001" in result.stderr and "NCC_WHAZ002" in result.stderr
    racing = HARMLESS.format(addend="nl.program_id()", fold="max", columns=10)
    assert "NCC_EHAZ001" in refusal(racing, X, flags=PAIR)
    for fold in "max", "min", "sum":
        assert "An output depends" in refusal(HARMLESS.format(addend=1, fold=fold, columns=11), X)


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


def test_a_sum_of_booleans_is_their_or():
    x = np.stack([X % 2 == 0, X % 3 == 0, X % 5 == 0])
    (result,) = run(ALL_REDUCE, x, flags=[*TRN2, "--ranks", "3"])
    np.testing.assert_array_equal(result.view(np.uint8), [x.any(0)] * 3)


def test_gather_along_the_free_axis():
    (result,) = run(GATHER_TILES, np.stack([X, -X]), flags=["--ranks", "2"])
    np.testing.assert_array_equal(result, [np.hstack([-X, X])] * 2)


def in_hbm(call, shape="x.shape"):
    return f"""{HEAD}    out = nl.ndarray({shape}, x.dtype, nl.shared_hbm)
    ncc.{call}
    return out
"""


def in_sbuf(call, shape="x.shape"):
    return f"""{HEAD}    x, out = nl.load(x), nl.ndarray({shape}, x.dtype)
    ncc.{call}
    result = nl.ndarray(out.shape, x.dtype, nl.shared_hbm)
    if me == 0:
        nl.store(result, out)
    return result
"""


RANKS = np.stack([X, 1000 - 3 * X, X * X, X[::-1]])
GROUPS = [[2, 0], [1, 3]]
PLACES = [(in_hbm, 0, TRN2), (in_hbm, 0, PAIR), (in_sbuf, 0, TRN2), (in_sbuf, 1, PAIR)]


def run_on_ranks(kernel, flags):
    return run(kernel, RANKS, flags=[*flags, "--ranks", "4"])[0]


@pytest.mark.parametrize(("place", "axis", "flags"), PLACES)
def test_reduce_scatter(place, axis, flags):
    expected = {}
    for group in GROUPS:
        expected.update(zip(group, np.split(RANKS[group].max(0), 2, axis), strict=True))
    call = f"reduce_scatter([x], [out], ncc.ReplicaGroup({GROUPS}), {axis}, nl.maximum)"
    actual = run_on_ranks(place(call, expected[0].shape), flags)
    np.testing.assert_array_equal(actual, [expected[rank] for rank in range(4)])


@pytest.mark.parametrize("flags", [TRN2, PAIR])
def test_all_to_all(flags):
    expected = np.empty_like(RANKS)
    for group in GROUPS:
        for i, rank in enumerate(group):
            expected[rank] = np.concatenate([np.split(x, 2)[i] for x in RANKS[group]])
    call = f"all_to_all([x], [out], ncc.ReplicaGroup({GROUPS}), 0)"
    np.testing.assert_array_equal(run_on_ranks(in_hbm(call), flags), expected)
    assert "must be in HBM" in refusal(in_sbuf(call), RANKS, flags=[*flags, "--ranks", "4"])


@pytest.mark.parametrize(("place", "flags"), [(in_hbm, TRN2), (in_hbm, PAIR), (in_sbuf, PAIR)])
def test_permute_gives_zeros_to_the_rest(place, flags):
    actual = run_on_ranks(place("collective_permute([x], [out], [(0, 1), (1, 3), (3, 0)])"), flags)
    np.testing.assert_array_equal(actual, [RANKS[3], RANKS[0], 0 * X, RANKS[1]])


OWN_ROW = f"""{HEAD}    out = nl.ndarray((1, 10), x.dtype, nl.shared_hbm)
    row = x.ap([[10, 1], [1, 5]], 5 * me, scalar_offset=ncc.rank_id(), indirect_dim=0)
    nl.store(out[:, nl.ds(5 * me, 5)], nl.load(row))
    return out
"""


def test_rank_id_counts_logical_cores():
    actual = run_on_ranks(OWN_ROW, PAIR)
    np.testing.assert_array_equal(actual, [RANKS[rank, rank : rank + 1] for rank in range(4)])


# Each core doubles its own rows but the first, which must keep the caller's values.
UPDATE = f"""{HEAD}    most = nl.ds(me * rows + 1, rows - 1)
    nl.store(x[most, :], nl.multiply(nl.load(x[most, :]), 2.0))
"""
SWAP_AFTER = """    nisa.core_barrier(x, (0, 1))
    nl.store(out[own, :], nl.load(x[nl.ds((1 - me) * rows, rows), :]))
"""


@pytest.mark.parametrize("x", [X, RANKS[:2]], ids=["one rank", "two ranks"])
@pytest.mark.parametrize(
    ("ending", "reference"),
    [
        ("", lambda y: [y]),
        ("    return x", lambda y: [y]),
        ("    return x[16:48, 2:5]", lambda y: [y[..., 16:48, 2:5]]),
        ("    return x, x", lambda y: [y, y]),
        (f"{SWAP_AFTER}    return out", lambda y: [np.roll(y, 32, -2)]),
        (f"{SWAP_AFTER}    return out, x", lambda y: [np.roll(y, 32, -2), y]),
    ],
    ids=["nothing", "input", "part", "twice", "other", "both"],
)
def test_pair_writes_its_input(x, ending, reference):
    updated = x * np.where(np.arange(64) % 32, 2, 1)[:, None]
    outputs = run(UPDATE + ending, x, flags=PAIR + ["--ranks", "2"] * (x.ndim - 2))
    for actual, expected in zip(outputs, reference(updated), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("flags", [TRN2, PAIR])
def test_a_collective_writes_an_input(flags):
    kernel = f"{HEAD}    ncc.all_reduce([x], [x], ncc.ReplicaGroup([[0, 1, 2, 3]]), nl.add)"
    np.testing.assert_array_equal(run_on_ranks(kernel, flags), [RANKS.sum(0)] * 4)


def test_a_barrier_may_name_a_tile_or_a_lone_core():
    source = """import nki, nki.isa as nisa, nki.language as nl
@nki.jit
def kernel(x):
    out, tile = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm), nl.load(x)
    nisa.core_barrier(tile, (0, 1) if nl.num_programs(0) == 2 else 0)
    if nl.program_id(0) == 0:
        nl.store(out, tile)
    return out
"""
    for flags in PAIR, []:
        np.testing.assert_array_equal(run_with_report(source, X, flags=flags).outputs[0], X)
