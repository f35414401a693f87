"""Gives this package AWS's module names in the user's own Python, when the user asks."""

import sys
from types import ModuleType

CURRENT = ("", ".collectives", ".dtype", ".isa", ".isa.constants", ".language", ".typing")
EARLIER = ("", ".compiler", ".isa", ".language")
# For each of AWS's names, the module of this package.
MODULES = {
    **{f"nki{name}": name for name in CURRENT},
    **{f"neuronxcc.nki{name}": f".earlier{name}" for name in EARLIER},
    "neuronxcc.nki.isa.constants": ".isa.constants",
    "neuronxcc.nki.typing": ".typing",
}


def install() -> None:
    """From now on, `import nki` and `import neuronxcc.nki` give Tonga's."""
    from importlib import import_module

    import_module("ml_dtypes")  # numpy then knows nl.bfloat16 and its kin by their names
    modules = {name: import_module(f"{__package__}{own}") for name, own in MODULES.items()}
    for name, module in modules.items():
        if sys.modules.get(name, module) is not module:
            raise ImportError(f"another {name} is imported already; call install() before that")
    try:
        vendor = import_module("neuronxcc")
    except ModuleNotFoundError:
        vendor = sys.modules["neuronxcc"] = ModuleType("neuronxcc")
        vendor.__path__ = []
    vars(vendor)["nki"] = modules["neuronxcc.nki"]
    sys.modules.update(modules)


def pytest_addoption() -> None:
    """The first hook that pytest calls in a plugin, before it imports any test or conftest.py."""
    install()
