"""neuronxcc.nki, the earlier API, as a layer over the current one.

Its calls return their results, index with `nl.arange`, and take masks. Its kernels are unrolled.
"""

from typing import Any

from .. import typing
from .._kernel import decorators
from . import compiler, isa, language
from ._grid import EarlierKernel
from ._tile import Tile

__all__ = [
    "baremetal", "benchmark", "compiler", "isa", "jit", "language", "profile", "simulate_kernel",
    "tensor", "typing",
]  # fmt: skip

tensor = Tile
jit, benchmark, profile = decorators(EarlierKernel)
baremetal = jit


def simulate_kernel(kernel: Any, /, *args: Any, **keywords: Any) -> Any:
    return jit(kernel)(*args, **keywords)
