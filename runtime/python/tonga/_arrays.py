"""The frameworks' arrays as numpy's, sharing their memory wherever the layout allows."""

import sys
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ._errors import ARRAY_TYPE, NO_VALUES, refusal
from ._library import TensorSpec, numpy_dtype

_DEMOTED = {"float64": "float32", "complex128": "complex64"}
# The kinds of numpy type that a Python number may become, as under numpy's own promotion.
_KINDS_OF_NUMBER = {bool: "biufcV", int: "iufcV", float: "fcV", complex: "c"}


@dataclass(frozen=True)
class Placeholder:
    """An output in a profile without values. It may be the input of another run there."""

    shape: tuple[int, ...]
    dtype: Any
    is_meta = True  # as PyTorch says of a tensor without values

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise refusal(NO_VALUES, "this array has no values, since its profile has values=False")

    __bool__ = __int__ = __float__ = __getitem__ = __array__


def is_instance(value: object, module: str, *classes: str) -> bool:
    """Tests for a framework's class without importing the framework."""
    found = (getattr(sys.modules.get(module), name, None) for name in classes)
    return isinstance(value, tuple(kind for kind in found if kind))


def is_random_key(dtype: Any) -> bool:
    jax = sys.modules.get("jax")
    return bool(jax and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def torch_type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def type_name_of(dtype: Any) -> str:
    return torch_type_name(dtype) if is_instance(dtype, "torch", "dtype") else np.dtype(dtype).name


def _from_torch(tensor: Any) -> NDArray[Any]:
    """Goes by way of bytes, since PyTorch does not know ml_dtypes' types."""
    if tensor.is_meta:
        raise refusal(ARRAY_TYPE, "a tensor on the meta device has no values; only estimate works")
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    flat = dense.as_strided((dense.numel(),), (1,))
    data: NDArray[Any] = flat.view(sys.modules["torch"].uint8).numpy()
    return data.view(numpy_dtype(torch_type_name(tensor.dtype))).reshape(tuple(tensor.shape))


def as_array(value: Any) -> NDArray[Any]:
    """Copies only what is strided, misaligned or of the other byte order."""
    if is_instance(value, "torch", "Tensor"):
        value = _from_torch(value)
    elif is_instance(value, "jax", "Array") and is_random_key(value.dtype):
        value = sys.modules["jax"].random.key_data(value)
    array = np.asarray(value)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def as_input(value: Any, spec: TensorSpec, demotes_f64: bool) -> NDArray[Any]:
    """Makes the conversions that are implied. The library refuses what still differs."""
    if type(value) is np.ndarray and value.dtype == spec.dtype and value.flags.carray:
        return value
    if spec.dtype.kind in _KINDS_OF_NUMBER.get(type(value), ""):
        try:
            return np.asarray(value, spec.dtype)
        except OverflowError:
            raise refusal(ARRAY_TYPE, f"{spec.name} is {spec.dtype}, so not {value}") from None
    array = as_array(value)
    if demotes_f64 and _DEMOTED.get(array.dtype.name) == spec.type_name:
        return array.astype(spec.dtype)
    is_saved_bits = array.dtype == np.dtype(f"V{spec.dtype.itemsize}")  # numpy loads bf16 so
    return (
        array.view(spec.dtype)
        if is_saved_bits and not issubclass(spec.dtype.type, np.number)
        else array
    )


def has_values(value: Any) -> bool:
    """Whether it is more than a stand-in for an array."""
    if value is None or isinstance(value, str) or is_instance(value, "jax", "ShapeDtypeStruct"):
        return False
    return not getattr(value, "is_meta", False)


def store_into(value: Any, array: NDArray[Any]) -> None:
    """Gives the caller's array new contents, unless it is immutable, as JAX's are."""
    if is_instance(value, "torch", "Tensor"):
        bits = sys.modules["torch"].from_numpy(array.reshape(-1).view(np.uint8))
        value.detach().copy_(bits.view(value.dtype).reshape(value.shape))
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = array.view(value.dtype) if value.dtype.type is np.void else array


def type_text(value: Any) -> str:
    """Spells anything with a shape and a dtype as --shapes does."""
    if isinstance(value, str):
        return value
    if not hasattr(value, "shape"):
        raise refusal(ARRAY_TYPE, f"{value!r} is not an array; give a kernel's numbers in args=")
    return f"{type_name_of(value.dtype)}[{','.join(map(str, value.shape))}]"
