# --target=trn1
# --shapes=bf16[1,16]
import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(a):
    tile = nl.ndarray((1, 32), dtype=nl.bfloat16, buffer=nl.sbuf)
    for i in nl.affine_range(7):
        nisa.dma_copy(dst=tile, src=a.ap(pattern=[[16, 1], [2**62, 32]], offset=i))
    return a
