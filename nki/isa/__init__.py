"""nki.isa: one function for each instruction, with dst first."""

from typing import Any

from .._operands import engine
from .._operands import reduce_cmd as reduce_cmd
from .._trace import refuse_attribute
from .compute import *  # noqa: F403
from .control import *  # noqa: F403
from .cores import *  # noqa: F403
from .matmul import *  # noqa: F403
from .movement import *  # noqa: F403
from .special import *  # noqa: F403

tensor_engine, vector_engine, scalar_engine = engine.tensor, engine.vector, engine.scalar
gpsimd_engine, unknown_engine = engine.gpsimd, engine.unknown


def __getattr__(name: str) -> Any:
    refuse_attribute("isa", name)
