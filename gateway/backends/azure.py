"""Azure OpenAI. A target's model is the name of a deployment."""

from urllib.parse import quote

from gateway.backends.base import Headers, ModelInfo, path_segment
from gateway.backends.credentials import CloudBackend, azure_credentials
from gateway.backends.engine import lacks_route
from gateway.backends.openai import OpenAI
from gateway.config.schema import AzureSettings
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.protocols.openai.hosted import HOSTED_CODECS
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.wire.http import HttpClient, HttpResponse


class Azure(CloudBackend, OpenAI):
    provider = "azure.ai.openai"
    default_url = None  # type: ignore[assignment]
    request_id_headers = ("x-request-id", "apim-request-id")

    def __init__(self, name: str, settings: AzureSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.use_credentials(azure_credentials)
        self.has_tokenizer = False
        self.codecs = {**self.codecs, **HOSTED_CODECS}
        self.root = self.base_path.removesuffix("/v1").removesuffix("/openai") + "/openai"
        self._version = None if settings.api_version in ("v1", "preview") else settings.api_version
        # Of the dated versions, only the previews have Responses.
        self.api_path = (
            self.root if self._version and self._version.endswith("preview") else f"{self.root}/v1"
        )

    def key_headers(self) -> dict[str, str]:
        return {"api-key": self.api_key} if self.api_key else {}

    def path(self, payload: Payload) -> str:
        path = super().path(payload)
        if self._version is None or payload.codec.api is Api.RESPONSES:
            return path
        return f"{self.root}/deployments/{path_segment(payload.model)}{path.removeprefix(self.api_path)}"

    async def send(
        self, method: str, path: str, body: bytes = b"", headers: Headers | None = None
    ) -> HttpResponse:
        if self._version and not path.startswith(f"{self.root}/v1/"):
            path += f"?api-version={quote(self._version, safe='')}"
        return await super().send(method, path, body, headers)

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        try:
            return await super().count_once(payload, headers)
        except GatewayError as error:
            if lacks_route(error) and error.code != "DeploymentNotFound" and error.param is None:
                raise self.cannot("count the tokens of a response") from None
            raise

    async def models(self) -> None:
        """Azure lists the models that could be deployed, not the deployments. Asking still tries the key."""
        await super().models()

    async def model(self, name: str) -> ModelInfo | None:
        return None
