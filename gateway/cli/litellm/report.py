"""Lists the settings that no converter took, and those that now work otherwise."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gateway.cli.litellm.advice import advice_for
from gateway.cli.litellm.setting import Setting


def left_out(settings: list[Setting]) -> Iterator[str]:
    """A section that was never looked into is listed once, as a whole."""
    for setting in settings:
        if setting.reason or not setting.is_read:
            name = next(part for part in reversed(setting.loc) if isinstance(part, str))
            advice = setting.reason or advice_for(name)
            yield f"{_safe_place(setting)}: {advice}" if advice else _safe_place(setting)
        else:
            yield from left_out(setting.children)


def differences(settings: list[Setting]) -> Iterator[str]:
    for setting in settings:
        if not setting.reason:
            yield from (f"{setting.place}: {difference}" for difference in setting.differences)
            yield from differences(setting.children)


def paragraph(title: str, lines: list[str]) -> list[str]:
    return ["\n  ".join([title, *lines])] if lines else []


def _safe_place(setting: Setting) -> str:
    """After a typo such as `{api_key:abc}` or `{api_key, abc}`, a key without a value holds a secret."""
    key = setting.loc[-1]
    if isinstance(key, int) or re.fullmatch(r"[^\s=]*" if setting else r"[a-z_]+|[A-Z_]+", key):
        return setting.place
    start = re.match(r"[A-Za-z_-]{0,32}[:=]", key)
    return replace(setting, loc=(*setting.loc[:-1], f"{start[0] if start else ''}...")).place
