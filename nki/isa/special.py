"""Selection, statistics, searching, gathering and random numbers."""

from math import isclose
from typing import Any

from .._operands import accumulator, alu, emit, engine, engine_name, number, reduce_cmd, tensor
from .._tensor import NkiTensor, as_position
from .._trace import require, require_capability, require_documented
from .compute import vector_accumulator

__all__ = [
    "bn_aggr", "bn_stats", "dropout", "exponential", "local_gather", "max8", "nc_find_index8",
    "nc_match_replace8", "nc_n_gather", "nc_stream_shuffle", "nonzero_with_count", "rand2",
    "rand_get_state", "rand_set_state", "range_select", "rng", "select_reduce", "sequence_bounds",
    "set_rng_seed", "tensor_scalar_cumulative", "topk",
]  # fmt: skip

FLOAT32_LOWEST = -3.4028234663852886e38
GPSIMD_PARTITIONS = 16  # that one of its processors reaches


def tensor_scalar_cumulative(
    dst: NkiTensor,
    src: NkiTensor,
    op0: Any,
    op1: Any,
    imm0: Any,
    imm1: Any = None,
    reduce_cmd: reduce_cmd = reduce_cmd.reset_reduce,
    name: str | None = None,
) -> None:
    loads = reduce_cmd.name == "load_reduce"
    require(imm1 is not None or not loads, "load_reduce needs imm1")
    ops = dict(op0=alu(op0), op1=alu(op1), acc="Accumulate" if loads else accumulator(reduce_cmd))
    imm1 = imm1 if loads else None
    emit("TensorScalarCumulativeOp", dst=dst, src=src, imm0=imm0, imm1=imm1, **ops)


def exponential(
    dst: NkiTensor,
    src: NkiTensor,
    max_value: Any = 0.0,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: reduce_cmd = reduce_cmd.idle,
    reduce_init: Any = 0.0,
    name: str | None = None,
) -> None:
    acc = vector_accumulator(reduce_cmd, "add", reduce_init, dst)
    emit("ExponentialOp", dst=dst, src=src, max_value=max_value, reduce_res=reduce_res, acc=acc)


def running_max(op: Any, command: reduce_cmd, result: NkiTensor | None) -> dict[str, Any]:
    require(alu(op) == "max", "reduce_op must be nl.maximum")
    return {"reduce_res": result, "acc": accumulator(command)}


def select_reduce(
    dst: NkiTensor,
    predicate: NkiTensor,
    on_true: NkiTensor,
    on_false: Any,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: reduce_cmd = reduce_cmd.idle,
    reduce_op: Any = "maximum",
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    keywords = dict(running_max(reduce_op, reduce_cmd, reduce_res), reverse_pred=bool(reverse_pred))
    operands = {"dst": dst, "predicate": predicate, "on_true": on_true, "on_false": on_false}
    emit("SelectReduceOp", **operands, **keywords)


def range_select(
    dst: NkiTensor,
    on_true_tile: NkiTensor,
    comp_op0: Any,
    comp_op1: Any,
    bound0: NkiTensor,
    bound1: NkiTensor,
    reduce_cmd: reduce_cmd = reduce_cmd.reset_reduce,
    reduce_res: NkiTensor | None = None,
    reduce_op: Any = "maximum",
    range_start: Any = 0,
    on_false_value: float = FLOAT32_LOWEST,
    name: str | None = None,
) -> None:
    operands = {"dst": dst, "on_true": on_true_tile, "bound0": bound0, "bound1": bound1}
    test = {"comp_op0": alu(comp_op0), "comp_op1": alu(comp_op1)}
    keywords = running_max(reduce_op, reduce_cmd, reduce_res) | test
    start = as_position(range_start)
    is_lowest = isclose(number(on_false_value).value or 0, FLOAT32_LOWEST, rel_tol=1e-7)
    require_documented(is_lowest, "on_false_value must be the lowest float32")
    emit("RangeSelectOp", **operands, on_false=on_false_value, range_start=start, **keywords)


def bn_stats(dst: NkiTensor, data: NkiTensor, name: str | None = None) -> None:
    emit("BNStatsOp", dst=dst, data=data)


def bn_aggr(dst: NkiTensor, data: NkiTensor, name: str | None = None) -> None:
    emit("BNAggrOp", dst=dst, data=data)


def max8(dst: NkiTensor, src: NkiTensor, name: str | None = None) -> None:
    emit("Max8Op", dst=dst, src=src)


def nc_find_index8(
    dst: NkiTensor, data: NkiTensor, vals: NkiTensor, name: str | None = None
) -> None:
    emit("FindIndex8Op", dst=dst, data=data, vals=vals)


def nc_match_replace8(
    dst: NkiTensor,
    data: NkiTensor,
    vals: NkiTensor,
    imm: float,
    dst_idx: NkiTensor | None = None,
    name: str | None = None,
) -> None:
    emit("MatchReplace8Op", dst=dst, dst_idx=dst_idx, data=data, vals=vals, imm=imm)


def topk(
    val_dst: NkiTensor, idx_dst: NkiTensor, src: NkiTensor, n: int, name: str | None = None
) -> None:
    emit("TopKInst", val_dst=val_dst, idx_dst=idx_dst, src=src, n=int(n))


def nc_stream_shuffle(
    dst: NkiTensor, src: NkiTensor, shuffle_mask: list[int], name: str | None = None
) -> None:
    mask = [number(source, "int32") for source in shuffle_mask]
    emit("StreamShuffleOp", dst=dst, src=src, mask=mask)


def nc_n_gather(
    dst: NkiTensor, data: NkiTensor, indices: NkiTensor, name: str | None = None
) -> None:
    emit("GatherOp", dst=dst, data=data, indices=indices)


def local_gather(
    dst: NkiTensor,
    src_buffer: NkiTensor,
    index: NkiTensor,
    num_elem_per_idx: int = 1,
    num_valid_indices: int | None = None,
    name: str | None = None,
) -> None:
    """dst's size says how many of the indices are valid."""
    listed = num_valid_indices or tensor(index).size // index.shape[0] * GPSIMD_PARTITIONS
    needed = listed * num_elem_per_idx
    require(
        tensor(dst).size == dst.shape[0] * needed, f"dst must have {needed} elements in a partition"
    )
    emit("LocalGatherOp", dst=dst, src=src_buffer, index=index, num_elem_per_idx=num_elem_per_idx)


def nonzero_with_count(
    dst: NkiTensor,
    src: NkiTensor,
    index_offset: int = 0,
    padding_val: int = -1,
    name: str | None = None,
) -> None:
    emit("NonzeroWithCountOp", dst=dst, src=src, index_offset=index_offset, padding_val=padding_val)


def sequence_bounds(dst: NkiTensor, segment_ids: NkiTensor, name: str | None = None) -> None:
    emit("SequenceBoundsOp", dst=dst, segment_ids=segment_ids)


def dropout(dst: NkiTensor, data: NkiTensor, prob: Any, name: str | None = None) -> None:
    emit("DropoutOp", dst=dst, data=data, prob=prob)


def rng(dst: NkiTensor, engine: engine = engine.unknown, name: str | None = None) -> None:
    emit("RandomOp", engine=engine_name(engine), dst=dst)


def rand2(dst: NkiTensor, min: Any, max: Any, name: str | None = None) -> None:
    require_capability("has_uniform_random")
    emit("RandomOp", dst=dst, min=min, max=max)


def set_rng_seed(src_seeds: NkiTensor, name: str | None = None) -> None:
    emit("RandomSeedOp", seed=tensor(src_seeds).view("uint32"))


def rand_set_state(
    src_seeds: NkiTensor, engine: engine = engine.gpsimd, name: str | None = None
) -> None:
    emit("RandSetStateOp", engine=engine_name(engine) or "Pool", src=src_seeds)


def rand_get_state(dst: NkiTensor, engine: engine = engine.gpsimd, name: str | None = None) -> None:
    emit("RandGetStateOp", engine=engine_name(engine) or "Pool", dst=dst)
