"""The saved results as bar charts, in colours that read on light and dark pages."""

from statistics import mean, median

from tests.bench.fleet.scenarios import OURS, ROUTERS, WAIT
from tests.bench.process import ROOT
from tests.bench.results import CPU, EVENT_CPU, Result, number

_COSTS = {
    "small": ("1 KB chat", CPU),
    "large": ("128 KB chat", CPU),
    "streams": ("Streamed event", EVENT_CPU),
}
_PROXIES = {
    "gateway": "Token Gateway",
    "gateway counting": "… counting tokens",
    "smg": "SMG (Rust)",
    "vllm-router": "vllm-router (Rust)",
    "bare-aiohttp": "Bare aiohttp proxy",
    "litellm": "LiteLLM",
}
_WORKLOADS = {
    "fleet-conversations": "Conversations",
    "fleet-agents": "Agents",
    "fleet-two-gateways": "Two routers",
    "fleet-documents": "Documents",
}
_OURS, _THEIRS, _TEXT = "#2f81f7", "#9aa4af", "#737d88"
_WIDTH, _TOP, _ROW, _FIGURE = 800, 56, 26, 52

Panels = dict[str, tuple[list[float], float]]
"""By heading: a value for each row, and the value of a full bar."""


def costs(results: dict[str, Result]) -> str:
    panels = {}
    for name, (heading, column) in _COSTS.items():
        figures = results[f"{name}-counted"].figures | results[name].figures
        values = [median(figures[proxy][column]) for proxy in _PROXIES]
        panels[heading] = values, 1.2 * max(values[:-1])
    rows = {label: name.startswith("gateway") for name, label in _PROXIES.items()}
    return _render("CPU in microseconds, on one core.", rows, panels)


def waits(results: dict[str, Result]) -> str:
    panels = {}
    for name, heading in _WORKLOADS.items():
        values = [mean(results[name].figures[router][WAIT]) for router in ROUTERS]
        panels[heading] = values, min(max(values), 6 * min(values))
    rows = {name.replace("gateway", "Token Gateway").replace("smg", "SMG"): name == OURS for name in ROUTERS}
    return _render("Mean seconds to the first token, on eight modelled replicas.", rows, panels)


CHARTS = {ROOT / "docs/performance.svg": costs, ROOT / "docs/fleet.svg": waits}
"""Each raises a KeyError with the name of a scenario that has not been saved."""


def _render(title: str, rows: dict[str, bool], panels: Panels) -> str:
    """`rows` has each label, and whether its bars are highlighted."""
    title += " Shorter is better; a broken bar is off the scale."
    left, height = 16 + 7 * max(map(len, rows)), _TOP + _ROW * len(rows) + 4
    panel_width = (_WIDTH - left) // len(panels)
    parts = [_text(0, 14, title)]
    parts += [
        _text(left - 12, _TOP + _ROW * row + 13, label, 'text-anchor="end"') for row, label in enumerate(rows)
    ]
    for panel, (heading, (values, full)) in enumerate(panels.items()):
        x = left + panel_width * panel
        parts.append(_text(x, _TOP - 12, heading, 'font-weight="600"'))
        for row, (value, is_ours) in enumerate(zip(values, rows.values(), strict=True)):
            parts += _bar(x, _TOP + _ROW * row, panel_width - _FIGURE, value, full, is_ours)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="13" fill="{_TEXT}">\n'
        f"<title>{title}</title>\n" + "\n".join(parts) + "\n</svg>\n"
    )


def _bar(x: int, y: int, room: int, value: float, full: float, is_ours: bool) -> list[str]:
    length = room * min(1, value / full)
    path = f"M{x} {y}h{length:.1f}v17H{x}z"
    if value > full:
        path = f"M{x} {y}h{room - 18}l-6 17H{x}zM{x + room - 13} {y}h13v17h-19z"
    return [
        f'<path d="{path}" fill="{_OURS if is_ours else _THEIRS}"/>',
        _text(x + length + 6, y + 13, number(value)),
    ]


def _text(x: float, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{text}</text>'
