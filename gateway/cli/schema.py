"""`gateway schema`."""

import json
from argparse import Namespace

from gateway.config.loading import json_schema


def run(arguments: Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
