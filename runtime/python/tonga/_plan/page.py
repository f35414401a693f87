"""The page of a plan: throughput against latency, where each point links to its profile."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from .result import Plan, Point, number

Links = Mapping[str, str]  # a point's profiles, by phase

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 420, 70, 110, 20, 50
_COLORS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#17becf", "#9c755f", "#edc948")
_STYLE = """
body { max-width: 940px; margin: 0 auto; padding: 16px 20px; color: #1d2733;
       font: 14px/1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 20px; overflow-wrap: anywhere; }
p { margin: 4px 0; color: #5b6878; white-space: pre-line; }
svg { width: 100%; font-size: 12px; fill: #5b6878; }
circle:hover { stroke: #1d2733; stroke-width: 2; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 8px; border-bottom: 1px solid #edf0f4; text-align: right; }
.best { background: #e6efff; }
"""


@dataclass(frozen=True)
class _Axis:
    """Logarithmic."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        return cls(min(values) / 1.25, max(values) * 1.25, start, end)

    def place(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        digits = range(1, 10) if self.high < 10 * self.low else (1, 2, 5)
        values = (digit * 10.0**power for power in powers for digit in digits)
        return [value for value in values if self.low <= value <= self.high]


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{escape(text)}</text>'


def _grid(plan: Plan, across: _Axis, up: _Axis) -> list[str]:
    shapes = []
    for value in across.ticks():
        x = across.place(value)
        shapes += [f'<path d="M{x} {up.start}V{up.end}" stroke="#edf0f4"/>']
        shapes += [_text(x, up.start + 16, number(value))]
    for value in up.ticks():
        y = up.place(value)
        shapes += [f'<path d="M{across.start} {y}H{across.end}" stroke="#edf0f4"/>']
        shapes += [_text(across.start - 6, y + 4, number(value), "end")]
    limit = plan.limits.get("tpot_ms", 0)
    if across.low < limit < across.high:
        line = f"M{across.place(limit)} {up.start}V{up.end}"
        shapes += [f'<path d="{line}" stroke="#c53030" stroke-dasharray="4"/>']
    latency = "time per output token, ms" if plan.output else "time per step, ms"
    middle = (up.start + up.end) / 2
    return [
        *shapes,
        _text((across.start + across.end) / 2, _HEIGHT - 10, latency),
        _text(-middle, 14, "tokens a second, whole instance", more='transform="rotate(-90)"'),
    ]


def _chart(plan: Plan, links: Sequence[Links]) -> str:
    fitting = [pair for pair in zip(plan.points, links, strict=True) if pair[0].fits]
    if not fitting:
        return ""
    across = _Axis.around([point.latency_ms for point, _ in fitting], _LEFT, _WIDTH - _RIGHT)
    up = _Axis.around([point.tokens_per_s or 1 for point, _ in fitting], _HEIGHT - _BOTTOM, _TOP)

    def place(point: Point) -> tuple[float, float]:
        return across.place(point.latency_ms), up.place(point.tokens_per_s or 1)

    degrees = sorted({point.tp for point, _ in fitting})
    colors = {tp: _COLORS[at % len(_COLORS)] for at, tp in enumerate(degrees)}
    line = " ".join("{},{}".format(*place(point)) for point in plan.front)
    shapes = _grid(plan, across, up)
    shapes += [f'<polyline points="{line}" fill="none" stroke="#8793a3" stroke-width="1.5"/>']
    for at, (tp, color) in enumerate(colors.items()):
        shapes += [_text(across.end + 24, 40 + 20 * at, f"● tp {tp}", "start", f'fill="{color}"')]
    for point, own in fitting:
        (x, y), is_best = place(point), point is plan.best
        rate = number(point.tokens_per_s or 0)
        tip = f"{point.title}: {number(point.latency_ms)} ms, {rate} tokens/s"
        look = f'fill="{colors[point.tp]}" opacity="{1 if point.within_limits else 0.35}"'
        shapes += [
            f'<a href="{escape(next(iter(own.values())))}"><title>{escape(tip)}</title>'
            f'<circle cx="{x}" cy="{y}" r="{8 if is_best else 5}" {look}/></a>'
        ]
        shapes += [_text(x, y - 12, "best", more='pointer-events="none"')] if is_best else []
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(shapes)}</svg>'


def _table(plan: Plan, links: Sequence[Links]) -> str:
    columns = plan.shown()[1]
    rows = [f"<tr>{''.join(f'<th>{escape(title)}' for title in [*columns, 'profiles'])}"]
    for point, own in sorted(zip(plan.points, links, strict=True), key=lambda x: not x[0].fits):
        cells = [escape(cell(point)) for cell in columns.values()]
        cells += [" ".join(f'<a href="{escape(link)}">{phase}</a>' for phase, link in own.items())]
        mark = ' class="best"' if point is plan.best else ""
        rows += [f"<tr{mark}>{''.join(f'<td>{cell}' for cell in cells)}"]
    return f"<table>{''.join(rows)}</table>"


def html(plan: Plan, links: Sequence[Links]) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(plan.heading)}</title>
<style>{_STYLE}</style>
<h1>{escape(plan.heading)}</h1>
<p>{escape(plan.verdict)}</p>
{_chart(plan, links)}
<p>Each point opens the profile of the few layers that stand for it. Pale ones miss a limit.</p>
{_table(plan, links)}
</html>
"""
