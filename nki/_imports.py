"""What a kernel's file gets when it imports: stand-ins, and installed packages that use NKI."""

import re
import sys
from functools import cache
from types import ModuleType
from typing import Any

IMPORTS_NKI = re.compile(rb"^\s*(import|from)\s+(neuronxcc(\.|\s+import\s+))?nki\b", re.MULTILINE)
# Kernel files import these for their own tests, which are not run.
FRAMEWORKS = {
    *("torch", "torch_xla", "torch_neuronx", "neuronx_distributed", "transformers"),
    *("jax", "jax_neuronx", "flax", "ml_dtypes", "pytest"),
}


class Missing(ModuleType):
    """Stands for a framework, and for all that is made with it, until the code needs a value."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Missing(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **_: object) -> Any:
        is_decorator = len(args) == 1 and hasattr(args[0], "__wrapped__")
        return args[0] if is_decorator else self

    def __mro_entries__(self, _bases: object) -> tuple[type]:
        return (type(self.__name__, (), {"apply": self}),)

    def absorb(self, *_: object) -> Any:
        return self

    def refuse(self, *_: object) -> Any:
        raise ImportError(
            f"{self.__name__} is not available while Tonga reads this file; "
            'move its use under `if __name__ == "__main__":`'
        )

    __getitem__ = __or__ = __ror__ = __enter__ = __add__ = __sub__ = __mul__ = __rmul__ = absorb
    __truediv__ = __matmul__ = absorb
    __bool__ = __iter__ = __index__ = __float__ = __array__ = refuse

    def __exit__(self, *_: object) -> None:
        pass


def private_importlib(script: Any) -> ModuleType:
    """Its import_module finds what an import statement there would."""

    def import_module(name: str, package: str | None = None) -> Any:
        absolute = script.import_foreign("importlib.util").resolve_name(name, package)
        return script.import_statement(absolute, fromlist=("*",))

    def attribute(name: str) -> Any:
        return getattr(script.import_foreign("importlib", (name,)), name)

    module = ModuleType("importlib")
    vars(module).update(import_module=import_module, __getattr__=attribute)
    return module


def attach(script: Any) -> None:
    """Takes Penguin's importer."""

    def stand_in(name: str) -> ModuleType | None:
        if name == "importlib":
            return private_importlib(script)
        return Missing(name) if name.partition(".")[0] in FRAMEWORKS else None

    @cache
    def locate(name: str) -> str | None:
        """A package that imports NKI must get the kernel's own, and so is read as its file is."""
        from importlib.machinery import PathFinder
        from pathlib import Path

        script.add_site()
        spec = PathFinder.find_spec(name)
        if not spec or name.startswith("tonga"):
            return None
        place = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
        files = place.rglob("*.py") if place.is_dir() else [place] * (place.suffix == ".py")
        uses_nki = any(IMPORTS_NKI.search(file.read_bytes()) for file in files)
        return str(place).removesuffix(".py") if uses_nki else None

    script.stand_in, script.locate = stand_in, locate


def read_pickle(scope: dict[str, Any], find_module: Any, data: bytes) -> Any:
    """Classes become the kernel's own copies of them, so that its comparisons hold."""
    import io
    import pickle
    from functools import reduce

    class Reader(pickle.Unpickler):
        def find_class(self, module_name: str, name: str) -> Any:
            module = find_module(re.sub(r"^tonga\.(?=nki\b)", "", module_name))
            first, *rest = name.split(".")
            if getattr(sys.modules.get(module_name), "__file__", "") == scope.get("__file__"):
                module = ModuleType(module_name)
                vars(module).update(scope)
            if (
                module is None
                or isinstance(module, Missing)
                or module_name[:5] in ("numpy", "scipy")
            ):
                return super().find_class(module_name, name)
            return reduce(getattr, rest, getattr(module, first))

        def persistent_load(self, key: int) -> Any:
            return sys.modules["tonga._options"].LOCAL_OBJECTS[key]

    return Reader(io.BytesIO(data)).load()
