# --target=trn2
# --shapes=bf16[128,256]
# --shapes=bf16[128,64]
import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def kernel(a, b):
    out = nl.ndarray((256, 64), dtype=nl.float32, buffer=nl.shared_hbm)
    moving = nl.ndarray((128, 64), dtype=nl.bfloat16, buffer=nl.sbuf)
    nisa.dma_copy(dst=moving, src=b)
    for i in nl.affine_range(2):
        stationary = nl.ndarray((128, 128), dtype=nl.bfloat16, buffer=nl.sbuf)
        product = nl.ndarray((128, 64), dtype=nl.float32, buffer=nl.psum)
        result = nl.ndarray((128, 64), dtype=nl.float32, buffer=nl.sbuf)
        nisa.dma_copy(dst=stationary, src=a.ap(pattern=[[256, 128], [1, 128]], offset=i * 128))
        nisa.nc_matmul(dst=product, stationary=stationary, moving=moving)
        nisa.activation(dst=result, op=nl.exp, data=product, scale=0.125)
        nisa.dma_copy(dst=out[i * 128 : (i + 1) * 128, 0:64], src=result)
    return out
