"""Exchanges between cores, each alone in its kernel."""

import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl


@nki.jit
def all_reduce(x, ranks):
    """The call is timed with its barriers, which a buffer that two cores share needs."""
    out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    ncc.all_reduce([x], [out], ncc.ReplicaGroup([list(range(ranks))]), nl.add)
    return out


@nki.jit
def swap(x):
    me, out = nl.program_id(0), nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    received = nl.ndarray(x.shape[1:], x.dtype)
    nisa.sendrecv(nl.load(x[me]), received, 1 - me, 1 - me, 0, nisa.dma_engine.gpsimd_dma)
    nl.store(out[me], received)
    return out
