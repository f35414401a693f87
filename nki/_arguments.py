"""Matches tensors and other values to a kernel's parameters.

Each argument travels under a name. The items of `*rest` are rest_0, rest_1 and so on.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from ._trace import BAD_CALL, refuse

CO_VARARGS, CO_VARKEYWORDS = 4, 8  # as in `inspect`, which is slow to import


def unwrapped(function: Any) -> Any:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


class Parameters:
    def __init__(self, kernel: Any) -> None:
        kernel = unwrapped(kernel)
        code = kernel.__code__
        self.named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.positional = self.named[: code.co_argcount]
        self.positional_only = self.named[: code.co_posonlyargcount]
        self.rest = code.co_varnames[len(self.named)] if code.co_flags & CO_VARARGS else None
        self.takes_any_name = bool(code.co_flags & CO_VARKEYWORDS)
        defaults = zip(self.positional[::-1], (kernel.__defaults__ or ())[::-1], strict=False)
        self.defaults = dict(defaults) | (kernel.__kwdefaults__ or {})
        self.described = f"{kernel.__name__}({', '.join(self.named)})"

    def rest_names(self, most: int) -> tuple[str, ...]:
        return tuple(f"{self.rest}_{index}" for index in range(most)) if self.rest else ()

    def name_call(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """A Python call's arguments."""
        names = self.positional + self.rest_names(len(args))
        if len(args) > len(names):
            refuse(f"{self.described} has no room for {len(args)} arguments", BAD_CALL)
        given = dict(zip(names, args, strict=False))
        for name in given.keys() & keywords:
            refuse(f"{self.described} is given {name} twice", BAD_CALL)
        given |= keywords
        if keywords.keys() - self.named:  # no parameter may stay free to take such a tensor
            given |= {name: value for name, value in self.defaults.items() if name not in given}
        return given

    def place_tensors(self, tensors: Sequence[Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """Shapes and types. Each goes to the parameter of its name, or else the first free one."""
        rest = self.rest_names(len(tensors) + len(values))
        known = self.positional + rest + self.named[len(self.positional) :]
        for name in () if self.takes_any_name else values.keys() - known:
            refuse(f"{self.described} has no parameter {name}", BAD_CALL)
        types = {name: described for name, *described in tensors if name in known}
        free = [name for name in self.named if name not in values and name not in types]
        spare = [name for name in rest if name not in values and name not in types]
        for name, *described in (tensor for tensor in tensors if tensor[0] not in known):
            places = free or ([name] if name and self.takes_any_name else spare)
            if not places:
                refuse(f"{self.described} has no room for {len(tensors)} tensors", BAD_CALL)
            types[places.pop(0)] = described
        return {name: types[name] for name in known if name in types} | types

    def call_of(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """What to call the kernel with."""
        whole = self.defaults | dict(arguments)
        if missing := [name for name in self.named if name not in whole]:
            refuse(
                f"{self.described} lacks {', '.join(missing)}; give tensors with --inputs or "
                "--shapes, and other values with --arg name=value",
                BAD_CALL,
            )
        rest = tuple(takewhile(whole.__contains__, self.rest_names(len(whole))))
        in_order = self.positional + rest if rest else self.positional_only
        keywords = {name: value for name, value in arguments.items() if name not in in_order}
        return [whole[name] for name in in_order], keywords
