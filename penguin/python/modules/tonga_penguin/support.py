"""neuronxcc.starfish.support"""

from . import dtype
from .graph import DebugLocation

__all__ = ["DebugLocation", "dtype"]
