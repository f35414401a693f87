"""Functional collectives, which DTensor uses too. Each rank is a replica."""

from collections.abc import Sequence
from typing import Any

from .. import hlo
from ..hlo import Value
from ..table import lowers
from ..text import CannotLowerError, Typed, matrix
from ..tracer import TRACER

_FOLDS = {"sum": "add", "avg": "add", "product": "multiply", "max": "maximum", "min": "minimum"}


def _groups(name: Any) -> list[list[int]]:
    """This rank's group and its shifted copies, as along one axis of a mesh."""
    from torch import distributed

    group = (
        distributed.distributed_c10d._resolve_process_group(name) if isinstance(name, str) else name
    )
    own, count = distributed.get_process_group_ranks(group), distributed.get_world_size()
    groups: list[list[int]] = []
    for first in range(count):
        if not any(first in earlier for earlier in groups):
            groups.append([first + rank - min(own) for rank in own])
    if own not in groups or sorted(rank for ranks in groups for rank in ranks) != list(
        range(count)
    ):
        raise CannotLowerError(f"the group {own} is not an axis of a mesh of all {count} ranks")
    TRACER.get().ranks = count
    return groups


def _collective(
    op: str, x: Value, result: Typed, group: Any, *regions: str, **attributes: Any
) -> Value:
    return hlo.emit(op, [x], result, *regions, replica_groups=matrix(_groups(group)), **attributes)


def _reduced(op: str, x: Value, result: Typed, fold: str, group: Any, **attributes: Any) -> Value:
    total = _collective(op, x, result, group, hlo.combiner(_FOLDS[fold], x.dtype), **attributes)
    return total / len(_groups(group)[0]) if fold == "avg" else total


@lowers("_c10d_functional::all_reduce")
def all_reduce(out: Any, x: Value, fold: str, group: Any) -> Value:
    return _reduced("all_reduce", x, x, fold, group)


@lowers("_c10d_functional::reduce_scatter_tensor")
def reduce_scatter(out: Any, x: Value, fold: str, size: int, group: Any) -> Value:
    return _reduced("reduce_scatter", x, out, fold, group, scatter_dimension=0)


@lowers("_c10d_functional::all_gather_into_tensor")
def all_gather(out: Any, x: Value, size: int, group: Any) -> Value:
    return _collective("all_gather", x.reshape(x.shape or [1]), out, group, all_gather_dim=0)


@lowers("_c10d_functional::all_to_all_single")
def all_to_all(out: Any, x: Value, taken: Sequence[int], given: Sequence[int], group: Any) -> Value:
    if len({*taken, *given}) > 1:
        raise CannotLowerError("the ranks' shares must be equal")
    return exchange(out, x, 0, 0, group)


@lowers("_dtensor::shard_dim_alltoall")
def exchange(out: Any, x: Value, joined: int, split: int, group: Any) -> Value:
    axes = {"split_dimension": split, "concat_dimension": joined}
    return _collective("all_to_all", x, out, group, split_count=len(_groups(group)[0]), **axes)


@lowers("_c10d_functional::broadcast")
def broadcast(out: Any, x: Value, source: int, group: Any) -> Value:
    ordered = [[ranks[source], *ranks[:source], *ranks[source + 1 :]] for ranks in _groups(group)]
    return hlo.emit("collective_broadcast", [x], x, replica_groups=matrix(ordered))


@lowers("_c10d_functional::wait_tensor _c10d_functional::_wrap_tensor_autograd")
def wait(out: Any, x: Value) -> Value:
    return x
