"""What C tells the modules about this run. The importer makes this module from the request."""

from collections.abc import Callable
from typing import Any

path: str
text: bytes
is_generated: bool
owns_interpreter: bool
constants: dict[str, int]  # the index of each array that is already in memory
callables: dict[str, tuple[int, int]]  # scalar_ops.def by spelling: its index, if it gives bools
xla_ops: dict[str, int]  # ops.def, by tag
dtypes: dict[str, int]  # the bytes of each type
opcodes: dict[str, list[str]]  # the keywords of each instruction
format_version: int
default_position: tuple[str, int]  # for an error in no line of the user's
user_files: dict[str, bytes]  # the text of the script and of the modules beside it
user_scopes: dict[str, dict[str, Any]]  # and their globals
user_builtins: dict[str, Any]
import_foreign: Callable[[str], Any]
load_script: Callable[[str], dict[str, Any]]

# Only for kernels.
kernel_name: str | None
arguments: list[tuple[str | None, list[int], str]]
options: list[str]
lnc: int  # this and the next are 0 if not given
ranks: int
target: dict[str, Any]  # the integers and capabilities of target.def, and the generation
capability_sources: dict[str, str]  # the targets that have each, for messages
alu_ops: dict[str, str]  # from nki.language's names to the instruction table's
activations: dict[str, str]

class Missing: ...
