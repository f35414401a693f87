"""Tensor ops: every spelling of the vendor's, normalised to penguin/ops.def."""

from __future__ import annotations

from . import host
from .callables import MARKERS, Callable
from .graph import Region, Statement, Tensor, as_tensor, current_function
from .nodes import BAD_KEYWORD, BAD_OPERANDS, UNSUPPORTED, RefusalError, user_position

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Keywords = dict[str, Any]

iota = "mhlo.iota"
ELEMENTWISE = "mhlo.elementwise"
TAG_SYNONYMS = {
    "mhlo.unary": ELEMENTWISE,
    "mhlo.binary": ELEMENTWISE,
    "mhlo.ternary": ELEMENTWISE,
    "mhlo.convert": ELEMENTWISE,
    "mhlo.compare": ELEMENTWISE,
    "mhlo.dot_general": "mhlo.dot",
    "mhlo.reshape": "mhlo.copy",
    "mhlo.bitcast_convert": "mhlo.copy",
    "mhlo.broadcast": "mhlo.broadcast_in_dim",
}
WINDOW_SYNONYMS = {"window_strides": "stride", "window_dimensions": "window_shape"}
KEYWORD_SYNONYMS = {
    "mhlo.iota": {"iota_dimension": "iota_dim"},
    "mhlo.reduce": {"dimensions": "reduce_dims", "reduce_function": "op"},
    "mhlo.reduce_window": {"reduce_function": "op", **WINDOW_SYNONYMS},
    "mhlo.select_and_scatter": {"init_val": "scatter_ident", **WINDOW_SYNONYMS},
}


def as_callable(op: Any) -> Callable:
    name = op if isinstance(op, str) else getattr(op, "__name__", "")
    name = name.rpartition(".")[2]
    found = MARKERS.get(name) or MARKERS.get(f"bitwise_{name}")
    if found is None:
        raise RefusalError(UNSUPPORTED, f"{op!r} is not a function that an op can apply")
    return found


def take_positional(args: tuple[Any, ...], keywords: Keywords) -> None:
    """Operands, a function and a tag, in any order."""
    for arg in args:
        if isinstance(arg, Tensor | Statement):
            keywords.setdefault("srcs", []).append(arg)
        elif isinstance(arg, list | tuple):
            keywords["dsts" if "srcs" in keywords else "srcs"] = list(arg)
        else:
            keywords.setdefault("xla_op" if isinstance(arg, str) else "op", arg)


def find_tag(tag: Any, keywords: Keywords) -> str:
    """Where the vendor's tag is not public, the keywords tell the op."""
    if isinstance(tag, str):
        tag = tag.strip("'").replace("stablehlo.", "mhlo.")
        tag = TAG_SYNONYMS.get(tag, tag)
        if tag in host.xla_ops:
            return str(tag)
    if "iota_dim" in keywords:
        return iota
    if tag and getattr(tag, "__name__", str(tag)).rpartition(".")[2] in MARKERS:
        keywords.setdefault("op", tag)
    if "op" in keywords and "replica_groups" not in keywords:
        if "window_shape" in keywords:
            return "mhlo.reduce_window"
        return "mhlo.reduce" if "reduce_dims" in keywords else ELEMENTWISE
    if "dtype" in keywords and set(keywords) <= {"srcs", "dsts", "dtype"} and "." not in str(tag):
        return ELEMENTWISE
    raise RefusalError(UNSUPPORTED, f"Tonga has no op {tag}; penguin/ops.def lists those it has")


def scalar_region(dtype: str, op: Any, parent: Any) -> Region:
    region = Region(parent)
    operands = [region.markInput(Tensor(dtype=dtype, parent=region)) for _ in range(2)]
    region.markOutput(NeuronTensorOp(srcs=operands, op=op, parent=region))
    return region


def normalize_window(keywords: Keywords, _: Any) -> None:
    rank = len(keywords.get("window_shape", ()))
    keywords.setdefault("stride", [1] * rank)
    padding = keywords["padding"] = keywords.get("padding") or [(0, 0)] * rank
    if rank and len(padding) == 2 * rank and isinstance(padding[0], int):
        keywords["padding"] = list(zip(padding[::2], padding[1::2], strict=True))


def normalize_select_and_scatter(keywords: Keywords, parent: Any) -> None:
    normalize_window(keywords, parent)
    srcs = keywords["srcs"]
    if "regions" in keywords or not srcs:
        return
    dtype = srcs[0].dtype
    if len(srcs) == 2:
        srcs.append(Tensor(dtype=dtype, value=keywords.pop("scatter_ident", 0), parent=parent))
    chosen = as_callable(keywords.pop("select_reduce_name", "maximum")).index
    select = "less" if chosen == MARKERS["minimum"].index else "greater"
    select += "_equal" if keywords.pop("is_select_first", True) else ""
    combine = keywords.pop("binary_op_name", "add")
    keywords["regions"] = [scalar_region(dtype, op, parent) for op in (select, combine)]


def normalize_elementwise(keywords: Keywords, _: Any) -> None:
    keywords.setdefault("op", "convert")


def normalize_dot(keywords: Keywords, _: Any) -> None:
    keywords.setdefault("lhs_batching_dims", ())
    keywords.setdefault("rhs_batching_dims", ())
    if keywords.get("lhs_zero_point") or keywords.get("rhs_zero_point"):
        raise RefusalError(UNSUPPORTED, "a dot's zero points must be 0; subtract them before it")


def normalize_axes(keywords: Keywords, _: Any) -> None:
    """These ops work along the last axis unless told otherwise, and count back from it."""
    rank = len(keywords["srcs"][0].shape) if keywords["srcs"] else 0
    name = {"mhlo.top_k": "axis", "mhlo.sort": "dimension"}.get(keywords["xla_op"], "reduce_dims")
    axes = keywords.get(name, -1)
    axes = [axis + rank * (axis < 0) for axis in ([axes] if isinstance(axes, int) else axes)]
    keywords[name] = axes if name == "reduce_dims" else axes[0]


def normalize_gather(keywords: Keywords, _: Any) -> None:
    keywords.setdefault("operand_batching_dims", ())
    keywords.setdefault("start_indices_batching_dims", ())


def normalize_scatter(keywords: Keywords, _: Any) -> None:
    if keywords.get("scatter_kind") is not None:
        keywords["scatter_kind"] = as_callable(keywords["scatter_kind"])


NORMALIZERS = {
    ELEMENTWISE: normalize_elementwise,
    "mhlo.dot": normalize_dot,
    "mhlo.scaled_dot": normalize_dot,
    "mhlo.gather": normalize_gather,
    "mhlo.scatter": normalize_scatter,
    "mhlo.reduce_window": normalize_window,
    "mhlo.select_and_scatter": normalize_select_and_scatter,
    "mhlo.top_k": normalize_axes,
    "mhlo.sort": normalize_axes,
    "mhlo.softmax": normalize_axes,
    "mhlo.softmax_backward": normalize_axes,
    "mhlo.rms_norm": normalize_axes,
    "mhlo.rms_norm_backward": normalize_axes,
}


def without(shape: Any, *axes: Any) -> list[int]:
    return [size for axis, size in enumerate(shape) if all(axis not in some for some in axes)]


def infer_shape(keywords: Keywords) -> Any:
    tag = keywords["xla_op"]
    shapes = [src.shape for src in keywords["srcs"]]
    if "shape" in keywords:
        return keywords["shape"]
    if tag in (ELEMENTWISE, "mhlo.copy", "mhlo.reverse"):
        return max(shapes, key=len)
    if tag == "mhlo.transpose":
        return [shapes[0][axis] for axis in keywords["permutation"]]
    if tag == "mhlo.reduce":
        return without(shapes[0], keywords["reduce_dims"])
    if tag == "mhlo.dot":
        result = [shapes[0][axis] for axis in keywords["lhs_batching_dims"]]
        for side, shape in zip(("lhs", "rhs"), shapes, strict=True):
            paired = keywords[f"{side}_batching_dims"], keywords[f"{side}_contract_dims"]
            result += without(shape, *paired)
        return result
    raise RefusalError(BAD_OPERANDS, f"{tag} needs dsts=[...], or shape= and dtype=")


def infer_result(keywords: Keywords, parent: Any) -> Tensor:
    shape = tuple(infer_shape(keywords))
    if keywords["xla_op"] == ELEMENTWISE and keywords["op"].is_test:
        return Tensor(shape=shape, dtype="bool", parent=parent)
    if "dtype" not in keywords and not keywords["srcs"]:
        raise RefusalError(BAD_KEYWORD, f"{keywords['xla_op']} needs the keyword dtype")
    last_or_first = -1 if keywords["xla_op"] == ELEMENTWISE else 0
    dtype = keywords.get("dtype") or keywords["srcs"][last_or_first].dtype
    return Tensor(shape=shape, dtype=dtype, parent=parent)


class NeuronTensorOp(Statement):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        if args:
            take_positional(args, keywords)
        # In a body=[...] list an op has no parent, and says so.
        parent = keywords.pop("parent") if "parent" in keywords else current_function()
        location = keywords.pop("dl", None)
        keywords.pop("id", None)
        tag = keywords.pop("xla_op", None)
        tag = TAG_SYNONYMS.get(tag, tag)
        tag = keywords["xla_op"] = tag if tag in host.xla_ops else find_tag(tag, keywords)
        keywords["srcs"] = [as_tensor(src) for src in keywords.get("srcs", ())]
        for other, name in KEYWORD_SYNONYMS.get(tag, {}).items():
            if other in keywords:
                keywords.setdefault(name, keywords.pop(other))
        if tag in NORMALIZERS:
            NORMALIZERS[tag](keywords, parent)
        op = keywords.get("op")
        if op is not None and type(op) is not Callable and tag not in ("mhlo.fusion", iota):
            keywords["op"] = as_callable(op)
        if "dsts" not in keywords:
            keywords["dsts"] = [infer_result(keywords, parent)]
        keywords.update(dl=location, _kind=host.xla_ops[tag], _position=user_position())
        self.__dict__ = keywords
        if parent is not None:
            parent.body.append(self)


def op_class(tag: str) -> Any:
    def construct(*args: Any, **keywords: Any) -> NeuronTensorOp:
        return NeuronTensorOp(*args, **{"xla_op": tag, **keywords})

    return construct


def refuse_native_kernel(*_: Any, **__: Any) -> None:
    message = "NativeKernel's payload has no public format; run the kernel's NKI source instead"
    raise RefusalError(UNSUPPORTED, message)


CLASSES = {
    "OffloadedMemCpy": op_class("mhlo.copy"),
    "OffloadedMemCast": op_class("mhlo.convert"),
    "OffloadedConcat": op_class("mhlo.concatenate"),
    "OffloadedSlice": op_class("mhlo.slice"),
    "OffloadedTranspose": op_class("mhlo.transpose"),
    "DotOp": op_class("mhlo.dot"),
    "TensorContractOp": op_class("mhlo.dot"),
    "CustomOp": op_class("mhlo.custom_call"),
    "QuantizeMXTensorOp": op_class("mhlo.quantize_mx"),
    "NativeKernel": refuse_native_kernel,
}
