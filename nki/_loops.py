"""Keeps `for` loops as loops wherever that cannot change what the kernel does.

The body runs twice, each time with a new symbol for the index. If both runs give the same
instructions and leave the same Python state, up to the names of the symbols and of new tiles, then
so does every later run, and one of them stands for all. Otherwise, or if Python needs the index's
value, tracing starts again with the loop's ends peeled off, and then with it unrolled.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from opcode import opmap
from types import FrameType, FunctionType, ModuleType
from typing import Any

from tonga_penguin import affine, host
from tonga_penguin.affine import AffineExpr, NeedsValueError, axes
from tonga_penguin.dtype import DType
from tonga_penguin.graph import DebugLocation, Tensor
from tonga_penguin.lowered import Loop

from . import _trace
from ._order import NkiInstruction
from ._tensor import MemoryRegion, NkiTensor
from ._trace import Site, Trace

ROLLED, PEELED, UNROLLED = range(3)
GENERATOR_FLAG = 0x20
MAX_STATE_OBJECTS = 50_000
LONGEST_START = 20_000  # instructions of an endless loop, within which it must break
VISITS_PER_INSTRUCTION = 64  # of a snapshot, that take as long as tracing one instruction
PLAIN_TYPES = {DType, MemoryRegion, int, str, bytes, bool, type(None), range, type(Ellipsis)}
SYMBOLIC_PAIRS = ({AffineExpr}, {AffineExpr, int})


class IterationsDifferError(BaseException):
    """User code must not catch this."""

    def __init__(self, site: Site, has_settled: bool) -> None:
        self.site = site
        self.has_settled = has_settled  # so the first iteration may be the only odd one


class Snapshot:
    """Turns objects into comparable values, numbering new tensors and axes from zero."""

    def __init__(self, trace: Trace) -> None:
        self.first_tensor, self.first_axis = len(trace.function.tensors), len(axes)
        self.seen: dict[int, tuple[int, object]] = {}
        self.visits = 0

    def axis(self, index: int) -> object:
        return ("new", index - self.first_axis) if index >= self.first_axis else index

    def atom(self, atom: affine.Atom) -> object:
        if atom[0] == affine.AXIS:
            return self.axis(atom[1])
        return tuple(self.form(part) if type(part) is tuple else part for part in atom)

    def form(self, form: affine.Form) -> object:
        return form[0], [(self.atom(atom), scale) for atom, scale in form[1]]

    def tensor(self, tensor: Tensor) -> object:
        if tensor.index < self.first_tensor:
            return tensor.index
        layout = tensor.shape, tensor.dtype, tensor.memory, tensor.pinned_at
        return tensor.index - self.first_tensor, layout

    def of(self, value: Any) -> object:
        kind = type(value)
        self.visits += 1
        if kind in PLAIN_TYPES:
            return value
        if kind is tuple:
            return tuple([item if type(item) in PLAIN_TYPES else self.of(item) for item in value])
        if kind is AffineExpr:
            return self.form(value.form)
        if kind is Tensor and value.kind != "constant":
            return self.tensor(value)
        if kind is NkiTensor:
            return self.of(tuple(vars(value).values()))
        if isinstance(value, float | str):
            return repr(value)
        if id(value) in self.seen:
            return "seen", self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        return self.contents(value) if len(self.seen) < MAX_STATE_OBJECTS else object()

    def contents(self, value: Any) -> object:
        """A fresh object, which equals nothing, stands for state that cannot be seen."""
        kind = type(value)
        if kind is Loop:
            axis = axes[value.axis]
            return self.of((axis.lb, axis.ub, axis.stride, value.body))
        if kind in (DebugLocation, NkiInstruction) or isinstance(value, ModuleType):
            return None
        if isinstance(value, type):
            return self.of((*class_variables(value), *value.__bases__))
        if kind is FunctionType:
            closure = map(cell_contents, value.__closure__ or ())
            kept = value.__defaults__, value.__kwdefaults__, vars(value)
            return value.__code__, self.of((*closure, *kept))
        if isinstance(value, dict):
            return self.of(tuple(value.items()))
        if kind is slice:
            return self.of((value.start, value.stop, value.step))
        if hasattr(kind, "__next__"):
            return object()
        if hasattr(kind, "tobytes"):
            return hash(value.tobytes())
        if kind.__reduce__ is not object.__reduce__:
            return id(kind), self.pickled(value)
        if hasattr(value, "__dict__") or hasattr(kind, "__slots__"):
            slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
            items = tuple(value) if isinstance(value, tuple | list) else ()
            fields = getattr(value, "__dict__", {}).items()
            return id(kind), self.of((kind, *fields, *slots, *items))
        return self.of(tuple(value)) if hasattr(kind, "__iter__") else id(value)

    def pickled(self, value: Any) -> object:
        """What a type written in C holds: a generator's state, or a bound method's object."""
        try:
            return self.of(tuple(map(drained, value.__reduce__())))
        except TypeError:
            return id(value)

    def state(self, frame: FrameType | None) -> list[object]:
        """The variables of the user's running functions, and of their modules."""
        scopes = [*_trace.request().scopes.values(), random_states()]
        while frame:
            if host.is_user_file(frame.f_code.co_filename):
                scopes.append(frame.f_locals)
            frame = frame.f_back
        return [
            {name: self.of(value) for name, value in scope.items() if not is_dunder(name)}
            for scope in scopes
        ]


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def class_variables(kind: type) -> list[object]:
    """Not methods, nor what is built in."""
    variables = [item for name, item in vars(kind).items() if not is_dunder(name)]
    return [item for item in variables if not hasattr(item, "__get__") and not callable(item)]


def drained(part: Any) -> object:
    return tuple(part) if isinstance(part, Iterator) else part


def random_states() -> dict[str, object]:
    """Two draws may agree by chance, so the states of the modules' own generators are compared."""
    getters = {"random": "getstate", "numpy.random": "get_state"}
    return {
        name: getattr(sys.modules[name], getter)()
        for name, getter in getters.items()
        if name in sys.modules
    }


def cell_contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def trace_once(trace: Trace, lb: Any, ub: Any, stride: int, site: Site | None) -> Iterator[Any]:
    """Yields the index once, and makes a Loop of what the body appends."""
    index = affine.make_axis(lb, ub, stride)
    axes[-1].site = site
    loop = _trace.append(Loop(index, body=[]))
    outer, trace.block = trace.block, loop.body
    trace.open_axes.append(loop.axis)
    repeats = trace.repeats
    trace.repeats *= max(1, affine.value_range(ub - lb)[1] // stride // 2) if site else 1
    try:
        yield index
    except GeneratorExit:
        trace.abandoned.append(site or ("", 0, 0))
        raise
    finally:
        trace.open_axes.pop()
        trace.block, trace.repeats = outer, repeats


def roll(trace: Trace, bounds: Range, lb: int, ub: Any, site: Site) -> Iterator[Any]:
    """Iterations lb to ub, counted from 0."""
    registers, instructions, runs = trace.register_count, trace.instruction_count, []
    for run in range(2):
        if run:
            trace.block.pop()
            trace.register_count, trace.instruction_count = registers, instructions
        snapshot = Snapshot(trace)
        for index in trace_once(trace, 0, ub - lb, 1, site):
            yield bounds.start + bounds.step * (index + lb)
        runs.append((snapshot.of(trace.block[-1]), snapshot.state(sys._getframe())))
        _trace.request().effort.spent += snapshot.visits // VISITS_PER_INSTRUCTION
    if runs[0] != runs[1]:
        raise IterationsDifferError(site, runs[0][1] == runs[1][1])


def peel(trace: Trace, bounds: Range, count: Any, site: Site) -> Iterator[Any]:
    yield bounds.start
    yield from roll(trace, bounds, 1, count - 1, site)
    yield bounds.start + bounds.step * (count - 1)


def starts_for_loop(frame: FrameType) -> bool:
    """False for enumerate, zip, comprehensions and generators, whose state is hidden."""
    code, at = frame.f_code.co_code, frame.f_lasti
    if code[at] != opmap["GET_ITER"] or frame.f_code.co_flags & GENERATOR_FLAG:
        return False
    at += 2
    while code[at] in (opmap["EXTENDED_ARG"], opmap["CACHE"]):
        at += 2
    return code[at] == opmap["FOR_ITER"]


def unrolled(trace: _trace.Trace, count: int) -> Iterator[int]:
    """A loop of more trips than a kernel may have instructions is refused early."""
    before = trace.instruction_count
    for index in range(count):
        if count > _trace.MAX_INSTRUCTIONS and trace.instruction_count - before > LONGEST_START:
            trace.instruction_count += count  # so the next one is too many
        yield index


class Range:
    """`range`, whose bounds may depend on the indices of the loops around it."""

    def __init__(self, start: Any, stop: Any = None, step: Any = 1) -> None:
        if stop is None:
            start, stop = 0, start
        self.start, self.stop = (affine.from_form(affine.form_of(end)) for end in (start, stop))
        self.step = range(0, 0, step).step

    def concrete(self) -> range:
        return range(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        trace = _trace.active()
        if not trace or not starts_for_loop(frame):
            return iter(self.concrete())
        request = _trace.request()
        site = frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti
        plan = UNROLLED if request.plans is None else request.plans.get(site, ROLLED)
        if request.has_uniform_loops and plan == ROLLED and self.step > 0:
            return trace_once(trace, self.start, self.stop, self.step, site)
        distance = (self.stop - self.start) * (1 if self.step > 0 else -1)
        count = (distance + abs(self.step) - 1) // abs(self.step)
        fewest, most = affine.value_range(count)
        if plan == UNROLLED or most < (2 if plan == ROLLED else 4):
            return (self.start + self.step * index for index in unrolled(trace, count))
        # A loop that may be empty leaves another Python state when it is.
        if fewest < (1 if plan == ROLLED else 3):
            raise NeedsValueError(count.form, may_peel=True)
        if plan == ROLLED:
            return roll(trace, self, 0, count, site)
        return peel(trace, self, count, site)

    def __len__(self) -> int:
        return len(self.concrete())

    def __getitem__(self, index: Any) -> Any:
        return self.concrete()[index]

    def __contains__(self, value: object) -> bool:
        return value in self.concrete()

    def __repr__(self) -> str:
        return repr(self.concrete())


def symbolic_extreme(builtin: Any, combine: Any) -> Any:
    """min or max, which stays an expression if the ranges of the indices cannot decide it."""

    def extreme(*args: Any, **keywords: Any) -> Any:
        if len(args) != 2 or keywords or {type(arg) for arg in args} not in SYMBOLIC_PAIRS:
            return builtin(*args, **keywords)
        low, high = affine.value_range(args[0] - args[1])
        if low < 0 < high:
            return combine(*args)
        return args[(high > 0) == (builtin is min)]

    return extreme


# What a kernel's file has in place of Python's own.
BUILTINS = {
    "range": Range,
    "min": symbolic_extreme(min, affine.minimum),
    "max": symbolic_extreme(max, affine.maximum),
}


def loosen(plans: dict[Site, int], error: NeedsValueError) -> bool:
    """Plans to unroll more of the loops that the value depends on. False if it cannot help."""
    atoms = sorted(affine.leaves(error.form))
    sites: list[Any] = [axes[index].site if kind == affine.AXIS else None for kind, index in atoms]
    if not all(sites):
        return False
    if error.may_peel or any(atom[0] in (affine.MIN, affine.MAX) for atom, _ in error.form[1]):
        plans[sites[-1]] = plans.get(sites[-1], ROLLED) + 1
    else:
        plans.update(dict.fromkeys(sites, UNROLLED))
    return max(plans[site] for site in sites if site in plans) <= UNROLLED


def plan_again(plans: dict[Site, int], error: BaseException) -> bool:
    """Whether unrolling more could avoid the error, or at least show it with real indices."""
    trace = _trace.active()
    if trace is None:
        return False
    if isinstance(error, NeedsValueError):
        return loosen(plans, error)
    if isinstance(error, IterationsDifferError):
        plans[error.site] = PEELED if error.has_settled and error.site not in plans else UNROLLED
        return True
    sites = [site for site in trace.abandoned if site[0]]
    plans.update(dict.fromkeys(sites, UNROLLED))
    return bool(sites) and isinstance(error, Exception)
