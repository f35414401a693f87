"""Tensor indirection: an operand passes through a tile, by a copy that gathers or scatters it."""

from typing import Any

from ._choices import check_choice
from ._tensor import INDEX_GROUP, MemoryRegion, NkiTensor, allocate
from ._trace import require

Step = tuple[str, dict[str, Any]]  # an opcode and its keywords

ENGINE_WORDS = {None: "unknown", "DVE": "vector", "Activation": "scalar", "Pool": "gpsimd"}
MATMUL_TYPES = ("float16", "bfloat16", "float8_e4m3", "float8_e5m2", "float8_e4m3fn")
MATMUL_GROUP = 32  # the partitions that share a list of offsets


def is_indirect(value: Any) -> bool:
    return isinstance(value, NkiTensor) and value.indirection is not None


def place_of(view: NkiTensor) -> Any:
    return view.storage, repr((view.offset, view.get_pattern()))


def check_operands(opcode: str, keywords: dict[str, Any], names: list[str]) -> None:
    engine = ENGINE_WORDS.get(keywords.get("engine"))
    position = keywords.get("row_tile_position") or keywords.get("column_tile_position") or 0
    for name in names:
        check_choice(opcode, "indirect", name, {"engine": engine, "tile_position": position})
    if "dst" in names and (engine == "scalar" or opcode == "ActivationOp"):
        is_sbuf = keywords["dst"].buffer is MemoryRegion.sbuf
        require(is_sbuf, "the Scalar engine cannot scatter into PSUM")
    for side in "stationary", "moving":
        if opcode == "MatMulOp" and side in names:
            advice = f"an indirect {side} must be one of {', '.join(MATMUL_TYPES)}"
            require(keywords[side].dtype in MATMUL_TYPES, advice)
        if opcode == "MatMulMXOp":
            pair = (keywords[name].indirection for name in (side, f"{side}_scale"))
            first, second = (each and place_of(each[1]) for each in pair)
            require(first == second, f"{side} and {side}_scale need the same index, or none")


def tile_for(view: NkiTensor, group: int, *kind: Any) -> NkiTensor:
    """Without `num_elem`, it has room for all the offsets that a group lists."""
    assert view.indirection
    _, index, count = view.indirection
    count = count or index.size // index.shape[0] * min(group, index.shape[0])
    return allocate((view.shape[0], count), *kind)


def gather(dst: NkiTensor, view: Any, group: int, **more: Any) -> Step:
    source, index, _ = view.indirection
    return "GatherColumnsOp", dict(dst=dst, src=source, index=index, group=group, **more)


def scatter(view: Any, src: NkiTensor, group: int, **more: Any) -> Step:
    target, index, _ = view.indirection
    return "ScatterColumnsOp", dict(dst=target, src=src, index=index, group=group, **more)


def as_one_copy(dst: NkiTensor, src: NkiTensor, engine: Any = None) -> Step | None:
    if is_indirect(dst) == is_indirect(src) or dst.dtype != src.dtype or dst.size != src.size:
        return None
    return (scatter if is_indirect(dst) else gather)(dst, src, INDEX_GROUP, engine=engine)


def scattering_steps(opcode: str, keywords: dict[str, Any], group: int) -> list[Step]:
    """What depends on dst's old values moves from the instruction to the scatter."""
    dst, more = keywords["dst"], {}
    if opcode.startswith("MatMul"):
        dtype = dst.dtype if keywords.get("is_transpose") else "float32"
        tile = tile_for(dst, group, dtype, dst.buffer)
        more["accumulate"] = keywords.pop("accumulate", 0)
    else:
        tile = tile_for(dst, group, dst.dtype)
    if opcode == "CopyPredicatedOp":
        more = {name: keywords.pop(name) for name in ("predicate", "reverse_pred")}
        source = keywords.pop("src")
        is_tile = isinstance(source, NkiTensor)
        require(not is_tile or source.dtype == dst.dtype, "src and dst must have one type")
        opcode, keywords = (
            ("TensorCopyOp", {"src": source}) if is_tile else ("MemsetOp", {"value": source})
        )
    return [(opcode, keywords | {"dst": tile}), scatter(dst, tile, group, **more)]


def direct_steps(opcode: str, keywords: dict[str, Any]) -> list[Step]:
    """Instructions on plain views that do the same."""
    names = [name for name, value in keywords.items() if is_indirect(value)]
    check_operands(opcode, keywords, names)
    if opcode == "TensorCopyOp" and (step := as_one_copy(**keywords)):
        return [step]
    group, steps = MATMUL_GROUP if opcode.startswith("MatMul") else INDEX_GROUP, []
    for name in (name for name in names if name != "dst"):
        view = keywords[name]
        keywords[name] = tile_for(view, group, view.dtype)
        steps.append(gather(keywords[name], view, group))
    if "dst" in names:
        return steps + scattering_steps(opcode, keywords, group)
    return [*steps, (opcode, keywords)]
