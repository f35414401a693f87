"""Tonga compiles a model for the AWS NeuronCore and runs it on a simulator."""

from . import _launch, testing  # noqa: F401
from ._device import Buffer, Device, Executable, Instance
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
from ._framework_diff import diff
from ._jit import Function, jit
from ._library import TensorSpec, c
from ._model import Ranks
from ._options import Options, SimulationOptions
from ._plan.api import plan
from ._plan.result import Plan, Point
from ._profile import Profile, profile
from ._program import Program, compile
from ._report import Diff, Engine, Finding, Op, Report, Result
from ._sweep import Table, sweep

__version__ = c.tonga_version().decode()
__all__ = [
    "Buffer",
    "CapacityError",
    "CompileError",
    "Device",
    "Diff",
    "Engine",
    "Error",
    "Executable",
    "FileError",
    "Finding",
    "Function",
    "InputError",
    "Instance",
    "Op",
    "Options",
    "Plan",
    "Point",
    "Profile",
    "Program",
    "Ranks",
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
    "diff",
    "jit",
    "plan",
    "profile",
    "sweep",
    "testing",
]
