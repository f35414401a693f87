"""Kernels that stream tiles through the Vector and Scalar engines."""

import nki
import nki.isa as nisa
import nki.language as nl

TILE = 128
WIDE = 512


def sbuf_like(part):
    return nl.ndarray(part.shape, dtype=part.dtype, buffer=nl.sbuf)


def hbm_like(tensor):
    return nl.ndarray(tensor.shape, dtype=tensor.dtype, buffer=nl.shared_hbm)


def load(part):
    tile = sbuf_like(part)
    nisa.dma_copy(dst=tile, src=part)
    return tile


def combine(x, y, op):
    result = sbuf_like(x)
    nisa.tensor_tensor(dst=result, data1=x, data2=y, op=op)
    return result


@nki.jit
def add(a, b):
    """The shapes are [partitions, tiles, elements in each partition of a tile]."""
    out = hbm_like(a)
    for i in nl.affine_range(a.shape[1]):
        nisa.dma_copy(dst=out[:, i, :], src=combine(load(a[:, i, :]), load(b[:, i, :]), nl.add))
    return out


@nki.jit
def silu(x):
    out = hbm_like(x)
    one = nl.ndarray((x.shape[0], 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.memset(dst=one, value=1.0)
    for row in nl.affine_range(x.shape[1]):
        for block in nl.affine_range(x.shape[2] // (2 * WIDE)):
            columns = nl.ds(block * 2 * WIDE, 2 * WIDE)
            tile = load(x[:, row, columns])
            result = sbuf_like(tile)
            for half in nl.affine_range(2):
                part = nl.ds(half * WIDE, WIDE)
                decay, total, gate = (sbuf_like(tile[:, part]) for _ in range(3))
                nisa.activation(dst=decay, op=nl.exp, data=tile[:, part], scale=-1.0)
                nisa.activation(dst=total, op=nl.copy, data=decay, bias=one)
                nisa.reciprocal(dst=gate, data=total)
                nisa.tensor_tensor(
                    dst=result[:, part], data1=tile[:, part], data2=gate, op=nl.multiply
                )
            nisa.dma_copy(dst=out[:, row, columns], src=result)
    return out


@nki.jit
def rope(x, cos, sin):
    out = hbm_like(x)
    half = TILE // 2
    for block in nl.sequential_range(x.shape[1] // WIDE):
        columns = nl.ds(block * WIDE, WIDE)
        tile, c, s = load(x[:, columns]), load(cos[:, columns]), load(sin[:, columns])
        low, high, result = tile[:half, :], sbuf_like(c), sbuf_like(tile)
        nisa.activation(dst=high, op=nl.copy, data=tile[half:, :])
        low_cos, low_sin = combine(low, c, nl.multiply), combine(low, s, nl.multiply)
        high_cos, high_sin = combine(high, c, nl.multiply), combine(high, s, nl.multiply)
        nisa.tensor_tensor(dst=result[:half, :], data1=low_cos, data2=high_sin, op=nl.subtract)
        nisa.tensor_tensor(dst=result[half:, :], data1=high_cos, data2=low_sin, op=nl.add)
        nisa.dma_copy(dst=out[:, columns], src=result)
    return out


def store_transposed(out, row, column, tile):
    turned = nl.ndarray((TILE, TILE), dtype=nl.float32, buffer=nl.psum)
    nisa.nc_transpose(dst=turned, data=tile)
    result = sbuf_like(tile)
    nisa.tensor_copy(dst=result, src=turned)
    nisa.dma_copy(dst=out[nl.ds(column * TILE, TILE), nl.ds(row * TILE, TILE)], src=result)


@nki.jit
def transpose_tiles(x):
    out = hbm_like(x)
    for row in nl.affine_range(x.shape[0] // TILE):
        for column in nl.affine_range(x.shape[1] // TILE):
            tile = load(x[nl.ds(row * TILE, TILE), nl.ds(column * TILE, TILE)])
            store_transposed(out, row, column, tile)
    return out


@nki.jit
def transpose_strips(x):
    out = hbm_like(x)
    for row in nl.affine_range(x.shape[0] // TILE):
        strip = load(x[nl.ds(row * TILE, TILE), :])
        for column in nl.affine_range(x.shape[1] // TILE):
            store_transposed(out, row, column, strip[:, nl.ds(column * TILE, TILE)])
    return out


@nki.jit
def exp(x):
    out, tile = hbm_like(x), load(x)
    result = sbuf_like(tile)
    nisa.activation(dst=result, op=nl.exp, data=tile)
    nisa.dma_copy(dst=out, src=result)
    return out


@nki.jit
def multiply(a, b):
    out = hbm_like(a)
    nisa.dma_copy(dst=out, src=combine(load(a), load(b), nl.multiply))
    return out


@nki.jit
def activation_chain(x, scale, bias):
    out, tile, scales, biases = hbm_like(x), load(x), load(scale), load(bias)
    for _ in nl.sequential_range(64):
        nisa.activation(dst=tile, op=nl.copy, data=tile, scale=scales, bias=biases)
    nisa.dma_copy(dst=out, src=tile)
    return out


@nki.jit
def exp_twice(x):
    """Only the first of two equal activations has to load its table."""
    out, tile = hbm_like(x), load(x)
    for _ in range(2):
        nisa.activation(dst=tile, op=nl.exp, data=tile)
    nisa.dma_copy(dst=out, src=tile)
    return out


@nki.jit
def repeat_matmul(stationary, moving):
    left, right = load(stationary), load(moving)
    total = nl.ndarray((left.shape[1], right.shape[1]), dtype=nl.float32, buffer=nl.psum)
    for _ in nl.sequential_range(256):
        nisa.nc_matmul(dst=total, stationary=left, moving=right)
    out, result = hbm_like(total), sbuf_like(total)
    nisa.tensor_copy(dst=result, src=total)
    nisa.dma_copy(dst=out, src=result)
    return out


@nki.jit
def stream(x):
    """Loads x[0], x[1], ... and nothing else, but for one store that keeps the last alive."""
    out = hbm_like(x[0])
    tiles = nl.ndarray((TILE, 4, x.shape[2]), dtype=x.dtype, buffer=nl.sbuf)
    for block in nl.affine_range(x.shape[0] // 4):
        for slot in nl.affine_range(4):
            nisa.dma_copy(dst=tiles[:, slot, :], src=x[4 * block + slot])
    nisa.dma_copy(dst=out, src=tiles[:, 3, :])
    return out
