"""Vendors say the same thing in many ways."""

import re


def any_of(*wordings: str) -> re.Pattern[str]:
    """Matches any of these regular expressions, in any letter case."""
    return re.compile("|".join(wordings), re.IGNORECASE)
