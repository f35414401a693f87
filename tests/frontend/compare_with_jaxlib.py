"""Holds Tonga's rewrite of custom syntax to jaxlib's own generic printer.

    python tests/frontend/compare_with_jaxlib.py [--tonga build/tonga] FOLDER...

Each *.mlir file under the folders must give the same Penguin Python, or the same refusal, as the
generic form that jaxlib prints for it. Run it with a Python that has jax.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from jax._src.interpreters import mlir

POSITIONS = re.compile(r"^model_file = .*|, model_line=\d+, model_column=\d+", re.MULTILINE)


def generic_form(text: str) -> str:
    module = mlir.ir.Module.parse(text, mlir.make_ir_context())
    return str(module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True))


def outcome(tonga: Path, model: Path, folder: Path) -> object:
    """The Python without its positions, with the constants beside it; or the refusal."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output = Path(scratch, "penguin.py")
        command = [tonga, "compile", model, "--emit", "penguin", "--demote-f64", "-o", output]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return re.findall(r"error NCC_.*", done.stderr) or done.returncode
        constants = sorted(path.read_bytes() for path in Path(scratch).rglob("*.npy"))
        return POSITIONS.sub("", output.read_text()), constants


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tonga", type=Path, default=Path("build/tonga"))
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    models = sorted(path for folder in arguments.folders for path in folder.rglob("*.mlir"))
    different = refused = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generic = folder / "generic.mlir"
        for model in models:
            try:
                generic.write_text(generic_form(model.read_text()))
            except mlir.ir.MLIRError:
                print(f"jaxlib cannot read: {model}")
                continue
            ours = outcome(arguments.tonga, model, folder)
            refused += not isinstance(ours, tuple)
            if ours != outcome(arguments.tonga, generic, folder):
                different += 1
                print(f"differs: {model}")
    print(f"{len(models)} models, {refused} refused, {different} different")
    return 1 if different or not models else 0


if __name__ == "__main__":
    sys.exit(main())
