"""Chooses attention's fused op before AOTAutograd splits a graph.

Left to itself, PyTorch turns a mask of truths into a sum, which hides its edges. On the meta device
it also spells attention out in float32, and saves the scores for the gradient.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def _can_fuse(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_grouped: bool) -> bool:
    return (
        all(x.dim() == 4 and x.numel() and x.stride(-1) == 1 for x in (q, k, v))
        and q.dtype == k.dtype == v.dtype
        and k.shape == v.shape
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and (q.shape[1] % k.shape[1] == 0 if is_grouped else q.shape[1] == k.shape[1])
        and (mask is None or (mask.dim() in (2, 4) and not mask.requires_grad))
    )


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = query, key, value
    is_plain = not dropout_p and not torch.is_autocast_enabled("cpu")
    if not is_plain or not _can_fuse(*tensors, attn_mask, enable_gqa):
        return scaled_dot_product_attention(
            *tensors, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return fused(*tensors, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]


def keep_attention_whole(graph: Any) -> None:
    for module in graph.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.find_nodes(
                op="call_function", target=scaled_dot_product_attention
            ):
                node.target = _attention
            module.recompile()
