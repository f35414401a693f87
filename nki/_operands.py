"""From the arguments of nki.isa to an instruction, by way of the instruction table."""

from enum import Enum
from typing import Any

from tonga_penguin import affine, host
from tonga_penguin.lowered import Access, Immediate

from ._indirect import direct_steps, is_indirect
from ._tensor import NkiTensor, merge_dims
from ._trace import (
    OFFSET_REGISTERS,
    add_instruction,
    current,
    refuse,
    require,
    require_capability,
    require_documented,
)

MAX_DIMS = 5


class engine(Enum):
    unknown, tensor, scalar, gpsimd, dma, vector, sync = range(7)


class reduce_cmd(Enum):
    idle, reset, reduce, reset_reduce, load_reduce = range(5)


ENGINES = dict(zip(engine, (None, "PE", "Activation", "Pool", "DMA", "DVE", "SP"), strict=True))
ACCUMULATOR_COMMANDS = {
    reduce_cmd.idle: "Idle",
    reduce_cmd.reset: "Zero",
    reduce_cmd.reduce: "Accumulate",
    reduce_cmd.reset_reduce: "ZeroAccumulate",
}
REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
ALU_SYNONYMS = {**REDUCTIONS, "bitwise_not": "invert"}
NUMPY_NAMES = {"amax": "max", "amin": "min", "absolute": "abs"}
ALU_OPS = host.alu_ops | {other: host.alu_ops[name] for other, name in ALU_SYNONYMS.items()}
ACTIVATIONS = host.activations


def op_name(op: Any) -> str:
    name = str(getattr(op, "__name__", op))
    return NUMPY_NAMES.get(name, name)


def alu(op: Any) -> str:
    name = "bypass" if op is None else op_name(op)
    advice = "; multiply by a reciprocal" if name == "divide" else ""
    require(name in ALU_OPS, f"the engines have no operator {name}{advice}")
    if name in ("abs_max", "abs_min"):
        require_capability("has_abs_extremes")
    return ALU_OPS[name]


def is_bitwise(name: str) -> bool:
    return name.startswith(("bitwise", "logical_shift"))


def activation_function(op: Any) -> str:
    require(op_name(op) in ACTIVATIONS, f"the Scalar engine has no function {op_name(op)}")
    return ACTIVATIONS[op_name(op)]


def accumulator(command: reduce_cmd) -> str:
    require(command in ACCUMULATOR_COMMANDS, f"reduce_cmd cannot be {command}")
    return ACCUMULATOR_COMMANDS[command]


def engine_name(chosen: engine) -> str | None:
    """None is the instruction's usual engine."""
    require(isinstance(chosen, engine), f"{chosen!r} is not an nisa.engine")
    return ENGINES[chosen]


def tensor(value: Any) -> NkiTensor:
    if not isinstance(value, NkiTensor):
        require(False, f"expected a tensor, and got {type(value).__name__}; dst comes first")
    return value


def dynamic_start(view: NkiTensor) -> Any:
    """Loads a scalar_offset into a register. Two take turns, since a copy has two sides."""
    if not view.scalar_offset:
        return view.start
    index, stride = view.scalar_offset
    block = current().block
    loaded = vars(block[-1]).get("register") if block else None
    require(loaded != OFFSET_REGISTERS[1], "at most two operands may have a scalar_offset")
    register = OFFSET_REGISTERS[loaded == OFFSET_REGISTERS[0]]
    emit("RegisterLoadOp", engine="ALL", src=access(index), register=register)
    return view.start + stride * affine.make_register(register)


def access_with(view: NkiTensor, free: list[list[Any]]) -> Access:
    """The view, with these [step, count] pairs after its first."""
    if view.vector_offset:
        refuse("only a DMA takes a tensor with a vector_offset")
    if view.indirection:
        require(False, "this operand cannot be an `indirect` view")
    first = view.get_pattern()[:1]
    if view.on_chip:
        is_single = affine.value_range(view.shape[0])[1] == 1
        first = [[1 if is_single else view.strides[0] // view.row_elements, view.shape[0]]]
    if len(free) >= MAX_DIMS:
        refuse(f"this view of {view} has {len(free)} free dimensions, and the limit is 4")
    partition = None if type(view.partition) is int and not view.partition else view.partition
    dims = first + (free or [[1, 1]])
    return Access(view.storage, dims, dynamic_start(view), partition, view.copy_index, view.dtype)


def access(value: Any) -> Access:
    view = tensor(value)
    return access_with(view, merge_dims(view.get_pattern()[1:]))


def exact_access(value: Any) -> Access:
    """For an instruction to which the view's own dimensions mean something."""
    return access_with(tensor(value), value.get_pattern()[1:])


def number(value: Any, dtype: str = "float32") -> Any:
    """A constant of the given type. A tile may stand in its place, with one for each partition."""
    if isinstance(value, Immediate | NkiTensor):
        return value
    require(not isinstance(value, str), f"expected a number, and got {value!r}")
    is_integer = "int" in dtype and hasattr(value, "__index__")
    return Immediate(dtype, value.__index__() if is_integer else float(value))


def check_types(opcode: str, keywords: dict[str, Any]) -> None:
    for name, allowed in host.kernel_types[opcode].items():
        if type(operand := keywords.get(name)) is Access:
            advice = f"{name} is {operand.dtype}, and must be one of {', '.join(allowed)}"
            require_documented(operand.dtype in allowed, advice)


def emit(opcode: str, **keywords: Any) -> None:
    """Appends an instruction, unless it writes nothing."""
    dst = keywords.get("dst")
    if isinstance(dst, NkiTensor) and any(type(n) is int and not n for n in dst.shape):
        return
    if current().has_indirection and any(map(is_indirect, keywords.values())):
        for step in direct_steps(opcode, keywords):
            add_instruction(step[0], operands(*step))
    else:
        add_instruction(opcode, operands(opcode, keywords))


def operands(opcode: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """The table says which keywords are tiles, and the numbers' types."""
    kinds = host.opcodes[opcode]
    for name, value in keywords.items():
        kind = kinds.get(name)
        if not kind or value is None or type(value) is Access:
            continue
        if kind == "tile" or isinstance(value, NkiTensor):
            keywords[name] = access(value)
        else:
            keywords[name] = number(value, keywords["dst"].dtype if kind == "like dst" else kind)
    check_types(opcode, keywords)
    return keywords
