"""nki.language: tensors, ranges, loads and stores, and operators made of nki.isa's."""

from typing import Any

from tonga_penguin.dtype import TYPES
from tonga_penguin.dtype import DType as DType

from .._loops import Range
from .._objects import NKIObject as NKIObject
from .._tensor import PARTITIONS, DynamicSlice, MemoryRegion, partition_bytes
from .._tensor import NkiTensor as NkiTensor
from .._trace import current, refuse_attribute, target
from ..isa.control import dynamic_range as dynamic_range
from ..isa.control import fori_loop as fori_loop
from ..isa.control import while_loop as while_loop
from .full_range import FULL_RANGE
from .memory import *  # noqa: F403
from .operators import FUNCTIONS

OPERATORS = FUNCTIONS | FULL_RANGE

sbuf, psum = MemoryRegion.sbuf, MemoryRegion.psum
hbm = private_hbm = MemoryRegion.private_hbm
shared_hbm = MemoryRegion.shared_hbm
range = affine_range = sequential_range = static_range = Range
ds = DynamicSlice
tensor, dtype = NkiTensor, DType


class TileSizes:
    pmax = gemm_stationary_fmax = PARTITIONS
    bn_stats_fmax = gemm_moving_fmax = 512
    psum_min_align, sbuf_min_align = 4, 1
    psum_fmax_bytes = psum_bank_fmax_bytes = property(lambda _: target("psum_bank_bytes"))
    psum_fmax = psum_bank_fmax = property(lambda sizes: sizes.psum_fmax_bytes // 4)
    psum_num_banks = property(lambda _: target("psum_banks"))
    total_available_sbuf_size = sbuf_fmax_bytes = property(lambda _: partition_bytes("SBUF"))
    sbuf_fmax = property(lambda sizes: sizes.sbuf_fmax_bytes // 4)
    sbuf_size_bytes = property(lambda _: target("sbuf_partition_bytes") * PARTITIONS)


tile_size = TileSizes()


class fp32:
    min, max = -3.4028234663852886e38, 3.4028234663852886e38


def program_id(axis: int = 0) -> int:
    return current().program_id if axis == 0 else 0


def num_programs(axes: Any = 0) -> int:
    return current().lnc if axes in (0, None, (0,), [0]) else 1


def program_ndim() -> int:
    return int(current().lnc > 1)


def __getattr__(name: str) -> Any:
    return OPERATORS.get(name) or TYPES.get(name) or refuse_attribute("language", name)
