"""Tonga compiles a model for the AWS NeuronCore and runs it on a simulator."""

from . import testing
from ._errors import (
    CapacityError,
    CompileError,
    Error,
    FileError,
    InputError,
    SimulationError,
    TongaWarning,
    UnsupportedError,
    UsageError,
)
from ._jit import Function, jit
from ._library import TensorSpec, version
from ._options import Options, SimulationOptions
from ._program import Program, Result, compile
from ._report import Diff, Engine, Op, Report
from ._sweep import Table, sweep

__version__ = version()
__all__ = [
    "CapacityError",
    "CompileError",
    "Diff",
    "Engine",
    "Error",
    "FileError",
    "Function",
    "InputError",
    "Op",
    "Options",
    "Program",
    "Report",
    "Result",
    "SimulationError",
    "SimulationOptions",
    "Table",
    "TensorSpec",
    "TongaWarning",
    "UnsupportedError",
    "UsageError",
    "compile",
    "jit",
    "sweep",
    "testing",
]
