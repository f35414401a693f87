"""Exceptions and warnings."""

import os
import sys
import warnings


class Error(Exception):
    """A refusal. As a string it is the whole diagnostic, as the command line prints it."""

    def __init__(
        self,
        text: str,
        code: str = "",
        message: str = "",
        file: str | None = None,
        line: int = 0,
        column: int = 0,
    ) -> None:
        super().__init__(text)
        self.code = code
        self.message = message or text
        self.file, self.line, self.column = file, line, column


class UsageError(Error, ValueError):
    """An option or a target is wrong, or the object is not a model."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class InputError(Error, ValueError):
    """The arrays are not those that the program takes."""


class CompileError(Error):
    """The model cannot be compiled."""


class UnsupportedError(CompileError):
    """The model has an op, a type or a dynamic shape that Tonga or the chip lacks."""


class CapacityError(CompileError):
    """The model does not fit HBM, SBUF or PSUM."""


class SimulationError(Error):
    """The run stopped: a deadlock, a hazard, an index out of range or an endless loop."""


class TongaWarning(UserWarning):
    """The work was done, but perhaps not as meant."""


USAGE = "NCC_EARG001"
CANNOT_READ = "NCC_EFIO001"
CANNOT_WRITE = "NCC_EFIO002"
MISSING_PACKAGE = "NCC_EDRV006"
ARRAY_COUNT = "NCC_EINP001"
ARRAY_TYPE = "NCC_EINP003"
NO_VALUES = "NCC_EINP004"
MISMATCH = "NCC_EDRV004"
UNSUPPORTED_OP = "NCC_EUOC002"
DYNAMIC_SHAPE = "NCC_EMOD025"
NOT_PARTITIONED = "NCC_ESHD001"

_PREFIXES: dict[type[Error], tuple[str, ...]] = {
    UsageError: ("NCC_EARG", "NCC_ETGT"),
    FileError: ("NCC_EFIO",),
    InputError: ("NCC_EINP",),
    UnsupportedError: ("NCC_EUOC", "NCC_ESPP", "NCC_EMOD", "NCC_PYP004", "NCC_ENKI003"),
    CapacityError: ("NCC_EOOM",),
    CompileError: ("NCC_ESHD",),
}


def error_class(code: str, default: type[Error] = Error) -> type[Error]:
    return next((kind for kind, starts in _PREFIXES.items() if code.startswith(starts)), default)


def refusal(code: str, message: str) -> Error:
    """An error that the package raises itself, in the library's form."""
    return error_class(code)(f"tonga: error {code}: {message}", code, message)


def warn(text: str) -> None:
    """Warns at the line that called into the package."""
    frame, level = sys._getframe(), 1
    folder = os.path.dirname(__file__) + os.sep
    while frame.f_back and frame.f_code.co_filename.startswith(folder):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, TongaWarning, stacklevel=level)
