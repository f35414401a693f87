"""The Neuron Kernel Interface, as Tonga traces it.

A kernel's file gets this package as `nki`, and any Python that has Tonga gets it as `tonga.nki`. So
it imports itself only by relative names, and reads the target only while a request is open.
"""

from . import collectives, dtype, isa, language, typing
from ._install import install, pytest_addoption
from ._kernel import Kernel, baremetal, benchmark, jit, profile, simulate

tensor = language.NkiTensor

__all__ = [
    "Kernel", "baremetal", "benchmark", "collectives", "dtype", "install", "isa", "jit", "language",
    "profile", "pytest_addoption", "simulate", "tensor", "typing",
]  # fmt: skip
