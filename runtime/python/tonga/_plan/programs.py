"""A step of serving or training, on some of a model's layers, as StableHLO."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._export.utils import _compiling_state_context
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from .._model import Source
from .._torch.function import Output, Traced, changed_inputs, source
from .._torch.tracer import Tracer
from . import attention
from .architecture import Replica
from .groups import opaque, parts
from .steps import Step

Tensors = dict[str, Tensor]
_STEP_INPUTS = ("tokens", "position")


@dataclass(frozen=True)
class _Tracing:
    tracer: Tracer
    replica: Replica
    step: Step

    def input(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self.tracer.input(name, torch.empty(shape, dtype=dtype, device="meta"))

    def layer(self, index: int) -> tuple[str, torch.nn.Module]:
        return f"{self.replica.layers_path}.{index}.", self.replica.layers[index]

    def call(self, weights: Tensors, **arguments: Any) -> Any:
        model, step = self.replica.model, self.step
        tokens = self.input("tokens", [step.batch, step.tokens], torch.int32)
        labels = {"labels": tokens.long()} if step.phase == "train" else {}
        return functional_call(model, weights, (), {"input_ids": tokens, **labels, **arguments})


def _serve(tracing: _Tracing, indices: Sequence[int]) -> Tensor:
    step, model = tracing.step, tracing.replica.model

    def inputs(prefix: str, module: torch.nn.Module) -> Tensors:
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        return {name: tracing.input(prefix + name, x.shape, x.dtype) for name, x in tensors.items()}

    def run(index: int, *args: Any, **kwargs: Any) -> Any:
        prefix, layer = tracing.layer(index)
        return functional_call(layer, inputs(prefix, layer), args, kwargs)

    tracing.replica.install({index: functools.partial(run, index) for index in indices})
    position = tracing.input("position", [], torch.int32) if step.phase == "decode" else None
    positions = torch.arange(step.tokens, dtype=torch.int32, device="meta")[None]
    cache = attention.cache(model.config, step.context, step.layout.cache_dtype, position)
    cache_name = (
        "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    )
    result = tracing.call(
        inputs("", model),
        position_ids=positions if position is None else positions + position,
        use_cache=True,
        logits_to_keep=1,
        decoded_position=position,
        **{cache_name: cache},
    )
    return result.logits[:, -1].argmax(-1).int()


class _Shards:
    """FSDP: a device keeps its part of each weight in float32, and gathers the rest to use it."""

    def __init__(self, tracing: _Tracing) -> None:
        self._tracing, self._group = tracing, tracing.replica.data_group
        self.masters: Tensors = {}

    def gather(self, prefix: str, module: torch.nn.Module, is_repeated: bool = False) -> Tensors:
        weights = {}
        for name, whole in module.named_parameters():
            if (key := prefix + name) not in self.masters:
                shape = [parts(whole.numel(), self._group.size)]
                self.masters[key] = self._tracing.input(key, shape, torch.float32).requires_grad_()
            own = self.masters[key].to(whole.dtype)
            flat = self._group.unsharded(opaque(own) if is_repeated else own)
            weights[name] = flat[: whole.numel()].view(whole.shape)
        return weights

    @torch.no_grad()
    def update(self, gradients: Sequence[Tensor | None]) -> None:
        """AdamW, whose constants do not change the time."""
        for (name, weight), gradient in zip(self.masters.items(), gradients, strict=True):
            if gradient is None:
                continue
            mean, square = (
                self._tracing.input(f"{name}.{moment}", weight.shape, weight.dtype)
                for moment in ("mean", "square")
            )
            mean.copy_(0.9 * mean + 0.1 * gradient)
            square.copy_(0.95 * square + 0.05 * gradient * gradient)
            weight.copy_(0.9999 * weight - 1e-4 * mean * (square + 1e-16).rsqrt())


def _train(tracing: _Tracing, indices: Sequence[int]) -> Tensor:
    shards, remat = _Shards(tracing), tracing.step.layout.remat

    def run(index: int, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        prefix, layer = tracing.layer(index)
        weights = shards.gather(prefix, layer, remat)
        return functional_call(layer, weights, (opaque(hidden) if remat else hidden, *args), kwargs)

    again = functools.partial(checkpoint, run, use_reentrant=False, preserve_rng_state=False)
    tracing.replica.install({i: functools.partial(again if remat else run, i) for i in indices})
    loss = tracing.call(shards.gather("", tracing.replica.model), use_cache=False).loss
    shards.update(torch.autograd.grad(loss, list(shards.masters.values()), allow_unused=True))
    return loss.detach()


def trace(replica: Replica, step: Step, indices: Sequence[int]) -> tuple[Source, dict[str, float]]:
    """The program, and the bytes of weights and of cache that it takes."""
    tracer, is_training = Tracer(), step.phase == "train"
    tracer.modules = {id(part): path for path, part in replica.model.named_modules()}
    for index in indices:
        inside = replica.layers[index].named_modules(prefix=f"{replica.layers_path}.{index}")
        tracer.modules |= {id(part): path for path, part in inside}
    run: Callable[[_Tracing, Sequence[int]], Tensor] = _train if is_training else _serve
    with _compiling_state_context(), torch.set_grad_enabled(is_training), tracer.tracing():
        result = run(_Tracing(tracer, replica, step), indices)
        outputs = [Output(tracer.read(result)), *changed_inputs(tracer)]
    sizes = {"weights": 0.0, "cache": 0.0}
    for given in tracer.inputs:
        if given.name not in _STEP_INPUTS:
            role = "cache" if given.name.startswith(attention.CACHE_PREFIX) else "weights"
            sizes[role] += math.prod(given.value.shape) * given.value.dtype.itemsize
    layout, count = step.layout, f"{len(indices)} of {len(replica.layers)} layers"
    name = f"{step.phase}, tp {layout.tp}, batch {step.batch}, {count}"
    program = source(name, [Traced(tracer, outputs, [])], layout.tp * layout.dp)
    return replace(program, path=f"<{name}>"), sizes
