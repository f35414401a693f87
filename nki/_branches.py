"""`if register:`, whose two sides both become part of the kernel.

Python runs the true side, and the branch ends when its frame leaves those lines. The other side is
compiled from the source, and run first.
"""

import ast
from functools import cache
from types import FrameType
from typing import Any

from tonga_penguin import host

from . import _trace
from ._trace import refuse

PLAIN_VALUES = (ast.Name, ast.Attribute, ast.Subscript)
EXITS = (ast.Return, ast.Break, ast.Continue, ast.Yield)


@cache
def parse(text: str) -> ast.Module:
    return ast.parse(text)


def test_at(frame: FrameType) -> tuple[ast.If | ast.While, bool]:
    """The statement that tests a register on the frame's line, and whether it says `not`."""
    for node in ast.walk(parse(host.source_text(frame.f_code.co_filename))):
        if isinstance(node, ast.If | ast.While) and node.test.lineno == frame.f_lineno:
            test, is_negated = node.test, False
            if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                test, is_negated = test.operand, True
            if isinstance(test, PLAIN_VALUES):
                return node, is_negated
    refuse("a register can only be tested by an `if` or a `while` of its own, as in `if r:`")


def check_sides(node: ast.If, frame: FrameType) -> None:
    """Python cannot know which side ran, so neither may leave anything behind in it."""
    inside = [part for statement in node.body + node.orelse for part in ast.walk(statement)]
    if node.body[0].lineno == node.lineno or any(isinstance(part, EXITS) for part in inside):
        refuse("an `if` on a register needs a body on lines of its own, which it does not leave")
    names = [part for part in inside if isinstance(part, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    last_line = max(line or 0 for *_, line in frame.f_code.co_lines())
    later = [
        part
        for part in ast.walk(parse(host.source_text(frame.f_code.co_filename)))
        if isinstance(part, ast.Name) and (node.end_lineno or 0) < part.lineno <= last_line
    ]
    for name in sorted(later, key=lambda name: (name.lineno, isinstance(name.ctx, ast.Store))):
        if name.id in assigned and not isinstance(name.ctx, ast.Store):
            refuse(f"{name.id} is set under an `if` on a register, and used after it; write a tile")
        assigned.discard(name.id)


def open_if(node: ast.If, frame: FrameType, condition: Any) -> None:
    """Its true side runs where condition >= 0."""
    check_sides(node, frame)
    trace = _trace.current()
    branch = _trace.add_branch(condition)
    if node.orelse:
        code = compile(ast.Module(node.orelse, []), frame.f_code.co_filename, "exec")
        with _trace.inside(branch.on_false):
            exec(code, {**frame.f_globals, **frame.f_locals})
    lines = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
    outer, trace.block = trace.block, branch.on_true
    trace.open_ifs.append((frame, lines, outer))
