"""What the manual, the README and the reports say of the results."""

import math
import re
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from statistics import median

from results import FITS, GROUPS, LIBRARY_KEYS, READ_ROWS, ROOT, SOURCES, Result

LEAST_FOR_A_BAND = 3
TITLES = {
    "instruction": "Single instructions",
    "kernel": "Hand-written kernels",
    "matmul": "Compiled matmuls",
    "collective": "Collectives",
    "decode": "LLM decoding",
    "prefill": "LLM prefill and training",
    "network": "Other networks",
}
COLORS = ("#8a6f5c", "#4a5568", "#3b76e0", "#1aa392", "#ee8f2b", "#dc5a5a", "#a66bd4")


def errors(results: list[Result]) -> tuple[int, int]:
    """The median and the largest, in percent and rounded up."""
    sizes = [abs(result.ratio - 1) for result in results]
    return math.ceil(100 * median(sizes)), math.ceil(100 * max(sizes))


def held_out(results: list[Result], group: str) -> list[Result]:
    return [result for result in results if result.group == group and result.is_held_out]


def table(head: str, rows: list[str]) -> str:
    return "".join(
        f"| {row} |\n" for row in [head, " | ".join(["---"] * len(head.split("|"))), *rows]
    )


def ranking(results: list[Result]) -> str:
    programs = [r for group in ("matmul", *GROUPS[4:]) for r in held_out(results, group)]
    are_right = [
        fast.tonga < slow.tonga
        for fast, slow in permutations(programs, 2)
        if fast.target == slow.target and 1.1 <= slow.measured / fast.measured <= 1.5
    ]
    return (
        f"\nOf {len(are_right)} pairs of held-out programs that measure 10 to 50% apart on one chip, "
        f"Tonga picks the\nfaster in {100 * sum(are_right) // len(are_right)}%.\n"
    )


def error_table(results: list[Result]) -> str:
    rows = []
    for group in GROUPS:
        chosen, every = held_out(results, group), [r for r in results if r.group == group]
        ratios = [result.ratio for result in chosen]
        middle, largest = errors(chosen)
        rows.append(
            f"{TITLES[group]} | {len(chosen)} | {middle}% | {largest}% | "
            f"{min(ratios):.2f}, {median(ratios):.2f}, {max(ratios):.2f} | "
            f"{len(every)} | {errors(every)[0]}%"
        )
    head = "Workload | Held out | Median error | Largest | Tonga over measured: least, median, most"
    return table(f"{head} | All rows | Their median error", rows) + ranking(results)


def fit_table(results: list[Result]) -> str:
    rows = []
    for fit in FITS:
        keys = ", ".join(f"`{key}`" for key in fit["keys"])
        keys += f" of {fit['core']}" if "core" in fit else ""
        ids = [result.id for result in results if re.fullmatch(fit["rows"], result.id)]
        rows.append(f"{keys} | {len(ids)} | {', '.join(ids)}")
    keys = ", ".join(f"`{key}`" for key in LIBRARY_KEYS)
    rows.append(
        f"{keys} of v3 | | Half of the times that [AWS's kernel library](nki.md#their-times) records"
    )
    fitted = sum(len(fit["keys"]) for fit in FITS) + len(LIBRARY_KEYS)
    read = sum("read from" in source for source in SOURCES.values())
    spare = sum(result.is_held_out for result in results)
    return (
        f"Of {len(results)} measurements, {spare} are held out. {fitted} constants are fitted, and "
        f"{read} are read,\nfrom {len(READ_ROWS)} of the rows or from a profiler's counters.\n\n"
        + table("Fitted constants | Rows | Which", rows)
    )


def headline(results: list[Result]) -> str:
    kernel, matmul, collective, decode = (errors(held_out(results, g))[0] for g in GROUPS[1:5])
    prefill, network = (median(r.ratio for r in held_out(results, g)) for g in GROUPS[5:])
    count = sum(result.is_held_out for result in results)
    return (
        f"- Against {count} published timings of real chips that no constant came from, the median error is\n"
        f"  {kernel}% for kernels, {matmul}% for matmuls, {collective}% for collectives and {decode}% for LLM decoding. Prefill takes\n"
        f"  {prefill:.2f} of the measured time at the median and other networks {network:.2f}, since the schedules are\n"
        "  Tonga's own. trn3's timing is unvalidated.\n"
    )


def bands(results: list[Result]) -> str:
    slowdowns = defaultdict(list)
    for result in results:
        if result.kind and result.is_held_out:
            slowdowns[result.target, result.kind].append(1 / result.ratio)
    lines = ["// ErrorBands, written by tests/calibration/calibrate.py from results.csv there.\n"]
    for (chip, kind), values in sorted(slowdowns.items()):
        low, high = math.floor(100 * min(values)) / 100, math.ceil(100 * max(values)) / 100
        if len(values) >= LEAST_FOR_A_BAND:
            lines.append(
                f'{{"{chip}", "{kind}", {len(values)}, {low}, {median(values):.2f}, {high}}},\n'
            )
    return "".join(lines)


def plot(results: list[Result]) -> str:
    """Both axes are logarithmic, from 1 us to 10 s."""
    decade, left, bottom, decades = 76, 64, 548, 7
    labels = ("1 us", "10 us", "100 us", "1 ms", "10 ms", "100 ms", "1 s", "10 s")
    right, top = left + decades * decade, bottom - decades * decade

    def at(measured_us: float, tonga_us: float) -> tuple[float, float]:
        x, y = left + decade * math.log10(measured_us), bottom - decade * math.log10(tonga_us)
        return round(x, 1), round(y, 1)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'

    def dot(x: float, y: float, color: str, is_filled: bool) -> str:
        fill = color if is_filled else "none"
        return f'<circle cx="{x}" cy="{y}" r="3" stroke="{color}" fill="{fill}" fill-opacity=".6"/>'

    parts = ['<rect width="620" height="596" fill="white"/>']
    for i, label in enumerate(labels):
        x, y = at(10**i, 10**i)
        parts.append(f'<path d="M{x} {top}V{bottom}M{left} {y}H{right}" stroke="#e4e8ee"/>')
        parts += [text(x, bottom + 16, label, "middle"), text(left - 6, y + 4, label, "end")]
    for factor, dashes in ((1, "none"), (2, "4"), (0.5, "4")):
        first, last = max(1, 1 / factor), 10**decades / max(1, factor)
        ends = [*at(first, first * factor), *at(last, last * factor)]
        parts.append(
            f'<path d="M{" ".join(map(str, ends))}" stroke="#9aa5b4" stroke-dasharray="{dashes}"/>'
        )
    for i, (group, color) in enumerate(list(zip(GROUPS, COLORS, strict=True))[1:]):
        y = top + 16 + 18 * i
        parts += [dot(left + 14, y, color, True), text(left + 24, y + 4, TITLES[group])]
        for result in results:
            if result.group == group and result.kind:
                scale = 1e3 if result.unit == "ms" else 1
                place = at(result.measured * scale, result.tonga * scale)
                parts.append(dot(*place, color, result.is_held_out))
    parts.append(text(right - 8, bottom - 28, "Hollow: a constant came from it", "end"))
    parts.append(text(right - 8, bottom - 10, "Dashed: twice and half the measured time", "end"))
    parts.append(text((left + right) / 2, bottom + 38, "Measured", "middle"))
    parts.append(
        f'<g transform="rotate(-90)">{text(-(top + bottom) / 2, 14, "Tonga", "middle")}</g>'
    )
    style = 'viewBox="0 0 620 596" width="620" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def with_section(page: str, name: str, text: str) -> str:
    begin, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->\n"
    return page[: page.index(begin) + len(begin)] + text + page[page.index(end) :]


def published_files(results: list[Result]) -> dict[Path, str]:
    accuracy, readme = ROOT / "docs" / "accuracy.md", ROOT / "README.md"
    page = with_section(accuracy.read_text(), "errors", error_table(results))
    old_headline = re.compile(r"^- Against \d+ published.*\n(  .*\n)*", re.MULTILINE)
    return {
        accuracy: with_section(page, "fits", fit_table(results)),
        readme: old_headline.sub(headline(results), readme.read_text()),
        ROOT / "docs" / "accuracy.svg": plot(results),
        ROOT / "runtime" / "report" / "bands.def": bands(results),
    }
