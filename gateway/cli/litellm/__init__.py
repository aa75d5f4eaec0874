"""`gateway import litellm`.

LiteLLM's file is read into a tree of `Setting`s, each of which records whether its value was taken. The
converters take what they can carry over, and the report lists the rest, so none of them can drop a setting
silently. The environment is never read, and the report quotes no value that could be a secret.
"""

import sys
from argparse import Namespace

from gateway.cli.litellm.conversion import convert


def run(arguments: Namespace) -> int:
    converted, report = convert(arguments.file)
    sys.stdout.buffer.write(converted.encode())  # The gateway reads UTF-8, whatever the locale.
    sys.stdout.flush()
    print(report, file=sys.stderr)
    return 0
