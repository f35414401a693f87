"""nki.isa: one function for each instruction, with dst first."""

from typing import Any

from tonga_penguin import host
from tonga_penguin.nodes import RefusalError

from .._operands import engine
from .._operands import reduce_cmd as reduce_cmd
from .._order import NkiInstruction as NkiInstruction
from .._order import as_instruction
from .._trace import refuse_attribute
from . import compute, cores, matmul, movement, special
from . import constants as constants
from .compute import *  # noqa: F403
from .control import *  # noqa: F403
from .cores import *  # noqa: F403
from .matmul import *  # noqa: F403
from .movement import *  # noqa: F403
from .special import *  # noqa: F403

tensor_engine, vector_engine, scalar_engine = engine.tensor, engine.vector, engine.scalar
gpsimd_engine, unknown_engine = engine.gpsimd, engine.unknown

globals().update(
    (name, as_instruction(member))
    for module in (compute, cores, matmul, movement, special)
    for name in module.__all__
    if not isinstance(member := getattr(module, name), type)
)


def __getattr__(name: str) -> Any:
    if name == "NkiValidationError":
        return getattr(host, "compile_error", RefusalError)
    refuse_attribute("isa", name)
