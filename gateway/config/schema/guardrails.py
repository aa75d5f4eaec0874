"""The `guardrails` section."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from gateway.config import values
from gateway.config.schema.base import Settings

Side: TypeAlias = Literal["request", "response"]


class GuardrailSettings(Settings):
    url: values.HttpUrl
    """A service that speaks LiteLLM's Generic Guardrail API. `/beta/litellm_basic_guardrail_api` is added,
    unless the URL ends with it."""
    api_key: values.HeaderValue | None = None
    """The service's key, which is sent as `x-api-key`."""
    check: Annotated[list[Side], Field(min_length=1)] = ["request"]
    """Whether it checks requests, answers or both. A checked answer is held until it is whole."""
    timeout: values.Duration = 2.0
    """How long one check may take."""
    on_failure: Literal["allow", "deny"] = "deny"
    """When the service is slow, down or gives an invalid answer, `deny` answers 503, and `allow` goes on
    unchecked."""
