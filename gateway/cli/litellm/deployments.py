"""One entry of `model_list`: its name, its provider, and the provider's name for the model."""

import re
from dataclasses import dataclass

from gateway.cli.litellm.providers import (
    AZURE_SERVERLESS,
    CLAUDE_ON_AZURE,
    COHERE_RERANK,
    PROVIDERS,
    Provider,
    implied_prefix,
)
from gateway.cli.litellm.setting import Setting
from gateway.config.values import Name
from gateway.config.vendors import VENDORS
from gateway.core.patterns import is_pattern
from gateway.core.text import printable

_TRANSLATED_MODES = ("", "chat", "completion", "responses", "embedding")
_RELAYED_MODES = (
    *("rerank", "moderation"),
    *("audio_transcription", "audio_speech", "image_generation", "image_edit"),
)
_ROUTES = re.compile(r"(converse|invoke|responses|o_series|gpt5_series)/(.+)")
_AZURE_DEPLOYMENT = re.compile(r"/openai/deployments/([\w.-]+)")


class _Unsupported(Exception):
    """The gateway cannot serve a deployment. The message says why."""


@dataclass(frozen=True)
class Deployment:
    entry: Setting
    name: str
    prefix: str
    provider: Provider
    model: str
    """Its name at the provider."""
    route: str | None
    """The API that LiteLLM was told to use, as in `bedrock/invoke/MODEL`."""
    layers: list[Setting]
    """Where LiteLLM looks for a parameter, in order."""

    def __getitem__(self, parameter: str) -> Setting:
        found = [layer[parameter] for layer in self.layers]
        return next(filter(None, found), found[0])

    @property
    def base(self) -> Setting:
        return self["api_base"] or self["base_url"]

    @property
    def info(self) -> Setting:
        return self.entry["model_info"]

    @property
    def mode(self) -> str:
        return self.info["mode"].peek()

    @property
    def speaks_openai(self) -> bool:
        return _speaks_openai(self.provider)

    def limit(self, name: str) -> Setting:
        """LiteLLM takes `rpm`, `tpm` and `order` from any of these places."""
        return self[name] or self.entry[name] or self.info[name]


def read_deployments(root: Setting) -> list[Deployment]:
    credentials = {each["credential_name"].peek(): each for each in root["credential_list"].items()}
    defaults = root["router_settings"]["default_litellm_params"]
    deployments = []
    for entry in root["model_list"].items():
        try:
            deployments.append(_deployment(entry, credentials, defaults))
        except _Unsupported as error:
            entry.leave_out(f"{printable(entry['model_name'].peek())}: {error}")
    return deployments


def _deployment(entry: Setting, credentials: dict[str, Setting], defaults: Setting) -> Deployment:
    params, info = entry["litellm_params"], entry["model_info"]
    name = entry["model_name"].required().take_literal(Name)
    written = params.required()["model"].required().take_literal(Name)
    if name is None or written is None:
        raise _Unsupported("Its model_name or model is a variable, which the import does not read.")
    if info["team_id"] or info["blocked"].take_literal(bool):
        raise _Unsupported("It is blocked, or for one team only. A target's `when` can name teams.")

    layers = [params, *_credential(params["litellm_credential_name"], credentials), defaults]
    base = next(filter(None, (layer["api_base"].peek() for layer in layers)), "")
    prefix, model = _split(written, params["custom_llm_provider"].take_literal(Name))
    route, model = routed.groups() if (routed := _ROUTES.fullmatch(model)) else (None, model)
    if prefix == "bedrock":
        model = params["model_id"].take_literal(Name) or model
    if prefix == "azure" and (in_url := _AZURE_DEPLOYMENT.search(base)):
        model = in_url[1]
    if prefix == "fireworks_ai" and "/" not in model and not is_pattern(model):
        model = f"accounts/fireworks/models/{model}"
    mode = info["mode"].take_literal() or ""
    provider = _provider(prefix, model, mode, base)
    if mode not in _TRANSLATED_MODES and not (mode in _RELAYED_MODES and _speaks_openai(provider)):
        raise _Unsupported(f"The type {provider.type} does not serve its model_info.mode.")
    model = _template(name, model)
    return Deployment(entry, name, prefix, provider, model, route, layers)


def _split(written: str, prefix: str | None) -> tuple[str, str]:
    """The provider's prefix, and the rest."""
    if prefix is None and written == "*":
        raise _Unsupported("No pattern covers every provider. Write one for each, as in openai/*.")
    if prefix is None and "/" in written:
        prefix = written.partition("/")[0]
    if (prefix := prefix or implied_prefix(written)) is None:
        raise _Unsupported("Its model names no provider. Write one before it, as in openai/MODEL.")
    if not (model := written.removeprefix(f"{prefix}/").strip()):
        raise _Unsupported("Its model has no name after the provider's.")
    return prefix, model


def _provider(prefix: str, model: str, mode: str, base: str) -> Provider:
    if prefix == "azure_ai" and "claude" in model.lower():
        return CLAUDE_ON_AZURE
    if prefix == "azure_ai" and re.search(r"\.(models|inference)\.ai\.azure\.com", base):
        return AZURE_SERVERLESS
    if prefix == "cohere" and "rerank" in mode + model:
        return COHERE_RERANK
    if prefix == "auto_router":
        raise _Unsupported("No model is chosen by a prompt's content. A target's `when` routes by header.")
    if (provider := PROVIDERS.get(prefix)) is None:
        shown = prefix if re.fullmatch(r"[a-z_-]{1,30}", prefix) else "its provider"
        raise _Unsupported(
            f"There is no backend type for {shown}. "
            "If it speaks OpenAI's API, add a backend with `type: openai` and its `url`."
        )
    if provider.type == "vertex" and re.match(r"(?!projects/).*/|mistral|codestral|jamba", model):
        raise _Unsupported("On Vertex AI, only Google's models and Claude are served.")
    if provider.type == "bedrock" and "/" in model and not model.startswith("arn:"):
        raise _Unsupported("On Bedrock, a model is its id or its ARN. Other routes are not served.")
    return provider


def _speaks_openai(provider: Provider) -> bool:
    return provider.type in ("openai", "azure", "vllm", *VENDORS)


def _template(name: str, model: str) -> str:
    """LiteLLM fills each `*` of a model in turn. Here one `*` stands for all from the first to the last."""
    if not is_pattern(model):
        return model
    start, *middle, end = model.split("*")
    if not is_pattern(name) or middle != name.split("*")[1:-1]:
        raise _Unsupported("The * in its model do not line up with those in its model_name.")
    return f"{start}*{end}"


def _credential(name: Setting, credentials: dict[str, Setting]) -> list[Setting]:
    if not name:
        return []
    if (credential := credentials.get(name.take_literal())) is None:
        raise _Unsupported(
            "Its litellm_credential_name is not in credential_list. "
            "If LiteLLM's database has it, write its values in litellm_params."
        )
    credential["credential_name"].take()
    return [credential["credential_values"]]
