"""The saved results as a bar chart, in colours that read on light and dark pages."""

from statistics import median

from tests.bench.process import ROOT
from tests.bench.results import CPU, EVENT_CPU, Result, number

PATH = ROOT / "docs/performance.svg"
PANELS = {
    "small": ("1 KB chat", CPU),
    "large": ("128 KB chat", CPU),
    "streams": ("Streamed event", EVENT_CPU),
}
ROWS = {
    "gateway": "Token Gateway",
    "gateway counting": "… counting tokens",
    "smg": "SMG (Rust)",
    "vllm-router": "vllm-router (Rust)",
    "bare-aiohttp": "Bare aiohttp proxy",
    "litellm": "LiteLLM",
}
_OURS, _THEIRS, _TEXT = "#2f81f7", "#9aa4af", "#737d88"
_LEFT, _TOP, _PANEL, _BAR, _ROW = 140, 56, 220, 160, 26


def render(results: dict[str, Result]) -> str:
    width, height = _LEFT + _PANEL * len(PANELS), _TOP + _ROW * len(ROWS) + 4
    title = "CPU in microseconds, on one core. Shorter is better; a broken bar is off the scale."
    parts = [_text(0, 14, title)]
    parts += [
        _text(_LEFT - 12, _TOP + _ROW * row + 13, label, 'text-anchor="end"')
        for row, label in enumerate(ROWS.values())
    ]
    for panel, (name, (heading, column)) in enumerate(PANELS.items()):
        figures = results[f"{name}-counted"].figures | results[name].figures
        parts += _panel(_LEFT + _PANEL * panel, heading, {row: median(figures[row][column]) for row in ROWS})
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{_TEXT}">\n<title>{title}</title>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _panel(x: int, heading: str, values: dict[str, float]) -> list[str]:
    full = 1.2 * max(value for name, value in values.items() if name != "litellm")
    parts = [_text(x, _TOP - 12, heading, 'font-weight="600"')]
    for row, (name, value) in enumerate(values.items()):
        y, length = _TOP + _ROW * row, _BAR * min(1, value / full)
        bar = f"M{x} {y}h{length:.1f}v17H{x}z"
        if value > full:
            bar = f"M{x} {y}h{_BAR - 18}l-6 17H{x}zM{x + _BAR - 13} {y}h13v17h-19z"
        colour = _OURS if name.startswith("gateway") else _THEIRS
        parts += [f'<path d="{bar}" fill="{colour}"/>', _text(x + length + 6, y + 13, number(value))]
    return parts


def _text(x: float, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{text}</text>'
