"""Turns a model with sharding annotations into the program that each device runs.

Shardy propagates the shardings and XLA's SPMD partitioner divides the ops, both inside jaxlib.
The Python package has this file as `tonga._partition`, and frontend/import.c runs it in the user's
Python as `partition.py PARTITIONS < text > text`.
"""

import functools
import importlib
import re
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax._src.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo, stablehlo
from numpy.typing import NDArray

jaxlib: Any = importlib.import_module("jaxlib._jax")
hlo: Any = importlib.import_module("jaxlib._hlo")
transforms: Any = importlib.import_module("jaxlib._xla")

SHARDINGS = ("sdy.sharding", "mhlo.sharding")
TOP_K = "tonga.top_k."  # and then k
Table = NDArray[np.int64]


class PartitionError(Exception):
    """XLA cannot partition the model, for the reason given."""


@dataclass(frozen=True)
class Partitioned:
    text: str  # StableHLO with each device's shapes, which says how whole arrays are divided
    inputs: list[Any]  # an OpSharding for each argument of @main
    outputs: list[Any]  # and for each result
    hlo: bytes  # the HloModuleProto that XLA made


def _ops(parent: Any, *names: str) -> Iterator[Any]:
    """The ops inside `parent`, of these kinds or of any. Each may be erased when it is given."""
    for region in parent.regions:
        for block in region.blocks:
            for op in [view.operation for view in block.operations]:
                yield from _ops(op, *names)
                if not names or op.name in names:
                    yield op


def _replace(op: Any, value: Any) -> None:
    op.result.replace_all_uses_with(value)
    op.erase()


def _pointwise_rule(shape: list[int], operands: int) -> Any:
    factors = [chr(ord("i") + axis) for axis in range(len(shape))]
    axes = f"[{', '.join(factors)}]"
    sizes = ", ".join(f"{factor}={size}" for factor, size in zip(factors, shape, strict=True))
    rule = f"({', '.join([axes] * operands)})->({axes}) {{{sizes}}}, custom"
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<{rule}>")


def _hide_chlo(module: Any) -> None:
    """XLA would expand CHLO's functions into polynomials. It divides a map, and leaves it be."""
    for op in _ops(module.operation):
        types = {value.type for value in (*op.operands, *op.results)}
        if not op.name.startswith("chlo.") or not op.operands or len(types) != 1:
            continue
        if op.regions or len(op.results) != 1 or len(op.attributes):
            continue
        whole = types.pop()
        scalar = ir.RankedTensorType.get([], whole.element_type)
        with op.location, ir.InsertionPoint(op):
            carrier = stablehlo.MapOp(whole, list(op.operands), list(range(whole.rank)))
            carrier.attributes["sdy.sharding_rule"] = _pointwise_rule(whole.shape, len(op.operands))
            body = carrier.computation.blocks.append(*[scalar] * len(op.operands))
            with ir.InsertionPoint(body):
                call = stablehlo.CustomCallOp([scalar], list(body.arguments), op.name)
                stablehlo.ReturnOp(call.results)
        _replace(op, carrier.result)


def _restore_chlo(module: Any) -> None:
    for op in _ops(module.operation, "stablehlo.map"):
        for call in _ops(op, "stablehlo.custom_call"):
            if (name := call.attributes["call_target_name"].value).startswith("chlo."):
                with op.location, ir.InsertionPoint(op):
                    function = ir.Operation.create(name, [op.result.type], list(op.operands))
                _replace(op, function.result)
                break


def _zero(element_type: Any) -> Any:
    scalar = ir.RankedTensorType.get([], element_type)
    is_integer = isinstance(element_type, ir.IntegerType)
    number = (ir.IntegerAttr if is_integer else ir.FloatAttr).get(element_type, 0)
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(scalar, number))


def _hide_top_k(module: Any) -> None:
    """XLA would gather every row onto every device. It divides a sort, whose comparator holds k."""
    for op in _ops(module.operation, "chlo.top_k"):
        rows, kept = op.operands[0], op.results[0].type.shape
        with op.location, ir.InsertionPoint(op):
            places = ir.RankedTensorType.get(rows.type.shape, op.results[1].type.element_type)
            carrier = stablehlo.SortOp(
                [rows.type, places],
                [rows, stablehlo.iota(places, places.rank - 1)],
                dimension=places.rank - 1,
            )
            scalars = [ir.RankedTensorType.get([], x.type.element_type) for x in carrier.results]
            body = carrier.comparator.blocks.append(*(x for x in scalars for _ in range(2)))
            with ir.InsertionPoint(body):
                flag = ir.RankedTensorType.get([], ir.IntegerType.get_signless(1))
                name = f"{TOP_K}{kept[-1]}"
                stablehlo.ReturnOp(
                    stablehlo.CustomCallOp([flag], list(body.arguments), name).results
                )
            for old, whole in zip(op.results, carrier.results, strict=True):
                old.replace_all_uses_with(
                    stablehlo.slice(whole, [0] * len(kept), kept, [1] * len(kept))
                )
        op.erase()


def _restore_top_k(module: Any) -> None:
    for op in _ops(module.operation, "stablehlo.sort"):
        names = [
            call.attributes["call_target_name"].value for call in _ops(op, "stablehlo.custom_call")
        ]
        if not names or not names[0].startswith(TOP_K):
            continue
        k, shape = int(names[0].removeprefix(TOP_K)), op.operands[0].type.shape
        none = [0] * len(shape)
        with op.location, ir.InsertionPoint(op):
            for old, top in zip(op.results, chlo.TopKOp(op.operands[0], k).results, strict=True):
                for user in [use.owner.operation for use in old.uses]:
                    if (
                        user.name == "stablehlo.slice"
                        and list(user.attributes["limit_indices"])[-1] <= k
                    ):
                        user.operands[0] = top
                # A collective may come between the sort and its slice.
                filler, rest = _zero(top.type.element_type), [*none[1:], shape[-1] - k]
                old.replace_all_uses_with(stablehlo.pad(top, filler, none, rest, none))
        op.erase()


def _marks(main: Any, kind: str, count: int) -> list[dict[str, Any]]:
    """The attributes of each argument or result."""
    listed = main.attributes[kind] if kind in main.attributes else [()] * count
    return [{entry.name: entry.attr for entry in entries} for entries in listed]


def _may_propagate(main: Any, kind: str, types: Any) -> list[bool]:
    """As in JAX, propagation chooses the shardings that the model leaves open."""
    if not types or any(isinstance(each, ir.TupleType) for each in types):
        return [False]
    given = (
        "".join(str(marks.get(name, "")) for name in SHARDINGS)
        for marks in _marks(main, kind, len(types))
    )
    return [not text or "?" in text or "unknown" in text for text in given]


def _has_mesh(module: Any) -> bool:
    """Without one, the annotations are the older kind, which Shardy would drop."""
    attributes = module.operation.attributes
    in_hlo = "mhlo.frontend_attributes" in attributes and "xla.sdy.meshes" in ir.DictAttr(
        attributes["mhlo.frontend_attributes"]
    )
    return in_hlo or any(op.operation.name == "sdy.mesh" for op in module.body)


def _compile_options(module: Any, replicas: int, partitions: int) -> Any:
    main = _main(module)
    options = jaxlib.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    devices = np.arange(replicas * partitions).reshape(replicas, partitions)
    options.device_assignment = jaxlib.DeviceAssignment.create(devices)
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = True, _has_mesh(module)
    build.allow_spmd_sharding_propagation_to_parameters = _may_propagate(
        main, "arg_attrs", main.type.inputs
    )
    build.allow_spmd_sharding_propagation_to_output = _may_propagate(
        main, "res_attrs", main.type.results
    )
    passes = "spmd-partitioner,spmd-cleanup,apply-xla-transforms"
    build.debug_options.xla_enable_hlo_passes_only = passes
    options.env_option_overrides = [("xla_enable_rgv3_materialization", False)]  # plain groups
    return options


@functools.lru_cache(maxsize=4)
def _client(devices: int) -> Any:
    """A CPU client that JAX does not know of. It never runs anything."""
    return jaxlib.get_tfrt_cpu_client(asynchronous=False, num_devices=devices)


def _run_partitioner(module: Any, replicas: int, partitions: int) -> bytes:
    """jaxlib offers the partitioner only inside a compilation, so a hook ends one just after it."""
    name, taken = f"tonga_{uuid.uuid4().hex}", []
    module.operation.attributes["sym_name"] = ir.StringAttr.get(name)

    def take(proto: bytes) -> None:
        if name.encode() in proto[:64]:  # other threads may be compiling
            taken.append(proto)
            raise StopIteration

    client = _client(replicas * partitions)
    options = _compile_options(module, replicas, partitions)
    before_scheduling = 0
    transforms.register_xla_transform(name, before_scheduling, take)
    try:
        client.compile_and_load(module, jaxlib.DeviceList(tuple(client.devices())), options)
    except jaxlib.JaxRuntimeError as error:
        if not taken:
            raise PartitionError(str(error)) from None
    finally:
        transforms.clear_xla_transform(name, before_scheduling)
    return taken[0]


def _main(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def _by_partition(value: Any, partitions: int) -> Table | None:
    """A row of elements for each partition, if the value is an integer that depends on no more."""
    op = value.owner
    if not isinstance(value, ir.OpResult) or not isinstance(
        value.type.element_type, ir.IntegerType
    ):
        return None
    kind = op.name.removeprefix("stablehlo.")
    if kind == "partition_id":
        return np.arange(partitions).reshape(-1, 1)
    if kind == "constant" and value.type.rank <= 1:
        elements = np.array(op.attributes["value"]).astype(np.int64)
        return np.broadcast_to(elements, (partitions, elements.size))
    if kind not in ("reshape", "convert", "multiply", "dynamic_slice"):
        return None
    tables = [_by_partition(operand, partitions) for operand in op.operands]
    known = [table for table in tables if table is not None]
    if len(known) < len(tables) or value.type.element_type.width < 32:
        return None
    if kind != "dynamic_slice":
        return known[0] * known[1] if kind == "multiply" else known[0]
    if value.type.shape != [1]:
        return None
    return np.take_along_axis(known[0], known[1].clip(0, known[0].shape[1] - 1), axis=1)


def _scatter_plan(cut: Any, groups: Table, partitions: int) -> tuple[int, Table] | None:
    """An axis that each group's members slice evenly, and the groups as [group, block, copy]."""
    whole, block = cut.operands[0].type.shape, cut.result.type.shape
    for axis, start in enumerate(list(cut.operands)[1:]):
        starts = _by_partition(start, partitions)
        blocks = whole[axis] // max(block[axis], 1)
        if starts is None or blocks < 2 or whole[axis] % block[axis] or groups.shape[1] % blocks:
            continue
        starts = starts[:, 0]
        order = np.argsort(starts[groups % partitions], axis=1, kind="stable")
        members = np.take_along_axis(groups, order, axis=1).reshape(len(groups), blocks, -1)
        if (starts[members % partitions] == np.arange(blocks)[:, None] * block[axis]).all():
            return axis, members
    return None


def _groups_attribute(groups: Table) -> Any:
    rows: Any = np.ascontiguousarray(groups.reshape(-1, groups.shape[-1]))
    return ir.DenseIntElementsAttr.get(rows)


def _scatter_sum(total: Any, partitions: int) -> None:
    """An all-reduce of which each device keeps one block becomes a reduce-scatter."""
    users = [use.owner.operation for result in total.results for use in result.uses]
    if len(total.results) != 1 or [user.name for user in users] != ["stablehlo.dynamic_slice"]:
        return
    cut, groups = users[0], total.attributes["replica_groups"]
    if "use_global_device_ids" not in total.attributes or cut.operands[0] != total.result:
        return
    if not isinstance(groups, ir.DenseIntElementsAttr) or (np.array(groups) < 0).any():
        return
    if not (plan := _scatter_plan(cut, np.array(groups), partitions)):
        return
    axis, members = plan
    shape = total.result.type.shape
    shape[axis] //= members.shape[1]
    block = ir.RankedTensorType.get(shape, total.result.type.element_type)
    with total.location, ir.InsertionPoint(total):
        scatter = stablehlo.ReduceScatterOp(
            block,
            total.operands[0],
            axis,
            _groups_attribute(members.swapaxes(1, 2)),
            channel_handle=total.attributes["channel_handle"],
            use_global_device_ids=True,
        )
        spare = total.clone()
        spare.regions[0].blocks[0].append_to(scatter.computation)
        spare.erase()
        cut.operands[1 + axis] = _zero(cut.operands[1 + axis].type.element_type)
    total.operands[0] = scatter.result  # what is left to do is among the holders of each block
    total.attributes["replica_groups"] = _groups_attribute(members)
    total.result.set_type(block)
    if members.shape[2] == 1:
        _replace(total, scatter.result)
    if cut.result.type == block:
        _replace(cut, cut.operands[0])


def _check_even(kind: str, wholes: Any, blocks: Any, shardings: list[Any]) -> None:
    """XLA pads the last block of an uneven array, and its own size would be lost."""
    for index, (whole, block, sharding) in enumerate(zip(wholes, blocks, shardings, strict=True)):
        counts = sharding.tile_assignment_dimensions
        if counts and whole.shape != [a * b for a, b in zip(block.shape, counts, strict=False)]:
            raise PartitionError(f"its sharding does not divide {kind} {index}, a {whole}, evenly")


def _carry_marks(source: Any, main: Any) -> None:
    """HLO drops the arguments' and results' names, and their aliases and donations."""
    for kind, types in (("arg_attrs", source.type.inputs), ("res_attrs", source.type.results)):
        kept = [
            ir.DictAttr.get({name: attr for name, attr in marks.items() if name not in SHARDINGS})
            for marks in _marks(source, kind, len(types))
        ]
        main.attributes[kind] = ir.ArrayAttr.get(kept)
    for old, new in zip(source.arguments, main.arguments, strict=True):
        new.set_location(old.location)


def _forget_shardings(attributes: Any) -> None:
    for name in ("mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding"):
        if name in attributes:
            del attributes[name]
    attributes["tonga.by_core"] = ir.BoolAttr.get(True)


def _count(module: Any, name: str) -> int:
    attributes = module.operation.attributes
    return int(attributes[name].value) if name in attributes else 1


def partition(text: str, partitions: int | None = None, by_device: bool = False) -> Partitioned:
    """`partitions` stands in for the module's `mhlo.num_partitions`. `by_device` is for a caller
    that holds each device's block itself: the blocks then need not make up a whole array."""
    with make_ir_context(), ir.Location.unknown():
        try:
            source = ir.Module.parse(text)
        except ir.MLIRError as error:
            raise PartitionError(str(error)) from None
        replicas = _count(source, "mhlo.num_replicas")
        partitions = partitions or _count(source, "mhlo.num_partitions")
        counts = {
            f"mhlo.num_{name}": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), count)
            for name, count in (("replicas", replicas), ("partitions", partitions))
        }
        for name, count in counts.items():
            source.operation.attributes[name] = count
        _hide_chlo(source)
        _hide_top_k(source)
        proto = _run_partitioner(source, replicas, partitions)

        module = ir.Module.parse(jaxlib.mlir.hlo_to_stablehlo(proto))
        del module.operation.attributes["sym_name"]
        for name, count in counts.items():
            module.operation.attributes[name] = count
        _restore_chlo(module)
        _restore_top_k(module)
        for copy in _ops(module.operation, "mhlo.copy"):
            _replace(copy, copy.operands[0])
        for total in list(_ops(module.operation, "stablehlo.all_reduce")):
            _scatter_sum(total, partitions)

        divided = hlo.HloModule.from_serialized_hlo_module_proto(proto)
        inputs, output = list(divided.spmd_parameters_shardings or []), divided.spmd_output_sharding
        is_tuple = output.type == hlo.OpSharding_Type.TUPLE
        whole, main = _main(source), _main(module)
        outputs = (list(output.tuple_shardings) if is_tuple else [output])[: len(main.type.results)]
        if not re.search(r"\btuple<", str(whole.type)):
            _check_even("input", whole.type.inputs, main.type.inputs, inputs)
            _check_even("output", whole.type.results, main.type.results, outputs)
            _carry_marks(whole, main)
        if by_device:
            _forget_shardings(module.operation.attributes)
        return Partitioned(
            str(module.operation.get_asm(enable_debug_info=True)), inputs, outputs, proto
        )


if __name__ == "__main__":
    try:
        result = partition(sys.stdin.buffer.read().decode(), int(sys.argv[1]))
    except PartitionError as error:
        sys.exit(" ".join(str(error).split()))
    sys.stdout.buffer.write(result.text.encode())
