"""The `gateway` command. Each subcommand is imported only when it runs."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from gateway.cli.arguments import parse_arguments
from gateway.core.errors import GatewayError, RunError, SetupError
from gateway.telemetry.log_writer import background_output


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    try:
        # First of all, because a log handler keeps the stream that it finds when it is created.
        with background_output() if arguments.command == "serve" else nullcontext():
            logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
            logging.getLogger("gateway").setLevel(logging.INFO)
            status: int = import_module(f"gateway.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except SetupError as error:
        print(error, file=sys.stderr)
        return 2
    except (GatewayError, RunError) as error:
        print(error, file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        return 1
    except KeyboardInterrupt:
        return 130
    return status
