"""A plan's output files."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from .._errors import CANNOT_WRITE, USAGE, refusal
from .._options import StrPath
from . import page
from .result import Plan


def check_outputs(paths: Iterable[StrPath | None], model: object) -> None:
    """Before the search, so that a bad path does not waste it."""
    taken = set()
    if isinstance(model, str | os.PathLike):
        taken = {Path(model).resolve(), Path(model, "config.json").resolve()}
    for given in paths:
        if given is None or given == "-":
            continue
        path = Path(given).resolve()
        if path in taken:
            raise refusal(USAGE, f"{given} is the model's config or another output")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise refusal(CANNOT_WRITE, f"cannot write {given}")
        taken.add(path)


def write(path: StrPath, text: str) -> None:
    try:
        if path == "-":
            sys.stdout.write(text)
        else:
            Path(path).write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise refusal(CANNOT_WRITE, f"cannot write {path}: {error.strerror}") from error


def write_report(path: StrPath, plan: Plan, profiles: Sequence[Mapping[str, str]]) -> None:
    """The profiles go in a folder beside the page. Points that share one link to the same file."""
    folder = Path(path).with_name(f"{Path(path).stem}.profiles")
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise refusal(CANNOT_WRITE, f"cannot make {folder}: {error.strerror}") from error
    names: dict[str, str] = {}
    for phase, text in (item for own in profiles for item in own.items()):
        if text not in names:
            names[text] = f"{len(names)}-{phase}.html"
            write(folder / names[text], text)
    inside = quote(os.fsencode(folder.name))
    links = [{phase: f"{inside}/{names[text]}" for phase, text in own.items()} for own in profiles]
    write(path, page.html(plan, links))
