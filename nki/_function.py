"""Gives a kernel its arguments, traces it once, and finishes the function."""

from functools import partial
from typing import Any

from tonga_penguin import affine
from tonga_penguin.graph import Function, Statement, Tensor, start_afresh
from tonga_penguin.lowered import Access, Instruction, Loop, ScopeRegion

from . import _cores, _trace, language
from ._arguments import Parameters
from ._imports import read_pickle
from ._pinned import pin_tiles
from ._psum import axes_in, decide_accumulation, widen_transposes, writes_products
from ._registers import AVAILABLE, assign_registers
from ._statements import WRITTEN_SLOTS, Placed, accesses, insert_after, statements
from ._tensor import MemoryRegion, NkiTensor, allocate
from ._trace import BAD_CALL, Trace, refuse, request
from .isa.movement import dma_copy

Signature = dict[str, Any]  # what `--emit nki` records of a kernel's tensors


def read_options(scope: dict[str, Any], find_module: Any) -> dict[str, Any]:
    """A value is Python, in the kernel's own scope. The Python package sends some pickled."""
    options, unpickle = {}, partial(read_pickle, scope, find_module)
    for option in request().options:
        name, _, text = option.partition("=")
        try:
            options[name] = eval(text, {"nl": language, "tonga_pickle": unpickle, **scope})
        except Exception as error:
            refuse(f"--arg takes name=<Python value>, and {option} gives {error!r}", BAD_CALL)
    return options


def declare_input(name: str, shape: Any, dtype: str) -> NkiTensor:
    view = allocate(_cores.shape_in_rank(name, shape), dtype, MemoryRegion.private_hbm, name)
    if _trace.current().lnc > 1:
        view.storage.attrs["shared"] = 1
    _trace.current().function.markInput(view.storage)
    return view


def bind_arguments(kernel: Any, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    parameters = Parameters(kernel)
    types = parameters.place_tensors(request().tensors, values)
    tensors = {name: declare_input(name, *described) for name, described in types.items()}
    return parameters.call_of(tensors | values)


def check_scope(statement: Statement, loops: tuple[int, ...]) -> None:
    """A loop's variable outlives it in Python, with the last value, which only unrolling gives."""
    values = [value for value in vars(statement).values() if type(value) is affine.AffineExpr]
    if isinstance(statement, Loop):
        values += affine.axes[statement.axis].lb, affine.axes[statement.axis].ub
    for access in accesses(statement):
        values += access.offset, access.partition, *(count for _, count in access.ap)
    symbolic = [value for value in values if type(value) is affine.AffineExpr]
    for index in axes_in(*symbolic).difference(loops):
        raise affine.NeedsValueError(affine.from_atom(affine.AXIS, index).form, may_peel=True)


def shared_prefix(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    while second[: len(first)] != first:
        first = first[:-1]
    return first


def settle_tiles(function: Function, placed: list[Placed]) -> None:
    """A tile keeps its values across the loops inside its declaration. Unused tensors go."""
    uses: dict[Tensor, list[Access]] = {}
    enclosing: dict[Tensor, tuple[int, ...]] = {}
    matmuls: dict[Tensor, list[Placed]] = {}
    for statement, loops in placed:
        check_scope(statement, loops)
        for access in accesses(statement):
            uses.setdefault(access.tensor, []).append(access)
            enclosing[access.tensor] = shared_prefix(enclosing.get(access.tensor, loops), loops)
        if isinstance(statement, Instruction) and writes_products(statement):
            matmuls.setdefault(statement.dst.tensor, []).append((statement, loops))
    pieces: dict[Statement, list[Statement]] = {}
    for tensor, loops in enclosing.items():
        outer = shared_prefix(tensor.declared_in, loops)
        if tensor.memory != "HBM" and "is_carried" not in vars(tensor):
            tensor.is_carried = len(loops) > len(outer)
        if tensor in matmuls:
            for matmul, rest in decide_accumulation(matmuls[tensor], outer).items():
                pieces[matmul] = rest
                for access in (access for piece in rest for access in accesses(piece)):
                    uses[access.tensor].append(access)
            widen_transposes(tensor, matmuls[tensor], uses[tensor])
    if pieces:
        insert_after(function.body, pieces)
    pin_tiles(function, uses, placed)
    function.tensors = [t for t in function.tensors if t in uses or t.kind in ("input", "output")]
    for index, tensor in enumerate(function.tensors):
        tensor.index = index


def flatten_results(result: Any) -> list[NkiTensor]:
    if isinstance(result, NkiTensor):
        if result.on_chip:
            refuse(f"the kernel returns {result}; copy it to nl.shared_hbm and return that")
        return [result]
    if isinstance(result, dict | tuple | list):
        items = result.values() if isinstance(result, dict) else result
        return [view for item in items for view in flatten_results(item)]
    if result is not None:
        refuse(f"a kernel returns tensors in HBM, and this one returns a {type(result).__name__}")
    return []


def new_scope(trace: Trace, at: int) -> Any:
    trace.function.body.insert(at, scope := ScopeRegion(body=[]))
    return _trace.inside(scope.body)


def copy_result(trace: Trace, dst: NkiTensor, src: NkiTensor) -> None:
    """The first core of a pair does it for both."""
    if trace.lnc == 1:
        return dma_copy(dst, src)
    if src.storage.kind != "input":
        _cores.barrier(src)
    _cores.barrier(dst)
    with _trace.inside(_cores.split_by_core().on_false):
        dma_copy(dst, src)
    _cores.barrier(dst)


def separate_written_inputs(trace: Trace) -> list[tuple[NkiTensor, int]]:
    """The kernel works on a copy of each input that it writes. Aliasing makes the copy free."""
    function = trace.function
    written = {a.tensor for s, _ in statements(function.body) for a in accesses(s, WRITTEN_SLOTS)}
    pairs = []
    for position, storage in enumerate(function.inputs):
        if storage in written:
            given = allocate(storage.shape, storage.dtype, MemoryRegion.shared_hbm, storage.name)
            given.storage.kind, storage.kind = "input", "internal"
            function.inputs[position] = given.storage
            copy = NkiTensor(storage, MemoryRegion.shared_hbm)
            with new_scope(trace, 0):
                if copy.size and not request().device_cores:  # a model makes the copy itself
                    dma_copy(copy.reshape(-1), given.reshape(-1))
            pairs.append((copy, position))
    return pairs


def is_whole(view: NkiTensor) -> bool:
    whole = NkiTensor(view.storage, view.buffer)
    same_bytes = view.size * view.itemsize == whole.size * whole.itemsize
    return same_bytes and view.is_contiguous() and not view.is_indirect()


def mark_outputs(trace: Trace, result: Any, signature: Signature) -> None:
    function = trace.function
    updated = separate_written_inputs(trace)
    views = flatten_results(result) or [copy for copy, _ in updated]
    for position, view in enumerate(views):
        if view.storage.kind != "internal" or not is_whole(view):
            source, view = view, allocate(view.shape, view.dtype, MemoryRegion.shared_hbm)
            with new_scope(trace, len(function.body)):
                if source.size:
                    copy_result(trace, view, source)
        name = signature["outputs"][position] if "outputs" in signature else f"output{position}"
        vars(view.storage).update(kind="output", name=name, shape=view.shape, dtype=view.dtype)
        function.outputs.append(view.storage)
    for copy, position in updated:  # the runtime reads these names
        storage = copy.storage
        if storage.kind != "output":
            vars(storage).update(kind="output", name="")
            function.outputs.append(storage)
        storage.name += f".updates_input{position}"
        function.aliases.append((storage, function.inputs[position]))
    for output, given in signature.get("aliases", ()):
        function.aliases.append((function.outputs[output], function.inputs[given]))


def trace_kernel(kernel: Any, values: dict[str, Any], signature: Signature) -> Function:
    """For the open request, which has the tensors. `values` are any other arguments, by name.

    Penguin numbers its axes in one list, so only one thread at a time may be in here.
    """
    start_afresh()
    affine.raised.clear()
    if "cores" in signature:  # every core runs the one text, and the text places its tensors
        trace = request().trace = Trace(kernel.__name__, 1, signature["cores"])
    else:
        trace = request().trace = _cores.start_trace(kernel.__name__)
    if signature:
        inputs = [declare_input(*described) for described in signature["inputs"]]
        result = _cores.trace_programs(trace, lambda: kernel(*inputs))
    else:
        args, keywords = bind_arguments(kernel, values)
        result = _cores.trace_programs(trace, lambda: kernel(*args, **keywords))
    if affine.raised:
        raise affine.raised[0]
    if trace.abandoned:
        refuse("a loop whose bounds are in registers cannot be left with break or return")
    for loop, _ in trace.open_whiles:
        _trace.refuse_at(loop, "a `while` on a register cannot be left with break or return")
    mark_outputs(trace, result, signature)
    _cores.place_ranks(trace)
    placed = list(statements(trace.function.body))
    if trace.register_count > AVAILABLE:
        assign_registers(placed)
    settle_tiles(trace.function, placed)
    trace.function.axes = list(affine.axes)
    return trace.function
