"""Matches error messages, which each vendor words differently."""

import re


def any_of(*wordings: str) -> re.Pattern[str]:
    """Matches any of these regular expressions, in any letter case."""
    return re.compile("|".join(wordings), re.IGNORECASE)
