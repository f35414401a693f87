"""The table of what Tonga does with each of PyTorch's ops, by name.

An op that is not here follows PyTorch's own decomposition. Views, in-place and `out=` forms need
no entry.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

# These take the op's results, as tensors without values, and then its arguments, with a `Value`
# for each tensor. What they return is converted and reshaped, or broadcast, to those results.
LOWERINGS: dict[str, Callable[..., Any]] = {}
# These take and return tensors, and are written in other ops of PyTorch. One may return
# NotImplemented, which leaves the call to the lowering or PyTorch's decomposition.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
# Likewise, for ops whose results PyTorch cannot describe without values, or describes wrongly.
REPLACEMENTS: dict[str, Callable[..., Any]] = {}


def _registering(table: dict[str, Callable[..., Any]], names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        table.update({name if "::" in name else f"aten::{name}": rule for name in names.split()})
        return rule

    return register


def lowers(names: str) -> Callable[[Rule], Rule]:
    return _registering(LOWERINGS, names)


def decomposes(names: str) -> Callable[[Rule], Rule]:
    return _registering(DECOMPOSITIONS, names)


def replaces(names: str) -> Callable[[Rule], Rule]:
    return _registering(REPLACEMENTS, names)
