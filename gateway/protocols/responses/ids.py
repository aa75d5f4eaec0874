"""The ids of responses that the gateway made itself, by translation. No backend knows them."""

from gateway.protocols.values import new_id

_PREFIX = "resp_gw"


def new_response_id() -> str:
    return new_id(_PREFIX)


def is_gateways_id(id: str) -> bool:
    return id.startswith(_PREFIX)
