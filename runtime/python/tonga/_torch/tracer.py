"""Runs PyTorch code on tensors without values, and lowers each op as PyTorch dispatches it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .._arrays import as_array
from .._errors import UNSUPPORTED_OP, Error, UnsupportedError
from . import hlo, origin
from .hlo import Value
from .positions import Positions, as_linear
from .strided import Storage, Strides
from .table import DECOMPOSITIONS, LOWERINGS, REPLACEMENTS
from .text import WRITER, CannotLowerError, Origin, Writer

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NEEDS_VALUES = (
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, FakeTensor)
_DEPENDS_ON_DATA = "it needs a tensor's values while the program is traced, and shapes are static"


@dataclass(frozen=True)
class Input:
    name: str
    tensor: torch.Tensor  # without values
    value: Value
    storage: Storage
    strides: Strides
    supply: Callable[[], torch.Tensor] | None  # of one that is not the caller's to give

    @property
    def is_changed(self) -> bool:
        return self.storage.value is not self.value


def _key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _settled(x: Value | hlo.Number, like: torch.Tensor) -> Value:
    value = hlo.cast(x, like.dtype)
    return value.reshape(like.shape) if value.size == like.numel() else value.expand(like.shape)


def _with_sign_bits(x: Value, tensor: torch.Tensor) -> Value:
    """A view may be lazily conjugated or negated."""
    x = hlo.apply("chlo.conj", x) if tensor.is_conj() else x
    return -x if tensor.is_neg() else x


class Tracer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.writer = Writer()
        self.inputs: list[Input] = []
        self.modules: dict[int, str] = {}  # their paths, by id
        self.node: Any = None  # of the graph that is running, if one is
        self.ranks = 1
        self.uses_float64 = False  # in the user's own ops, beyond single numbers
        self.loop_depth = 0
        self._fakes = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        self._storages: dict[int, Storage] = {}
        self._alive: list[Any] = []  # so that no address is used twice
        self._captured: dict[int, torch.Tensor] = {}
        self._active: list[Any] = []  # the user's op, and those that it has led to
        self.positions = Positions(self.storage_of)
        self._functions = _Functions(self)
        self._gradients = origin.Gradients()

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        self._outermost = sys._getframe(2)
        tokens = WRITER.set(self.writer), TRACER.set(self)
        mkldnn = torch.backends.mkldnn.flags(False, None, None, None)
        try:
            with self._fakes, mkldnn, self, self._functions:
                yield
        except _NEEDS_VALUES as error:
            where = origin.of_traceback(error) if self.node is None else self.writer.origin
            raise _refusal("this line", where, _DEPENDS_ON_DATA) from error
        finally:
            WRITER.reset(tokens[0])
            TRACER.reset(tokens[1])

    def input(self, name: str, like: torch.Tensor, supply: Any = None) -> torch.Tensor:
        """A new input of the program, with the same strides."""
        with _disable_current_modes(), torch._C.DisableTorchFunction(), self._fakes:
            view = Strides.of(like)
            device = "meta" if like.is_meta else "cpu"
            memory = torch.empty(view.end, dtype=like.dtype, device=device)
            tensor = memory.as_strided(view.shape, view.steps, view.offset).detach()
        value = Value(f"%input{len(self.inputs)}", view.shape, like.dtype)
        self.inputs.append(Input(name, tensor, value, self.bind(tensor, value), view, supply))
        self.note_type(tensor)
        return tensor.requires_grad_(like.requires_grad)

    def bind(self, tensor: torch.Tensor, x: Value) -> Storage:
        self._alive.append(tensor.untyped_storage())
        storage = Storage(_with_sign_bits(x, tensor), Strides.of(tensor))
        self._storages[_key(tensor)] = storage
        return storage

    def tensor_of(self, x: Value, device: torch.device) -> torch.Tensor:
        with _disable_current_modes(), self._fakes:
            tensor = torch.empty(x.shape, dtype=x.dtype, device=device)
        self.bind(tensor, x)
        return tensor

    def storage_of(self, tensor: torch.Tensor) -> Storage:
        return self._storages[_key(self._traced(tensor))]

    def read(self, tensor: torch.Tensor) -> Value:
        tensor = self._traced(tensor)
        if any(isinstance(size, _SYMBOLS) for size in (*tensor.shape, tensor.storage_offset())):
            raise CannotLowerError(_DEPENDS_ON_DATA)
        stored = self.storage_of(tensor).read(Strides.of(tensor), tensor.dtype)
        return _with_sign_bits(stored, tensor)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Runs a graph node by node, since each says where it came from."""
        if not isinstance(function, torch.fx.GraphModule):
            return function(*args)
        outer = self.node
        try:
            return _Interpreter(self, function).run(*args, enable_io_processing=False)
        finally:
            self.node = outer

    @contextlib.contextmanager
    def unchanging(self) -> Iterator[None]:
        """For a region, whose values cannot be seen outside it."""
        before = [(storage, storage.value) for storage in self._storages.values()]
        yield
        if any(storage.value is not value for storage, value in before):
            raise CannotLowerError("its function changes a tensor from outside in place")

    @contextlib.contextmanager
    def user_code(self) -> Iterator[None]:
        """For the user's own function, within an op such as torch.cond."""
        active, self._active = self._active, []
        try:
            with self._functions:
                yield
        finally:
            self._active = active

    @contextlib.contextmanager
    def lowering(self, op: Any) -> Iterator[None]:
        """Whatever fails within is a refusal of the user's op."""
        if not self._active:
            self.writer.origin = self._origin()
        self._active.append(op)
        try:
            with torch._C.DisableTorchFunction():
                yield
        except (Error, KeyboardInterrupt):
            raise
        except Exception as error:  # PyTorch's decompositions raise every kind
            if len(self._active) > 1 or getattr(error, "is_misuse", False):
                raise
            reason = _DEPENDS_ON_DATA if isinstance(error, _NEEDS_VALUES) else str(error)
            raise _refusal(op, self.writer.origin, reason.partition("\n")[0]) from error
        finally:
            self._active.pop()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind not in _PLAIN_TYPES for kind in types):
            return NotImplemented  # a subclass, such as DTensor, comes back as plain ops
        is_ours = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is self._fakes
        if op.namespace in ("prim", "profiler") or not is_ours:
            return op(*args, **kwargs)
        with self.lowering(op):
            if isinstance(op, torch._ops.HigherOrderOperator):
                return self.run_whole(f"higher_order::{op.name()}", args, kwargs)
            if op.name() in ("aten::lift_fresh", "aten::lift_fresh_copy"):
                return self._literal(op, args[0])
            args, kwargs = pytree.tree_map_only(torch.Tensor, self._traced, (args, kwargs))
            return self._dispatch(op, args, kwargs)

    def run_whole(self, name: str, args: Any, kwargs: Any) -> Any:
        if name not in REPLACEMENTS:
            raise CannotLowerError("Tonga has no lowering for it")
        with self:
            return REPLACEMENTS[name](*args, **kwargs)

    def _origin(self) -> Origin:
        if self.node is not None:
            return origin.of_node(self.node)
        return self._gradients.adjust(origin.of_running_code(self.modules, self._outermost))

    def note_type(self, result: Any) -> None:
        if isinstance(result, torch.Tensor) and result.dtype in (torch.float64, torch.complex128):
            self.uses_float64 |= result.dim() > 0

    def _traced(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor that the code holds by itself is one more input."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._captured:
            name = f"captured{len(self._captured)}"
            self._captured[id(tensor)] = self.input(name, tensor, lambda: tensor)
        return self._captured[id(tensor)]

    def _literal(self, op: Any, given: torch.Tensor) -> Any:
        if isinstance(given, FakeTensor):
            return given
        result = op(given)
        with _disable_current_modes():
            values = as_array(given)
        self.bind(result, hlo.constant(values, given.dtype))
        return result

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        name, is_changing = op._schema.name, op._schema.is_mutable
        if name in REPLACEMENTS:
            return self.run_whole(name, args, kwargs)
        if name not in LOWERINGS and name not in DECOMPOSITIONS and _is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        if is_changing and torch.Tag.inplace_view not in op.tags:
            return self._change(op, args, kwargs)
        results = _infer(op, args, kwargs)
        new = [tensor for tensor in _tensors(results) if _key(tensor) not in self._storages]
        if new and op.is_view:  # of a constant, which PyTorch has copied
            self._storages |= {_key(tensor): self.storage_of(args[0]) for tensor in new}
            self._alive += new
        elif new:
            self._compute(op, args, kwargs, results)
        return results

    def _compute(self, op: Any, args: Any, kwargs: Any, results: Any) -> None:
        wanted = pytree.tree_leaves(results)
        numbers = pytree.tree_leaves((args, kwargs, [t.shape for t in _tensors(results)]))
        if any(isinstance(x, _SYMBOLS) for x in numbers):
            raise CannotLowerError(_DEPENDS_ON_DATA)
        if any(tensor.layout != torch.strided for tensor in _tensors(results)):
            raise CannotLowerError("its result is not a dense tensor")
        known = self.positions.evaluate(op, args, kwargs, results)
        if not any(tensor.numel() for tensor in _tensors(results)):
            values: list[Any] = [0] * len(wanted)
        elif known is not None and (linear := as_linear(known)):
            values = [linear]
        else:
            values = pytree.tree_leaves(self._values(op, args, kwargs, results))
        for tensor, x in zip(wanted, values, strict=True):
            if isinstance(tensor, torch.Tensor):
                x = self.read(x) if isinstance(x, torch.Tensor) else x
                self.bind(tensor, _settled(x if x is not None and tensor.numel() else 0, tensor))
        if known is not None:
            self.positions.remember(results, known)

    def _values(self, op: Any, args: Any, kwargs: Any, results: Any) -> Any:
        name = op._schema.name
        if name in DECOMPOSITIONS:
            with self:
                decomposed = DECOMPOSITIONS[name](*args, **kwargs)
            if decomposed is not NotImplemented:
                return decomposed
        if name in LOWERINGS:
            args, kwargs = pytree.tree_map_only(torch.Tensor, self.read, (args, kwargs))
            return LOWERINGS[name](results, *args, **kwargs)
        return self._decompose(op, args, kwargs)

    def _decompose(self, op: Any, args: Any, kwargs: Any) -> Any:
        """By PyTorch's own table. Its primitives name an ATen op that does the same."""
        rule = getattr(op, "impl_aten", None) or decomposition_table.get(op)
        if op.name().startswith("aten::_foreach_"):
            rule = _for_each(getattr(torch.ops.aten, op._schema.name.partition("_foreach_")[2]))
        if rule and self._active.count(op) < 3:
            with self:
                decomposed = rule(*args, **kwargs)
            if decomposed is not NotImplemented:
                return decomposed
        inner = f", which needs {op}" if op is not self._active[0] else ""
        raise CannotLowerError(f"Tonga has no lowering for it{inner}")

    def _change(self, op: Any, args: Any, kwargs: Any) -> Any:
        """An in-place or `out=` op is its pure form and a copy."""
        name, schema = op._schema.name.partition("::")[2], op._schema.arguments
        if name == "copy_":
            target, source = args[:2]
            x = _with_sign_bits(_settled(self.read(source), target), target)
            self.storage_of(target).write(Strides.of(target), x)
            return _infer(op, args, kwargs)
        outs = [given.name for given in schema if given.is_out]
        pure = name if outs else name.removesuffix("_") if name.endswith("_") else ""
        pure = f"{pure}_functional" if not outs and pure == "normal" else pure
        if not pure or not hasattr(getattr(torch.ops, op.namespace), pure):
            return self._decompose(op, args, kwargs)
        targets = _tensors([kwargs[out] for out in outs] if outs else args[0])
        keywords = {key: value for key, value in kwargs.items() if key not in outs}
        with self:
            sources = _tensors(getattr(getattr(torch.ops, op.namespace), pure)(*args, **keywords))
            for target, source in zip(targets, sources, strict=True):
                is_resized = outs and target.shape != source.shape
                (target.resize_(source.shape) if is_resized else target).copy_(source)
        return _returned(op, targets)


def _is_composite(op: Any) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


def _returned(op: Any, targets: list[torch.Tensor]) -> Any:
    count = len(op._schema.returns)
    return None if not count else targets[0] if count == 1 else tuple(targets)


def _infer(op: Any, args: Any, kwargs: Any) -> Any:
    """PyTorch gives the results' types and strides, or its usual error for a misused op."""
    try:
        return op(*args, **kwargs)
    except (RuntimeError, IndexError, ValueError) as error:
        is_gap = (*_NEEDS_VALUES, NotImplementedError, fake_tensor.UnsupportedOperatorException)
        error.is_misuse = not isinstance(error, is_gap)  # type: ignore[union-attr]
        raise


def _for_each(op: Any) -> Callable[..., list[Any]]:
    def rule(*args: Any, **kwargs: Any) -> list[Any]:
        count = next(len(given) for given in args if isinstance(given, list))
        columns = [given if isinstance(given, list) else [given] * count for given in args]
        return [op(*row, **kwargs) for row in zip(*columns, strict=True)]

    return rule


def _refusal(op: object, where: Origin, reason: str) -> Error:
    message = f"cannot lower {op}: {reason}"
    text = f"{where.file}:{where.line}: error {UNSUPPORTED_OP}: {message}"
    return UnsupportedError(text, UNSUPPORTED_OP, message, where.file, where.line)


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, tracer: Tracer, graph: torch.fx.GraphModule) -> None:
        super().__init__(graph)
        self._tracer, self.extra_traceback = tracer, False  # it would rewrite a refusal's text

    def run_node(self, node: Any) -> Any:
        self._tracer.node = node
        return super().run_node(node)


class _Functions(TorchFunctionMode):
    """Catches what must stay whole before PyTorch takes it apart."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, tracer = kwargs or {}, self._tracer
        if isinstance(function, torch._ops.HigherOrderOperator):
            with tracer.lowering(function):
                return tracer.run_whole(f"higher_order::{function.name()}", args, kwargs)
        if getattr(function, "__name__", "").startswith("scaled_dot_product_attention"):
            tensors = _tensors((args, kwargs))
            needs_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
            if not needs_gradient and all(type(t) in _PLAIN_TYPES for t in tensors):
                with tracer.lowering("scaled_dot_product_attention"):
                    return REPLACEMENTS["aten::scaled_dot_product_attention"](*args, **kwargs)
        results = function(*args, **kwargs)
        tracer.note_type(results)
        return results


TRACER: ContextVar[Tracer] = ContextVar("tracer")


def on_values(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Lets a decomposition call a function of `Value`s."""
    tracer, device = TRACER.get(), _tensors((args, kwargs))[0].device
    args, kwargs = pytree.tree_map_only(torch.Tensor, tracer.read, (args, kwargs))
    results = function(*args, **kwargs)
    return pytree.tree_map_only(Value, lambda x: tracer.tensor_of(x, device), results)
