"""Golden tests, for pytest or unittest."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ._arrays import as_array
from ._errors import MISMATCH, Error
from ._library import c, check, describe
from ._options import tolerances
from ._report import Result

__all__ = ["assert_matches"]


def _children(tree: Any) -> dict[str, Any] | None:
    """A container's items, by the text that selects each; None for a leaf."""
    if isinstance(tree, Mapping):
        return {f"[{key!r}]": tree[key] for key in tree}
    if isinstance(tree, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(tree)}
    if tree is None:
        return {}
    if hasattr(tree, "shape") or isinstance(tree, int | float | complex):
        return None
    if jax := sys.modules.get("jax"):
        leaves = jax.tree.leaves_with_path(tree)
        return {jax.tree_util.keystr(path): leaf for path, leaf in leaves if path} or None
    return None


def _differences(got: Any, expected: Any, name: str, rtol: float, atol: float) -> Iterator[str]:
    ours, theirs = _children(got), _children(expected)
    if ours is None and expected is not None and not isinstance(expected, Mapping):
        arrays = as_array(got), as_array(expected)
        try:
            check(c.tonga_compare(describe(arrays[0], name), describe(arrays[1]), rtol, atol))
        except Error as error:
            if error.code != MISMATCH:
                raise
            yield error.message
    elif ours is None or theirs is None or ours.keys() != theirs.keys():
        kinds = [
            "an array" if keys is None else " ".join(keys) or "nothing" for keys in (ours, theirs)
        ]
        yield f"{name} holds {kinds[0]}, but should hold {kinds[1]}"
    else:
        for key in ours:
            yield from _differences(ours[key], theirs[key], name + key, rtol, atol)


def assert_matches(
    got: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Compares arrays, or trees of them, by the rules and default tolerances of --expect.

    `got` may be the Result of a run. The AssertionError describes each array that differs.
    """
    __tracebackhide__ = True
    outputs = got.outputs if isinstance(got, Result) else got
    if isinstance(outputs, list) and len(outputs) == 1 and _children(expected) is None:
        outputs = outputs[0]
    if differences := list(_differences(outputs, expected, "output", *tolerances(rtol, atol))):
        raise AssertionError("\n".join(differences))
