"""C = A^T x B in several schedules, from one load for each matmul to blocks of all three axes."""

import nki
import nki.isa as nisa
import nki.language as nl

TILE = 128
WIDE = 512


def load(tensor, row, column, width):
    tile = nl.ndarray((TILE, width), dtype=tensor.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=tensor[nl.ds(row * TILE, TILE), nl.ds(column, width)])
    return tile


def load_panel(tensor, first_row, count, column, width):
    """Consecutive row tiles, with a DMA for each."""
    panel = nl.ndarray((TILE, count, width), dtype=tensor.dtype, buffer=nl.sbuf)
    for k in nl.affine_range(count):
        rows = nl.ds((first_row + k) * TILE, TILE)
        nisa.dma_copy(dst=panel[:, k, :], src=tensor[rows, nl.ds(column, width)])
    return panel


def multiply_panels(left, row, right, column, width):
    total = nl.ndarray((TILE, width), dtype=nl.float32, buffer=nl.psum)
    for k in nl.affine_range(left.shape[1]):
        nisa.nc_matmul(
            dst=total,
            stationary=left[:, k, nl.ds(row * TILE, TILE)],
            moving=right[:, k, nl.ds(column, width)],
        )
    return total


def store(c, m, n, total):
    tile = nl.ndarray((TILE, WIDE), dtype=c.dtype, buffer=nl.sbuf)
    nisa.tensor_copy(dst=tile, src=total)
    nisa.dma_copy(dst=c[nl.ds(m * TILE, TILE), nl.ds(n * WIDE, WIDE)], src=tile)


def product_of(a, b):
    return nl.ndarray((a.shape[1], b.shape[1]), dtype=a.dtype, buffer=nl.shared_hbm)


@nki.jit
def tiled(a, b):
    c = product_of(a, b)
    for m in nl.affine_range(a.shape[1] // TILE):
        for n in nl.affine_range(b.shape[1] // WIDE):
            total = nl.ndarray((TILE, WIDE), dtype=nl.float32, buffer=nl.psum)
            for k in nl.affine_range(a.shape[0] // TILE):
                left = load(a, k, m * TILE, TILE)
                right = load(b, k, n * WIDE, WIDE)
                nisa.nc_matmul(dst=total, stationary=left, moving=right)
            store(c, m, n, total)
    return c


@nki.jit
def hoisted(a, b):
    c = product_of(a, b)
    depth = a.shape[0] // TILE
    for m in nl.affine_range(a.shape[1] // TILE):
        left = load_panel(a, 0, depth, m * TILE, TILE)
        for n in nl.affine_range(b.shape[1] // WIDE):
            right = load_panel(b, 0, depth, n * WIDE, WIDE)
            store(c, m, n, multiply_panels(left, 0, right, 0, WIDE))
    return c


def load_two_panels(tensor, block, width):
    depth = tensor.shape[0] // TILE
    return [load_panel(tensor, 0, depth, (2 * block + i) * width, width) for i in range(2)]


@nki.jit
def free_axes_blocked(a, b):
    c = product_of(a, b)
    for m in nl.affine_range(a.shape[1] // (2 * TILE)):
        lefts = load_two_panels(a, m, TILE)
        for n in nl.affine_range(b.shape[1] // (2 * WIDE)):
            rights = load_two_panels(b, n, WIDE)
            for i, left in enumerate(lefts):
                for j, right in enumerate(rights):
                    store(c, 2 * m + i, 2 * n + j, multiply_panels(left, 0, right, 0, WIDE))
    return c


def add_block(sums, m, left, right):
    for half in nl.affine_range(2):
        for row in nl.affine_range(16):
            total = multiply_panels(left, row, right, half * WIDE, WIDE)
            tile = sums[:, m * 16 + row, half, :]
            nisa.tensor_tensor(dst=tile, data1=tile, data2=total, op=nl.add)


@nki.jit
def all_axes_blocked(a, b):
    c = product_of(a, b)
    rows = a.shape[1] // TILE
    for n in nl.affine_range(b.shape[1] // (2 * WIDE)):
        sums = nl.ndarray((TILE, rows, 2, WIDE), dtype=a.dtype, buffer=nl.sbuf)
        for row in nl.affine_range(rows):
            for half in nl.affine_range(2):
                nisa.memset(dst=sums[:, row, half, :], value=0)
        for k in nl.sequential_range(a.shape[0] // (8 * TILE)):
            right = load_panel(b, 8 * k, 8, n * 2 * WIDE, 2 * WIDE)
            for m in nl.affine_range(rows // 16):
                add_block(sums, m, load_panel(a, 8 * k, 8, m * 16 * TILE, 16 * TILE), right)
        for row in nl.affine_range(rows):
            packed = nl.ndarray((TILE, 2 * WIDE), dtype=a.dtype, buffer=nl.sbuf)
            for half in nl.affine_range(2):
                nisa.tensor_copy(dst=packed[:, nl.ds(half * WIDE, WIDE)], src=sums[:, row, half, :])
            nisa.dma_copy(dst=c[nl.ds(row * TILE, TILE), nl.ds(n * 2 * WIDE, 2 * WIDE)], src=packed)
    return c


def multiply_strips(c, m, left, b, column, width):
    right = load_panel(b, 0, left.shape[1], column, width)
    for row in nl.affine_range(8):
        strip = nl.ndarray((TILE, width), dtype=c.dtype, buffer=nl.sbuf)
        for first in range(0, width, WIDE):
            count = min(WIDE, width - first)
            total = multiply_panels(left, row, right, first, count)
            nisa.activation(dst=strip[:, first : first + count], op=nl.copy, data=total)
        nisa.dma_copy(dst=c[nl.ds((8 * m + row) * TILE, TILE), nl.ds(column, width)], src=strip)


@nki.jit
def strips(a, b):
    c = product_of(a, b)
    blocks, rest = divmod(b.shape[1], 2 * WIDE)
    for m in nl.affine_range(a.shape[1] // (8 * TILE)):
        left = load_panel(a, 0, a.shape[0] // TILE, m * 8 * TILE, 8 * TILE)
        for n in nl.affine_range(blocks):
            multiply_strips(c, m, left, b, n * 2 * WIDE, 2 * WIDE)
        if rest:
            multiply_strips(c, m, left, b, blocks * 2 * WIDE, rest)
    return c


def transpose_rows(a, batch, m):
    depth = a.shape[2]
    block = nl.ndarray((depth, 8, TILE), dtype=a.dtype, buffer=nl.sbuf)
    for row in nl.affine_range(8):
        tile = nl.ndarray((TILE, depth), dtype=a.dtype, buffer=nl.sbuf)
        nisa.dma_copy(dst=tile, src=a[batch, nl.ds((8 * m + row) * TILE, TILE), :])
        turned = nl.ndarray((depth, TILE), dtype=nl.float32, buffer=nl.psum)
        nisa.nc_transpose(dst=turned, data=tile)
        nisa.activation(dst=block[:, row, :], op=nl.copy, data=turned)
    return block


@nki.jit
def batched(a, b):
    """A x B for each batch, with a short contraction. As measured, A is loaded only once."""
    c = nl.ndarray((a.shape[0], a.shape[1], b.shape[2]), dtype=a.dtype, buffer=nl.shared_hbm)
    for batch in nl.affine_range(a.shape[0]):
        lefts = [transpose_rows(a, batch, m) for m in range(a.shape[1] // (8 * TILE))]
        for n in nl.affine_range(b.shape[2] // (2 * WIDE)):
            columns = nl.ds(n * 2 * WIDE, 2 * WIDE)
            right = nl.ndarray((b.shape[1], 2 * WIDE), dtype=b.dtype, buffer=nl.sbuf)
            nisa.dma_copy(dst=right, src=b[batch, :, columns])
            for m, left in enumerate(lefts):
                for row in nl.affine_range(8):
                    strip = nl.ndarray((TILE, 2 * WIDE), dtype=a.dtype, buffer=nl.sbuf)
                    for half in nl.affine_range(2):
                        part = nl.ds(half * WIDE, WIDE)
                        total = nl.ndarray((TILE, WIDE), dtype=nl.float32, buffer=nl.psum)
                        nisa.nc_matmul(dst=total, stationary=left[:, row, :], moving=right[:, part])
                        nisa.activation(dst=strip[:, part], op=nl.copy, data=total)
                    nisa.dma_copy(
                        dst=c[batch, nl.ds((8 * m + row) * TILE, TILE), columns], src=strip
                    )
    return c
