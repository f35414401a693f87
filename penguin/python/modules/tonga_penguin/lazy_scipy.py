"""What the executed code gets for scipy."""

from . import host as _host
from . import lazy_special as special  # noqa: F401


def __getattr__(name: str) -> object:
    return getattr(_host.import_foreign("scipy"), name)
