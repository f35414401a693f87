"""PyTorch's modules as models: torch.export gives a graph, and JAX its StableHLO.

Parameters and buffers become inputs, so the text stays small and they are never copied.
"""

import functools
import inspect
import operator
import re
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from ._errors import ARRAY_COUNT, ARRAY_TYPE, DYNAMIC_SHAPE, UNSUPPORTED_OP, refusal
from ._library import TensorSpec
from ._model import Call, Convention, Model, Source

try:
    import jax
    from jax.extend import source_info_util
    from jax.extend.mlir import ir

    from . import _torch_ops
except ImportError as error:
    raise ImportError(f"{error}; PyTorch models need `pip install torchax jax flax`") from error

from ._jax import lower


def _innermost(stack: str) -> tuple[str, int]:
    """The innermost line of the model's own code."""
    frames = re.findall(r'File "([^"]+)", line (\d+)', stack)
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0] + "/")]
    file, line = (own or frames or [("<graph>", "1")])[-1]
    return file, int(line)


def _position(node: Any) -> tuple[str, int]:
    return _innermost(node.meta.get("stack_trace") or "")


def _on_empty_stack(function: Callable[..., Any], *arguments: Any) -> Any:
    """JAX takes ops' locations from the stack, where the line that compiles is of no interest."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


@functools.cache
def _traceback_at(file: str, line: int) -> Any:
    code = compile("current()", file, "eval").replace(co_firstlineno=line)
    return _on_empty_stack(eval, code, {"current": source_info_util.current}).traceback


def _cannot_lower(node: Any, reason: object) -> Exception:
    while node.target is operator.getitem:
        node = node.args[0]
    file, line = _position(node)
    return refusal(UNSUPPORTED_OP, f"cannot lower {node.target} at {file}:{line}: {reason}")


class _Interpreter(torch.fx.Interpreter):
    def run_node(self, node: Any) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
        with (
            source_info_util.user_context(_traceback_at(*_position(node))),
            jax.named_scope(modules[-1] if modules else node.name),
        ):
            try:
                value = _torch_ops.typed_like(self.call(node), node.meta.get("val"))
            except Exception as error:  # torchax and JAX raise every kind
                raise _cannot_lower(node, str(error).partition("\n")[0] or repr(error)) from error
        is_used = any("check_errors" not in str(user.target) for user in node.users)
        if value is None and is_used:
            raise _cannot_lower(node, "Tonga does not compute one of its results")
        return value

    def call(self, node: Any) -> Any:
        if node.target is operator.getitem:
            return super().run_node(node)
        return _torch_ops.run(node, *self.fetch_args_kwargs_from_env(node))


def _to_torch(array: NDArray[Any]) -> Any:
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    return torch.from_numpy(array.reshape(-1).view(np.uint8)).view(dtype).reshape(array.shape)


@dataclass(frozen=True)
class Signature(Convention):
    exported: Any

    def flatten(self, call: Call, inputs: Sequence[TensorSpec]) -> Sequence[Any]:
        return [value for _, value in self._bind(call)]

    def unflatten(self, call: Call, outputs: list[NDArray[Any]]) -> Any:
        """Also stores what the module changed in place."""
        changeable = {spec.target or spec.arg.name: value for spec, value in self._bind(call)}
        tensors, results = map(_to_torch, outputs), []
        for spec in self.exported.graph_signature.output_specs:
            if isinstance(spec.arg, ConstantArgument):
                results.append(spec.arg.value)
            elif spec.kind == OutputKind.USER_OUTPUT:
                results.append(next(tensors))
            else:
                torch.as_tensor(changeable[spec.target]).detach().copy_(next(tensors))
        return pytree.tree_unflatten(results, self.exported.call_spec.out_spec)

    def _bind(self, call: Call) -> list[tuple[Any, Any]]:
        """Each tensor input's description and value."""
        wanted = self.exported.call_spec.in_spec
        _, keywords = wanted.unflatten(range(wanted.num_leaves))  # whose order matters to PyTorch
        kwargs = {name: call.kwargs[name] for name in keywords if name in call.kwargs}
        leaves, tree = pytree.tree_flatten((call.args, {**kwargs, **call.kwargs}))
        if tree != wanted:
            layouts = [pytree.treespec_pprint(layout) for layout in (wanted, tree)]
            raise refusal(ARRAY_COUNT, f"the program takes {layouts[0]}, not {layouts[1]}")
        state, bound = self.exported.state_dict | self.exported.constants, []
        for spec in self.exported.graph_signature.input_specs:
            value = leaves.pop(0) if spec.kind == InputKind.USER_INPUT else state[spec.target]
            if not isinstance(spec.arg, ConstantArgument):
                bound.append((spec, value))
            elif value != spec.arg.value:
                message = f"{spec.arg.name} was {spec.arg.value!r} at export, not {value!r}"
                raise refusal(ARRAY_TYPE, f"{message}; pass a tensor, or compile again")
        return bound


def _named_text(traced: Any) -> str:
    """One line of a layer's code serves every instance, so ops are named for their modules."""
    with jax.enable_x64(True):
        module = lower(traced).compiler_ir()
    for op in ir.SymbolTable(module.operation)["main"].regions[0].blocks[0]:
        scoped = re.match(r'loc\("jit\(forward\)/([^"/]+)/', str(op.location))
        if scoped and op.operands:
            name = f"{scoped[1]}/{op.operation.name.rpartition('.')[2]}"
            op.attributes["neuron.symName"] = ir.StringAttr.get(name, module.context)
    return str(module.operation.get_asm(enable_debug_info=True))


def _stablehlo(exported: Any) -> str:
    signature = exported.graph_signature
    placeholders = exported.graph.find_nodes(op="placeholder")
    values = {node.name: node.meta.get("val") for node in placeholders}
    tensors = [spec for spec in signature.input_specs if not isinstance(spec.arg, ConstantArgument)]
    names = [spec.arg.name for spec in tensors]
    if any(isinstance(size, torch.SymInt) for name in names for size in values[name].shape):
        raise refusal(DYNAMIC_SHAPE, "shapes must be static; export without dynamic_shapes")

    def forward(*arrays: Any) -> list[Any]:
        arguments = values | dict(zip(names, arrays, strict=True))
        interpreter = _Interpreter(exported.graph_module)
        interpreter.extra_traceback = False  # it would rewrite a refusal's text
        results = interpreter.run(*arguments.values(), enable_io_processing=False)
        pairs = zip(results, signature.output_specs, strict=True)
        return [value for value, spec in pairs if not isinstance(spec.arg, ConstantArgument)]

    forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    )
    changed = {spec.target for spec in signature.output_specs if spec.target}
    donated = [i for i, spec in enumerate(tensors) if (spec.target or spec.arg.name) in changed]
    with jax.enable_x64(True):  # PyTorch's integers have 64 bits
        shapes = [
            jax.ShapeDtypeStruct(values[name].shape, _torch_ops.jax_type(values[name].dtype))
            for name in names
        ]
        traced = jax.jit(forward, donate_argnums=donated, keep_unused=True).trace(*shapes)
    return str(_on_empty_stack(_named_text, traced))


def _uses_f64(exported: Any) -> bool:
    values = pytree.tree_leaves([node.meta.get("val") for node in exported.graph.nodes])
    return any(getattr(value, "dtype", 0) in (torch.float64, torch.complex128) for value in values)


def _export(module: torch.nn.Module, example: Call) -> Any:
    args, kwargs = pytree.tree_map_only(
        np.ndarray, lambda array: _to_torch(array.copy()), (example.args, dict(example.kwargs))
    )
    try:
        with torch.no_grad():
            return torch.export.export(module, args, kwargs)
    except (GuardOnDataDependentSymNode, DataDependentOutputException) as error:
        file, line = _innermost("".join(traceback.format_tb(error.__traceback__)))
        message = f"the module needs a tensor's values while it is traced, at {file}:{line}"
        raise refusal(UNSUPPORTED_OP, message) from error


def _decomposed(exported: Any) -> Any:
    try:
        return exported.run_decompositions(_torch_ops.decompositions())
    except Exception as error:
        reason = str(error).partition("\n")[0]
        culprit = re.search(r"While executing %(\w+)", str(error))
        for node in exported.graph.nodes:
            if culprit and node.name == culprit[1]:
                raise _cannot_lower(node, reason) from error
        raise refusal(UNSUPPORTED_OP, f"PyTorch cannot decompose the module: {reason}") from error


def load(model: Any, example: Call) -> Model:
    name = type(model).__name__
    with _torch_ops.mended_lstm():
        is_module = isinstance(model, torch.nn.Module)
        exported = _decomposed(_export(model, example) if is_module else model)
    # Any float64 that the model did not ask for is a Python number within one of torchax's ops.
    options = {"demote_f64": not _uses_f64(exported)}
    return Model(
        Source(f"<{name}>.mlir", _stablehlo(exported).encode(), options), Signature(exported)
    )
