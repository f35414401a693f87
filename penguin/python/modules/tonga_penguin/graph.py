"""Functions, regions, tensors and the edges between them."""

from __future__ import annotations

from . import host
from .constants import LoadedArray, load_array, raw_array
from .dtype import as_dtype
from .nodes import BAD_GRAPH, BAD_OPERANDS, NEWER_FORMAT, Node, RefusalError, axes, user_position

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TENSOR_FLAGS = ("transposable", "no_opt", "remat", "non_local")
FLAG_SYNONYMS = {"no-opt": "no_opt", "remat.value": "remat"}
functions: list[Function] = []


class DebugLocation(Node):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        if args:
            names = ("tensor_op_name", "file", "line", "column", "hlo_id")
            keywords.update(zip(names, args, strict=False))
        self.__dict__ = keywords


class TensorView(Node):
    """A layout label, which has no effect: tensors are row-major."""


class EdgeKind:
    ORDERED, ANTI, OUTPUT, FLOW = range(4)


class DependencyEdge(Node):
    def __init__(self, src: Any, dst: Any, kind: int = EdgeKind.ORDERED, **_: Any) -> None:
        super().__init__(src=src, dst=dst, kind=kind)


def current_function() -> Function:
    if not functions:
        raise RefusalError(BAD_GRAPH, "create the Function before its tensors and ops")
    return functions[-1]


def start_afresh() -> None:
    """Forgets the earlier functions, whose axes' numbers are then given out again."""
    functions.clear()
    axes.clear()


class Value(Node):
    def add_dep_edge(self, edge: DependencyEdge) -> None:
        current_function().add_dep_edge(edge)


class Statement(Value):
    """Joins the body of its `parent`, unless another statement lists it."""

    def __init__(self, parent: Any = None, **keywords: Any) -> None:
        keywords["_position"] = user_position()
        self.__dict__ = keywords
        if parent is not None:
            parent.body.append(self)

    @property
    def position(self) -> Any:
        """The user's file and line that made it, or None."""
        return self._position


def as_tensor(value: Any) -> Tensor:
    """An op with one result stands for that result."""
    if isinstance(value, Tensor):
        return value
    results: list[Tensor] = getattr(value, "dsts", [])
    if len(results) != 1:
        raise RefusalError(BAD_OPERANDS, f"expected a tensor, and got a {type(value).__name__}")
    return results[0]


class Tensor(Value):
    def __init__(
        self,
        name: str | None = None,
        shape: Any = (),
        dtype: Any = None,
        parent: Any = None,
        attrs: dict[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        tensors = (parent or current_function()).function.tensors
        keywords.update(name=name, shape=shape, dtype=as_dtype(dtype), index=len(tensors))
        self.__dict__ = keywords
        self._position = user_position()
        self.attrs = {FLAG_SYNONYMS.get(k, k): v for k, v in attrs.items()} if attrs else {}
        for flag in TENSOR_FLAGS:
            if flag in keywords:
                self.attrs[flag] = keywords[flag]
        self.kind = self.take_value(keywords)
        tensors.append(self)

    def take_value(self, keywords: dict[str, Any]) -> str:
        value = keywords.pop("value", None)
        if value is None and keywords.get("np_file"):
            value = load_array(keywords["np_file"])
        if "bits" in keywords:
            return "splat"
        if value is None:
            return "constant" if keywords.get("elided") else "internal"
        if getattr(value, "shape", None) == () and value.dtype.kind != "V":
            value = value.item()
        if isinstance(value, int | float | complex):
            self.value: object = value
            return "splat"
        self.value = value if isinstance(value, LoadedArray) else raw_array(value, self.dtype)
        return "constant"

    def markInput(self, parent: Any = None, **keywords: Any) -> Tensor:
        return (parent or current_function()).markInput(self, **keywords)

    def markOutput(self, parent: Any = None) -> Tensor:
        return (parent or current_function()).markOutput(self)


SingleValueTensor = Tensor


class Region(Node):
    def __init__(self, parent: Any = None, **keywords: Any) -> None:
        super().__init__(**{"parameters": [], "results": [], "body": [], **keywords})
        self._function = (parent or current_function()).function

    @property
    def function(self) -> Function:
        return self._function

    def markInput(self, tensor: Tensor) -> Tensor:
        self.parameters.append(tensor)
        return tensor

    def markOutput(self, tensor: Any) -> Tensor:
        self.results.append(as_tensor(tensor))
        return as_tensor(tensor)


class Function(Node):
    def __init__(self, name: str = "main", attrs: Any = (), **keywords: Any) -> None:
        version, newest = keywords.get("format_version", 0), host.format_version
        if version > newest:
            message = f"this file has format {version}, and this Tonga reads up to {newest}"
            raise RefusalError(NEWER_FORMAT, f"{message}; update Tonga, or write the file again")
        if not isinstance(attrs, dict):
            attrs = dict(text.partition("=")[::2] for text in attrs)
        super().__init__(name=name, attrs=attrs, **keywords)
        self.function = self
        self.axes = axes
        self.tensors: list[Tensor] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.body: list[Statement] = []
        self.dep_edges: list[DependencyEdge] = []
        self.orders: list[tuple[Tensor, Tensor]] = []
        self.aliases: list[tuple[Any, Any]] = []
        self._position = user_position()
        functions.append(self)

    def markInput(self, tensor: Tensor, is_parameter_tensor: bool = False, **_: Any) -> Tensor:
        tensor = as_tensor(tensor)
        if tensor.kind in ("input", "output"):
            raise RefusalError(BAD_GRAPH, f"{tensor.name} is already an {tensor.kind}")
        tensor.kind = "input"
        tensor.is_parameter = is_parameter_tensor or vars(tensor).get("is_parameter_tensor", False)
        self.inputs.append(tensor)
        return tensor

    def markOutput(self, tensor: Any, **_: Any) -> Tensor:
        self.outputs.append(as_tensor(tensor))
        return as_tensor(tensor)

    def _leave_room(self, tensors: int, ops: int) -> None:
        """For repeated lines of a generated script, which C reads itself: see echoes.h."""
        gap: list[Any] = [None]
        self.tensors += gap * tensors
        self.body += gap * ops

    def aliasTensors(self, output: Any, donated: Any, kind: str = "must") -> None:
        """Takes tensors or their names."""
        self.aliases.append((output, donated))

    def add_dep_edge(self, edge: DependencyEdge) -> None:
        """Between ops the edge orders their results, which outlive them."""
        before, after = (
            [end] if isinstance(end, Tensor) else vars(end).get("dsts")
            for end in (edge.src, edge.dst)
        )
        if before and after:
            self.orders += [(first, second) for first in before for second in after]
        else:
            self.dep_edges.append(edge)
