"""gelu(x @ w + bias), as an NKI kernel. x comes transposed, with the summed axis first.

tonga estimate nki_linear_gelu.py --shapes 'bf16[1024,2048]' 'bf16[1024,2048]' 'f32[1,2048]'
"""

import nki
import nki.isa as nisa
import nki.language as nl

ROWS = nl.tile_size.pmax
COLUMNS = nl.tile_size.gemm_moving_fmax


def load_stacked(matrix: nl.NkiTensor) -> nl.NkiTensor:
    """One DMA brings a [K, N] matrix in as K / 128 tiles side by side."""
    k, n = matrix.shape
    tiles = nl.ndarray((ROWS, k // ROWS, n), matrix.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tiles, src=matrix.reshape_dim(0, (k // ROWS, ROWS)).permute((1, 0, 2)))
    return tiles


@nki.jit
def linear_gelu(x_t: nl.NkiTensor, w: nl.NkiTensor, bias: nl.NkiTensor) -> nl.NkiTensor:
    (k, m), n = x_t.shape, w.shape[1]
    assert k % ROWS == 0 and m % ROWS == 0 and n % COLUMNS == 0
    out = nl.ndarray((m, n), x_t.dtype, buffer=nl.shared_hbm)
    weights = load_stacked(w)
    biases = nl.load(bias.broadcast(0, ROWS))
    for row in range(0, m, ROWS):
        x = load_stacked(x_t[:, row : row + ROWS])
        result = nl.ndarray((ROWS, n), out.dtype, buffer=nl.sbuf)
        for column in range(0, n, COLUMNS):
            columns = nl.ds(column, COLUMNS)
            product = nl.ndarray((ROWS, COLUMNS), nl.float32, buffer=nl.psum)
            for step in range(k // ROWS):
                nisa.nc_matmul(dst=product, stationary=x[:, step], moving=weights[:, step, columns])
            shifted = nl.ndarray((ROWS, COLUMNS), nl.float32, buffer=nl.sbuf)
            nisa.tensor_tensor(dst=shifted, data1=product, data2=biases[:, columns], op=nl.add)
            nisa.activation(dst=result[:, columns], op=nl.gelu, data=shifted)
        nisa.dma_copy(dst=out[row : row + ROWS], src=result)
    return out
