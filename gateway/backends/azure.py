"""Azure OpenAI. A target's model is the name of a deployment."""

from urllib.parse import quote

from gateway.backends.client import ApiProfile, path_segment
from gateway.backends.credentials import azure_credentials
from gateway.backends.openai import OpenAI
from gateway.backends.openai_compatible import ROUTES
from gateway.config.schema import AzureSettings
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.wire.http import HttpClient


class Azure(OpenAI):
    provider = "azure.ai.openai"
    is_hosted = True
    profile = ApiProfile(
        key_header="api-key",
        request_id_headers=("x-request-id", "apim-request-id"),
        credentials=azure_credentials,
    )

    def __init__(self, name: str, settings: AzureSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.root = self.root.removesuffix("/openai") + "/openai"
        version = settings.api_version or "v1"
        is_dated = version not in ("v1", "preview")
        self._version_query = f"?api-version={quote(version, safe='')}" if is_dated else ""
        self.health_path = self.route("/models")

    def route(self, route: str) -> str:
        # Of the dated versions, only the previews have Responses.
        if self._version_query.endswith("preview"):
            return self.root + route + self._version_query
        return f"{self.root}/v1{route}"

    def path(self, payload: Payload) -> str:
        route = ROUTES[payload.codec.api]
        if not self._version_query or payload.codec.api is Api.RESPONSES:
            return self.route(route)
        return f"{self.root}/deployments/{path_segment(payload.model)}{route}{self._version_query}"

    async def models(self) -> None:
        """Azure lists the models that could be deployed, not the deployments. Asking still tests the key."""
        await super().models()

    async def model(self, name: str) -> None:
        return None
