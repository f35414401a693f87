"""A PyTorch module or exported program as a model.

Parameters and buffers become inputs, so the text stays small and they are never copied.
"""

import contextlib
import copy
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._export.utils import _compiling_state_context
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from .._errors import ARRAY_COUNT, ARRAY_TYPE, DYNAMIC_SHAPE, refusal, warn
from .._library import TensorSpec
from .._model import Call, Convention, Model
from . import objects
from .function import Output, Traced, changed_inputs, source, to_torch
from .objects import Structure
from .tracer import TRACER, Tracer

State = dict[str, torch.Tensor]


@dataclass(frozen=True)
class _Subject:
    name: str
    state: Callable[[], State]  # as it is now
    run: Callable[[State, Any, Any], Any]  # takes the state, and leaves in it what it replaces
    parameters: Sequence[str] = ()  # the names of its arguments
    modules: Mapping[int, str] | None = None


def _as_tensor(array: NDArray[Any]) -> torch.Tensor:
    return to_torch(array if array.flags.carray else array.copy())


def _arguments(call: Call) -> tuple[Any, dict[str, Any]]:
    """Keywords are sorted, since their order would be part of the structure."""
    arguments = tuple(call.args), dict(sorted(call.kwargs.items()))
    return pytree.tree_map_only(np.ndarray, _as_tensor, arguments)


def _objects_in(arguments: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(arguments) if objects.is_object(leaf)]


def _check_alike(wanted: Structure, given: Structure) -> None:
    for before, now in zip(wanted.outline, given.outline, strict=False):
        if before is now or before == now:
            continue
        if isinstance(before, pytree.TreeSpec) and isinstance(now, pytree.TreeSpec):
            layouts = [pytree.treespec_pprint(layout) for layout in (before, now)]
            raise refusal(ARRAY_COUNT, f"the program takes {layouts[0]}, not {layouts[1]}")
        message = f"an argument was {before!r} when it was compiled, not {now!r}"
        raise refusal(ARRAY_TYPE, f"{message}; pass a tensor, or compile again")


@dataclass(frozen=True)
class Signature(Convention):
    state: Callable[[], State]
    arguments: Structure
    supplies: Sequence[Callable[[], torch.Tensor]]  # of the last inputs
    results: Structure  # the module's, and the objects among its arguments as it leaves them
    sources: Sequence[int]  # of each tensor in those: a place among the inputs, then the outputs
    donors: Sequence[int | None]  # of each output

    def flatten(self, call: Call, inputs: Sequence[TensorSpec]) -> Sequence[Any]:
        return [*self._given(call), *(supply() for supply in self.supplies)]

    def unflatten(self, call: Call, outputs: list[NDArray[Any]]) -> Any:
        """Also stores what the module has changed."""
        inputs, tensors = self._given(call), [to_torch(array) for array in outputs]
        first = len(inputs)
        for donor, tensor in zip(self.donors, tensors, strict=True):
            if donor is not None and not tensor.is_meta:
                (inputs[donor] if donor < first else self.supplies[donor - first]()).detach().copy_(
                    tensor
                )
        places = inputs + tensors
        result, changed = self.results.fill(places[at] for at in self.sources)
        for original, now in zip(_objects_in(_arguments(call)), changed, strict=True):
            vars(original).update(vars(now))
        return result

    def _given(self, call: Call) -> list[torch.Tensor]:
        tensors, structure = objects.flatten(_arguments(call))
        _check_alike(self.arguments, structure)
        return objects.flatten(self.state())[0] + tensors


class _OneRank(Convention):
    def flatten(self, call: Call, inputs: Sequence[TensorSpec]) -> Sequence[Any]:
        message = "a module holds one rank's tensors, so only estimate() works; see tonga.Ranks"
        raise refusal(ARRAY_COUNT, message)


def _names(subject: _Subject, state: State, args: Any, kwargs: Any) -> Iterator[str]:
    positions = [
        *subject.parameters,
        *(f"arg{at}" for at in range(len(subject.parameters), len(args))),
    ]
    for name, value in [*state.items(), *zip(positions, args, strict=False), *kwargs.items()]:
        count = len(objects.flatten(value)[0])
        yield from [name] if count == 1 else (f"{name}.{at}" for at in range(count))


def _inputs(tracer: Tracer, names: Iterator[str], value: Any) -> Any:
    tensors, structure = objects.flatten(value)
    return structure.fill([tracer.input(next(names), tensor) for tensor in tensors])


def _store_replaced(before: State, after: State) -> None:
    """A module may change a buffer by assigning a new tensor to it."""
    for name, tensor in before.items():
        new = after[name]
        if new is tensor:
            continue
        if new is None or (new.shape, new.dtype) != (tensor.shape, tensor.dtype):
            raise refusal(
                DYNAMIC_SHAPE, f"the module gives its buffer {name} another shape or type"
            )
        tensor.copy_(new)


def trace(subject: _Subject, example: Call) -> tuple[Traced, Signature]:
    tracer, state, arguments = Tracer(), subject.state(), _arguments(example)
    tracer.modules, names = dict(subject.modules or {}), _names(subject, state, *arguments)
    eager = torch.compiler.set_stance("force_eager")  # also for parts that are compiled already
    with eager, _compiling_state_context(), torch.no_grad(), tracer.tracing():
        traced_state = _inputs(tracer, names, state)
        weights = list(range(len(tracer.inputs)))
        traced_arguments, final_state = _inputs(tracer, names, arguments), dict(traced_state)
        places = {id(given.tensor): at for at, given in enumerate(tracer.inputs)}
        given_count = len(places)
        result = subject.run(final_state, *traced_arguments)
        _store_replaced(traced_state, final_state)
        tensors, results = objects.flatten((result, _objects_in(traced_arguments)))
        outputs: list[Output] = []
        for tensor in tensors:
            if id(tensor) not in places:
                places[id(tensor)] = given_count + len(outputs)
                outputs.append(Output(tracer.read(tensor)))
        outputs += changed_inputs(tracer)
    signature = Signature(
        subject.state,
        objects.flatten(arguments)[1],
        [given.supply for given in tracer.inputs if given.supply],
        results,
        [places[id(tensor)] for tensor in tensors],
        [output.donor for output in outputs],
    )
    return Traced(tracer, outputs, weights), signature


@contextlib.contextmanager
def _attributes_restored(module: torch.nn.Module) -> Iterator[None]:
    """Tracing leaves nothing behind in the user's module: no tensor without values, and no hook."""
    before = [(path, part, dict(vars(part))) for path, part in module.named_modules()]
    values = (value for *_, attributes in before for value in attributes.values())
    containers = [(x, copy.copy(x)) for x in values if type(x) in (list, dict, OrderedDict)]
    try:
        yield
    finally:
        for container, contents in containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        for path, part, attributes in before:
            for name, value in vars(part).items():
                if isinstance(value, torch.Tensor) and value is not attributes.get(name):
                    warn(f"runs will not set the attribute {path}.{name}; make it a buffer")
            vars(part).clear()
            vars(part).update(attributes)


def of_module(module: torch.nn.Module) -> _Subject:
    def run(state: State, args: Any, kwargs: Any) -> Any:
        with _attributes_restored(module):
            return torch.func.functional_call(module, state, args, kwargs)

    parameters = inspect.signature(module.forward).parameters.values()
    return _Subject(
        type(module).__name__,
        lambda: dict(module.named_parameters()) | dict(module.named_buffers()),
        run,
        [given.name for given in parameters if given.kind <= given.POSITIONAL_OR_KEYWORD],
        {id(part): path for path, part in module.named_modules()},
    )


def _of_exported(exported: Any) -> _Subject:
    signature, call_spec = exported.graph_signature, exported.call_spec
    keywords = call_spec.in_spec.unflatten(range(call_spec.in_spec.num_leaves))[1]

    def state() -> State:
        stored = exported.state_dict | exported.constants
        return {spec.target: stored[spec.target] for spec in signature.input_specs if spec.target}

    def run(state: State, args: Any, kwargs: Any) -> Any:
        leaves = iter(pytree.tree_leaves((args, {name: kwargs[name] for name in keywords})))
        specs = signature.input_specs  # which name a tied weight once for each use
        inputs = [state[spec.target] if spec.target else next(leaves) for spec in specs]
        named = {spec.target or spec.arg.name: x for spec, x in zip(specs, inputs, strict=True)}
        outputs, results = TRACER.get().call(exported.graph_module, *inputs), []
        for spec, output in zip(signature.output_specs, outputs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                results.append(output)
            else:
                named[spec.target].copy_(output)
        return call_spec.out_spec.unflatten(results)

    return _Subject("ExportedProgram", state, run)


def _example_of(exported: Any) -> Call:
    specs = zip(
        exported.graph_signature.input_specs,
        exported.graph.find_nodes(op="placeholder"),
        strict=True,
    )
    leaves = [node.meta.get("val") for spec, node in specs if spec.kind == InputKind.USER_INPUT]
    sizes = [size for leaf in leaves for size in getattr(leaf, "shape", [leaf])]
    if any(isinstance(size, torch.SymInt) for size in sizes):
        message = "shapes must be static; give example arguments, or export without dynamic_shapes"
        raise refusal(DYNAMIC_SHAPE, message)
    return Call(*exported.call_spec.in_spec.unflatten(leaves))


def load(model: Any, example: Call) -> Model:
    is_module = isinstance(model, torch.nn.Module)
    subject = of_module(model) if is_module else _of_exported(model)
    example = example if is_module or example.args or example.kwargs else _example_of(model)
    traced, signature = trace(subject, example)
    ranks = traced.tracer.ranks
    return Model(source(subject.name, [traced], ranks), signature if ranks == 1 else _OneRank())
