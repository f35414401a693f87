"""nki.dtype: the element types. Kernels also use the module itself as an annotation."""

from tonga_penguin.dtype import TYPES

globals().update(TYPES)
