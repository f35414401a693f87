"""nki.isa.constants: the enumerations of nki.isa."""

from .._operands import engine, reduce_cmd
from .control import nc_version
from .cores import dma_engine
from .matmul import matmul_perf_mode
from .movement import dge_mode, oob_mode

__all__ = [
    "dge_mode", "dma_engine", "engine", "matmul_perf_mode", "nc_version", "oob_mode", "reduce_cmd",
]  # fmt: skip
