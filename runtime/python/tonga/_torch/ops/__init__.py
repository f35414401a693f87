"""Importing these fills the table."""

from . import (  # noqa: F401
    attention,
    collectives,
    control,
    convolution,
    creation,
    indexing,
    linear_algebra,
    matmul,
    pointwise,
    pooling,
    quantised,
    random,
    reductions,
    resampling,
    sorting,
    special,
)
