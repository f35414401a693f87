"""A private module system for one run, reached through the executed code's __builtins__.

C executes this file first, and calls `main`. Every run gets fresh modules, so their globals are
that run's alone, and sys.modules only ever gains real modules. To keep start-up short, the embedded
modules import nothing that the interpreter has not loaded already.
"""

from __future__ import annotations

import builtins
import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType
    from typing import Any
else:
    ModuleType = type(sys)

VENDOR_IR = "neuronxcc.starfish.penguin"
# The embedded module behind each public name.
ALIASES = {
    "numpy": "tonga_penguin.lazy_numpy",
    "scipy": "tonga_penguin.lazy_scipy",
    "scipy.special": "tonga_penguin.lazy_special",
    "neuronxcc.starfish.support": "tonga_penguin.support",
    "neuronxcc.starfish.support.dtype": "tonga_penguin.dtype",
}
LINES_PER_PIECE = 32


def build_class(*args: Any, **keywords: Any) -> Any:
    """dataclasses looks a class's module up in sys.modules, where ours are not."""
    built = builtins.__build_class__(*args, **keywords)
    if isinstance(built, type):
        built.__module__ = "builtins"
    return built


def moved(code: CodeType, lines: int) -> CodeType:
    constants = tuple(moved(c, lines) if type(c) is type(code) else c for c in code.co_consts)
    return code.replace(co_firstlineno=code.co_firstlineno + lines, co_consts=constants)


def compile_pieces(text: bytes, path: str) -> list[CodeType]:
    """CPython compiles a long file three times faster in pieces, and in little memory.

    A cut anywhere but between two statements leaves a piece that does not parse.
    """
    lines = text.split(b"\n")
    if len(lines) > 8 * LINES_PER_PIECE and b"__future__" not in text:
        cuts = [0]
        for number, line in enumerate(lines):
            if number - cuts[-1] >= LINES_PER_PIECE and line[:1].isalpha():
                cuts.append(number)
        try:
            return [
                moved(compile(b"\n".join(lines[start:end]), path, "exec", dont_inherit=True), start)
                for start, end in zip(cuts, [*cuts[1:], len(lines)], strict=True)
            ]
        except SyntaxError:
            pass
    return [compile(text, path, "exec", dont_inherit=True)]


def dotted_name(stem: str) -> str:
    """Of the module at that path, within the packages around it."""
    import os

    folder, name = os.path.split(stem)
    is_in_package = name and os.path.isfile(f"{folder}/__init__.py")
    return f"{dotted_name(folder)}.{name}" if is_in_package else name


class Importer:
    """A language's `load` gets this, and may add aliases, builtins and stand-ins."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.files: dict[str, memoryview] = request.pop("files")
        self.path, self.text = request["path"], request.pop("text")
        self.needs_site = request.pop("owns_interpreter")
        self.builtins = {**vars(builtins), "__import__": self.import_statement}
        self.user_builtins = {**self.builtins, "__build_class__": build_class}
        self.user_files = {self.path: self.text}  # the script, and the modules beside it
        self.user_scopes: dict[str, dict[str, Any]] = {}  # their globals
        self.default_position = self.path, 0  # for an error in no line of the user's
        self.aliases = dict(ALIASES)
        self.stand_in: Callable[[str], ModuleType | None] = lambda name: None
        # Gives the path, without ".py", of an installed module that must be loaded as the user's.
        self.locate: Callable[[str], str | None] = lambda name: None
        self.modules: dict[str, ModuleType] = {}
        self.compiled: dict[str, list[CodeType]] = {}
        vars(self.find("tonga_penguin.host")).update(
            request,
            is_user_file=self.user_files.__contains__,
            source_text=lambda path: self.user_files[path].decode(),
            import_foreign=self.import_foreign,
        )

    def load_script(self, name: str) -> dict[str, Any]:
        """Executes the script afresh, and with it the modules beside it."""
        for key, module in list(self.modules.items()):
            if vars(module).get("__builtins__") is self.user_builtins:
                del self.modules[key]
        scope = {"__name__": name, "__file__": self.path, "__builtins__": self.user_builtins}
        self.user_scopes[self.path] = scope
        if self.path not in self.compiled:
            self.compiled[self.path] = compile_pieces(self.text, self.path)
        for code in self.compiled[self.path]:
            exec(code, scope)
        return scope

    def import_foreign(self, name: str, fromlist: Any = ("__name__",)) -> Any:
        try:
            return __import__(name, fromlist=fromlist)
        except ModuleNotFoundError:
            if not self.needs_site:
                raise
        self.add_site()
        return __import__(name, fromlist=fromlist)

    def add_site(self) -> None:
        if self.needs_site:
            self.needs_site = False
            __import__("site").addsitepackages(None)

    def create(self, name: str, code: CodeType | None, scope: dict[str, Any]) -> ModuleType:
        module = self.modules[name] = ModuleType(name)
        is_package = code is None or code.co_filename.endswith("__init__.py")
        package = name if is_package else name.rpartition(".")[0]
        vars(module).update(__builtins__=scope, __package__=package)
        if code:
            exec(code, vars(module))
        return module

    def find_embedded(self, name: str) -> ModuleType | None:
        stem = name.replace(".", "/")
        for path in (f"{stem}.py", f"{stem}/__init__.py"):
            if path + "c" in self.files:
                return self.create(name, marshal.loads(self.files[path + "c"]), self.builtins)
            if path in self.files:
                code = compile(self.files[path], f"<tonga>/{path}", "exec")
                return self.create(name, code, self.builtins)
        return None

    def load_user_module(self, stem: str) -> ModuleType | None:
        """The file or folder at that path, which is one module by whatever name it is reached."""
        import os

        stem = os.path.abspath(stem)
        if stem in self.modules:
            return self.modules[stem]
        files = [path for path in (f"{stem}/__init__.py", f"{stem}.py") if os.path.isfile(path)]
        if not files and not os.path.isdir(stem):
            return None
        module = self.create(stem, None, self.user_builtins)
        vars(module).update(__name__=dotted_name(stem), __path__=[stem])
        name = module.__name__
        module.__package__ = name if os.path.isdir(stem) else name.rpartition(".")[0]
        for path in files[:1]:
            if path not in self.compiled:
                with open(path, "rb") as file:
                    text = self.user_files[path] = file.read()
                self.compiled[path] = [compile(text, path, "exec", dont_inherit=True)]
            module.__file__, self.user_scopes[path] = path, vars(module)
            for code in self.compiled[path]:
                exec(code, vars(module))
        return module

    def find_near_script(self, name: str) -> ModuleType | None:
        """Looks beside the script, in the packages that hold it, and among those installed."""
        import os

        top, stem = name.partition(".")[0], name.replace(".", "/")
        folder = os.path.abspath(os.path.dirname(self.path)) + "/"
        is_beside = os.path.isdir(folder + top) or os.path.isfile(f"{folder}{top}.py")
        root, is_around, _ = folder.rpartition(f"/{top}/")
        if is_beside or is_around:
            return self.load_user_module(folder + stem if is_beside else f"{root}/{stem}")
        installed = self.locate(top)
        return self.load_user_module(installed + stem[len(top) :]) if installed else None

    def find_child(self, parent: ModuleType, parent_name: str, name: str) -> ModuleType | None:
        if vars(parent).get("__builtins__") is self.user_builtins:
            return self.load_user_module(f"{parent.__path__[0]}/{name}")
        return self.find(f"{parent_name}.{name}")

    def find_uncached(self, name: str) -> ModuleType | None:
        top = name.partition(".")[0]
        if name in self.aliases:
            return self.find(self.aliases[name])
        if name.startswith(VENDOR_IR):
            return self.find("tonga_penguin.ir")
        if VENDOR_IR.startswith(name + "."):
            return self.create(name, None, self.builtins)
        if (stand_in := self.stand_in(name)) is not None:
            return stand_in
        if top in sys.stdlib_module_names or top in ALIASES:
            return None
        return self.find_embedded(name) or self.find_near_script(name)

    def find(self, name: str) -> ModuleType | None:
        """The private module of that name, or None if it is the real importer's business."""
        if name in self.modules:
            return self.modules[name]
        parent_name, _, last = name.rpartition(".")
        parent = self.find(parent_name) if parent_name else None
        module = self.modules[name] if name in self.modules else self.find_uncached(name)
        if module is not None:
            self.modules[name] = module
            if parent_name:
                if parent is None:
                    parent = self.create(parent_name, None, self.builtins)
                setattr(parent, last, module)
        return module

    def import_statement(
        self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level and scope["__builtins__"] is self.user_builtins:
            folder = scope["__file__"][: scope["__file__"].rfind("/") + 1] + "../" * (level - 1)
            module = self.load_user_module(folder + name.replace(".", "/"))
            if module is None:
                raise ModuleNotFoundError(f"No module named '{'.' * level}{name}'")
        else:
            if level:
                name = f"{scope['__package__'].rsplit('.', level - 1)[0]}.{name}".strip(".")
            module = self.find(name)
        if module is None:
            foreign = self.import_foreign(name, fromlist)
            return foreign if fromlist else self.modules.get(name.partition(".")[0], foreign)
        for item in fromlist or ():
            if item != "*" and not hasattr(module, item):
                child = self.find_child(module, name, item)
                if child is not None:
                    setattr(module, item, child)
        return module if fromlist else self.find(name.partition(".")[0])

    def describe(self, error: BaseException) -> tuple[str | None, str, str, int, int, list[str]]:
        """The code, message, file, line and column, and the calls that led there."""
        nodes: Any = self.find("tonga_penguin.nodes")
        (path, line), column = nodes.error_position(error) or self.default_position, 0
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename in self.user_files:
            path, line, column = error.filename, error.lineno or 0, error.offset or 0
            message = f"{type(error).__name__}: {error.msg}"
        code = getattr(error, "tonga_code", None)
        line = 0 if nodes.host.is_generated else line
        return code, str(error) if code else message, path, line, column, nodes.error_calls(error)


def main(entry: str, request: dict[str, Any], argument: str | None) -> object:
    """What the entry module's `load` returns, or a tuple that describes the failure."""
    importer = Importer(request)
    try:
        return vars(importer.find(entry))["load"](importer, argument)
    except BaseException as error:
        return importer.describe(error)
