"""What the rest of the gateway needs from a backend, whether or not it is reached over HTTP."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import msgspec

from gateway.backends.engine_metrics import EngineLoad, MetricNames
from gateway.backends.repairer import Repairer
from gateway.config.schema import BackendSettings, BodyEdits
from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import Tokenized
from gateway.protocols.codec import BackendCodec
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.tokenization.source import Headers as Headers
from gateway.tokenization.source import TokenSource
from gateway.tokenization.styles import UNPROVEN, RenderStyle
from gateway.wire.http import HttpResponse
from gateway.wire.json_object import JsonObject


class ModelInfo(msgspec.Struct):
    id: str
    context_window: int | None = None
    alias: str | None = None
    """A shorter name that the backend also accepts."""
    is_adapter: bool = False
    """It is a LoRA adapter on another of the models."""
    origin: str | None = None
    """The path or repository that the engine loaded it from. For an adapter, its base model's."""


class Backend(ABC):
    """Only `generate` must be written. Constructors do no I/O, and raise `SetupError` for a bad setup."""

    provider: str
    """Its `gen_ai.provider.name`."""
    codecs: Mapping[Api, BackendCodec]
    """The client APIs that it serves. Backends that encode alike share the same codec objects."""
    render_style: RenderStyle = UNPROVEN
    tokenizer: TokenSource | None = None
    """The server's own tokenizer, if it can be asked."""
    always_tokenizes = False
    """The server is known to have a tokenize route, which is close by and free to call."""
    own_tokenizer: str | None = None
    """The `tokenizer` setting for targets that have none."""
    is_engine = False
    """It is one inference server with a queue of its own, unlike a provider."""
    takes_cache_salt = False
    """Its API can carry a `cache_salt`, though the server may ignore or refuse one."""
    metric_names: MetricNames | None = None
    """Set if it can answer `load`."""

    def __init__(self, name: str, settings: BackendSettings) -> None:
        self.name = name
        self.settings = settings
        self.repairer = Repairer()

    async def start(self) -> None:  # noqa: B027
        """Load what it needs before serving. It does not fail because a server is down."""

    async def close(self) -> None:  # noqa: B027
        """Free what `start` took."""

    def encode(self, request: Request, model: str, edits: BodyEdits | None = None) -> Payload:
        codec = self.codecs.get(request.api)
        if codec is None:
            raise self.does_not_serve(request.api)
        return self.repairer.prepare(edited_payload(codec, request, model, edits))

    def does_not_serve(self, api: Api, detail: str = "") -> GatewayError:
        name = api.name.lower().replace("_", " ")
        return unsupported(f"The backend {self.name!r} ({self.settings.type}) does not serve {name}.{detail}")

    @abstractmethod
    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        """A 200 whose body the payload's codec can read. Any other outcome is raised.

        Call it through `repairer.call`, so that a refusal is repaired. The same goes for `count`.
        """

    async def stored_response(self, method: str, id: str, headers: Headers) -> HttpResponse:
        """GET or DELETE a response that the provider stores. POST cancels it."""
        raise unsupported(f"The backend {self.name!r} stores no responses.")

    def can_count(self, payload: Payload) -> bool:
        """Whether the provider has a count API for this payload."""
        return False

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        raise unsupported(f"The backend {self.name!r} cannot count tokens.")

    async def models(self) -> list[ModelInfo] | None:
        """What it serves, or None if it cannot be asked. A list also shows that the key is accepted."""
        return None

    async def model(self, name: str) -> ModelInfo | None:
        """The model that the backend would serve under this name, or None if it is not listed."""
        return next((model for model in await self.models() or () if model.id == name), None)

    async def context_window(self, model: str) -> int | None:
        info = await self.model(model)
        return info.context_window if info else None

    async def load(self) -> EngineLoad:
        """Its queue and cache, from its own metrics."""
        raise unsupported(f"The backend {self.name!r} does not report its load.")

    async def probe(self) -> None:  # noqa: B027
        """Raise a `GatewayError` if it is down."""

    def request_id(self, response: HttpResponse) -> str | None:
        """The backend's own id for the request."""
        return None

    def redact(self, error: GatewayError) -> GatewayError:
        """Remove the backend's secrets from an error that may quote them."""
        return error


def edited_payload(codec: BackendCodec, request: Request, model: str, edits: BodyEdits | None) -> Payload:
    payload = codec.payload(request, model)
    payload.edits = edits
    return payload if edits is None else payload.with_body(_apply_edits(payload, edits))


def _apply_edits(payload: Payload, edits: BodyEdits) -> JsonObject:
    """An edit to one name of the token maximum covers all its names, or a client could get round it."""
    names = {path[0] for path in payload.codec.max_tokens_paths if len(path) == 1}
    removed, defaults = set(edits.remove), edits.defaults
    if names & (removed | edits.set.keys()):
        removed |= names
    elif payload.max_tokens is not None:
        defaults = {name: value for name, value in defaults.items() if name not in names}
    return payload.body.changed({}, without=removed).merged(defaults, overwrite=False).merged(edits.set)
