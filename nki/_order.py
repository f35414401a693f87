"""Handles and names of instructions, and the orderings that a kernel asks for between them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from tonga_penguin import affine
from tonga_penguin.graph import DependencyEdge
from tonga_penguin.lowered import Instruction

from ._statements import WRITTEN_SLOTS, accesses
from ._trace import current, refuse, require, unsupported


class NkiInstruction:
    """What one call of nki.isa appended."""

    def __init__(self) -> None:
        trace = current()
        self.instructions: list[Instruction] = []
        trace.issued, self.serial = self.instructions, trace.instruction_count
        self.block, self.loops = trace.block, tuple(trace.open_axes)

    def depends_on(self, *producers: "NkiInstruction") -> "NkiInstruction":
        for producer in producers:
            require(isinstance(producer, NkiInstruction), "it takes the results of nki.isa calls")
            add_edge(producer, self)
        return self


class NoReorder:
    """The instructions of its block keep the kernel's order on each engine."""

    def __enter__(self) -> None:
        self.trace = current()
        self.trace.ordered_blocks += 1

    def __exit__(self, *_: object) -> None:
        self.trace.ordered_blocks -= 1


def as_instruction(function: Callable[..., None]) -> Callable[..., NkiInstruction]:
    """The public form of a function of nki.isa: it returns a handle, and heeds `name`."""
    name_position = function.__code__.co_varnames.index("name")

    def call(*args: Any, **keywords: Any) -> NkiInstruction:
        handle = NkiInstruction()
        function(*args, **keywords)
        trace = current()
        trace.issued = []
        name = args[name_position] if name_position < len(args) else keywords.get("name")
        if name:
            trace.named.setdefault((trace.program_id, name), []).append(handle)
            for instruction in handle.instructions:
                instruction.dl.tensor_op_name += (
                    f" name={name}"  # as runtime/report/profile.c reads it
                )
        return handle

    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)


def apply_schedule(edges: Any) -> None:
    trace = current()

    def find(name: str) -> NkiInstruction:
        handles = trace.named.get((trace.program_id, name), [])
        for handle in handles:
            unroll_around(handle)
        if len(handles) != 1:
            refuse(f"with_schedule: {len(handles)} instructions have the name {name!r}")
        return handles[0]

    for name, earlier in edges:
        for producer in [earlier] if isinstance(earlier, str) else earlier:
            add_edge(find(producer), find(name))


def unroll_around(handle: NkiInstruction) -> None:
    for index in handle.loops:
        if affine.axes[index].site:
            raise affine.NeedsValueError(affine.from_atom(affine.AXIS, index).form)


def add_edge(producer: NkiInstruction, consumer: NkiInstruction) -> None:
    unroll_around(producer)
    unroll_around(consumer)
    is_enclosing = consumer.loops[: len(producer.loops)] == producer.loops
    require(is_enclosing, "an instruction cannot wait for one inside another dynamic loop")
    if not producer.instructions or not consumer.instructions:
        return
    before, after = producer.instructions[-1], consumer.instructions[0]
    if producer.block is consumer.block and before in producer.block and after in producer.block:
        move_behind(producer.block, before, after)
    elif producer.serial > consumer.serial:
        unsupported("waiting for a later instruction across a dynamic loop or a branch")
    current().function.add_dep_edge(DependencyEdge(before, after))


def conflicts(first: Any, second: Any) -> bool:
    """Whether the two may not change places."""
    if not (isinstance(first, Instruction) and isinstance(second, Instruction)):
        return True
    if any(edge.src is first and edge.dst is second for edge in current().function.dep_edges):
        return True
    if keeps_state(first) and keeps_state(second):
        return True
    used = [{access.tensor for access in accesses(each)} for each in (first, second)]
    written = [{a.tensor for a in accesses(each, WRITTEN_SLOTS)} for each in (first, second)]
    registers = "register" in vars(first) or "register" in vars(second)
    return bool(registers or used[0] & written[1] or used[1] & written[0])


def keeps_state(instruction: Instruction) -> bool:
    """In an accumulator, a generator or an exchange."""
    fields = vars(instruction)
    is_random = instruction.opcode.startswith(("Rand", "Dropout"))
    return is_random or fields.get("acc", "Idle") != "Idle" or fields.get("engine") == "CC"


def move_behind(block: list[Any], before: Instruction, after: Instruction) -> None:
    """If `after` comes first, it moves behind `before`, with all that must follow it."""
    first, last = block.index(after), block.index(before)
    if first > last:
        return
    moved, staying = [after], list[Any]()
    for statement in block[first + 1 : last + 1]:
        is_tied = any(conflicts(earlier, statement) for earlier in moved)
        (moved if is_tied else staying).append(statement)
    require(before in staying, "an instruction cannot wait for one that must follow it")
    block[first : last + 1] = staying + moved
