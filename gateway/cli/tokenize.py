"""`gateway tokenize`."""

import asyncio
import json
import sys
from argparse import Namespace
from itertools import cycle
from typing import Any

from rich.console import Console
from rich.text import Text

from gateway.cli.local_pipeline import local_pipeline
from gateway.config.fallbacks import aliases_of
from gateway.config.loading import build_config, load_config
from gateway.config.schema import Config, ModelSettings
from gateway.core.errors import GatewayError, SetupError
from gateway.core.patterns import best_match
from gateway.core.text import printable
from gateway.endpoints.inspection import Inspect
from gateway.endpoints.tokenize import TOKENIZE
from gateway.pipeline.downstream import InProcessDownstream
from gateway.wire.json_object import JsonObject

SHADES = ("black on #b8d8f8", "black on #f8d8a8", "black on #c0e8c0", "black on #f0c0d8", "black on #d8c8f8")


def run(arguments: Namespace) -> int:
    try:
        config, model = _configuration(arguments)
        body = {**_request(arguments), "model": model}
        answer = asyncio.run(_ask(config, body, arguments.json))
    except GatewayError as error:
        if error.status in (400, 404):
            raise SetupError(error.message) from None
        raise
    if arguments.json:
        print(json.dumps(answer))
    else:
        _show(answer)
    return 0


def _configuration(arguments: Namespace) -> tuple[Config, str]:
    """Keeps only the chosen model, so that no other tokenizer is loaded and no other backend started."""
    if arguments.tokenizer is not None:
        if arguments.tokenizer.startswith("backend:"):
            raise SetupError("A backend: tokenizer needs its backend. Use --config FILE --model NAME.")
        name = arguments.model or "default"
        return build_config({"models": {name: {"tokenizer": arguments.tokenizer}}}), name
    config = load_config(arguments.config)
    name = arguments.model or config.default_model
    name = name and aliases_of(config.models).get(name, name)
    if name is None or (found := best_match(config.models, name)) is None:
        raise SetupError(f"--model must name one of: {', '.join(config.models)}.")
    model = _without_fallbacks(config.models[found])
    tokenizers = {settings.tokenizer for settings in (model, *model.targets)}
    used = {target.backend for target in model.targets}
    used |= {backend for backend in config.backends if f"backend:{backend}" in tokenizers}
    backends = {backend: settings for backend, settings in config.backends.items() if backend in used}
    return config.model_copy(update={"backends": backends, "models": {found: model}, "store": None}), name


def _without_fallbacks(model: ModelSettings) -> ModelSettings:
    """Only the targets that a token route would ask, for a request with no headers."""
    first = min((target.priority for target in model.targets if target.when is None), default=None)
    targets = [target for target in model.targets if first in (None, target.priority)]
    return model.model_copy(update={"targets": targets})


def _request(arguments: Namespace) -> dict[str, Any]:
    text: str | None = arguments.text
    data = sys.stdin.buffer.read() if text is None else text.encode(errors="surrogateescape")
    if arguments.chat:
        chat = JsonObject.parse(data).to_dict()
        if chat.get("messages") is None:
            raise SetupError('--chat takes a chat request, such as {"messages": [...]}.')
        return chat
    try:
        return {"prompt": data.decode()}
    except UnicodeDecodeError as error:
        raise SetupError(f"The text is not valid UTF-8 (byte {error.start}).") from None


async def _ask(config: Config, body: dict[str, Any], as_json: bool) -> Any:
    endpoint = TOKENIZE if as_json else Inspect(TOKENIZE.path)
    async with local_pipeline(config) as pipeline:
        return await pipeline.call(endpoint, InProcessDownstream(body, is_trusted=True))


def _show(answer: dict[str, Any]) -> None:
    console, spans = Console(soft_wrap=True, highlight=False), answer["spans"] or []
    if console.color_system and not console.no_color:
        text = Text()
        for span, shade in zip(spans, cycle(SHADES)):
            text.append(printable(span["text"], keep="\n").replace("\n", "↵\n"), shade)
        console.print(text)
    elif spans:
        print("|".join(printable(span["text"]) for span in spans))
    ids = [token for span in spans for token in span["ids"]]
    if ids:
        console.print(Text(" ".join(map(str, ids)) + " …" * (len(ids) < answer["count"]), "dim"))
    window = f" of {answer['max_model_len']}" if answer["max_model_len"] else ""
    noun = "token" if answer["count"] == 1 and not window else "tokens"
    console.print(Text(f"{answer['count']}{window} {noun} ({answer['source']})", "bold"))
