"""Arithmetic on the Vector, Scalar and GpSimd engines."""

from typing import Any

from .._operands import (
    access_with,
    accumulator,
    activation_function,
    alu,
    emit,
    engine,
    engine_name,
    is_bitwise,
    number,
    op_name,
    reduce_cmd,
    tensor,
)
from .._tensor import MemoryRegion, NkiTensor, allocate, merge_dims
from .._trace import require, require_capability, require_documented, target

__all__ = [
    "activate2", "activation", "activation_reduce", "reciprocal", "scalar_tensor_tensor",
    "tensor_partition_reduce", "tensor_reduce", "tensor_scalar", "tensor_scalar_reduce",
    "tensor_tensor", "tensor_tensor_scan",
]  # fmt: skip


def activation(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    bias: Any = None,
    scale: Any = 1.0,
    reduce_op: Any = None,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: reduce_cmd = reduce_cmd.idle,
    name: str | None = None,
) -> None:
    require(reduce_op is None or alu(reduce_op) == "add", "reduce_op must be nl.add")
    if bias is not None and not isinstance(bias, NkiTensor):
        require_documented(target("has_constant_bias"), "before trn2, bias must be a tile")
    emit_activation(dst, op, data, scale, reduce_cmd, bias=bias, reduce_res=reduce_res)


def emit_activation(dst: Any, op: Any, data: Any, scale: Any, command: Any, **more: Any) -> None:
    dst, scale = tensor(dst), None if type(scale) is float and scale == 1 else scale
    func, acc = activation_function(op), accumulator(command)
    emit("ActivationOp", dst=dst, data=data, scale=scale, func=func, acc=acc, **more)


def activation_reduce(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    reduce_op: Any,
    reduce_res: NkiTensor,
    bias: Any = None,
    scale: Any = 1.0,
    name: str | None = None,
) -> None:
    activation(dst, op, data, bias, scale, reduce_op, reduce_res, reduce_cmd.reset_reduce)


def activate2(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    imm0: Any,
    imm1: Any,
    op0: Any,
    op1: Any,
    relu_param: Any = 0.0,
    reverse0: bool = False,
    reverse1: bool = False,
    reduce_op: Any = None,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: reduce_cmd = reduce_cmd.idle,
    name: str | None = None,
) -> None:
    """An activation whose scale and bias carry the signs of a subtraction."""
    require_capability("has_activate2")
    scale, last = (
        (imm0, (op1, imm1, reverse1)) if alu(op0) == "mult" else (1.0, (op0, imm0, reverse0))
    )
    shift, bias, is_reversed = last
    require(alu(op0) == "mult" or alu(op1) == "bypass", "op1 can only follow a multiply")
    require(alu(shift) in ("add", "subtract", "bypass"), "it can multiply, then add or subtract")
    if alu(shift) == "subtract":
        scale, bias = (negated(scale), bias) if is_reversed else (scale, negated(bias))
    bias = None if alu(shift) == "bypass" else bias
    slope = relu_param if op_name(op) == "prelu" else None
    more = {"relu_param": slope, "reduce_op": alu(reduce_op)}
    emit_activation(dst, op, data, scale, reduce_cmd, bias=bias, reduce_res=reduce_res, **more)


def negated(value: Any) -> Any:
    if not isinstance(value, NkiTensor):
        return -value
    column = allocate(value.shape, "float32")
    activation(column, "copy", value, scale=-1.0)
    return column


def reciprocal(dst: NkiTensor, data: NkiTensor, name: str | None = None) -> None:
    emit("ReciprocalOp", dst=dst, data=data)


def tensor_tensor(
    dst: NkiTensor,
    data1: NkiTensor,
    data2: NkiTensor,
    op: Any,
    engine: engine = engine.unknown,
    name: str | None = None,
) -> None:
    operator, tiles = alu(op), [tensor(tile) for tile in (dst, data1, data2)]
    is_integer = not is_bitwise(operator) and all(
        tile.dtype in ("int32", "uint32") and tile.buffer is MemoryRegion.sbuf for tile in tiles
    )
    chosen = engine_name(engine) or ("Pool" if is_integer or operator == "pow" else None)
    emit("TensorTensorOp", engine=chosen, dst=dst, data1=data1, data2=data2, op=operator)


def stage(index: int, op: Any, operand: Any, reverse: bool, dst: NkiTensor) -> dict[str, Any]:
    """The keywords of one of tensor_scalar's two operators."""
    if op is None:
        return {}
    if op_name(op) == "relu":
        op, operand = "maximum", 0.0
    operator = alu(op)
    if operand is None:
        require(operator in ("abs", "bitwise_not", "bypass"), f"op{index} needs operand{index}")
        operand = 0
    return {
        f"op{index}": operator,
        f"operand{index}": number(operand, dst.dtype if is_bitwise(operator) else "float32"),
        f"reverse{index}": bool(reverse),
    }


def tensor_scalar(
    dst: NkiTensor,
    data: NkiTensor,
    op0: Any,
    operand0: Any = None,
    reverse0: bool = False,
    op1: Any = None,
    operand1: Any = None,
    reverse1: bool = False,
    engine: engine = engine.unknown,
    name: str | None = None,
) -> None:
    data, unary = tensor(data), op_name(op0) if op1 is None else None
    if unary == "reciprocal":
        reciprocal(dst, data)
    elif unary == "square":
        tensor_tensor(dst, data, data, "multiply", type(engine).vector)
    elif unary == "rsqrt" and engine.name == "scalar":
        activation(dst, op0, data)
    elif unary == "rsqrt":
        chosen = engine_name(engine) or "Pool"
        emit("TensorScalarOp", engine=chosen, dst=dst, data=data, op0="rsqrt", operand0=0.0)
    elif engine.name == "scalar" and not target("has_scalar_copy"):
        stages = {alu(op0): operand0, alu(op1): operand1}
        is_linear = list(stages) in (["mult", "add"], ["mult", "bypass"], ["add", "bypass"])
        require(is_linear, "this chip's Scalar engine can only multiply, then add")
        scale, bias = stages.get("mult", 1.0), stages.get("add")
        emit_activation(dst, "copy", data, scale, reduce_cmd.idle, bias=bias)
    else:
        stages = stage(0, op0, operand0, reverse0, dst) | stage(1, op1, operand1, reverse1, dst)
        emit("TensorScalarOp", engine=engine_name(engine), dst=dst, data=data, **stages)


def tensor_scalar_reduce(
    dst: NkiTensor,
    data: NkiTensor,
    op0: Any,
    operand0: Any,
    reduce_op: Any,
    reduce_res: NkiTensor | None = None,
    reverse0: bool = False,
    reduce_cmd: reduce_cmd = reduce_cmd.reset_reduce,
    reduce_init: Any = None,
    reduce_res_negate: bool = False,
    name: str | None = None,
) -> None:
    require(reduce_init is not None or reduce_cmd.name != "load_reduce", "it needs reduce_init")
    acc = vector_accumulator(reduce_cmd, reduce_op, reduce_init, dst)
    keywords = stage(0, op0, operand0, reverse0, dst) | {"acc": acc, "reduce_op": alu(reduce_op)}
    emit("TensorScalarOp", dst=dst, data=data, **keywords, reduce_res=reduce_res)
    if reduce_res_negate and reduce_res is not None:
        tensor_scalar(reduce_res, reduce_res, "multiply", -1.0)


def vector_accumulator(command: reduce_cmd, op: Any, initial: Any, like: NkiTensor) -> str:
    """load_reduce is a reset that folds in the initial column, and then a plain reduce."""
    if command is not reduce_cmd.load_reduce:
        return accumulator(command)
    column = allocate((tensor(like).shape[0], 1), "float32")
    if not isinstance(initial, NkiTensor):
        emit("MemsetOp", dst=column, value=initial)
        initial = column
    tensor_scalar_reduce(column, initial, "multiply", 1.0, op, None)
    return accumulator(reduce_cmd.reduce)


def scalar_tensor_tensor(
    dst: NkiTensor,
    data: NkiTensor,
    op0: Any,
    operand0: Any,
    op1: Any,
    operand1: NkiTensor,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> None:
    stages = stage(0, op0, operand0, reverse0, dst) | stage(1, op1, tensor(operand1), reverse1, dst)
    emit("ScalarTensorTensorOp", dst=dst, data=data, **stages)


def tensor_tensor_scan(
    dst: NkiTensor,
    data0: NkiTensor,
    data1: NkiTensor,
    initial: Any,
    op0: Any,
    op1: Any,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> None:
    ops = dict(op0=alu(op0), op1=alu(op1), reverse0=bool(reverse0), reverse1=bool(reverse1))
    emit("TensorTensorScanOp", dst=dst, data0=data0, data1=data1, initial=initial, **ops)


def reduced_axes(data: NkiTensor, axis: Any) -> int:
    """The first of the trailing axes that `axis` names."""
    named = sorted(tensor(data).axis(a) for a in ([axis] if isinstance(axis, int) else axis))
    is_trailing = named and named[0] > 0 and named == list(range(named[0], data.ndim))
    require(is_trailing, f"axis must name the last free axes of {data}, and is {axis}")
    return named[0]


def tensor_reduce(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    axis: Any,
    negate: bool = False,
    keepdims: bool = False,
    name: str | None = None,
) -> None:
    first, pattern = reduced_axes(data, axis), data.get_pattern()
    reduced = merge_dims(pattern[first:]) or [[1, 1]]
    source = data if data.indirection else access_with(data, merge_dims(pattern[1:first]) + reduced)
    emit("TensorReduceOp", data=source, dst=dst, op=alu(op), negate=bool(negate), dims=len(reduced))


def tensor_partition_reduce(
    dst: NkiTensor, op: Any, data: NkiTensor, name: str | None = None
) -> None:
    is_mean = op_name(op) in ("average", "mean")
    total = allocate(dst.shape, "float32") if is_mean else dst
    emit("PartitionReduceOp", dst=total, data=data, op="add" if is_mean else alu(op))
    if is_mean:
        tensor_scalar(dst, total, "multiply", 1 / data.shape[0])
