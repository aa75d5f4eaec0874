"""`gateway keys`."""

import os
import pwd
import sys
import time
from argparse import Namespace
from contextlib import suppress
from functools import partial

from gateway.cli.database import print_table, transact
from gateway.config import values
from gateway.config.loading import load_config
from gateway.core.periods import timestamp
from gateway.core.text import for_storage
from gateway.storage.administration import Administration, Json
from gateway.storage.database import CHANGE, REPORT

_ALL = 2**31


def run(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    admin = Administration("key", config, f"cli:{_user()}")
    if arguments.action == "list":
        keys = transact(config, REPORT, partial(admin.page, None, _ALL))["data"]
        print_table(("Name", "Team", "Models", "Rights", "Expires", "Source"), list(map(_row, keys)))
        return 0

    name = arguments.name
    match arguments.action:
        case "create":
            change, done = partial(admin.create, {"name": name, **_settings(arguments)}), "created"
        case "update":
            change, done = partial(admin.update, name, _settings(arguments)), "changed"
        case "rotate":
            change, done = partial(admin.rotate, name, {"grace": arguments.grace}), "rotated"
        case _:
            change, done = partial(admin.delete, name), "revoked"
    secret = transact(config, CHANGE, change).get("key")
    warning = " Its secret is shown only this once." if secret else ""
    print(f"The key {name!r} was {done}.{warning}", file=sys.stderr)
    if secret:
        print(secret)
    return 0


def _settings(arguments: Namespace) -> Json:
    """The settings whose flags were given. An empty value stands for the default."""
    given = {name: getattr(arguments, name) for name in ("team", "models", "expires", "admin", "manage")}
    settings = {name: None if value == "" else value for name, value in given.items() if value is not None}
    if models := settings.get("models"):
        settings["models"] = [name.strip() for name in models.split(",") if name.strip()]
    if expires := settings.get("expires"):
        settings["expires"] = None if expires.lower() == "never" else _moment(expires)
    return settings


def _moment(text: str) -> str:
    """A duration counts from now. A bare number is left to fail, since it could be a year as well."""
    with suppress(ValueError, OverflowError, OSError):
        if text.strip()[-1:].isalpha():
            return timestamp(round(time.time() + values.seconds(text.lower())))
    return text


def _row(key: Json) -> list[str | None]:
    models = "all" if key["models"] is None else ",".join(key["models"]) or "none"
    rights = "manage" if key["manage"] else "admin" if key["admin"] else None
    return [key["name"], key["team"], models, rights, key["expires"], key["source"]]


def _user() -> str:
    try:
        return for_storage(os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name)
    except KeyError:  # A container's user often has no name.
        return str(os.getuid())
