"""The corners of AWS's reference: what it allows works, and what it forbids is refused."""

import numpy as np
import pytest
from harness import estimate, refusal, run
from nki_kernels import kernel

X = np.random.default_rng(0).integers(-9, 10, (32, 8)).astype(np.float32)
TRN2, TRN3 = ["--target", "trn2"], ["--target", "trn3"]


def test_objects_are_records_with_or_without_dataclass():
    body = """
        from dataclasses import dataclass, field
        class Plain(nl.NKIObject):
            first: int
            second = 2
        @dataclass(frozen=True)
        class Derived(Plain):
            third: int
            more: list = field(default_factory=list)
        made = Derived(first=1)
        assert (Plain(5).first, Plain(5).second, made.first, made.third, made.more) == (5, 2, 1, None, [])
        return x if x else None
    """
    np.testing.assert_array_equal(run(kernel("x", body), X)[0], X)


def test_a_pattern_may_take_a_slice_for_a_narrower_tile():
    body = "return stored(nl.load(x)[:, 2:7].ap([[5, 4], [2, 2]], offset=5 * 3 + 1))"
    np.testing.assert_array_equal(run(kernel("x", body), X)[0], X[3:7, 3:6:2])


def test_remainders_take_the_sign_that_they_should():
    body = "a, b = nl.load(x), nl.load(y)\nreturn [stored(f(a, by)) for f in (nl.mod, nl.fmod) for by in (b, -2.5)]"
    y = np.where(X[::-1] == 0, 0.75, X[::-1]).astype(np.float32)
    expected = [f(X, by) for f in (np.mod, np.fmod) for by in (y, -2.5)]
    np.testing.assert_array_equal(run(kernel("x, y", body), X, y), expected)


def test_each_element_s_first_matmul_replaces():
    body = """
        tile, sums = nl.load(x), nl.ndarray((8, 2, 6), nl.float32, buffer=nl.psum)
        for i in range(3):
            nisa.nc_matmul(sums[:, :, i : i + 4], tile, tile)
        return stored(sums)
    """
    expected = sum(
        np.pad((X.T @ X).reshape(8, 2, 4), [(0, 0), (0, 0), (i, 2 - i)]) for i in range(3)
    )
    np.testing.assert_array_equal(run(kernel("x", body), X)[0], expected)


@pytest.mark.parametrize("row", [-1, 0, 30, 31])
def test_skip_drops_a_dma_that_leaves_its_tensor(row):
    body = """
        tile, rows = nl.zeros((2, 8), nl.float32), x.ap([[8, 2], [1, 8]], scalar_offset=nl.load(row))
        nisa.dma_copy(tile, rows, oob_mode=nisa.oob_mode.skip)
        nisa.dma_copy(tile[:0], x[:0])
        return stored(tile)
    """
    (result,) = run(kernel("x, row", body), X, np.full((1, 1), row, np.int32))
    np.testing.assert_array_equal(result, X[row : row + 2] if row in (0, 30) else 0 * X[:2])


@pytest.mark.parametrize("flags", [(0, 0), (0, 5), (-1, 0), (1, 1)])
def test_both_sides_of_an_if_on_a_register_are_traced(flags):
    body = """
        tile = nl.load(x)
        first, second = (nisa.register_alloc(flags[:, i : i + 1]) for i in range(2))
        for _ in range(2):
            if first:
                nisa.tensor_scalar(tile, tile, nl.add, 1)
                if not second:
                    nisa.tensor_scalar(tile, tile, nl.add, 10)
            elif second:
                nisa.tensor_scalar(tile, tile, nl.add, 100)
            else:
                nisa.tensor_scalar(tile, tile, nl.add, 1000)
        return stored(nl.negative(tile))
    """
    step = (1 if flags[1] else 11) if flags[0] else 100 if flags[1] else 1000
    np.testing.assert_array_equal(
        run(kernel("x, flags", body), X, np.int32([flags]))[0], -X - 2 * step
    )


def test_registers_are_reused_once_they_are_dead():
    body = """
        tile, outer = nl.load(x), nisa.register_alloc(2)
        def repeat(_):
            for count in list(range(70)):
                for _ in nl.dynamic_range(nisa.register_alloc(count % 3)):
                    nisa.tensor_scalar(tile, tile, nl.add, 1)
        nl.fori_loop(0, outer, repeat)
        nl.fori_loop(0, outer, lambda _: nisa.tensor_scalar(tile, tile, nl.multiply, 2))
        return stored(tile)
    """
    np.testing.assert_array_equal(run(kernel("x", body), X)[0], 4 * (X + 2 * 69))


ORDERED = """
    a, b, zero = new(4096), new(4096), nl.zeros((32, 1), nl.float32)
    slow = nisa.memset(a, 1, name="slow")
    other = nisa.activation(b, nl.exp, zero.broadcast(1, 4096), name="other")
    {}
    return stored(a[:, :1]), stored(b[:, :1])
"""


def test_an_ordering_holds_an_instruction_back():
    shapes = ["--shapes", "f32[1,1]"]
    free = estimate(kernel("x", ORDERED.format("")), shapes)["time_ns"]
    for edge in "other.depends_on(slow)", "slow.depends_on(other)":
        assert estimate(kernel("x", ORDERED.format(edge)), shapes)["time_ns"] > free + 2000
    scheduled = (
        kernel("x", ORDERED.format("")) + "kernel = kernel.with_schedule([('slow', ['other'])])"
    )
    assert estimate(scheduled, shapes)["time_ns"] > free + 2000
    assert "0 instructions have the name 'absent'" in refusal(
        scheduled.replace("['other']", "'absent'"), X
    )


# Vector's first instruction waits for Scalar, and its second for nothing.
BLOCKED = """
    a, b, c, zero = new(8192), new(8), new(8192), nl.zeros((32, 1), nl.float32)
    with {}:
        nisa.activation(a, nl.exp, zero.broadcast(1, 8192))
        nisa.tensor_scalar(b, a[:, :8], nl.add, 1)
        nisa.memset(c[:, :4096], 5)
    return stored(b), stored(c[:, :8])
"""


def test_an_instruction_passes_one_that_waits_unless_it_is_told_not_to():
    shapes = ["--shapes", "f32[1,1]"]
    free = kernel("x", BLOCKED.format("__import__('contextlib').nullcontext()"))
    written = estimate(free, [*shapes, "-O1"])["time_ns"]
    assert estimate(free, shapes)["time_ns"] < written - 2000
    assert estimate(kernel("x", BLOCKED.format("nl.no_reorder()")), shapes)["time_ns"] == written
    assert [set(result.flat) for result in run(free, X)] == [{2}, {5}]


def test_instructions_on_neighbouring_columns_pass_each_other():
    body = """
        a, columns, c, zero = new(8192), new(2), new(4096), nl.zeros((32, 1), nl.float32)
        nisa.memset(columns[:, 1:], 5)
        nisa.activation(a, nl.exp, zero.broadcast(1, 8192))
        nisa.tensor_scalar(columns[:, :1], a[:, :1], nl.add, 1)
        nisa.tensor_scalar(c, columns[:, 1:].broadcast(1, 4096), nl.add, 1)
        return stored(columns), stored(c[:, :8])
    """
    source, shapes = kernel("x", body), ["--shapes", "f32[1,1]"]
    written = estimate(source, [*shapes, "-O1"])["time_ns"]
    assert estimate(source, shapes)["time_ns"] < written - 2000
    assert [set(result.flat) for result in run(source, X)] == [{2, 5}, {6}]


def test_instructions_that_share_the_accumulator_or_a_tile_keep_their_order():
    body = """
        tile, late, sums, zero = nl.load(x), new(4096), new(1), nl.zeros((32, 1), nl.float32)
        nisa.memset(late, 2)
        cmd, idle = nisa.reduce_cmd, new(4096)
        nisa.activation(idle, nl.copy, late, reduce_op=nl.add, reduce_cmd=cmd.reset_reduce)
        nisa.activation(new(1), nl.exp, zero, reduce_op=nl.add, reduce_res=sums, reduce_cmd=cmd.reduce)
        before = nl.add(tile, idle[:, :8])
        nisa.memset(tile, 7)
        return stored(sums), stored(before), stored(tile)
    """
    sums, before, after = run(kernel("x", body), X)
    np.testing.assert_array_equal(sums, 2 * 4096 + 1)
    np.testing.assert_array_equal(before, X + 2)
    np.testing.assert_array_equal(after, 7)


def test_a_ring_passes_data_on_and_says_whose_it_is():
    body = """
        ncc, group = nki.collectives, nki.collectives.ReplicaGroup([[0, 3, 1], [2, 4, 5]])
        passed, largest, owner = (nl.ndarray(s, nl.float32, buffer=nl.shared_hbm) for s in (x.shape, x.shape, (1, 1)))
        ncc.collective_permute_implicit([[x]], [[passed]], group)
        ncc.collective_permute_implicit_reduce([[x]], [[passed]], [[largest]], group, nl.maximum)
        nisa.register_store(owner, ncc.collective_permute_implicit_current_processing_rank_id(2, group))
        return passed, largest, owner
    """
    x, before = X[:24].reshape(6, 4, 8), np.array([1, 3, 5, 0, 2, 4])
    passed, largest, owner = run(kernel("x", body), x, flags=[*TRN2, "--ranks", "6"])
    np.testing.assert_array_equal(passed, x[before])
    np.testing.assert_array_equal(largest, np.maximum(x, x[before])[before])
    np.testing.assert_array_equal(owner.ravel(), before[before])


@pytest.mark.parametrize("call", ["all_to_all_v", "all_gather_v"])
def test_variable_collectives_move_what_the_metadata_counts(call):
    body = f"""
        out = nl.ndarray((4, 3), nl.float32, buffer=nl.shared_hbm)
        if nl.program_id() == 0:
            nl.store(out, nl.full((4, 3), 99, nl.float32))
        nki.collectives.{call}([x], [out], nki.collectives.ReplicaGroup([[0, 1, 2, 3]]), table)
        return out, table
    """
    x, random = X[:4].reshape(4, 1, 8), np.random.default_rng(2)
    table = np.stack([random.integers(0, limit, (4, 4)) for limit in (4, 6, 1)], 1).astype(
        np.uint32
    )
    out, counted = run(
        kernel("x, table", body), x, table, flags=[*TRN3, "--ranks", "4", "--lnc", "2"]
    )
    for receiver, sender in np.ndindex(4, 4):
        count, first, _ = table[sender, :, receiver if call == "all_to_all_v" else 0]
        assert counted[receiver, 2, sender] == count
        assert list(out[receiver, sender]) == [
            *x[sender, 0, first : first + count],
            *[99] * (3 - count),
        ]


ROWS = "x.ap([[8, 32], [1, 8]], vector_offset=nl.zeros((32, 1), nl.uint32))"
FORBIDDEN = [
    ("trn2", "nisa.dma_copy(t, x, priority=1)", "--target trn3"),
    ("trn3", "nisa.dma_copy(t, x, priority=4)", "only 0, 1, 2 or 3"),
    ("trn2", "nisa.dma_copy(t, x, engine=nisa.engine.sync)", "needs dge_mode hwdge"),
    ("trn2", "nisa.dma_copy(t, x, dge_mode='fast')", "not an nisa.dge_mode"),
    ("trn2", f"nisa.dma_copy(t, {ROWS}, dge_mode=nisa.dge_mode.none)", "dge_mode none, only swdge"),
    ("trn2", f"nisa.dma_transpose(new(32, rows=8), {ROWS})", "elements of two bytes"),
    ("trn2", "nisa.dma_transpose(new(32, rows=8), x, dge_mode=nisa.dge_mode.swdge)", "only none or hwdge"),
    ("trn2", "nisa.dma_compute(t, [t, x], nl.add, [1.0, 2.0])", "every scale must be 1.0"),
    ("trn2", "nisa.nc_transpose(new(32, rows=8, buffer=nl.psum), new(8, nl.bfloat16))", "the type of data"),
    ("trn1", "nisa.tensor_copy(t, t, nisa.engine.scalar)", "has no copy"),
    ("trn1", "nisa.activation(t, nl.exp, t, bias=1.0)", "bias must be a tile"),
    ("trn2", "nisa.nc_n_gather(t, t, new(8, nl.int32))", "indices is int32, and must be one of uint32"),
    ("trn2", "nisa.tensor_scalar_cumulative(new(8, nl.int32), t, nl.add, nl.add, 0.0)", "dst is int32"),
    ("trn2", "t.indirect(new(1, nl.uint16))", "--target trn3"),
    ("trn1", "nisa.dma_copy(t, x, dge_mode=nisa.dge_mode.hwdge)", "--target trn2"),
    ("trn2", "nki.collectives.all_reduce([t], [t], [[0]], nl.add, 1)", "--target trn3"),
    ("trn3", "nki.collectives.all_reduce([t], [t], [[0]], nl.add, priorty=1)", "unexpected keyword"),
    ("trn1", "assert nl.equal(t, t)", "Python cannot test them"),
    ("trn1", "r = nisa.register_alloc(1)\nif r:\n  t = nl.exp(t)\nstored(t)", "t is set under an `if`"),
    ("trn1", "i = nisa.memset(t, 0)\ni.depends_on(nisa.tensor_copy(new(8), t))", "must follow it"),
]  # fmt: skip


@pytest.mark.parametrize(("target", "body", "cause"), FORBIDDEN)
def test_what_the_reference_forbids_is_refused(target, body, cause):
    assert cause in refusal(kernel("x", f"t = nl.load(x)\n{body}"), X, flags=["--target", target])


def test_other_tiles_take_the_psum_banks_that_addressed_ones_leave_idle():
    body = """
        t, total = nl.load(x), nl.zeros((8, 8), nl.float32)
        for address in [(0, bank * 2048) for bank in range(8)] * 2 + [None] + [(0, 0), (0, 2048)]:
            product = nl.ndarray((8, 8), nl.float32, buffer=nl.psum, address=address)
            nisa.nc_matmul(product, t, t)
            nisa.tensor_tensor(total, total, product, nl.add)
            spare = nl.full((8, 8), 1.0, nl.float32, buffer=nl.psum)
            nisa.tensor_tensor(total, total, spare, nl.add)
        again = nl.ndarray((8, 8), nl.float32, buffer=nl.psum, address=(0, 2048))
        nisa.tensor_tensor(total, total, again, nl.add)
        return stored(total)
    """
    np.testing.assert_array_equal(run(kernel("x", body), X, flags=TRN2)[0], 20 * X.T @ X + 19)


def test_an_estimate_takes_a_load_from_an_unknown_offset_for_a_write():
    body = """
        tile = new(8, rows=1)
        nisa.dma_copy(tile, x.ap([[8, 1], [1, 8]], scalar_offset=nl.load(row)))
        return stored(nl.exp(tile))
    """
    flags = ["--check-hazards", "--shapes", "f32[32,8]", "int32[1,1]"]
    assert estimate(kernel("x, row", body), flags)["hbm_write_bytes"] == 32
