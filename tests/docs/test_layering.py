"""The source's shape: what each folder may use, no circles, and one meaning for each type name.

A module is x.c with x.h, or a Python file. Every import counts, also one in a function or for types.
"""

import ast
import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MAY_USE = {
    "support": (),
    "frontend": ("support/", "mlir-c/"),
    "penguin": ("support/", "Python.h"),
    "isel": ("support/", "penguin/"),
    "bircodegen": ("support/", "penguin/"),
    "bircodegen/bir": ("support/",),  # or the simulator would see the graph through it
    "sim": ("support/", "bircodegen/bir/"),
    "nki": ("penguin/python/modules/tonga_penguin/",),
}
C_SUFFIXES, PYTHON_SUFFIXES = (".c", ".h", ".inc", ".def"), (".py", ".pyi")


def read_sources():
    paths = [path for folder in (*MAY_USE, "runtime") for path in (ROOT / folder).rglob("*")]
    return {
        str(path.relative_to(ROOT)): path.read_text()
        for path in sorted(paths)
        if path.suffix in C_SUFFIXES + PYTHON_SUFFIXES
    }


def module_of(path):
    """Tables and shared bodies (.def, .inc) are modules of their own."""
    return re.sub(r"\.[ch]$", "", path)


def dotted_name(path, sources):
    parts = Path(path).with_suffix("").parts
    top = len(parts) - 1
    while "/".join([*parts[:top], "__init__.py"]) in sources:
        top -= 1
    return ".".join(parts[top:])


def imported_names(text, own_name):
    """For each import, the modules that it may mean, the likeliest first."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from ([alias.name] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = own_name.split(".")[: -node.level] if node.level else []
            base = ".".join([*package, *filter(None, [node.module])])
            yield from ([f"{base}.{alias.name}", base] for alias in node.names)


def find_uses(sources):
    """For each file, the files that it includes or imports, and MLIR's and CPython's headers."""
    names = {path: dotted_name(path, sources) for path in sources if path.endswith(PYTHON_SUFFIXES)}
    files = {name.removesuffix(".__init__"): path for path, name in names.items()}
    uses = {}
    for path, text in sources.items():
        if path in names:
            imports = imported_names(text, names[path])
            found = [[files[name] for name in choices if name in files] for choices in imports]
            uses[path] = {choices[0] for choices in found if choices}
        else:
            uses[path] = set(re.findall(r'^#include (?:"|<(?=mlir|Python))(.+)[">]', text, re.M))
    return uses


def forbidden_uses(uses):
    return [
        f"{path} uses {used}"
        for folder, allowed in MAY_USE.items()
        for path in uses
        if path.startswith(f"{folder}/")
        for used in sorted(uses[path])
        if not used.startswith((f"{folder}/", *allowed))
    ]


def private_imports(sources):
    """NKI is built from Penguin's public names alone."""
    return [
        f"{path} imports {names[0]}"
        for path, text in sources.items()
        if path.startswith("nki/")
        for names in imported_names(text, dotted_name(path, sources))
        if names[0].startswith("tonga_penguin.") and "._" in names[0]
    ]


def circles(uses):
    graph = defaultdict(set)
    for path, used in uses.items():
        graph[module_of(path)] |= set(map(module_of, used)) - {module_of(path)}
    found = []
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return found
        except CycleError as error:
            circle = error.args[1][::-1]
            found.append(" -> ".join(circle))
            graph[circle[0]].remove(circle[1])


def c_types(text):
    """A forward declaration defines nothing, and a tag belongs with the typedef of its name."""
    text = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", text)
    tags = re.findall(r"\b(?:struct|union|enum) (\w+) \{", text)
    after_body = re.findall(r"^typedef [^;{]*\{(?:.*\}|(?s:.*?)\n\}) \*?(\w+)\S*;$", text, re.M)
    functions = re.findall(r"^typedef [^;{(]*?(?:\(\*(\w+)\)|\b([A-Z]\w*[a-z]\w*))\(", text, re.M)
    aliases = re.findall(r"^typedef (?!struct (\w+) \1;)[^;{]*?(\w+)(?:\[.*\])?;", text, re.M)
    return {*tags, *after_body, *map("".join, functions), *(name for _, name in aliases)}


def repeated_types(sources):
    """All C shares one set of names, and each Python package has its own."""
    places = defaultdict(list)
    for path, text in sources.items():
        if path.endswith(C_SUFFIXES):
            for name in c_types(text):
                places["C", name].append(path)
        else:
            for name in re.findall(r"^class (\w+)", text, re.M):
                places[dotted_name(path, sources).split(".")[0], name].append(path)
    return [
        f"{name}: {' '.join(paths)}"
        for (_, name), paths in sorted(places.items())
        if len(paths) > 1
    ]


def faults(sources):
    uses = find_uses(sources)
    return forbidden_uses(uses) + private_imports(sources) + circles(uses) + repeated_types(sources)


def test_the_source_keeps_its_shape():
    sources = read_sources()
    assert all(any(path.startswith(folder) for path in sources) for folder in MAY_USE)
    assert not (found := faults(sources)), "\n".join(found)


@pytest.mark.parametrize(
    ("sources", "fault"),
    [
        ({"sim/a.c": '#include "penguin/graph.h"'}, "sim/a.c uses penguin/graph.h"),
        ({"isel/a.c": "#include <Python.h>"}, "isel/a.c uses Python.h"),
        ({"nki/a.py": "from tonga_penguin import _x"}, "nki/a.py imports tonga_penguin._x"),
        (
            {"nki/__init__.py": "import tonga", "runtime/tonga/__init__.py": ""},
            "nki/__init__.py uses runtime/tonga/__init__.py",
        ),
        (
            {"sim/a.c": '#include "sim/a.h"\n#include "sim/b.h"', "sim/b.h": '#include "sim/a.h"'},
            "sim/a -> sim/b -> sim/a",
        ),
        (
            {"nki/__init__.py": "from . import a", "nki/a.py": "def f():\n  from . import name"},
            "nki/__init__.py -> nki/a.py -> nki/__init__.py",
        ),
        (
            {"sim/a.c": "typedef struct {\n  int x;\n} Tile;", "isel/b.h": "typedef int Tile[2];"},
            "Tile: sim/a.c isel/b.h",
        ),
        (
            {"sim/a.c": "struct Job {\n};", "sim/b.c": "typedef void (*Job)(int);"},
            "Job: sim/a.c sim/b.c",
        ),
        (
            {"nki/__init__.py": "class A: ...", "nki/b.py": "class A: ..."},
            "A: nki/__init__.py nki/b.py",
        ),
    ],
)
def test_each_kind_of_fault_is_found(sources, fault):
    assert faults(sources) == [fault]
