"""Mamba's selective scan in three loop orders. Rows are broadcast by a matmul with ones."""

import nki
import nki.isa as nisa
import nki.language as nl

TILE = 128
CHUNK = 512


def new_tile(length):
    return nl.ndarray((TILE, length), dtype=nl.float32, buffer=nl.sbuf)


def load(part):
    tile = nl.ndarray(part.shape, dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=part)
    return tile


def filled(shape, value):
    tile = nl.ndarray(shape, dtype=nl.float32, buffer=nl.sbuf)
    nisa.memset(dst=tile, value=value)
    return tile


def times(x, y):
    product = new_tile(x.shape[1])
    nisa.tensor_tensor(dst=product, data1=x, data2=y, op=nl.multiply)
    return product


def times_row(x, row, ones):
    """A row that fits one PSUM bank is read there; a longer one is first gathered in SBUF."""
    length = x.shape[1]
    spread = new_tile(length) if length > CHUNK else None
    for first in range(0, length, CHUNK):
        part = nl.ndarray((TILE, CHUNK), dtype=nl.float32, buffer=nl.psum)
        nisa.nc_matmul(dst=part, stationary=ones, moving=row[:, first : first + CHUNK])
        if spread is None:
            return times(x, part)
        nisa.activation(dst=spread[:, first : first + CHUNK], op=nl.copy, data=part)
    return times(x, spread)


def step(total, delta, drive, a, b, c, initial, ones):
    """Add one state's output to the total, and return the state's history."""
    decay, history = new_tile(delta.shape[1]), new_tile(delta.shape[1])
    b_row, c_row = load(b), load(c)
    nisa.activation(dst=decay, op=nl.exp, data=delta, scale=a)
    inflow = times_row(drive, b_row, ones)
    nisa.tensor_tensor_scan(
        dst=history, data0=decay, data1=inflow, initial=initial, op0=nl.multiply, op1=nl.add
    )
    nisa.tensor_tensor(dst=total, data1=total, data2=times_row(history, c_row, ones), op=nl.add)
    return history


@nki.jit
def states_outside(delta, u, a, b, c):
    out = nl.ndarray(delta.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    tiles, ones = delta.shape[0] // TILE, filled((1, TILE), 1.0)
    totals = filled((TILE, tiles, delta.shape[1]), 0.0)
    for state in nl.affine_range(a.shape[1]):
        one = nl.ds(state, 1)
        for tile in nl.affine_range(tiles):
            channels = nl.ds(tile * TILE, TILE)
            steps, signal, rate = (
                load(delta[channels, :]),
                load(u[channels, :]),
                load(a[channels, one]),
            )
            step(
                totals[:, tile, :],
                steps,
                times(steps, signal),
                rate,
                b[one, :],
                c[one, :],
                0.0,
                ones,
            )
    for tile in nl.affine_range(tiles):
        nisa.dma_copy(dst=out[nl.ds(tile * TILE, TILE), :], src=totals[:, tile, :])
    return out


def channels_outside(delta, u, a, b, c, chunk):
    """The measured times show that delta * u was computed once for each tile of channels."""
    out = nl.ndarray(delta.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    length, ones = delta.shape[1], filled((1, TILE), 1.0)
    for tile in nl.affine_range(delta.shape[0] // TILE):
        channels = nl.ds(tile * TILE, TILE)
        total = filled((TILE, length), 0.0)
        steps = load(delta[channels, :])
        drive = times(steps, load(u[channels, :]))
        for state in nl.affine_range(a.shape[1]):
            one = nl.ds(state, 1)
            rate = load(a[channels, one])
            if chunk == length:
                step(total, steps, drive, rate, b[one, :], c[one, :], 0.0, ones)
                continue
            carried = filled((TILE, 1), 0.0)
            for index in nl.sequential_range(length // chunk):
                part = nl.ds(index * chunk, chunk)
                history = step(
                    total[:, part],
                    steps[:, part],
                    drive[:, part],
                    rate,
                    b[one, part],
                    c[one, part],
                    carried,
                    ones,
                )
                nisa.activation(dst=carried, op=nl.copy, data=history[:, chunk - 1 : chunk])
        nisa.dma_copy(dst=out[channels, :], src=total)
    return out


@nki.jit
def whole_length(delta, u, a, b, c):
    return channels_outside(delta, u, a, b, c, delta.shape[1])


@nki.jit
def chunked(delta, u, a, b, c):
    return channels_outside(delta, u, a, b, c, CHUNK)
