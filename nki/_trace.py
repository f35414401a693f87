"""The request that a kernel is traced for, and the state of one attempt to trace it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from tonga_penguin import host
from tonga_penguin.affine import REGISTER_COUNT, AffinePredicate
from tonga_penguin.graph import DebugLocation, Function, Statement
from tonga_penguin.lowered import Branch, Instruction
from tonga_penguin.nodes import RefusalError, describe_calls, line_of, user_calls

# The same codes as in runtime/errors.h.
BAD_KERNEL = "NCC_ENKI001"
BAD_CALL = "NCC_ENKI002"
UNSUPPORTED = "NCC_ENKI003"

MAX_INSTRUCTIONS = 1_000_000
# These hold a DMA's offsets, from just before it until it starts. The one after them is a model's.
OFFSET_REGISTERS = (REGISTER_COUNT - 3, REGISTER_COUNT - 2)

Site = tuple[str, int, int]  # a `for` statement: its file, its function's line and its bytecode


class Trace:
    def __init__(self, name: str, lnc: int, ranks: int) -> None:
        self.function = Function(name, {"nki_kernel": 1}, level="isa", cores=lnc * ranks)
        self.open_block: list[Statement] = self.function.body
        # Of each `if` on a register: its frame, its body's lines and the block around it.
        self.open_ifs: list[tuple[Any, range, list[Statement]]] = []
        self.issued: list[Instruction] = []  # by the call of nki.isa that is running
        self.named: dict[tuple[int, str], list[Any]] = {}  # handles, by program and name
        self.stacks: dict[Any, DebugLocation | None] = {}
        self.open_axes: list[int] = []
        self.abandoned: list[Site] = []  # rolled loops that were left early
        self.open_whiles: list[tuple[Any, list[Statement]]] = []
        self.register_count = int(lnc * ranks > 1)  # the first then holds the core's number
        self.instruction_count = 0
        self.ordered_blocks = 0  # the open ones of no_reorder
        self.has_indirection = False  # some view is `indirect`
        self.earlier_launch: Any = None  # while a kernel of the earlier API runs
        self.repeats = 1  # how often the open rolled loops run, at most
        self.lnc, self.program_id, self.ranks = lnc, 0, ranks
        # What a line's n-th allocation in shared_hbm gave, and this program's count for each line.
        self.shared: dict[Any, Any] = {}
        self.shared_counts: dict[Any, int] = {}
        self.pipes: list[list[int]] = [[], []]  # each program's pipe_ids, as they change

    @property
    def block(self) -> list[Statement]:
        """Where the next statement goes."""
        while self.open_ifs and not is_running(*self.open_ifs[-1][:2]):
            self.open_block = self.open_ifs.pop()[2]
        return self.open_block

    @block.setter
    def block(self, block: list[Statement]) -> None:
        if self.block is not block:
            self.open_block = block


def is_running(frame: Any, lines: range) -> bool:
    caller: Any = sys._getframe()
    while caller and caller is not frame:
        caller = caller.f_back
    return bool(caller) and frame.f_lineno in lines


class Effort:
    """What tracing has cost over all attempts, in instructions or their like."""

    def __init__(self) -> None:
        self.spent = 0
        self.unrolled = 0  # what the latest attempt's part of the kernel would cost unrolled
        self.most_instructions = MAX_INSTRUCTIONS


class Request:
    """What the user asks for. runtime/kernel.c gives the fields that have no value here."""

    target: dict[str, Any]  # the integers and capabilities of target.def, and the generation
    capability_sources: dict[str, str]  # the targets that have each, for messages
    kernel_name: str | None
    tensors: list[tuple[str | None, Any, str]]  # each one's name, shape and type
    options: list[str]  # each as name=<Python value>
    lnc: int  # this and the next are 0 if not given
    ranks: int
    # Inside a model, the cores of each of its devices. Those are the ranks, and none is an axis.
    device_cores = 0
    knows_devices = True  # not while the model is itself being traced

    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.trace: Trace | None = None
        # How far to unroll each loop. None unrolls all, for a kernel that cannot start again.
        self.plans: dict[Site, int] | None = None
        self.has_uniform_loops = False
        self.is_emitted = False  # by --emit nki, which may use what AWS's reference does not offer
        self.effort = Effort()
        self.scopes: dict[str, Any] = {}  # the globals of the user's modules


open_request: ContextVar[Request | None] = ContextVar("request", default=None)


@contextmanager
def serving(fields: dict[str, Any]) -> Iterator[Request]:
    token = open_request.set(Request(fields))
    try:
        yield request()
    finally:
        open_request.reset(token)


def request() -> Request:
    return open_request.get() or refuse("only a kernel that Tonga traces can use this", BAD_CALL)


def target(field: str) -> Any:
    """Modules ask for tile sizes as they are imported, and then hear of the default target."""
    asked = open_request.get()
    return (asked.target if asked else host.default_target())[field]


def active() -> Trace | None:
    return getattr(open_request.get(), "trace", None)


def refuse(message: str, code: str = BAD_KERNEL) -> NoReturn:
    raise RefusalError(code, message)


def refuse_at(statement: Statement, message: str) -> NoReturn:
    raise RefusalError(BAD_KERNEL, message, statement.position)


def current() -> Trace:
    return request().trace or refuse(
        'this runs a kernel while Tonga reads the file; move it under `if __name__ == "__main__":`',
        BAD_CALL,
    )


def api_name() -> str:
    """The function that the user's innermost line called."""
    frame: Any = sys._getframe(1)
    while frame.f_back and not host.is_user_file(frame.f_back.f_code.co_filename):
        frame = frame.f_back
    return str(frame.f_code.co_name)


def require(holds: object, message: str) -> None:
    if not holds:
        refuse(f"{api_name()}: {message}")


def require_documented(holds: object, message: str) -> None:
    """A limit of AWS's compiler, which Tonga's own does not have."""
    require(holds or request().is_emitted, message)


def require_capability(name: str) -> None:
    require(target(name), f"needs {request().capability_sources[name]}")


class AbsentError(RefusalError, AttributeError):
    """Kernels probe for newer calls with hasattr."""


def unsupported(what: str, error: type[RefusalError] = RefusalError) -> NoReturn:
    raise error(UNSUPPORTED, f"Tonga does not simulate {what}; docs/nki.md lists what it does")


def refuse_attribute(module: str, name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    unsupported(f"nki.{module}.{name}", AbsentError)


def append(statement: Statement) -> Any:
    current().block.append(statement)
    return statement


@contextmanager
def inside(block: list[Statement]) -> Iterator[None]:
    trace = current()
    outer, trace.block = trace.block, block
    yield
    trace.block = outer


def add_branch(expr: Any, is_equality: bool = False, **keywords: Any) -> Any:
    """Its true side runs where expr >= 0, or where expr == 0."""
    condition = AffinePredicate(expr, is_equality)
    return append(Branch(condition=condition, on_true=[], on_false=[], **keywords))


def call_stack(trace: Trace) -> DebugLocation | None:
    """The calls that led to the user's innermost line, as the locations around it."""
    calls = user_calls(walk_stack())
    if calls not in trace.stacks:
        outer = None
        for note in reversed(describe_calls(calls)):
            outer = DebugLocation(tensor_op_name=note, parent=outer)
        trace.stacks[calls] = outer
    return trace.stacks[calls]


def walk_stack() -> Iterator[tuple[Any, int]]:
    """As far out as the kernel."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "trace_programs":
        yield frame.f_code, line_of(frame)
        frame = frame.f_back


def add_instruction(opcode: str, keywords: dict[str, Any]) -> None:
    """Its operands are Access and Immediate nodes already."""
    trace = current()
    trace.instruction_count += 1
    effort = request().effort
    effort.spent += 1
    effort.unrolled += trace.repeats
    if trace.instruction_count > effort.most_instructions:
        refuse(
            f"the kernel unrolls to more than {MAX_INSTRUCTIONS} instructions; "
            "docs/nki.md says which loops stay loops"
        )
    if trace.ordered_blocks:
        keywords = {**keywords, "keeps_place": True}
    instruction = Instruction(opcode, **keywords)
    file, line = instruction.position or (None, 0)
    title, callers = f"{api_name()}.{line}", call_stack(trace)
    instruction.dl = DebugLocation(tensor_op_name=title, file=file, line=line, parent=callers)
    trace.issued.append(instruction)
    trace.block.append(instruction)
