"""Rules for what JAX lowers only on platforms that it knows. Tonga reads the CPU's form."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from jax._src import callback, checkify, debugging
from jax._src.interpreters import mlir
from jax._src.lax import linalg

_CALLBACKS = (
    callback.pure_callback_p,
    callback.io_callback_p,
    debugging.debug_callback_p,
    debugging.debug_print_p,
    checkify.check_p,
)
_numbering = threading.RLock()  # JAX appends a function to the list, and then reads its length


def _as_on_cpu(
    primitive: Any, changes: dict[str, Any], context: Any, *args: Any, **parameters: Any
) -> Any:
    entry = mlir._platform_specific_lowerings["cpu"].get(primitive) or mlir._lowerings[primitive]
    if "algorithm" in parameters:
        parameters["algorithm"] = None
    module = context.module_context.replace(platforms=("cpu",), backend=None, **changes)
    inner = context.replace(module_context=module, platforms=None)
    with _numbering:
        results = entry.rule(inner, *args, **parameters)
    context.tokens_out = inner.tokens_out
    return results


def rules(functions: list[Any] | None = None) -> tuple[tuple[Any, Callable[..., Any]], ...]:
    """Callbacks are numbered by their place in `functions`, or else in the module's own list."""
    changes = {} if functions is None else {"host_callbacks": functions}
    return tuple(
        (primitive, functools.partial(_as_on_cpu, primitive, changes))
        for primitive in (linalg.eigh_p, linalg.lu_p, linalg.svd_p, *_CALLBACKS)
    )
