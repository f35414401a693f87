"""A model from its config alone, and short stacks of its layers that stand for all of them."""

import collections
import functools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from .._errors import CANNOT_READ, UNSUPPORTED_OP, USAGE, Error, refusal
from . import attention, sharding
from .groups import Group, mesh, parts
from .steps import FLOATS, Layout

MOST_LAYERS = 1024  # all are built, if only on the meta device


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _check_layers(count: object) -> None:
    if isinstance(count, int) and not 1 <= count <= MOST_LAYERS:
        raise refusal(UNSUPPORTED_OP, f"plan takes 1 to {MOST_LAYERS} layers, not {count}")


def read_config(model: Any) -> Any:
    """Of a name on the hub, a folder, a config.json, or a config. None of its own code runs."""
    if isinstance(model, transformers.PreTrainedConfig):
        return model.get_text_config(decoder=True)
    path = os.fspath(model)
    is_local = os.path.exists(path)
    if not is_local and path.endswith(".json"):
        raise refusal(CANNOT_READ, f"there is no file {path}")
    try:
        fields, _ = transformers.PreTrainedConfig.get_config_dict(path, local_files_only=is_local)
        # Some classes of config list their layers as they are made.
        _check_layers((fields.get("text_config") or fields).get("num_hidden_layers"))
        config = transformers.AutoConfig.from_pretrained(
            path, trust_remote_code=False, local_files_only=is_local
        )
    except Error:
        raise
    except Exception as error:  # transformers raises every kind
        message = f"cannot read a model's config from '{path}': {one_line(error)}"
        raise refusal(CANNOT_READ, message) from error
    return config.get_text_config(decoder=True)


def float_name(config: Any) -> str:
    """The type that the model computes in."""
    own = str(config.dtype).removeprefix("torch.")
    return next((name for name, spelling in FLOATS.items() if spelling == own), "bf16")


def _instantiate(config: Any, dtype: str) -> Any:
    _check_layers(getattr(config, "num_hidden_layers", None))
    try:
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(
                config, dtype=getattr(torch, FLOATS[dtype]), trust_remote_code=False
            )
    except Exception as error:
        message = f"transformers builds no causal language model from it: {one_line(error)}"
        raise refusal(UNSUPPORTED_OP, f"plan cannot use this config; {message}") from error
    if not model._supports_attention_backend:
        message = "does not use transformers' attention interface, which plan needs"
        raise refusal(UNSUPPORTED_OP, f"{type(model).__name__} {message}")
    model.config._attn_implementation = attention.IMPLEMENTATION
    return model.eval()


def _config_of(text: str) -> Any:
    try:
        return transformers.AutoConfig.for_model(**json.loads(text))
    except Exception as error:
        raise refusal(CANNOT_READ, f"the model's config is invalid: {one_line(error)}") from error


@dataclass(frozen=True)
class Outline:
    tp_plan: dict[str, str]
    experts: int  # 0 in a dense model
    parameters: int
    head_sizes: frozenset[int]


def _head_sizes(model: Any) -> frozenset[int]:
    return frozenset(part.head_dim for part in model.modules() if hasattr(part, "head_dim"))


@functools.lru_cache(maxsize=4)
def outline(config: str) -> Outline:
    model = _instantiate(_config_of(config), "bf16")
    experts = (len(part.down_proj) for part in model.modules() if sharding.is_experts(part))
    plan = dict(model.tp_plan) if model.config.base_model_tp_plan else {}
    return Outline(plan, next(experts, 0), model.num_parameters(), _head_sizes(model))


def _pad_heads(config: Any, whole: Outline, tp: int) -> None:
    """Each device gets whole heads. Those of keys and values are repeated if there are too few."""
    splits_heads = any(
        path.endswith(("q_proj", "q_b_proj")) and style.endswith("colwise")
        for path, style in whole.tp_plan.items()
    )
    heads = config.num_attention_heads
    shared = getattr(config, "num_key_value_heads", None) or heads
    if not splits_heads or not (heads % tp or shared % tp):
        return
    if not getattr(config, "head_dim", None):
        config.head_dim = config.hidden_size // heads
    own_shared = parts(shared, tp)
    config.num_key_value_heads = own_shared * tp
    config.num_attention_heads = parts(parts(heads, tp), own_shared) * own_shared * tp


class _StandIn(torch.nn.Module):
    """Takes a layer's place, and answers for its attributes."""

    def __init__(self, layer: torch.nn.Module, run: Callable[..., Any]) -> None:
        super().__init__()
        vars(self).update(layer=layer, forward=run)  # not as a submodule

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)


def _least_of_each(kinds: Sequence[Sequence[int]]) -> int:
    """A layer that is alone is scheduled unlike one with neighbours."""
    return 2 if len(kinds) == 1 else 1


@dataclass(frozen=True)
class Replica:
    """One device's part of a model."""

    model: Any
    layers_path: str
    layers: Sequence[torch.nn.Module]
    kinds: Sequence[Sequence[int]]  # the indices of layers that are alike
    data_group: Group

    def stacks(self) -> list[tuple[list[int], int]]:
        """Sets of layers, each with a factor, so that their figures add up to the whole model's:
        a few of each kind, and those with one more of a kind."""
        least = _least_of_each(self.kinds)
        base = [index for kind in self.kinds for index in kind[:least]]
        longer = [([*base, kind[least]], len(kind) - least) for kind in self.kinds if kind[least:]]
        return [(base, 1 - sum(factor for _, factor in longer)), *longer]

    def install(self, runs: dict[int, Callable[..., Any]]) -> None:
        """Only these layers run, each by its function. The rest pass their input on."""
        extras: list[tuple[Any, ...] | None] = [None]  # what a layer returns beside its result

        def stand_in(index: int) -> _StandIn:
            def run(hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                if index not in runs:
                    return hidden_states if extras[0] is None else (hidden_states, *extras[0])
                result = runs[index](hidden_states, *args, **kwargs)
                extras[0] = result[1:] if isinstance(result, tuple) else None
                return result

            return _StandIn(self.layers[index], run)

        stand_ins = torch.nn.ModuleList(map(stand_in, range(len(self.layers))))
        self.model.set_submodule(self.layers_path, stand_ins)


def _find_layers(model: Any) -> tuple[str, list[torch.nn.Module]]:
    for path, part in model.named_modules():
        if isinstance(part, torch.nn.ModuleList) and len(part) == model.config.num_hidden_layers:
            return path, list(part)
    raise refusal(UNSUPPORTED_OP, f"plan finds no list of layers in {type(model).__name__}")


def _kinds(config: Any, layers: Sequence[torch.nn.Module]) -> list[list[int]]:
    types = getattr(config, "layer_types", None) or [None] * len(layers)
    kinds = collections.defaultdict(list)
    for index, layer in enumerate(layers):
        shapes = tuple((name, weight.shape) for name, weight in layer.named_parameters())
        kinds[types[index], type(layer), shapes].append(index)
    return list(kinds.values())


@functools.lru_cache(maxsize=16)
def replica(config_text: str, layout: Layout) -> Replica:
    config, whole = _config_of(config_text), outline(config_text)
    _pad_heads(config, whole, layout.tp)
    model = _instantiate(config, layout.dtype if layout.dtype in FLOATS else float_name(config))
    if _head_sizes(model) != whole.head_sizes:
        raise refusal(USAGE, f"the model's heads cannot be split among {layout.tp} devices")
    path, layers = _find_layers(model)
    kinds = _kinds(config, layers)
    simulated = [index for kind in kinds for index in kind[: _least_of_each(kinds) + 1]]
    others = {f"{path}.{index}" for index in range(len(layers)) if index not in simulated}
    tensor_group, data_group = mesh(layout.tp, layout.dp)
    sharding.shard(model, whole.tp_plan, tensor_group, layout, others)
    return Replica(model, path, layers, kinds, data_group)
