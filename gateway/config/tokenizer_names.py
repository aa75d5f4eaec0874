"""The forms of a `tokenizer` setting. The library reads them too, so this does not import pydantic."""

import re

REMOTE_PREFIXES = ("backend:", "grpc:")

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def is_remote(name: str) -> bool:
    return name.startswith(REMOTE_PREFIXES)


def is_hugging_face(name: str | None) -> bool:
    """Whether it is a hub id, a path or `auto`. Only these render chat templates in the gateway."""
    if name is None or name == "characters":
        return False
    return not name.startswith(("tiktoken:", *REMOTE_PREFIXES))


def looks_like_hub_id(name: str) -> bool:
    """A relative path can look like one too."""
    return _HUB_ID.fullmatch(name) is not None and not name.endswith((".json", ".gguf"))
