"""Adds the licences of the conda packages that a wheel holds code of: add_licences.py IN OUT"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from auditwheel.wheeltools import InWheel

PREFIX = Path(sys.prefix)
LINKED_STATICALLY = ["libgcc", "libstdcxx", "llvmdev", "mlir"]

Package = dict[str, Any]


def owner(packages: list[Package], library: Path) -> Package:
    """auditwheel has put a hash in the library's name."""
    original = "lib/" + re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    for package in packages:
        if original in package["files"]:
            return package
    sys.exit(f"{library.name} came from outside {PREFIX}, so its licence is unknown")


def copy_licence(package: Package, folder: Path) -> None:
    """The texts are in conda's cache of packages, or for GCC's libraries in the environment."""
    cached = Path(package["link"]["source"], "info", "licenses").rglob("*")
    installed = (PREFIX / name for name in package["files"] if name.startswith("share/licenses/"))
    texts = [path for path in (*cached, *installed) if path.is_file()]
    if not texts:
        sys.exit(f"conda's cache has lost the licence of {package['name']}; remove {PREFIX}")
    folder = folder / f"{package['name']}-{package['version']}"
    folder.mkdir(parents=True, exist_ok=True)
    for text in texts:
        shutil.copy(text, folder)


def main(source: str, result: str) -> None:
    packages = [json.loads(path.read_text()) for path in PREFIX.glob("conda-meta/*.json")]
    by_name = {package["name"]: package for package in packages}
    with InWheel(Path(source), Path(result)) as root:
        bundled = [owner(packages, library) for library in root.glob("*.libs/*")]
        for package in bundled + [by_name[name] for name in LINKED_STATICALLY]:
            copy_licence(package, next(root.glob("*.dist-info")) / "licenses")


if __name__ == "__main__":
    main(*sys.argv[1:])
