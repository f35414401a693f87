"""Runs the shell commands of the manual. As a command, refreshes the outputs that it quotes.

A page is one shell script, in a scratch folder that looks like a built checkout and also holds
model.mlir and inputs.npz. An `sh` block must succeed. In a `console` block, each command follows
"$ ", and what it prints must be the lines below it. A block is left out if the line before it is
`<!-- not run: the reason -->`.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TONGA", ROOT / "build" / "tonga")).resolve().parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .+ -->\n)?```(?P<language>\w*)\n(?P<body>(?s:.*?))^```$", re.M
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.M)
# That two configurations differ is an answer, not a failure.
PRELUDE = """
tonga() { command tonga "$@" || { status=$?; [[ $1 == diff && $status == 3 ]] || return $status; }; }
build/tonga() { tonga "$@"; }
"""


def steps_of(block):
    if block["skip"] or block["language"] not in ("sh", "console"):
        return []
    if "build/tests/test_" in block["body"] and not (BUILD / "tests" / "test_support").exists():
        return []  # a build without Criterion
    return [block["body"]] if block["language"] == "sh" else COMMAND.findall(block["body"])


def run_script(script):
    """Return what the script prints on either stream, and insist that it succeeds."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        links = [ROOT / "examples", ROOT / "tests"]
        links += [ROOT / "examples" / "transformer" / name for name in ("model.mlir", "inputs.npz")]
        for target in links:
            (folder / target.name).symlink_to(target)
        (folder / "build").symlink_to(BUILD)
        path = os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", PRELUDE + script],
            cwd=folder,
            env=os.environ | {"PATH": path, "HOME": scratch, "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
    last_output = done.stdout.rpartition("\0")[2]
    assert done.returncode == 0, f"exit status {done.returncode} after:\n{last_output}"
    return done.stdout


def refreshed(text):
    """Run a page, and return it with the outputs that its commands give now."""
    steps = [step for block in BLOCK.finditer(text) for step in steps_of(block)]
    script = "".join(f"printf '\\0'\n{step}" for step in steps)
    outputs = iter(run_script(script).split("\0")[1:])

    def fill(block):
        transcript = "".join(f"$ {step}{next(outputs)}" for step in steps_of(block))
        is_quoted = transcript and block["language"] == "console"
        return f"```console\n{transcript}```" if is_quoted else block[0]

    return BLOCK.sub(fill, text)


if __name__ == "__main__":
    for page in PAGES:
        if "```console" in (text := page.read_text()):
            page.write_text(refreshed(text))
