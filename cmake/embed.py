"""Writes a C file that holds other files: embed.py OUTPUT NAME FOLDER FILE...

A FILE that ends in .pyc is compiled from the .py file of that name, for this interpreter.
"""

import importlib.util
import marshal
import sys
from pathlib import Path


def contents(folder: Path, name: str) -> bytes:
    if not name.endswith(".pyc"):
        return (folder / name).read_bytes()
    code = compile((folder / name[:-1]).read_bytes(), f"<tonga>/{name[:-1]}", "exec", optimize=2)
    return importlib.util.MAGIC_NUMBER + marshal.dumps(code)


def main(output: str, array: str, folder: str, *names: str) -> None:
    lines = ['#include "support/embedded.h"']
    rows = []
    for index, name in enumerate(names):
        data = contents(Path(folder), name)
        numbers = ",".join(map(str, data + b"\0"))
        lines.append(f"static const unsigned char file{index}[] = {{{numbers}}};")
        rows.append(f'{{"{name}", (const char *)file{index}, {len(data)}}},')
    lines += [f"const EmbeddedFile {array}[] = {{", *rows, "{0}};\n"]
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    Path(output).write_text("\n".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
