"""Reads Bedrock's errors, whose names come in a header."""

import re

from gateway.core.errors import GatewayError
from gateway.protocols.errors import read_error
from gateway.protocols.values import parse_object

_BAD_CREDENTIALS = re.compile(
    r"^(UnrecognizedClient|ExpiredToken|InvalidSignature|IncompleteSignature|InvalidClientTokenId"
    r"|MissingAuthenticationToken|SignatureDoesNotMatch)"
    r"|security token included in the request is|signature we calculated"
    r"|API Key is valid|Invalid API Key|Bearer Token has expired"
)
_STATUS_IN_STREAM = {
    "validationexception": 400,
    "accessdeniedexception": 403,
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
    "modeltimeoutexception": 504,
}


def read_bedrock_error(status: int, name: str, body: bytes) -> GatewayError:
    error = read_error(status, body)
    name = name.partition(":")[0].rpartition("#")[2][:100]
    # Codex backs off only on OpenAI's code.
    error.code = "rate_limit_exceeded" if status == 429 else error.code or name or None
    # AWS answers 403 for invalid credentials as well as for missing permissions.
    if status == 403 and _BAD_CREDENTIALS.search(f"{name} {error.message}"):
        error.status = 401
    return error


def stream_error(name: str, body: bytes) -> GatewayError:
    status = _STATUS_IN_STREAM.get(name.lower()) or _original_status(body) or 500
    return read_bedrock_error(status, name[:1].upper() + name[1:], body)


def _original_status(body: bytes) -> int | None:
    status = (parse_object(body) or {}).get("originalStatusCode")
    return status if type(status) is int and 400 <= status < 600 else None
