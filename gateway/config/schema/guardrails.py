"""The `guardrails` section."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from gateway.config import values
from gateway.config.schema.base import Settings

Side: TypeAlias = Literal["request", "response"]


class GuardrailSettings(Settings):
    url: values.HttpUrl
    """A service that speaks the Generic Guardrail API."""
    api_key: values.HeaderValue | None = None
    """It is sent as x-api-key."""
    check: Annotated[list[Side], Field(min_length=1)] = ["request"]
    """What it is shown: request, response or both. A checked answer is held until it is whole."""
    timeout: values.Duration = 2.0
    """How long one check may take."""
    on_failure: Literal["allow", "deny"] = "deny"
    """What happens to a request when the service is slow, down or answers nonsense."""
