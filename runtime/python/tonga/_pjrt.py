"""The PJRT plugin's half in Python: it makes JAX's client, and reads programs with jaxlib."""

import contextlib
import functools
import importlib
import importlib.resources
import json
import re
import types
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jaxlib.version
from jax._src import compilation_cache, distributed
from jax._src.interpreters import mlir
from jax.extend.core import primitives
from jaxlib import xla_client

from ._callbacks import Callbacks, invoke
from ._calls import show
from ._errors import NOT_PARTITIONED, UNSUPPORTED_OP, USAGE, refusal, warn
from ._library import decode
from ._options import environment_settings
from ._rules import rules

# Their stubs leave out much of what they do.
ir: Any = importlib.import_module("jaxlib.mlir.ir")
func: Any = importlib.import_module("jaxlib.mlir.dialects.func")
stablehlo: Any = importlib.import_module("jaxlib.mlir.dialects.stablehlo")

PLATFORM = "tonga"
_OLDEST_JAXLIB = (0, 10, 2)  # which speaks the plugin's version of PJRT
_LIBRARY = importlib.resources.files(__package__) / "libtonga.so"
_WRAPPED_HERE = ("erfc", "erf_inv", "lgamma", "digamma", "bessel_i1e")
_CONTEXT_BYTES = 1 << 20
# jaxlib hands a plugin no functions, so those of all programs are numbered here, and stay.
_callbacks = Callbacks()
call_back = functools.partial(invoke, _callbacks)
_idle_contexts: list[tuple[Any, int]] = []


def _settings() -> dict[str, str]:
    settings = environment_settings()
    return settings if "target" in settings else {"devices": "1", **settings}


def _lower_wrapped(name: str, rule_context: Any, x: Any) -> list[Any]:
    """As a composite, since jaxlib would expand the op itself. `_restore_chlo` takes it out."""
    module = rule_context.module_context
    with ir.InsertionPoint(module.module.body):
        body = func.FuncOp(name, ([x.type], [x.type]), visibility="private")
    module.symbol_table.insert(body)
    with ir.InsertionPoint(body.add_entry_block()):
        func.return_(list(ir.Operation.create(name, [x.type], list(body.arguments)).results))
    wrapper = stablehlo.CompositeOp([x.type], [x], name, body.name.value)
    return [
        mlir.lower_with_sharding_in_types(rule_context, wrapper.result, *rule_context.avals_out)
    ]


@functools.cache
def _load_plugin() -> None:
    """JAX grants donation and its persistent cache by a platform's name, and knows only AWS's."""
    if jaxlib.version.__version_info__ < _OLDEST_JAXLIB:
        oldest = ".".join(map(str, _OLDEST_JAXLIB))
        raise refusal(USAGE, f"Tonga's devices need jaxlib {oldest}; run `pip install -U jax`")
    xla_client.load_pjrt_plugin_dynamically(PLATFORM, str(_LIBRARY))
    xla_client.initialize_pjrt_plugin(PLATFORM)
    for name in _WRAPPED_HERE:
        rule = functools.partial(_lower_wrapped, f"chlo.{name}")
        mlir.register_lowering(getattr(primitives, f"{name}_p"), rule, platform=PLATFORM)
    for primitive, lowering in rules(_callbacks):
        mlir.register_lowering(primitive, lowering, platform=PLATFORM)
    mlir._platforms_with_donation.append(PLATFORM)
    is_cache_used, neuron = (
        compilation_cache.is_cache_used,
        types.SimpleNamespace(platform="neuron"),
    )

    def is_cache_used_here_too(backend: Any) -> bool:
        return bool(is_cache_used(neuron if backend.platform == PLATFORM else backend))

    compilation_cache.is_cache_used = is_cache_used_here_too


def make_client() -> Any:
    if distributed.global_state.num_processes > 1:
        raise refusal(USAGE, "one process simulates all the devices; name more in TONGA_TARGET")
    _load_plugin()
    settings = _settings()
    described = [f"{zlib.crc32(_LIBRARY.read_bytes()):08x}", *map("=".join, settings.items())]
    return xla_client.make_c_api_client(PLATFORM, {**settings, "build": " ".join(described)})


def deliver(kind: bytes, text: bytes) -> None:
    """A message from the library."""
    if kind == b"warning":
        warn(decode(text))
    else:
        show(kind, text)


@contextlib.contextmanager
def _context(size: int) -> Iterator[Any]:
    """Making one takes longer than compiling a small op, but it keeps all the constants that it
    has read. So each serves until it has read a fixed amount."""
    try:
        context, room = _idle_contexts.pop()
    except IndexError:
        context, room = mlir.make_ir_context(), _CONTEXT_BYTES
    with context:
        yield context
    if room > size:
        _idle_contexts.append((context, room - size))


def _restore_chlo(module: Any) -> None:
    """For a plugin, CHLO's ops come wrapped in composites, around their polynomials."""
    wrappers = []

    def note(op: Any) -> Any:
        if op.name == "stablehlo.composite" and op.attributes["name"].value.startswith("chlo."):
            wrappers.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    for op in wrappers:
        attributes = {e.name: e.attr for e in op.attributes.get("composite_attributes", ())}
        attributes |= {name: op.attributes[name] for name in op.attributes if "." in name}
        with op.location, ir.InsertionPoint(op):
            results = [result.type for result in op.results]
            plain = ir.Operation.create(
                op.attributes["name"].value, results, list(op.operands), attributes
            )
        for old, new in zip(op.results, plain.results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()


def _port(type_text: str, marks: Any) -> dict[str, Any]:
    layout = marks["mhlo.layout_mode"].value if "mhlo.layout_mode" in marks else "default"
    axes = re.findall(r"\d+", layout)
    if axes != sorted(set(axes), key=int, reverse=True) or ":" in layout:
        raise refusal(UNSUPPORTED_OP, f"arrays on Tonga's devices are row-major, not {layout}")
    return {
        "is_token": type_text == "!stablehlo.token",
        "is_double": "f64" in type_text,
        "is_donated": "tf.aliasing_output" in marks or "jax.buffer_donor" in marks,
    }


def _ports(main: Any, kind: str, kinds: Sequence[Any]) -> list[dict[str, Any]]:
    marks = main.attributes[kind] if kind in main.attributes else [{}] * len(kinds)
    return [_port(str(each), mark) for each, mark in zip(kinds, marks, strict=True)]


def _partition(text: str, partitions: int, interface: dict[str, Any]) -> str:
    from ._partition import PartitionError, partition

    try:
        divided = partition(text, partitions, by_device=True)
    except PartitionError as error:
        raise refusal(NOT_PARTITIONED, f"XLA cannot partition this model: {error}") from error
    for kind, shardings in (("inputs", divided.inputs), ("outputs", divided.outputs)):
        for port, sharding in zip(interface[kind], shardings, strict=True):
            port["sharding"] = list(sharding.SerializeToString())
    return divided.text


def _text_and_interface(context: Any, bytecode: bytes) -> tuple[str, dict[str, Any]]:
    module = stablehlo.deserialize_portable_artifact(context, bytecode)
    if b"chlo." in bytecode:
        _restore_chlo(module)
    main, marks = ir.SymbolTable(module.operation)["main"], module.operation.attributes
    return module.operation.get_asm(enable_debug_info=True), {
        "name": marks["sym_name"].value if "sym_name" in marks else "main",
        "inputs": _ports(main, "arg_attrs", main.type.inputs),
        "outputs": _ports(main, "res_attrs", main.type.results),
    }


def read(bytecode: bytes, partitions: int) -> tuple[bytes, bytes]:
    """One device's StableHLO, and as JSON the "name" and what `_port` says of the "inputs" and
    "outputs". With several partitions each also has a "sharding", an OpSharding's bytes."""
    with _context(len(bytecode)) as context:
        text, interface = _text_and_interface(context, bytecode)
    if partitions > 1:
        text = _partition(text, partitions, interface)
    return text.encode(), json.dumps(interface).encode()
