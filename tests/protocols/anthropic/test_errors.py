import anthropic.types as sdk
import pytest

from gateway.core.errors import GatewayError, context_length_exceeded
from gateway.protocols.anthropic.errors import error_body
from gateway.protocols.errors import error_from_json


@pytest.mark.parametrize(
    ("status", "backends_type", "expected"),
    [
        (400, None, "invalid_request_error"),
        (401, None, "authentication_error"),
        (404, "NotFoundError", "not_found_error"),
        (422, None, "invalid_request_error"),
        (429, "RESOURCE_EXHAUSTED", "rate_limit_error"),
        (502, "server_error", "api_error"),
        (503, "overloaded_error", "overloaded_error"),
        (504, None, "timeout_error"),
    ],
)
def test_the_type_is_always_one_of_anthropics(status, backends_type, expected):
    body = error_body(GatewayError(status, "Why", type=backends_type))
    assert sdk.ErrorResponse.model_validate(body).error.to_dict() == {"type": expected, "message": "Why"}


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (context_length_exceeded(2100, 2048), "prompt is too long: 2100 tokens > 2048 maximum"),
        (
            error_from_json("prompt is too long: 9 tokens > 8 maximum"),
            "prompt is too long: 9 tokens > 8 maximum",
        ),
        (
            error_from_json({"type": "api_error", "message": "Maximum context length is 8"}),
            "prompt is too long: Maximum context length is 8",
        ),
    ],
)
def test_an_overflow_has_the_wording_that_makes_clients_compact(error, message):
    assert error_body(error)["error"] == {"type": "invalid_request_error", "message": message}
