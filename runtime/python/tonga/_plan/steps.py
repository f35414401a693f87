"""What a plan simulates, as plain data that can travel to a worker."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

FLOATS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
QUANTISED = ("fp8", "int8", "int4")


@dataclass(frozen=True)
class Layout:
    """How a model lies on an instance. `dp` replicas have `tp` devices each, among which the
    experts are split `ep` ways. A device has `lnc` physical cores."""

    tp: int
    dp: int
    ep: int
    lnc: int
    dtype: str
    cache_dtype: str
    remat: bool = False


@dataclass(frozen=True)
class Step:
    """One call of the model, on one replica's batch."""

    config: str = field(repr=False)  # as JSON
    target: str
    layout: Layout
    phase: Literal["prefill", "decode", "train"]
    batch: int
    tokens: int  # of each sequence
    context: int  # the tokens that the cache has room for


@dataclass(frozen=True)
class Measurement:
    """`figures` are one device's, and add up over the layers."""

    figures: Mapping[str, float] = field(default_factory=dict)
    error_band: Mapping[str, Any] | None = None
    page: str | None = dataclasses.field(default=None, repr=False)  # of the last stack of layers
    overflows: bool = False
    error: str | None = None
