"""Finds the user's line and module behind an op."""

import dataclasses
import os
import re
import sys
import traceback
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch

from .text import Origin

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_LAYERS = os.path.join(_TORCH, "nn", "modules", "")


def _is_users(file: str) -> bool:
    return not file.startswith((_TORCH, _PACKAGE, "<frozen")) and "contextlib" not in file


def of_running_code(modules: Mapping[int, str], outermost: FrameType) -> Origin:
    """The innermost line of the model's own code; in a model made of PyTorch's layers, of those."""
    frame: FrameType | None = sys._getframe(1)
    own = layer = module = None
    while frame and frame is not outermost and not (own and module is not None):
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "_call_impl":
            module = modules.get(id(frame.f_locals["self"])) if module is None else module
        elif not own and _is_users(file):
            own = file, frame.f_lineno
        elif not layer and file.startswith(_LAYERS):
            layer = file, frame.f_lineno
        frame = frame.f_back
    return Origin(*(own or layer or (Origin.file, Origin.line)), module or "")


class Gradients:
    """An op of a backward pass belongs to the line of the op that it differentiates."""

    def __init__(self) -> None:
        self._forward: dict[int, Origin] = {}  # by the sequence number of autograd's node

    def adjust(self, found: Origin) -> Origin:
        node: Any = torch._C._current_autograd_node()
        if torch.is_grad_enabled():  # which within a backward pass means recomputing
            self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, found)
        elif node is not None:
            found = self._forward.get(node._sequence_nr(), found)
        return found if node is None else dataclasses.replace(found, is_backward=True)


def of_node(node: Any) -> Origin:
    frames = re.findall(r'File "([^"]+)", line (\d+)', node.meta.get("stack_trace") or "")
    file, line = ([frame for frame in frames if _is_users(frame[0])] or frames or [("<graph>", 1)])[
        -1
    ]
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = [path for path, _ in stack.values()][-1] if stack else ""
    # Dynamo spells layers.0 as L['self']._modules['layers']._modules['0'].
    path = re.sub(r"\._modules\['([^']*)'\]", r".\1", path)
    is_backward = node.meta.get("partitioner_tag") == "is_backward"
    return Origin(file, int(line), re.sub(r"^[LG]\['\w+'\]\.?", "", path), is_backward)


def of_traceback(error: BaseException) -> Origin:
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    file, line = ([frame for frame in frames if _is_users(frame[0])] or frames)[-1]
    return Origin(file, line or 1)
