"""One device's part of a model, by the tensor-parallel plan that transformers gives it."""

import fnmatch
import functools
from typing import Any

import torch
from torch import Tensor

from .._errors import UNSUPPORTED_OP, refusal
from .groups import Group, parts
from .steps import Layout
from .storage import Matrix, meta

# The styles of a linear layer: the axis that is split, and whether the other side sees all of it.
_LINEAR_STYLES = {
    "colwise": ("columns", False),
    "unit_colwise": ("columns", False),
    "packed_colwise": ("columns", False),
    "colwise_gather_output": ("columns", True),
    "colwise_rep": ("columns", True),
    "rowwise": ("rows", False),
    "unit_rowwise": ("rows", False),
    "packed_rowwise": ("rows", False),
    "rowwise_split_input": ("rows", True),
    "rowwise_rep": ("rows", True),
}
# These differ from no style only in a sum of some small gradients, which is left out.
_WHOLE_STYLES = (None, "replicate", "replicated_with_grad_allreduce", "mla_kv_a_proj")


class Linear(Matrix):
    def __init__(self, whole: Any, style: str | None, group: Group, name: str) -> None:
        axis, looks_whole = _LINEAR_STYLES.get(style or "", ("", False))
        rows = parts(whole.in_features, group.size if axis == "rows" else 1)
        columns = parts(whole.out_features, group.size if axis == "columns" else 1)
        super().__init__([rows, columns], name, whole.weight.dtype, whole.bias is not None)
        self.in_features, self.out_features = whole.in_features, whole.out_features
        self.axis, self.looks_whole, self.group = axis, looks_whole, group

    def forward(self, x: Tensor) -> Tensor:
        if self.axis == "columns":
            x = self.group.shared(x)
        elif self.axis == "rows" and self.looks_whole:
            x = self.group.own_part(torch.nn.functional.pad(x, (0, -x.shape[-1] % self.group.size)))
        y = self.multiply(x)
        y = self.add_bias(self.group.total(y) if self.axis == "rows" else y)
        is_joined = self.axis == "columns" and self.looks_whole
        return self.group.joined(y)[..., : self.out_features] if is_joined else y


class TiedHead(torch.nn.Module):
    """Multiplies by the embedding's own rows."""

    def __init__(self, embedding: torch.nn.Embedding, words: int, group: Group) -> None:
        super().__init__()
        self.weight, self.words, self.group = embedding.weight, words, group

    def forward(self, x: Tensor) -> Any:
        logits = torch.nn.functional.linear(self.group.shared(x), self.weight)
        return self.group.joined(logits)[..., : self.words]


def _split_vocabulary(embedding: torch.nn.Embedding, group: Group) -> None:
    """As servers do, whatever the plan says. Each device looks up the words that it holds."""
    words = parts(embedding.num_embeddings, group.size)
    embedding.weight = meta([words, embedding.embedding_dim], embedding.weight.dtype)
    embedding.padding_idx, look_up = None, embedding.forward

    def forward(tokens: Tensor) -> Any:
        return group.total(look_up(tokens.clamp(max=words - 1)) * (tokens < words).unsqueeze(-1))

    if group.size > 1:
        embedding.forward = forward  # type: ignore[method-assign, assignment]


def is_experts(module: torch.nn.Module) -> bool:
    return hasattr(module, "has_gate") and hasattr(module, "down_proj")


class Experts(torch.nn.Module):
    """A device has 1/ep of the experts, and of each the part that leaves it 1/tp of the weights.
    All of a replica's devices see every token, and routing is taken to be even."""

    def __init__(self, whole: Any, group: Group, layout: Layout) -> None:
        super().__init__()
        if getattr(whole, "has_post_expert_norm", False):
            raise refusal(UNSUPPORTED_OP, "plan cannot split experts that have a norm of their own")
        count, *sizes = whole.down_proj.shape
        inner, hidden = sizes if whole.is_transposed else sizes[::-1]
        self.count, inner = count // layout.ep, parts(inner, layout.tp // layout.ep)
        wide, dtype = inner * (2 if whole.has_gate else 1), whole.down_proj.dtype
        self.up = Matrix([self.count, hidden, wide], layout.dtype, dtype, whole.has_bias)
        self.down = Matrix([self.count, inner, hidden], layout.dtype, dtype, whole.has_bias)
        self.activate = whole._apply_gate if whole.has_gate else whole.act_fn
        self.group, self.ways = group, layout.ep

    def forward(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Any:
        """Each choice of an expert takes a slot. Every expert has as many, unless there are fewer
        choices than experts: then each slot has the expert that it needs."""
        x, weights = self.group.shared(x), self.group.shared(weights)
        experts, choices = chosen.flatten().int(), parts(chosen.numel(), self.ways)
        numbers = torch.arange(len(experts), dtype=torch.int32, device=x.device)
        is_sparse = choices < self.count and not torch.is_grad_enabled()
        stack, depth = (choices, 1) if is_sparse else (self.count, parts(choices, self.count))
        slots = self._sparse_slots(experts) if is_sparse else self._dense_slots(experts, depth)
        has_slot = (experts < self.count) & (slots < stack * depth)
        slots = torch.where(has_slot, slots, stack * depth)

        def by_slot(values: Tensor) -> Tensor:
            return values.new_zeros(stack * depth + 1).index_put([slots], values)[:-1]

        picks = by_slot(experts) if is_sparse else None
        y = x[by_slot(numbers // chosen.shape[-1])].view(stack, depth, -1)
        y = self.activate(self.up.add_bias(self.up.multiply(y, picks), picks))
        y = self.down.add_bias(self.down.multiply(y, picks), picks).flatten(0, 1)
        shares = (weights * has_slot.view_as(chosen)).to(y.dtype).T.unsqueeze(-1)
        places = slots.clamp(max=len(y) - 1).view_as(chosen).T
        terms = (y[place] * share for place, share in zip(places, shares, strict=True))
        return self.group.total(functools.reduce(torch.add, terms))

    def _sparse_slots(self, experts: Tensor) -> Tensor:
        return (experts < self.count).float().cumsum(0).int() - 1

    def _dense_slots(self, experts: Tensor, depth: int) -> Tensor:
        own = torch.arange(self.count, dtype=torch.int32, device=experts.device)
        is_chosen = (experts == own[:, None]).float()
        return experts * depth + (is_chosen.cumsum(1) * is_chosen).sum(0).int() - 1


def _style_of(plan: dict[str, str], path: str) -> str | None:
    return next((style for key, style in plan.items() if fnmatch.fnmatchcase(path, key)), None)


def shard(model: Any, plan: dict[str, str], group: Group, layout: Layout, spared: set[str]) -> None:
    """Leaves alone the modules at the `spared` paths, which will not run."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_tied = head is not None and head.weight is embedding.weight
    words = embedding.num_embeddings
    _split_vocabulary(embedding, group)
    seen = {model.get_submodule(path) for path in spared}
    for path, module in list(model.named_modules(seen)):
        style = _style_of(plan, path) if group.size > 1 else None
        if module is head and is_tied:
            model.set_submodule(path, TiedHead(embedding, words, group))
        elif is_experts(module):
            model.set_submodule(path, Experts(module, group, layout))
        elif type(module) is torch.nn.Linear and style in (*_LINEAR_STYLES, *_WHOLE_STYLES):
            model.set_submodule(path, Linear(module, style, group, layout.dtype))
        elif style not in _WHOLE_STYLES and module is not embedding:
            raise refusal(UNSUPPORTED_OP, f"plan cannot split {path} in the style '{style}'")
