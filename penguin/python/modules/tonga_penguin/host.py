"""What the classes know of their surroundings. Whoever imports this package sets these first."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# C's tables.
callables: dict[str, tuple[int, int]]  # each scalar op's index, and whether it gives bools
xla_ops: dict[str, int]  # the tensor ops, by tag
dtypes: dict[str, int]  # the bytes of each type
# An instruction's keywords. An operand is a "tile", or may also be a number that is "float32" or
# "like dst"; an attribute has "".
opcodes: dict[str, dict[str, str]]
kernel_types: dict[str, dict[str, list[str]]]  # where NKI allows an operand fewer types
kernel_choices: dict[str, list[tuple[str, str, str | None, str | None, str]]]  # as KernelChoice
alu_ops: dict[str, str]  # from nki.language's names to the instruction table's
activations: dict[str, str]
format_version: int

# The user's code.
path = ""  # of the script
is_generated = False  # from a model, so that its lines mean nothing to the user
constants: dict[str, int] = {}  # the index of each array that is already in memory
is_user_file: Callable[[str], bool]
source_text: Callable[[str], str]
import_foreign: Callable[[str], Any]  # the real module, where a script would get a stand-in
launch: Callable[..., Any]  # runs an NKI kernel, given it, its arguments and its keywords
compile_error: type[Exception]  # what a refused launch raises, in the user's own Python
default_target: Callable[[], dict[str, Any]]  # the fields of the one that a launch would take
