"""The base of everything that C reads: an object whose attributes are its keywords."""

from __future__ import annotations

import sys

from . import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The same codes as in penguin/errors.h.
BAD_KEYWORD = "NCC_EPYT003"
BAD_OPERANDS = "NCC_EPYT004"
BAD_GRAPH = "NCC_EPYT005"
NEWER_FORMAT = "NCC_EPYT006"
UNSUPPORTED = "NCC_EUOC002"


class RefusalError(Exception):
    def __init__(self, code: str, message: str, position: tuple[str, int] | None = None) -> None:
        super().__init__(message)
        self.tonga_code = code
        self.position = position  # if not the line that is running


# By the id of a code object, which is kept alive here: the line of each of its instructions.
line_tables: dict[int, tuple[Any, list[int]]] = {}
SHORT_CODE_BYTES = 4096


def line_of(frame: Any) -> int:
    """f_lineno searches from the start of the code, which is slow far into a long function."""
    code = frame.f_code
    if frame.f_lasti < SHORT_CODE_BYTES:
        return frame.f_lineno
    if id(code) not in line_tables:
        lines = [line for start, end, line in code.co_lines() for _ in range(start, end, 2)]
        line_tables[id(code)] = code, lines
    return line_tables[id(code)][1][frame.f_lasti // 2]


def user_position() -> tuple[str, int] | None:
    """The innermost line of the user's own that is running."""
    frame: Any = None if host.is_generated else sys._getframe(1)
    while frame and not host.is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and (frame.f_code.co_filename, line_of(frame))


def error_position(error: BaseException) -> tuple[str, int] | None:
    """The line that the error names, or else the innermost of the user's own that it left."""
    position, trace = None, error.__traceback__
    while trace:
        if host.is_user_file(trace.tb_frame.f_code.co_filename):
            position = trace.tb_frame.f_code.co_filename, trace.tb_lineno
        trace = trace.tb_next
    return getattr(error, "position", None) or position


def user_calls(stack: Any) -> tuple[tuple[str, str, int], ...]:
    """The function, file and line of the user's own among pairs of code and line."""
    is_users = host.is_user_file
    return tuple((c.co_name, c.co_filename, line) for c, line in stack if is_users(c.co_filename))


def describe_calls(calls: Any) -> list[str]:
    """Both lists start with the innermost."""
    return [f"{calls[at][0]}, called at {c[1]}:{c[2]}" for at, c in enumerate(calls[1:])]


def error_calls(error: BaseException) -> list[str]:
    stack, trace = [], error.__traceback__
    while trace:
        stack.append((trace.tb_frame.f_code, trace.tb_lineno))
        trace = trace.tb_next
    return getattr(error, "tonga_calls", None) or describe_calls(user_calls(reversed(stack)))


class Node:
    """C knows a node by its class's name. Attributes that start with _ are not keywords."""

    def __init__(self, **keywords: Any) -> None:
        self.__dict__ = keywords

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...


# Every loop axis of the run; expressions hold indices into it.
axes: list[Node] = []
