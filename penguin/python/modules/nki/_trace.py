"""The state of one attempt to trace a kernel."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from _penguin import host
from _penguin.affine import REGISTER_COUNT
from _penguin.graph import DebugLocation, Function, Statement
from _penguin.lowered import Instruction
from _penguin.nodes import RefusalError

# The same codes as in penguin/errors.h.
BAD_KERNEL = "NCC_ENKI001"
BAD_CALL = "NCC_ENKI002"
UNSUPPORTED = "NCC_ENKI003"

MAX_INSTRUCTIONS = 1_000_000
# The last registers hold a DMA's offsets, from just before it until it starts.
OFFSET_REGISTERS = (REGISTER_COUNT - 2, REGISTER_COUNT - 1)

Site = tuple[str, int, int]  # a `for` statement: its file, its function's line and its bytecode


class Trace:
    def __init__(self, name: str, plans: dict[Site, int], has_uniform_loops: bool) -> None:
        self.function = Function(name, {"nki_kernel": 1}, level="isa")
        self.block: list[Statement] = self.function.body
        self.plans = plans  # how far each loop has to be unrolled
        self.has_uniform_loops = has_uniform_loops
        self.open_axes: list[int] = []
        self.abandoned: list[Site] = []  # rolled loops that were left early
        self.open_whiles: list[tuple[Any, list[Statement]]] = []
        self.register_count = 0
        self.instruction_count = 0
        self.lnc, self.program_id, self.ranks = 1, 0, 1
        # What a line's n-th allocation in shared_hbm gave, and this program's count for each line.
        self.shared: dict[Any, Any] = {}
        self.shared_counts: dict[Any, int] = {}
        self.pipes: list[list[int]] = [[], []]  # each program's pipe_ids, as they change


active: list[Trace] = []


def refuse(message: str, code: str = BAD_KERNEL) -> NoReturn:
    raise RefusalError(code, message)


def refuse_at(statement: Statement, message: str) -> NoReturn:
    error = RefusalError(BAD_KERNEL, message)
    error.position = statement._position
    raise error


def current() -> Trace:
    if not active:
        refuse(
            "this runs a kernel while Tonga reads the file; "
            'move it under `if __name__ == "__main__":`',
            BAD_CALL,
        )
    return active[-1]


def api_name() -> str:
    """The function that the user's innermost line called."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_back.f_code.co_filename not in host.user_files:
        frame = frame.f_back
    return str(frame.f_code.co_name)


def require(holds: object, message: str) -> None:
    if not holds:
        refuse(f"{api_name()}: {message}")


def require_capability(name: str) -> None:
    require(host.target[name], f"needs {host.capability_sources[name]}")


class AbsentError(RefusalError, AttributeError):
    """Kernels probe for newer calls with hasattr."""


def unsupported(what: str, error: type[RefusalError] = RefusalError) -> NoReturn:
    raise error(UNSUPPORTED, f"Tonga does not simulate {what}; docs/nki.md lists what it does")


def append(statement: Statement) -> Any:
    current().block.append(statement)
    return statement


def emit(opcode: str, **keywords: Any) -> Instruction:
    """Appends an instruction, whose operands are Access and Immediate nodes already."""
    trace = current()
    trace.instruction_count += 1
    if trace.instruction_count > MAX_INSTRUCTIONS:
        refuse(
            f"the kernel unrolls to more than {MAX_INSTRUCTIONS} instructions; "
            "docs/nki.md says which loops stay loops"
        )
    instruction = Instruction(opcode, **keywords)
    file, line = instruction._position or (None, 0)
    instruction.dl = DebugLocation(tensor_op_name=f"{api_name()}.{line}", file=file, line=line)
    trace.block.append(instruction)
    return instruction


def blocks_of(statement: Statement) -> list[list[Statement]]:
    fields = vars(statement)
    return [
        fields[name]
        for name in ("test", "body", "on_true", "on_false")
        if isinstance(fields.get(name), list)
    ]
