"""Recognises what the user calls a model."""

import os
import re
from collections.abc import Mapping
from types import MethodType
from typing import Any

from . import _kernel
from ._array_call import ArrayCall, holds_arrays, is_array
from ._arrays import is_instance, type_text
from ._errors import USAGE, refusal
from ._model import Call, Model, Ranks, Source


def _from_file_or_text(model: str | bytes | bytearray | os.PathLike[str], example: Call) -> Model:
    shapes = [type_text(value) for value in example.args]
    shapes += [f"{name}={type_text(value)}" for name, value in example.kwargs.items()]
    options: Mapping[str, Any] = {"shapes": shapes} if shapes else {}
    if isinstance(model, bytes | bytearray):
        return Model(Source("<model>.mlir", bytes(model), options))
    if isinstance(model, os.PathLike) or not re.search(r"[\n{]", model) or os.path.exists(model):
        return Model(Source(os.fspath(model), None, options))
    return Model(Source("<model>", model.encode(), options))


def _is_kernel(model: Any) -> bool:
    return is_instance(model, f"{__package__}.nki", "Kernel")


def _from_kernel(kernel: Any, example: Call) -> Model:
    """Where types stand for the tensors, arrays within other values are only constants."""
    values = (*example.args, *example.kwargs.values())
    has_types = any(_kernel.is_tensor(value) and not is_array(value) for value in values)
    if any(map(holds_arrays, values)) and not has_types:
        return ArrayCall.bind(kernel, example.args, example.kwargs)[0].model([])
    return _kernel.load(kernel, example)


def load(model: Any, example: Call) -> Model:
    """The frameworks are imported only for a model that needs them."""
    if isinstance(model, str | bytes | bytearray | os.PathLike):
        return _from_file_or_text(model, example)
    if _is_kernel(model):
        return _from_kernel(model, example)
    if isinstance(model, MethodType) and _is_kernel(model.__func__):
        return _from_kernel(model.__func__, Call((model.__self__, *example.args), example.kwargs))
    if is_instance(model, "torch.nn", "Module") or is_instance(
        model, "torch.export", "ExportedProgram"
    ):
        from ._torch import module

        return module.load(model, example)
    if isinstance(model, Ranks):
        from ._torch import ranks

        return ranks.load(model, example)
    is_staged = is_instance(model, "jax.stages", "Traced", "Lowered") or is_instance(
        model, "jax.export", "Exported"
    )
    if not is_staged and not callable(model):
        raise refusal(
            USAGE,
            f"a {type(model).__name__} is not a model; give text, a path, a PyTorch module, or a "
            "JAX function, lowering or export",
        )
    from . import _jax

    return _jax.load(model if is_staged else _jax.trace(model, example), example)
