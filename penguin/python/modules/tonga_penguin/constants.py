"""The values of constant tensors."""

from __future__ import annotations

from . import host
from .nodes import BAD_OPERANDS, Node, RefusalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .dtype import DType

UNREADABLE_CONSTANT = "NCC_PYP003"


class LoadedArray(Node):
    """An array that C holds already, by its `index`."""


class RawArray(Node):
    """Row-major little-endian `data` of type `dtype`."""


def load_array(path: Any, *args: Any, **keywords: Any) -> Any:
    """np.load, looking in memory first and then beside the script."""
    name = str(path)
    if name in host.constants:
        return LoadedArray(index=host.constants[name])
    numpy = host.import_foreign("numpy")
    paths = host.import_foreign("os.path")
    folder = paths.dirname(host.path)
    # The vendor's compiler names its work folder, which the files may since have left.
    places = [paths.join(folder, name), paths.join(folder, paths.basename(name))]
    found = next(filter(paths.exists, places), places[0])
    try:
        return numpy.load(found, *args, **keywords)
    except (OSError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"cannot read the constant {found}: {cause}; keep .npy files beside the script"
        raise RefusalError(UNREADABLE_CONSTANT, message) from None


def raw_array(value: Any, dtype: DType) -> RawArray:
    numpy = host.import_foreign("numpy")
    array = numpy.asarray(value)
    kind = array.dtype.kind
    numpy_has_type = dtype == "bool" or hasattr(numpy, dtype)
    if kind == "V" or (kind == "u" and not numpy_has_type and array.itemsize == dtype.itemsize):
        stored = dtype.name  # numpy has no such type, and these are its bits
    elif kind in "biufc":
        array = array.astype(dtype.name, copy=False) if numpy_has_type else array
        stored = array.dtype.name
    else:
        raise RefusalError(BAD_OPERANDS, f"a constant holds numbers, and this has {array.dtype}")
    if kind != "V":
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return RawArray(dtype=stored, data=array.tobytes())
