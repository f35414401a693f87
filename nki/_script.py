"""Traces the kernel in a file. The file is read again for each attempt, so loops can stay loops."""

import builtins
import re
import sys
from io import StringIO
from types import FunctionType, ModuleType
from typing import Any

from tonga_penguin import affine
from tonga_penguin.graph import Function

from . import Kernel, _loops, _trace
from ._function import read_options, trace_kernel
from ._trace import BAD_CALL, refuse, request

CHECKSUM_PRIME = 1_000_000_007  # as in bircodegen/nki/nki.c
# Kernel files import these for their own tests, which are not run.
FRAMEWORKS = {
    *("torch", "torch_xla", "torch_neuronx", "neuronx_distributed", "transformers"),
    *("jax", "jax_neuronx", "flax", "ml_dtypes", "pytest"),
}


class Missing(ModuleType):
    """Stands for a framework, and for all that is made with it, until the code needs a value."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Missing(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **_: object) -> Any:
        is_decorator = len(args) == 1 and hasattr(args[0], "__wrapped__")
        return args[0] if is_decorator else self

    def __mro_entries__(self, _bases: object) -> tuple[type]:
        return (type(self.__name__, (), {"apply": self}),)

    def absorb(self, *_: object) -> Any:
        return self

    def refuse(self, *_: object) -> Any:
        raise ImportError(
            f"{self.__name__} is not available while Tonga reads this file; "
            'move its use under `if __name__ == "__main__":`'
        )

    __getitem__ = __or__ = __ror__ = __enter__ = __add__ = __sub__ = __mul__ = __rmul__ = absorb
    __truediv__ = __matmul__ = absorb
    __bool__ = __iter__ = __index__ = __float__ = __array__ = refuse

    def __exit__(self, *_: object) -> None:
        pass


def stand_in(name: str) -> ModuleType | None:
    if name.startswith("neuronxcc.nki"):
        raise ImportError(f"{name} is the old NKI; Tonga reads `import nki`, with dst first")
    return Missing(name) if name.partition(".")[0] in FRAMEWORKS else None


class LaunchError(BaseException):
    """The file calls a kernel as it is read, and what follows would need the results."""


def stop_reading(*launch: Any) -> None:
    raise LaunchError(*launch)


def read_script(script: Any) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """The file's scope, and the kernel and arguments of its own call if it makes one."""
    try:
        return script.load_script("kernel"), None, {}
    except LaunchError as launch:
        scope, (called, args, keywords) = script.user_scopes[script.path], launch.args
        if not any(isinstance(k, Kernel) and k.function is called.function for k in scope.values()):
            raise ImportError(
                f"this runs {called.__name__} while it is imported; "
                'move the call under `if __name__ == "__main__":`'
            ).with_traceback(launch.__traceback__) from None
        names = called.function.__code__.co_varnames
        return scope, called.function, dict(zip(names, args, strict=False), **keywords)


def find_kernel(script: Any, scope: dict[str, Any]) -> Any:
    wanted = request().kernel_name
    if isinstance(chosen := scope.get(wanted or ""), Kernel | FunctionType):
        return getattr(chosen, "function", chosen)
    kernels = {name: k.function for name, k in scope.items() if isinstance(k, Kernel)}
    own = [k for k in kernels.values() if k.__code__.co_filename == script.path]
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
    if "TONGA_TRACER" in scope:  # the file only points at a kernel of the host's own Python
        return scope["TONGA_TRACER"](fields)
    asked, signature = request(), scope.get("TONGA_SIGNATURE", {})
    kernel = called if called and not asked.kernel_name else find_kernel(script, scope)
    given = given if kernel is called else {}
    arrays = {name: value for name, value in given.items() if getattr(value, "shape", ()) != ()}
    values = {name: given[name] for name in given.keys() - arrays} | read_options(scope)
    asked.tensors = fields["tensors"] or [
        (name, array.shape, array.dtype.name)
        for name, array in arrays.items()
        if not isinstance(array, Missing)
    ]
    # Without --lnc, a launch such as kernel[2](...) anywhere in the file asks for two cores.
    launch = rb"\b%s\[\s*(nl\.nc\()?2\)?\s*\]\(" % re.escape(kernel.__name__.encode())
    if not asked.lnc and asked.target["has_core_pairs"] and re.search(launch, script.text):
        asked.lnc = 2
    asked.has_uniform_loops = is_as_written(script.text, signature)
    script.default_position = kernel.__code__.co_filename, kernel.__code__.co_firstlineno
    return trace_kernel(kernel, values, signature)


def load(script: Any, request_text: str) -> Function:
    """Takes Penguin's importer, and the request's fields as a Python literal."""
    fields, printed = eval(request_text), StringIO()  # only the last attempt's output is real

    def buffered_print(*values: object, **keywords: Any) -> None:
        trace = _trace.active()
        if trace and trace.open_axes and affine.axes[trace.open_axes[-1]].site:
            raise affine.NeedsValueError(affine.from_atom(affine.AXIS, trace.open_axes[-1]).form)
        builtins.print(*values, **{"file": printed, **keywords})

    Kernel.launch, script.stand_in = stop_reading, stand_in
    script.aliases["tonga_nki"] = "nki.extras"
    script.user_builtins.update(_loops.BUILTINS, print=buffered_print)
    plans: dict[_trace.Site, int] = {}
    while True:
        with _trace.serving(fields) as asked:
            asked.plans, asked.scopes = plans, script.user_scopes
            try:
                return attempt(script, fields)
            except BaseException as error:
                if not _loops.plan_again(plans, error):
                    raise
                printed.seek(0)
                printed.truncate()
            finally:
                if printed.tell():
                    sys.stdout.write(printed.getvalue())
