"""What the executed code gets for scipy.special."""

from . import host as _host
from .callables import MARKERS as _MARKERS


def __getattr__(name: str) -> object:
    marker = _MARKERS.get(name)
    if marker and marker.library == "scipy.special":
        return marker
    return getattr(_host.import_foreign("scipy.special"), name)
