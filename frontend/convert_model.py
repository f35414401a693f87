"""Converts a model to StableHLO text with jaxlib: `convert_model.py FORMAT PATH < bytes > text`.
The format `specialise` takes JSON in the place of the path, with a shape for each argument.

frontend/import.c runs this in the user's Python, and reports the last line of its standard error.
"""

# ruff: noqa: E402
import sys

# `python -c` would import from the working folder, which may hold anything beside the model.
sys.path[:] = [entry for entry in sys.path if entry]

import importlib
import json
import re
from pathlib import Path
from typing import Any


def native(name: str) -> Any:
    """A part of jaxlib's extension, which has moved between modules over the versions."""
    for module in ("jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_extension"):
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
    raise ImportError(name="jaxlib")


def parse(model: Any) -> Any:
    """An MLIR module from text or bytecode, with any versioned ops turned into StableHLO."""
    mlir = importlib.import_module("jax._src.interpreters.mlir")
    context = mlir.make_ir_context()
    context.allow_unregistered_dialects = True
    if isinstance(model, bytes) and b"StableHLO_v" in model[:64]:
        stablehlo = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
        return stablehlo.deserialize_portable_artifact(context, model)
    return mlir.ir.Module.parse(model, context)


def _without_token(found: re.Match[str]) -> str:
    """torch-neuronx chains collectives by a last operand, a token or a scalar, which they pass on.
    StableHLO has neither that nor a reduce-scatter of several arrays, so they are taken apart."""
    root, name, listed, kind, arguments, rest = found.groups()
    shapes = re.findall(r"\w+\[[^\]]*\](?:\{[^}]*\})?", listed)
    parts = re.findall(r"%[\w.-]+", arguments)
    is_array = ["[]" not in shape for shape in shapes]
    has_token = shapes[-1].startswith("token") or (
        kind != "all-reduce" and is_array[0] and not is_array[-1]
    )
    arrays, lines = list(range(len(parts) - has_token)), []
    if kind == "all-to-all" and "dimensions=" not in rest.partition("metadata=")[0]:
        given = ", ".join(parts[i] for i in arrays)
        lines.append(f"{name}.all = ({', '.join(shapes[i] for i in arrays)}) {kind}({given}){rest}")
        sources = [f"get-tuple-element({name}.all), index={i}" for i in arrays]
    else:
        sources = [f"{kind}({parts[i]}){rest}" for i in arrays]
    for i, source in enumerate(sources):
        parts[i] = f"{name}.part{i}"
        lines.append(f"{parts[i]} = {shapes[i]} {source}")
    return "\n".join([*lines, f"{root}{name} = ({listed}) tuple({', '.join(parts)})"])


def plain_collectives(module: Any) -> Any:
    options = native("HloPrintOptions")()
    options.print_large_constants, options.print_operand_shape = True, False
    text, count = re.subn(
        r"^ *(ROOT |)(%\S+) = \((.*?)\) (all-reduce|all-gather|reduce-scatter|all-to-all)"
        r"\(([^)]*)\)(.*)",
        _without_token,
        module.to_string(options),
        flags=re.MULTILINE,
    )
    return native("hlo_module_from_text")(text) if count else module


def from_hlo(proto: bytes) -> Any:
    if re.search(rb"all-(reduce|gather|to-all)|reduce-scatter", proto):
        module = native("HloModule").from_serialized_hlo_module_proto(proto)
        proto = plain_collectives(module).as_serialized_hlo_module_proto()
    converters = native("mlir")
    if hasattr(converters, "hlo_to_stablehlo"):
        return parse(converters.hlo_to_stablehlo(proto))
    return parse(converters.xla_computation_to_mlir_module(native("XlaComputation")(proto)))


def from_hlo_text(text: str) -> Any:
    if "constant({...})" in text:
        sys.exit("its large constants were left out; save it as a protobuf instead")
    # XLA prints this version, and refuses to read it.
    text = re.sub(r",\s*api_version=API_VERSION_UNSPECIFIED\b", "", text)
    module = from_hlo(native("hlo_module_from_text")(text).as_serialized_hlo_module_proto())
    # After partitioning, the text has each core's shapes but not the outputs' shardings.
    count = re.search(r"^HloModule .*\bnum_partitions=(\d+)", text, re.MULTILINE)
    if count and re.search(r"^ENTRY \S+_spmd\b", text, re.MULTILINE):
        ir = importlib.import_module("jaxlib.mlir.ir")
        for name, value in (("mhlo.num_partitions", count[1]), ("tonga.by_core", "true")):
            module.operation.attributes[name] = ir.Attribute.parse(value, module.context)
    return module


def from_binary(data: bytes) -> Any:
    """An HloModuleProto starts with its first field, the name; a FlatBuffer with an offset."""
    if data[2:4] != b"\0\0":
        return from_hlo(data)
    exported = importlib.import_module("jax.export").deserialize(bytearray(data))
    module = parse(bytes(exported.mlir_module_serialized))
    ir = importlib.import_module("jaxlib.mlir.ir")
    with module.context:
        names = [ir.StringAttr.get(name) for name in exported.platforms]
        module.operation.attributes["tonga.platforms"] = ir.ArrayAttr.get(names)
    return module


def from_torch_xla_folder(folder: Path) -> Any:
    """Makes the saved weights constants, and leaves the user's inputs in their own order."""
    numpy = importlib.import_module("numpy")
    ir = importlib.import_module("jaxlib.mlir.ir")
    stablehlo = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
    meta = json.loads((folder / "functions" / "forward.meta").read_text(encoding="utf-8"))
    module = parse((folder / "functions" / "forward.bytecode").read_bytes())
    main = ir.SymbolTable(module.operation)["main"]
    block = main.regions[0].blocks[0]
    saved = list(block.arguments)
    sources = list(zip(saved, meta["input_locations"], strict=True))
    inputs = [(where["position"], old) for old, where in sources if where["type_"] == "input_arg"]
    with module.context, ir.Location.unknown(), ir.InsertionPoint.at_block_begin(block):
        for where, signature in meta.get("unused_inputs") or []:
            if where["type_"] == "input_arg":
                inputs.append((where["position"], unused_type(ir, signature)))
        for _, old in sorted(inputs, key=lambda pair: pair[0]):
            new = block.add_argument(getattr(old, "type", old), ir.Location.unknown())
            if isinstance(old, ir.Value):
                old.replace_all_uses_with(new)
        for old, where in sources:
            if where["type_"] == "input_arg":
                continue
            is_weight = where["type_"] == "parameter"
            path = (
                Path("data", where["name"])
                if is_weight
                else Path("constants", str(where["position"]))
            )
            array = numpy.require(numpy.load(folder / path, allow_pickle=False), requirements="C")
            old.replace_all_uses_with(stablehlo.ConstantOp(dense(ir, array, old.type)).result)
        for _ in saved:
            block.erase_argument(0)
        types = [argument.type for argument in block.arguments]
        main.attributes["function_type"] = ir.TypeAttr.get(
            ir.FunctionType.get(types, main.type.results)
        )
        if "arg_attrs" in main.attributes:
            del main.attributes["arg_attrs"]
    return module


def unused_type(ir: Any, signature: dict[str, Any]) -> Any:
    name = signature["dtype"].replace("float", "f").replace("int", "i").replace("bool", "i1")
    return ir.RankedTensorType.get(signature["shape"], ir.Type.parse(name))


def dense(ir: Any, array: Any, tensor_type: Any) -> Any:
    if array.dtype == bool:
        return ir.Attribute.parse(f"dense<{json.dumps(array.tolist())}> : {tensor_type}")
    return ir.DenseElementsAttr.get(array.reshape(-1).view("u1"), type=tensor_type)


def specialise(module: Any, shapes: list[list[int]]) -> Any:
    """XLA carries the arguments' sizes through the module, and checks JAX's constraints on them."""
    ir = importlib.import_module("jaxlib.mlir.ir")
    arguments = ir.SymbolTable(module.operation)["main"].regions[0].blocks[0].arguments
    with module.context, ir.Location.unknown():
        types = [
            ir.RankedTensorType.get(shape, each.type.element_type) if shape else each.type
            for each, shape in zip(arguments, shapes, strict=True)
        ]
        passes = importlib.import_module("jaxlib.mlir.passmanager").PassManager
        listed = ",".join(map(str, types))
        importlib.import_module("jaxlib.mlir.dialects.stablehlo").register_stablehlo_passes()
        if types:
            pipeline = f"builtin.module(stablehlo-refine-arguments{{types='{listed}'}})"
            passes.parse(pipeline).run(module.operation)
    text = module.operation.get_asm(binary=True, enable_debug_info=True)
    refine = native("mlir").refine_polymorphic_shapes
    return parse(refine(text, validate_static_shapes=False, enable_shardy=True))


def convert(kind: str, path: str, data: bytes) -> Any:
    if kind == "specialise":
        return specialise(parse(data.decode()), json.loads(path))
    if kind == "folder":
        return from_torch_xla_folder(Path(path))
    if kind == "hlo-text":
        return from_hlo_text(data.decode("utf-8-sig"))
    return parse(data) if kind == "bytecode" else from_binary(data)


def main() -> None:
    try:
        module = convert(sys.argv[1], sys.argv[2], sys.stdin.buffer.read())
    except ImportError as error:
        sys.exit(
            f"it lacks {error.name or 'a module'}; run `pip install jax flatbuffers` there, "
            "or name another Python with --jax-python"
        )
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
    sys.stdout.buffer.write(module.operation.get_asm(binary=True, enable_debug_info=True))


if __name__ == "__main__":
    main()
