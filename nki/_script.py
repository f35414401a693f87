"""Traces the kernel in a file. The file is read again for each attempt, so loops can stay loops."""

import builtins
import re
import sys
from io import StringIO
from types import FunctionType
from typing import Any

from tonga_penguin import affine, host
from tonga_penguin.graph import Function

from . import _imports, _loops, _trace
from ._arguments import Parameters, unwrapped
from ._function import read_options, trace_kernel
from ._install import MODULES
from ._kernel import Benchmark, Kernel
from ._trace import BAD_CALL, refuse, request

CHECKSUM_PRIME = 1_000_000_007  # as in bircodegen/nki/nki.c
# In instructions traced: what attempts may always cost, what reading a module again does, and the
# longest kernel that is unrolled to save attempts.
FREE_EFFORT, MODULE_COST, MOST_UNROLLED_BY_CHOICE = 500, 10, 200_000


class LaunchError(BaseException):
    """The file calls a kernel as it is read, and what follows would need the results."""


def stop_reading(kernel: Kernel, args: Any, keywords: Any) -> Any:
    if kernel.is_nested():
        return kernel.function(*args, **keywords)
    raise LaunchError(kernel, args, keywords)


def is_callee(value: object) -> bool:
    return isinstance(value, Kernel | Benchmark | FunctionType)


def read_script(script: Any) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """The file's scope, and the kernel and arguments of its own call if it makes one."""
    try:
        return script.load_script("kernel"), None, {}
    except LaunchError as launch:
        scope, (called, args, keywords) = script.user_scopes[script.path], launch.args
        if not any(
            unwrapped(each) is unwrapped(called) for each in scope.values() if is_callee(each)
        ):
            raise ImportError(
                f"this runs {called.__name__} while it is imported; "
                'move the call under `if __name__ == "__main__":`'
            ).with_traceback(launch.__traceback__) from None
        return scope, called, Parameters(called).name_call(args, keywords)


def find_kernel(script: Any, scope: dict[str, Any]) -> Any:
    wanted = request().kernel_name
    if is_callee(chosen := scope.get(wanted or "")):
        return getattr(chosen, "kernel", chosen)
    found = {name: k.kernel if isinstance(k, Benchmark) else k for name, k in scope.items()}
    kernels = {name: k for name, k in found.items() if isinstance(k, Kernel)}
    own = [k for k in kernels.values() if unwrapped(k).__code__.co_filename == script.path]
    if len(own or kernels) == 1 and not wanted:
        return (own or [*kernels.values()])[0]
    if not kernels:
        refuse("this file has no @nki.jit function; name one with --kernel", BAD_CALL)
    problem = f"has no kernel {wanted}" if wanted else "has several kernels"
    refuse(f"this file {problem}; choose with --kernel from {', '.join(kernels)}", BAD_CALL)


def is_as_written(text: bytes, signature: dict[str, Any]) -> bool:
    """Only a kernel that is as `--emit nki` wrote it is known to keep no state in Python."""
    kernel = text.partition(b"\n}\n\n\n")[2] if signature else b""
    return signature.get("uniform_loops") in (True, int.from_bytes(kernel) % CHECKSUM_PRIME)


def attempt(script: Any, fields: dict[str, Any]) -> Function:
    scope, called, given = read_script(script)
    if "TONGA_KERNEL" in scope:  # the file only points at a kernel of the host's own Python
        kernels = getattr(sys.modules.get("tonga._kernel"), "KERNELS", {})
        if scope["TONGA_KERNEL"] not in kernels:
            refuse("this model calls an NKI kernel of another process; compile it there", BAD_CALL)
        cores = scope.get("TONGA_DEVICE_CORES", 0)
        return kernels[scope["TONGA_KERNEL"]].trace(fields | {"device_cores": cores})
    asked, signature = request(), scope.get("TONGA_SIGNATURE", {})
    kernel = called if called and not asked.kernel_name else find_kernel(script, scope)
    kernel, given = (called, given) if unwrapped(kernel) is unwrapped(called) else (kernel, {})
    arrays = {name: value for name, value in given.items() if getattr(value, "shape", ()) != ()}
    values = {name: given[name] for name in given.keys() - arrays}
    values |= read_options(scope, script.find)
    asked.tensors = fields["tensors"] or [
        (name, array.shape, array.dtype.name)
        for name, array in arrays.items()
        if not isinstance(array, _imports.Missing)
    ]
    # Without --lnc, a launch such as kernel[2](...) anywhere in the file asks for two cores.
    launch = rb"\b%s\[\s*(nl\.nc\()?2\)?\s*\]\(" % re.escape(kernel.__name__.encode())
    if not asked.lnc and asked.target["has_core_pairs"] and re.search(launch, script.text):
        asked.lnc = 2
    asked.has_uniform_loops = is_as_written(script.text, signature)
    asked.is_emitted, code = bool(signature), unwrapped(kernel).__code__
    script.default_position = code.co_filename, code.co_firstlineno
    return trace_kernel(getattr(kernel, "function", kernel), values, signature)


class Planner:
    """Unrolls loops one at a time, until the attempts have cost a good part of unrolling all."""

    def __init__(self) -> None:
        self.plans: dict[_trace.Site, int] = {}
        self.effort = _trace.Effort()
        self.is_unrolling = self.must_roll = False

    def plan_again(self, error: BaseException) -> bool:
        effort, trace = self.effort, _trace.active()
        if self.is_unrolling:
            self.is_unrolling, self.must_roll = False, True
            is_too_long = trace is not None and trace.instruction_count > effort.most_instructions
            effort.most_instructions = _trace.MAX_INSTRUCTIONS
            return is_too_long
        if not _loops.plan_again(self.plans, error):
            return False
        effort.spent += len(request().scopes) * MODULE_COST
        if not self.must_roll and effort.spent > max(FREE_EFFORT, effort.unrolled // 4):
            self.is_unrolling, effort.most_instructions = True, MOST_UNROLLED_BY_CHOICE
        effort.unrolled = 0
        return True


def load(script: Any, request_text: str) -> Function:
    """Takes Penguin's importer, and the request's fields as a Python literal."""
    fields, printed = eval(request_text), StringIO()  # only the last attempt's output is real

    def buffered_print(*values: object, **keywords: Any) -> None:
        trace = _trace.active()
        if trace and trace.open_axes and affine.axes[trace.open_axes[-1]].site:
            raise affine.NeedsValueError(affine.from_atom(affine.AXIS, trace.open_axes[-1]).form)
        builtins.print(*values, **{"file": printed, **keywords})

    host.launch = stop_reading
    _imports.attach(script)
    script.aliases.update({name: f"nki{own}" for name, own in MODULES.items() if name[:3] != "nki"})
    script.aliases["tonga_nki"] = "nki.extras"
    script.user_builtins.update(_loops.BUILTINS, print=buffered_print)
    planner = Planner()
    while True:
        with _trace.serving(fields) as asked:
            asked.scopes, asked.effort = script.user_scopes, planner.effort
            asked.plans = None if planner.is_unrolling else planner.plans
            try:
                return attempt(script, fields)
            except BaseException as error:
                if not planner.plan_again(error):
                    raise
                printed.seek(0)
                printed.truncate()
            finally:
                if printed.tell():
                    sys.stdout.write(printed.getvalue())
