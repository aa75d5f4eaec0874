"""The commands and their flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path

DEFAULT_CONFIG = Path("gateway.yaml")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *arguments: object, **options: object) -> None:
        from importlib.metadata import version  # This import takes 20 ms.

        print(f"Token Gateway {version('token-gateway')}")
        parser.exit()


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gateway", description="One front door to your LLM backends, with exact token counts."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    serve = command("serve", "Run the gateway. Flags override the file.")
    serve.add_argument("--config", type=Path, metavar="FILE", help=f"default: ./{DEFAULT_CONFIG}")
    serve.add_argument(
        "--backend",
        action="append",
        default=[],
        metavar="URL_OR_PROVIDER",
        help="an engine's URL, or openai, anthropic, gemini or embedded; needs no file, and may be repeated",
    )
    serve.add_argument("--host", help="default: 127.0.0.1")
    serve.add_argument("--port", type=int, help="default: 8080")
    serve.add_argument("--workers", type=int, metavar="N", help="processes; default: 1")
    serve.add_argument(
        "--allow-anonymous", action="store_true", default=None, help="listen beyond loopback with no keys"
    )

    check = command("check", "Validate the file, then try every target.")
    check.add_argument("--config", type=Path, default=DEFAULT_CONFIG, metavar="FILE")
    check.add_argument("--offline", action="store_true", help="only validate")

    tokenize = command("tokenize", "Show the tokens of a text or a chat.")
    source = tokenize.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--tokenizer", metavar="SOURCE", help="a Hugging Face id, a folder, a file or tiktoken:ENCODING"
    )
    source.add_argument("--config", type=Path, metavar="FILE")
    tokenize.add_argument("--model", metavar="NAME", help="a model of the file")
    tokenize.add_argument("--chat", action="store_true", help="the input is a chat request, as JSON")
    tokenize.add_argument("--json", action="store_true", help="print what /tokenize would")
    tokenize.add_argument("text", nargs="?", metavar="TEXT", help="default: standard input")

    _add_keys(command("keys", "Manage the keys in the file's database. No gateway needs to be running."))

    usage = command("usage", "Show tokens and cost from the file's database.")
    usage.add_argument("--config", type=Path, default=DEFAULT_CONFIG, metavar="FILE")
    usage.add_argument("--from", dest="first", metavar="DATE", help="UTC; default: the first of the month")
    usage.add_argument("--to", dest="last", metavar="DATE", help="inclusive; default: today")
    usage.add_argument(
        "--by", metavar="GROUPS", help="of day, team, key, user, model, backend; default: team,model"
    )
    usage.add_argument("--csv", action="store_true", help="print CSV")

    _add_import(command("import", "Print a gateway file that is made from another gateway's."))

    command("schema", "Print the JSON Schema of the YAML file.")
    return parser.parse_args(argv)


def _add_import(importing: argparse.ArgumentParser) -> None:
    # The format's name replaces the command's, since `import` cannot name a module.
    formats = importing.add_subparsers(dest="command", required=True, metavar="FORMAT")
    summary = "Print a gateway file for a LiteLLM proxy's. Standard error lists what was not carried over."
    litellm = formats.add_parser("litellm", help=summary, description=summary, allow_abbrev=False)
    litellm.add_argument("file", type=Path, metavar="FILE", help="LiteLLM's config.yaml")


def _add_keys(keys: argparse.ArgumentParser) -> None:
    keys.add_argument("--config", type=Path, default=DEFAULT_CONFIG, metavar="FILE")
    actions = keys.add_subparsers(dest="action", required=True, metavar="ACTION")
    summaries = {
        "create": "Make a key, and print its secret once.",
        "list": "List the keys of the file and the database.",
        "update": "Change a key. An empty value restores the default.",
        "rotate": "Give a key a new secret, and print it once.",
        "revoke": "Delete a key.",
    }
    for name, summary in summaries.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.add_argument("--config", type=Path, default=argparse.SUPPRESS, metavar="FILE")
        if name != "list":
            action.add_argument("name", metavar="NAME")
        if name == "rotate":
            action.add_argument(
                "--grace", metavar="DURATION", help="how long the old secret works; default: 1h"
            )
        if name in ("create", "update"):
            action.add_argument("--team")
            action.add_argument("--models", metavar="M,...", help="names or patterns; default: all")
            action.add_argument(
                "--expires", metavar="WHEN", help="a date or time in UTC, a duration such as 90d, or never"
            )
            action.add_argument(
                "--admin", action=argparse.BooleanOptionalAction, help="may read /admin and /metrics"
            )
            action.add_argument(
                "--manage", action=argparse.BooleanOptionalAction, help="may change keys and teams"
            )
