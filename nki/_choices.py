"""Holds a call's modes against what the instruction table allows a kernel."""

from typing import Any

from tonga_penguin import host

from ._trace import require, require_capability


def word(value: Any) -> str:
    return str(getattr(value, "name", value))


def listed(words: list[str]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def check_choice(opcode: str, keyword: str, value: str, call: dict[str, Any]) -> None:
    """`call` has the other keywords, on which the table may make this one depend."""
    rows = [row[1:] for row in host.kernel_choices[opcode] if row[0] == keyword]
    for values, needs, other, others in rows:
        if value in values.split():
            if needs:
                require_capability(needs)
            if other and word(call[other]) not in others.split():
                require(False, f"{keyword} {value} needs {other} {listed(others.split())}")
            return
    allowed = [each for values, *_ in rows for each in values.split()]
    only = f", only {listed(allowed)}" if allowed else ""
    require(False, f"these operands allow no {keyword} {value}{only}")


def check_choices(opcode: str, **call: Any) -> None:
    for keyword, value in call.items():
        if value is not None and word(value) != "unknown":
            check_choice(opcode, keyword, word(value), call)
