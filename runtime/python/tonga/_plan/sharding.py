"""One device's part of a model, by the tensor-parallel plan that transformers gives it."""

import fnmatch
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
        self.axis, self.looks_whole = _LINEAR_STYLES.get(style or "", (None, False))
        self.in_features, self.out_features = whole.in_features, whole.out_features
        rows = parts(whole.in_features, group.size if self.axis == "rows" else 1)
        columns = parts(whole.out_features, group.size if self.axis == "columns" else 1)
        super().__init__([rows, columns], name, whole.weight.dtype)
        self.bias = None if whole.bias is None else meta([columns], whole.bias.dtype)
        self.group = group

    def forward(self, x: Tensor) -> Tensor:
        if self.axis == "columns":
            x = self.group.shared(x)
        elif self.axis == "rows" and self.looks_whole:
            x = self.group.own_part(torch.nn.functional.pad(x, (0, -x.shape[-1] % self.group.size)))
        y = self.unscaled(x, torch.matmul)
        y = y if self.scales is None else y * self.scales
        y = self.group.total(y) if self.axis == "rows" else y
        y = y if self.bias is None else y + self.bias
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
        self.up = Matrix([self.count, hidden, wide], layout.dtype, dtype)
        self.down = Matrix([self.count, inner, hidden], layout.dtype, dtype)
        self.up_bias = meta([self.count, wide], dtype) if whole.has_bias else None
        self.down_bias = meta([self.count, hidden], dtype) if whole.has_bias else None
        self.activate = whole._apply_gate if whole.has_gate else whole.act_fn
        self.group, self.ways = group, layout.ep

    def forward(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Any:
        x, weights, picks = self.group.shared(x), self.group.shared(weights), chosen.shape[-1]
        rows = parts(chosen.numel(), self.ways)
        experts, order = chosen.flatten().int().sort()
        own = experts[:rows].clamp(max=self.count - 1)
        ids = torch.arange(self.count, dtype=own.dtype, device=own.device)
        ends = (experts[:rows] <= ids[:, None]).sum(1, dtype=torch.int32)

        def project(x: Tensor, matrix: Matrix, bias: Tensor | None) -> Tensor:
            y = matrix.unscaled(x, lambda x, weight: torch._grouped_mm(x, weight, ends))
            y = y if matrix.scales is None else y * matrix.scales[own]
            return y if bias is None else y + bias[own]

        y = self.activate(project(x[order[:rows].int() // picks], self.up, self.up_bias))
        y = project(y, self.down, self.down_bias)
        places = order.int().argsort().int().view_as(chosen)
        shares = (weights * (chosen < self.count)).to(y.dtype)
        return self.group.total((y[places.clamp(max=rows - 1)] * shares.unsqueeze(-1)).sum(1))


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
