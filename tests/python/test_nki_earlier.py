"""The earlier API, neuronxcc.nki."""

import numpy as np
import pytest
import tonga
import tonga.nki.earlier.isa as nisa
import tonga.nki.earlier.language as nl
from tonga.nki import earlier as nki

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-4, 5, (200, 48)).astype(np.float32)


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("TONGA_OPTIONS", "check-hazards")
    monkeypatch.delenv("TONGA_TARGET")


def output(shape, dtype=np.float32):
    return nl.ndarray(shape, dtype, buffer=nl.shared_hbm)


def stored(tile):
    nl.store(out := output(tile.shape, tile.dtype), tile)
    return out


@nki.jit
def add_one(x):
    out = output(x.shape)
    row = 128 * nl.program_id(0) + nl.arange(128)[:, None]
    column = 32 * nl.program_id(1) + nl.arange(32)[None, :]
    inside = (row < x.shape[0]) & (column < x.shape[1])
    tile = nl.add(nl.load(x[row, column], mask=inside), 1, mask=inside)
    nl.store(out[row, column], tile, mask=inside)
    return out


def test_a_grid_and_masks_cover_ragged_tiles():
    np.testing.assert_array_equal(add_one[2, 2](X), X + 1)
    np.testing.assert_array_equal(add_one[nl.nc(2), 3](X), X + 1)
    assert add_one.report.cores == 2
    with pytest.raises(tonga.CompileError, match="the launch has no axis 1"):
        add_one[2](X)


def test_a_masked_result_leaves_the_rest_alone():
    @nki.jit
    def kernel(x):
        tile = nl.load(x[:64])
        p, f = nl.mgrid[:64, :48]
        tile[p, f] = nl.negative(tile[p, f], mask=(f >= 5) & (2 * f < 41))
        tile[p, f] += nl.copy(tile, mask=p < 7)
        return stored(tile)

    expected = X[:64].copy()
    expected[:, 5:21] *= -1
    expected[:7] *= 2
    np.testing.assert_array_equal(kernel(X), expected)


def test_a_result_is_written_in_place_unless_it_is_used_again():
    def kernel(x, is_reused):
        tile, wide = nl.load(x[:64]), nl.ndarray((64, 2, 48), np.float32)
        doubled = nisa.tensor_scalar(tile, np.multiply, 2)
        wide[:, 0] = doubled
        wide[:, 0] = wide[:, 0] + 1
        wide[:, 1] = doubled * 2 if is_reused else tile * 4
        return stored(wide)

    counts = []
    for is_reused in False, True:
        result = (jitted := nki.jit(kernel))(X, is_reused)
        np.testing.assert_array_equal(result, np.stack([2 * X[:64] + 1, 4 * X[:64]], 1))
        counts.append(jitted.report.instructions)
    assert counts == [5, 6]


def test_overlapping_views_read_before_they_write():
    @nki.jit
    def kernel(x):
        tile = nl.load(x[:8])
        tile[:, 1:] = tile[:, :-1] * 2
        return stored(tile)

    np.testing.assert_array_equal(kernel(X), np.hstack([X[:8, :1], 2 * X[:8, :-1]]))


def test_indices_may_make_windows_of_any_rank():
    @nki.jit
    def kernel(x):
        tile = nl.load(x[:4])
        p, window, step = nl.mgrid[:4, :3, :46]
        q, *bits = nl.mgrid[:4, :2, :2, :2, :2, :2]
        reversed_bits = nl.copy(tile[q, sum(bit * 2**at for at, bit in enumerate(bits))])
        return stored(nl.max(tile[p, window + step], axis=[1])), stored(reversed_bits)

    pooled, shuffled = kernel(X)
    np.testing.assert_array_equal(pooled, np.maximum.reduce([X[:4, i : 46 + i] for i in range(3)]))
    np.testing.assert_array_equal(
        shuffled, X[:4, :32].reshape(4, *[2] * 5).transpose(0, 5, 4, 3, 2, 1)
    )


@pytest.mark.parametrize("start", [0, 3])
def test_matmuls_accumulate_and_take_masks(start):
    @nki.jit
    def kernel(x):
        total, folded = (
            nl.full((48, 40), start, np.float32, buffer=nl.psum),
            nl.zeros((48, 40), np.float32),
        )
        for i in nl.affine_range(2):
            k, m, n = nl.arange(128)[:, None], nl.arange(48)[None, :], nl.arange(40)[None, :]
            tile = nl.load(x[128 * i + k, m], mask=128 * i + k < 200)
            product = nisa.nc_matmul(tile[k, m], tile[k, n], mask=128 * i + k < 200)
            total += product
            folded = nl.loop_reduce(product, op=np.add, loop_indices=[i])
        return stored(total), stored(folded)

    np.testing.assert_array_equal(kernel(X), [X.T @ X[:, :40] + start, X.T @ X[:, :40]])


def test_blocks_that_do_not_fit_spill():
    @nki.jit
    def kernel(x):
        tile, out = nl.load(x), output((120, 8, 512))
        products = nl.ndarray((120, nl.par_dim(8), 512), np.float32, buffer=nl.psum)
        for i in nl.affine_range(120):
            products[i] = nisa.nc_matmul(tile[:, nl.ds(i, 8)], tile)
        for i in nl.affine_range(120):
            nl.store(out[i], products[i])
        return out

    x = RANDOM.integers(-4, 5, (4, 512)).astype(np.float32)
    np.testing.assert_array_equal(kernel(x), [x[:, i : i + 8].T @ x for i in range(120)])
    assert kernel.report.hbm_write_bytes > 120 * 8 * 512 * 4


def test_direct_allocation_shares_bytes_as_it_says():
    @nki.jit
    def kernel(x):
        buffer = nki.compiler.sbuf.mod_alloc(base_addr=64, num_free_tiles=(2,))
        tiles = nl.ndarray((3, nl.par_dim(8), 48), np.float32, buffer=buffer)
        for i in nl.affine_range(3):
            tiles[i] = nl.load(x[8 * i : 8 * i + 8])
        return stored(tiles[0]), stored(tiles[1])

    np.testing.assert_array_equal(kernel(X), [X[16:24], X[8:16]])


def test_index_expressions_select_count_and_gather():
    @nki.jit
    def kernel(x, rows):
        p, f = nl.mgrid[:32, :48]
        picked = nl.load(x[nl.load(rows), nl.arange(48)[None, :]])
        causal = nisa.affine_select(p >= f, picked, -9.0)
        return (
            stored(causal),
            stored(nisa.iota(3 * p - f + 1, np.int32)),
            stored(nl.transpose(picked)),
        )

    rows, (p, f) = RANDOM.integers(0, 200, (32, 1)).astype(np.int32), np.ogrid[:32, :48]
    causal, counted, transposed = kernel(X, rows)
    np.testing.assert_array_equal(causal, np.where(p >= f, X[rows[:, 0]], -9))
    np.testing.assert_array_equal(counted, 3 * p - f + 1)
    np.testing.assert_array_equal(transposed, X[rows[:, 0]].T)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda x, p, f: nl.load(x[p, f + 40]), "trim it with a mask"),
        (lambda x, p, f: nl.load(x[p, f], mask=p >= f), "compares two axes"),
        (lambda x, p, f: nl.load(x[p, f])[f, p], "picks the partitions"),
    ],
)
def test_mistakes_are_refused(body, cause):
    with pytest.raises(tonga.CompileError, match=cause):
        nki.simulate_kernel(lambda x: body(x, *nl.mgrid[:16, :16]), X)


def test_a_file_may_use_it():
    text = """
import numpy as np
from neuronxcc import nki
import neuronxcc.nki.isa as nisa, neuronxcc.nki.language as nl
@nki.jit
def k(x):
    out = nl.ndarray((200, 1), x.dtype, buffer=nl.shared_hbm)
    for i in range(2):
        nl.store(out[100 * i : 100 * i + 100], nisa.tensor_reduce(np.max, nl.load(x[nl.ds(100 * i, 100)]), 1))
    return out
"""
    np.testing.assert_array_equal(tonga.compile(text, X)(X)[0], X.max(1, keepdims=True))
