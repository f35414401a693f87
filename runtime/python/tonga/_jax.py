"""JAX's functions, lowerings and exports as models."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax.extend import source_info_util
from numpy.typing import NDArray

from ._arrays import is_random_key, type_text
from ._callbacks import Callbacks
from ._errors import ARRAY_COUNT, NOT_PARTITIONED, UNSUPPORTED_OP, refusal
from ._library import TensorSpec
from ._model import Call, Convention, Model, Source
from ._rules import rules

# JAX needs no plugin to lower for a platform.
PLATFORM = "neuron"
_PARAMETERS = mlir.LoweringParameters(override_lowering_rules=rules())  # type: ignore[arg-type]
MANUAL_REGION = r"sdy\.manual_computation|@SPMDFullToShardShape"

source_info_util.register_exclusion(os.path.dirname(__file__))  # from the ops' source locations


def _canonical(leaf: Any) -> Any:
    """Narrows numpy's 64-bit types as JAX would."""
    if not isinstance(leaf, np.ndarray | np.generic):
        return leaf
    if leaf.dtype == jax.dtypes.float0:
        return np.zeros(leaf.shape, bool)
    return np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))


def _restored(array: NDArray[Any], dtype: Any) -> Any:
    """Two of JAX's types have no counterpart in StableHLO."""
    if is_random_key(dtype):
        return jax.random.wrap_key_data(jax.numpy.asarray(array), dtype=dtype)
    return np.zeros(array.shape, dtype) if dtype == jax.dtypes.float0 else array


@dataclass(frozen=True)
class Pytrees(Convention):
    in_tree: Any
    kept: Sequence[int]  # JAX leaves unused arguments out of the module
    out_tree: Any
    out_dtypes: Sequence[Any]

    def flatten(self, call: Call, inputs: Sequence[TensorSpec]) -> Sequence[Any]:
        leaves, tree = jax.tree.flatten((call.args, dict(call.kwargs)))
        if tree != self.in_tree:
            raise refusal(ARRAY_COUNT, f"the program takes {self.in_tree}, not {tree}")
        pairs = zip((leaves[position] for position in self.kept), inputs, strict=True)
        return [
            leaf if isinstance(leaf, np.ndarray) and leaf.dtype == spec.dtype else _canonical(leaf)
            for leaf, spec in pairs
        ]

    def unflatten(self, call: Call, outputs: list[NDArray[Any]]) -> Any:
        return self.out_tree.unflatten(map(_restored, outputs, self.out_dtypes))


def trace(function: Any, example: Call) -> Any:
    jitted = function if hasattr(function, "trace") else jax.jit(function)
    return jitted.trace(*example.args, **example.kwargs)


def lower(traced: Any) -> Any:
    try:
        return traced.lower(lowering_platforms=(PLATFORM,), _private_parameters=_PARAMETERS)
    except NotImplementedError as error:
        raise refusal(UNSUPPORTED_OP, f"JAX has no StableHLO for this function: {error}") from error


def _partitioned(text: str) -> str:
    """Saves the library starting a second Python. It alone judges a model with manual regions."""
    if not re.search(r"mhlo\.num_partitions = (?!1 )", text) or re.search(MANUAL_REGION, text):
        return text
    from ._partition import PartitionError, partition

    try:
        return partition(text).text
    except PartitionError as error:
        raise refusal(NOT_PARTITIONED, f"XLA cannot partition this model: {error}") from error


def _shapes(exported: Any, example: Call) -> list[str]:
    """For an export with symbolic sizes: the types of the inputs that its module has."""
    leaves, tree = jax.tree.flatten((example.args, dict(example.kwargs)))
    if not leaves or all(
        isinstance(size, int) for each in exported.in_avals for size in each.shape
    ):
        return []
    if tree != exported.in_tree:
        raise refusal(ARRAY_COUNT, f"the export takes {exported.in_tree}, not {tree}")
    return [type_text(jax.typeof(leaves[position])) for position in exported.module_kept_var_idx]


def load(staged: Any, example: Call) -> Model:
    options: dict[str, Any] = {}
    if isinstance(staged, jax.export.Exported):
        name, text = staged.fun_name, staged.mlir_module()
        kept, results = staged.module_kept_var_idx, staged.out_avals
        options["shapes"] = _shapes(staged, example)
    else:
        name = getattr(staged, "fun_name", "lowered")
        staged = lower(staged) if isinstance(staged, jax.stages.Traced) else staged
        text, results = staged.as_text(debug_info=True), tuple(jax.tree.leaves(staged.out_info))
        details = staged._lowering.compile_args  # which have no public names
        kept = tuple(sorted(details["kept_var_idx"]))
        if details["host_callbacks"]:
            options["callbacks"] = Callbacks(details["host_callbacks"])
    convention = Pytrees(staged.in_tree, kept, staged.out_tree, [leaf.dtype for leaf in results])
    return Model(Source(f"<{name}>.mlir", _partitioned(text).encode(), options), convention)
