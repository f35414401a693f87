"""The back end of `torch.compile(model, backend="tonga")`.

AOTAutograd gives a forward and a backward graph, and each is compiled for every set of shapes that
it meets. Their tensors stay in the device's memory while they live on the host.
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.utils.weak import WeakIdKeyDictionary

from .._arrays import as_input
from .._device import Buffer, Device, Instance
from .._errors import UNSUPPORTED_OP, USAGE, refusal, warn
from .._library import TensorSpec, c
from .._model import Model
from .._options import Options, check_names
from .._program import Program
from .function import Output, Traced, changed_inputs, source, to_torch
from .strided import Strides
from .tracer import Tracer
from .whole_attention import keep_attention_whole


def _as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """In memory's order, so that a weight and its transpose are one buffer."""
    view = Strides.of(tensor)
    if not tensor.numel():
        return tensor
    return tensor.as_strided(
        [view.shape[i] for i in view.moving], [view.steps[i] for i in view.moving]
    )


def _viewed(storage: Any, like: torch.Tensor, view: Strides) -> torch.Tensor:
    """Not by as_strided, since autograd forbids changing a view that a compiled graph returns."""
    return like.new_empty(0).set_(storage, view.offset, view.shape, view.steps)


class _Memory:
    """The buffers that mirror the host's tensors."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._buffers = WeakIdKeyDictionary()  # by storage, and then by the part of it

    def buffer(self, stored: torch.Tensor, spec: TensorSpec) -> Buffer:
        if stored.is_meta:
            return self._part(stored).get(Strides.of(stored)) or self.keep(
                stored, self.device.placeholder(spec.shape, spec.dtype)
            )
        # A tensor's version does not count changes through .data or numpy, so bytes are compared.
        array, known = (
            as_input(stored, spec, demotes_f64=True),
            self._part(stored).pop(Strides.of(stored), None),
        )
        if known and known.holds(array):
            return self.keep(stored, known)
        del known  # which frees its room
        return self.keep(stored, self.device.put(array))

    def keep(self, stored: torch.Tensor, buffer: Buffer) -> Buffer:
        self._part(stored)[Strides.of(stored)] = buffer
        return buffer

    def _part(self, stored: torch.Tensor) -> dict[Strides, Buffer]:
        return self._buffers.setdefault(stored.untyped_storage(), {}).setdefault(stored.dtype, {})


@functools.cache
def _memory_of(chip: str) -> _Memory:
    return _Memory(Instance(**json.loads(chip)).devices[0])


@dataclass(frozen=True)
class _Result:
    """A tensor that a graph returns. Autograd counts on its strides."""

    view: Strides
    dtype: torch.dtype
    base: int | None  # the argument that it is a view of, from that one's start; else an output

    def build(self, buffer: Buffer, memory: _Memory, has_values: bool) -> torch.Tensor:
        stored = to_torch(buffer.numpy() if has_values else buffer).to(self.dtype)
        if self.view.end == stored.numel():
            tensor = _viewed(stored.untyped_storage(), stored, self.view)
        else:
            tensor = _viewed(stored.new_empty(self.view.end).untyped_storage(), stored, self.view)
            _as_stored(tensor).copy_(stored)
        memory.keep(_as_stored(tensor), buffer)
        return tensor

    def of(self, base: torch.Tensor) -> torch.Tensor:
        view = Strides(
            self.view.shape, self.view.steps, self.view.offset + int(base.storage_offset())
        )
        return _viewed(base.untyped_storage(), base, view)


class _Specialised:
    """A graph, compiled for one set of shapes."""

    def __init__(
        self, name: str, graph: Any, args: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        tracer, self._outputs = Tracer(), list[Output]()
        self._places = [at for at, arg in enumerate(args) if isinstance(arg, torch.Tensor)]
        names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
        stored = [_as_stored(args[at].detach()) for at in self._places]
        with torch.no_grad(), tracer.tracing():
            inputs = list(args)
            for at, tensor in zip(self._places, stored, strict=True):
                inputs[at] = tracer.input(names[at], tensor).as_strided(
                    args[at].shape, args[at].stride()
                )
            self._results = [self._describe(tracer, x) for x in tracer.call(graph, *inputs)]
            self._outputs += changed_inputs(tracer)
        if tracer.ranks > 1:
            raise refusal(
                UNSUPPORTED_OP, "torch.compile runs one rank; compile a tonga.Ranks instead"
            )
        self._supplies = [given.supply for given in tracer.inputs if given.supply]
        is_weight = (
            name == "inference" and isinstance(args[at], torch.nn.Parameter) for at in self._places
        )
        traced = Traced(tracer, self._outputs, [i for i, flag in enumerate(is_weight) if flag])
        program = Program(Model(source(name.replace("inference", "forward"), [traced], 1)), options)
        chip = {key: options[key] for key in ("target", "lnc") if key in options}
        self._memory = _memory_of(json.dumps(chip, default=str))
        self._executable = program.load(self._memory.device)

    def _describe(self, tracer: Tracer, result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        view, storage = Strides.of(result), tracer.storage_of(result)
        for at, given in zip(self._places, tracer.inputs, strict=False):
            if (
                storage is given.storage
                and result.dtype == given.value.dtype
                and not result.is_conj()
            ):
                return _Result(
                    Strides(view.shape, view.steps, view.offset - given.strides.offset),
                    result.dtype,
                    at,
                )
        value = tracer.read(result)
        self._outputs.append(Output(view.to_stored_order(value) if value.size else value))
        return _Result(view, result.dtype, None)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        memory, executable = self._memory, self._executable
        stored = [_as_stored(args[at].detach()) for at in self._places] + [
            supply() for supply in self._supplies
        ]
        has_values = not any(tensor.is_meta for tensor in stored)
        if has_values and c.tonga_profile_skips_values():
            raise refusal(
                USAGE, "PyTorch would read values that are not computed; use the meta device"
            )
        inputs = [memory.buffer(x, spec) for x, spec in zip(stored, executable.inputs, strict=True)]
        donors = [output.donor for output in self._outputs if output.donor is not None]
        buffers = iter(
            executable(*inputs, donate=donors)
            if has_values
            else executable.run(*inputs, values=False)[0]
        )
        results = [
            x
            if not isinstance(x, _Result)
            else x.build(next(buffers), memory, has_values)
            if x.base is None
            else x.of(args[x.base])
            for x in self._results
        ]
        for donor, buffer in zip(donors, buffers, strict=True):
            if has_values:
                stored[donor].data.copy_(to_torch(buffer.numpy()))
                memory.keep(stored[donor], buffer)
        return results


def _outline(arg: Any) -> Any:
    return (
        (arg.shape, arg.stride(), arg.dtype, arg.is_meta) if isinstance(arg, torch.Tensor) else arg
    )


def _compiler(name: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    def compile_graph(graph: Any, examples: Any) -> Any:
        programs: dict[Any, _Specialised] = {}

        def call(args: list[Any]) -> list[Any]:
            key = tuple(map(_outline, args))
            if key not in programs:
                programs[key] = _Specialised(name, graph, args, options)
            return programs[key](args)

        call._boxed_call = True  # type: ignore[attr-defined]
        return call

    return compile_graph


def _announce_break(graph: Any) -> None:
    cause = getattr(graph, "compile_subgraph_reason", None)
    if cause and cause.graph_break:
        where = "".join(f" at {frame.filename}:{frame.lineno}" for frame in cause.user_stack[-1:])
        reason = cause.reason.strip().partition("\n")[0]
        warn(f"the graph breaks{where} ({reason}); that part runs on the host, and is not timed")


def compile_graph(graph: Any, examples: Any, options: Any = None, mode: str | None = None) -> Any:
    """`options` are those of `tonga.compile`. A `mode` is for PyTorch's own compiler."""
    options = dict(options or {})
    check_names(options, Options)
    _announce_break(graph)
    keep_attention_whole(graph)
    return aot_autograd(
        fw_compiler=_compiler("forward", options),
        bw_compiler=_compiler("backward", options),
        inference_compiler=_compiler("inference", options),
        keep_inference_input_mutations=True,
    )(graph, examples)
