"""Finds the kernel, gives it its arguments, traces it, and finishes the function."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from io import StringIO
from types import FunctionType
from typing import Any

from _penguin import affine, host
from _penguin.graph import Function, Statement, Tensor
from _penguin.lowered import Access, Instruction, Loop, ScopeRegion

from . import Kernel, LaunchError, _cores, _loops, _trace, language
from ._pinned import pin_tiles
from ._psum import Placed, axes_in, decide_accumulation, replace_zeros, widen_transposes
from ._tensor import MemoryRegion, NkiTensor, allocate
from ._trace import BAD_CALL, Site, Trace, refuse
from .isa import dma_copy

Signature = dict[str, Any]
OUTPUT_SLOTS = ("dst", "result")  # those that may be in HBM
CHECKSUM_PRIME = 1_000_000_007  # as in bircodegen/nki/nki.c
PSUM_OUTPUT_SLOTS = ("dst", "dst_idx", "reduce_res")


def read_script() -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """The file's scope, its kernel, and the arguments that the file itself calls that with."""
    try:
        scope = host.load_script("kernel")
    except LaunchError as launch:
        scope, (called, args, keywords) = host.user_scopes[host.path], launch.args
        if not any(isinstance(k, Kernel) and k.function is called.function for k in scope.values()):
            raise ImportError(
                f"this runs {called.__name__} while it is imported; "
                'move the call under `if __name__ == "__main__":`'
            ).with_traceback(launch.__traceback__) from None
        kernel = find_kernel(scope) if host.kernel_name else called.function
        given = dict(zip(kernel.__code__.co_varnames, args, strict=False), **keywords)
        return scope, kernel, given if kernel is called.function else {}
    return scope, find_kernel(scope), {}


def find_kernel(scope: dict[str, Any]) -> Any:
    kernels = {name: k.function for name, k in scope.items() if isinstance(k, Kernel)}
    chosen = scope.get(host.kernel_name or "")
    if isinstance(chosen, Kernel | FunctionType):
        return getattr(chosen, "function", chosen)
    own = [k for k in kernels.values() if k.__code__.co_filename == host.path] or [
        *kernels.values()
    ]
    if len(own) == 1 and not host.kernel_name:
        return own[0]
    if not kernels and b"neuronxcc" in host.text:
        refuse("neuronxcc.nki is the old NKI; Tonga reads `import nki`, with dst first", BAD_CALL)
    if not kernels:
        refuse("this file has no @nki.jit function; name one with --kernel", BAD_CALL)
    problem = f"has no kernel {host.kernel_name}" if host.kernel_name else "has several kernels"
    refuse(f"this file {problem}; choose with --kernel from {', '.join(kernels)}", BAD_CALL)


def read_options(scope: dict[str, Any]) -> dict[str, Any]:
    """A value is Python, in the file's own scope."""
    options = {}
    for option in host.options:
        name, _, text = option.partition("=")
        try:
            options[name] = eval(text, {"nl": language, **scope})
        except Exception as error:
            refuse(f"--arg takes name=<Python value>, and {option} gives {error!r}", BAD_CALL)
    return options


def declare_input(name: str, shape: Any, dtype: str) -> NkiTensor:
    view = allocate(_cores.shape_in_rank(name, shape), dtype, MemoryRegion.private_hbm, name)
    if _trace.current().lnc > 1:
        view.storage.attrs["shared"] = 1
    _trace.current().function.markInput(view.storage)
    return view


def bind_arguments(kernel: Any, given: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Tensors go to the parameters of their names, and the rest to the first that are free."""
    while hasattr(kernel, "__wrapped__"):
        kernel = kernel.__wrapped__
    code = kernel.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    described = f"{kernel.__name__}({', '.join(parameters)})"
    for name in options.keys() - parameters:
        refuse(f"{described} has no parameter {name}", BAD_CALL)
    types = {name: rest for name, *rest in given if name in parameters}
    unnamed = [rest for name, *rest in given if name not in parameters]
    free = [name for name in parameters if name not in options and name not in types]
    if len(unnamed) > len(free):
        refuse(f"{described} has no room for {len(given)} tensors", BAD_CALL)
    types.update(zip(free, unnamed, strict=False))
    required = parameters[: code.co_argcount - len(kernel.__defaults__ or ())]
    missing = [name for name in required if name not in types and name not in options]
    if missing:
        refuse(
            f"{described} lacks {', '.join(missing)}; give tensors with --inputs or --shapes, "
            "and other values with --arg name=value",
            BAD_CALL,
        )
    tensors: dict[str, Any] = {name: types[name] for name in parameters if name in types}
    return {**{name: declare_input(name, *rest) for name, rest in tensors.items()}, **options}


def statements(block: list[Statement], loops: tuple[int, ...] = ()) -> Iterator[Placed]:
    for statement in block:
        yield statement, loops
        inner = (*loops, statement.axis) if "axis" in vars(statement) else loops
        for child in _trace.blocks_of(statement):
            yield from statements(child, inner)


def accesses(statement: Statement, slots: Any = None) -> Iterator[Access]:
    for name, value in vars(statement).items():
        if isinstance(statement, Instruction) and (slots is None or name in slots):
            items = value if type(value) is list else [value]
            yield from (item for item in items if type(item) is Access)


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
    other_writes: dict[Tensor, int] = {}
    for statement, loops in placed:
        check_scope(statement, loops)
        for access in accesses(statement):
            uses.setdefault(access.tensor, []).append(access)
            enclosing[access.tensor] = shared_prefix(enclosing.get(access.tensor, loops), loops)
        if vars(statement).get("_opcode", "").startswith("MatMul"):
            matmuls.setdefault(statement.dst.tensor, []).append((statement, loops))
        else:
            for access in accesses(statement, PSUM_OUTPUT_SLOTS):
                other_writes[access.tensor] = other_writes.get(access.tensor, 0) + 1
    for tensor, loops in enclosing.items():
        outer = shared_prefix(tensor.declared_in, loops)
        if tensor.memory != "HBM" and "is_carried" not in vars(tensor):
            tensor.is_carried = len(loops) > len(outer)
        if tensor in matmuls:
            if vars(tensor).get("starts_as_zeros") and other_writes[tensor] == 1:
                replace_zeros(matmuls[tensor])
            decide_accumulation(matmuls[tensor], outer)
            widen_transposes(tensor, matmuls[tensor], uses[tensor])
    pin_tiles(function, uses)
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


def copy_in_scope(
    trace: Trace, dst: NkiTensor, src: NkiTensor, at: int, is_elided: bool = False
) -> None:
    scope = ScopeRegion(body=[])
    trace.function.body.insert(at, scope)
    trace.block = scope.body
    if src.size and trace.lnc > 1 and not is_elided:
        _cores.on_first_core(trace, lambda: dma_copy(dst, src), src, dst)
    elif src.size:
        dma_copy(dst, src)


def separate_written_inputs(trace: Trace) -> list[tuple[NkiTensor, int]]:
    """The kernel works on a copy of each input that it writes. Aliasing makes the copy free."""
    function = trace.function
    written = {a.tensor for s, _ in statements(function.body) for a in accesses(s, OUTPUT_SLOTS)}
    pairs = []
    for position, storage in enumerate(function.inputs):
        if storage in written:
            given = allocate(storage.shape, storage.dtype, MemoryRegion.shared_hbm, storage.name)
            given.storage.kind, storage.kind = "input", "internal"
            function.inputs[position] = given.storage
            copy = NkiTensor(storage, MemoryRegion.shared_hbm)
            copy_in_scope(trace, copy.reshape(-1), given.reshape(-1), 0, is_elided=True)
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
            copy_in_scope(trace, view, source, len(function.body))
        name = signature["outputs"][position] if signature else f"output{position}"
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


def has_uniform_loops(signature: Signature) -> bool:
    """Only a kernel that is as `--emit nki` wrote it is known to keep no state in Python."""
    kernel = host.text.partition(b"\n}\n\n\n")[2] if signature else b""
    return signature.get("uniform_loops") in (True, int.from_bytes(kernel) % CHECKSUM_PRIME)


def attempt(plans: dict[Site, int]) -> Function:
    scope, kernel, given = read_script()
    signature = scope.get("TONGA_SIGNATURE", {})
    arrays = {name: value for name, value in given.items() if getattr(value, "shape", ()) != ()}
    options = {name: given[name] for name in given.keys() - arrays} | read_options(scope)
    tensors = host.arguments or [
        (name, array.shape, array.dtype.name)
        for name, array in arrays.items()
        if not isinstance(array, host.Missing)
    ]
    trace = Trace(kernel.__name__, plans, has_uniform_loops(signature))
    _trace.active.append(trace)
    # What goes wrong outside the kernel's body is reported at its `def`.
    host.default_position = kernel.__code__.co_filename, kernel.__code__.co_firstlineno
    _cores.configure(trace, kernel.__name__)
    if signature:
        inputs = [declare_input(*described) for described in signature["inputs"]]
        result = _cores.trace_programs(trace, lambda: kernel(*inputs))
    else:
        arguments = bind_arguments(kernel, tensors, options)
        result = _cores.trace_programs(trace, lambda: kernel(**arguments))
    if affine.raised:
        raise affine.raised[0]
    if trace.abandoned:
        refuse("a loop whose bounds are in registers cannot be left with break or return")
    for loop, _ in trace.open_whiles:
        _trace.refuse_at(loop, "a `while` on a register cannot be left with break or return")
    mark_outputs(trace, result, signature)
    _cores.place_ranks(trace)
    settle_tiles(trace.function, list(statements(trace.function.body)))
    return trace.function


def plan_again(plans: dict[Site, int], error: BaseException) -> bool:
    """Whether unrolling more could avoid the error, or at least show it with real indices."""
    if isinstance(error, affine.NeedsValueError):
        return _loops.loosen(plans, error)
    if isinstance(error, _loops.IterationsDifferError):
        may_peel = error.has_settled and error.site not in plans
        plans[error.site] = _loops.PEELED if may_peel else _loops.UNROLLED
        return True
    sites = [site for trace in _trace.active for site in trace.abandoned if site[0]]
    plans.update(dict.fromkeys(sites, _loops.UNROLLED))
    return bool(sites) and isinstance(error, Exception)


def load() -> Function:
    printed = StringIO()  # only the last attempt's output is real

    def buffered_print(*values: object, **keywords: Any) -> None:
        if _trace.active and _trace.current().open_axes:
            innermost = _trace.current().open_axes[-1]
            if affine.axes[innermost].site:
                raise affine.NeedsValueError(affine.from_atom(affine.AXIS, innermost).form)
        builtins.print(*values, **{"file": printed, **keywords})

    host.user_builtins.update(
        range=_loops.Range,
        min=_loops.symbolic_extreme(min, affine.minimum),
        max=_loops.symbolic_extreme(max, affine.maximum),
        print=buffered_print,
    )
    plans: dict[Site, int] = {}
    while True:
        try:
            return attempt(plans)
        except BaseException as error:
            if not plan_again(plans, error):
                raise
            printed.seek(0)
            printed.truncate()
        finally:
            _trace.active.clear()
            affine.raised.clear()
            if printed.tell():
                sys.stdout.write(printed.getvalue())
