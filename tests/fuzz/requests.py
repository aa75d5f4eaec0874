"""A client's request, read and then written for every backend. Only a 4xx may come of it."""

import json
from contextlib import contextmanager

import msgspec

from gateway.auth.keys import Key
from gateway.config.schema import KeySettings
from gateway.core.errors import GatewayError
from gateway.counting.estimate import estimate_body
from gateway.endpoints import registry
from gateway.endpoints.base import TokenEndpoint
from gateway.endpoints.other_models import check_other_models
from gateway.wire.json_object import JsonObject
from tests.fuzz.backends import BACKENDS, ENDPOINTS, payload_of, request_of
from tests.fuzz.mutation import encode
from tests.fuzz.request_seeds import SEEDS
from tests.fuzz.target import JsonTarget

_LIMITED_KEY = Key("team", KeySettings(key="secret", limits={"tokens_per_minute": 1}))
_TOKEN_ENDPOINTS = [each for each in registry.ENDPOINTS.values() if isinstance(each, TokenEndpoint)]


@contextmanager
def may_be_refused(api):
    try:
        yield
    except GatewayError as error:
        assert 400 <= error.status < 500
        msgspec.json.encode(ENDPOINTS[api].format_error(error))


def check(api, body, random):
    for endpoint in _TOKEN_ENDPOINTS:
        with may_be_refused(api):
            endpoint.parse(JsonObject.parse(encode(body)))
    with may_be_refused(api):
        request = request_of(api, body)
        ENDPOINTS[api].affinity(request.body)
        check_other_models(request.body, "m", _LIMITED_KEY, str)
        for name in BACKENDS:
            with may_be_refused(api):
                check_payload(name, payload := payload_of(name, request))
                ENDPOINTS[api].uncounted_fields(payload)
                assert ENDPOINTS[api].prompts(payload)


def check_payload(name, payload):
    assert isinstance(json.loads(bytes(payload.body)), dict)
    assert BACKENDS[name][0].path(payload).isascii()
    assert estimate_body(payload) > 0
    assert (payload.max_tokens or 0) >= 0
    if payload.codec.max_tokens_paths:
        assert payload.with_max_tokens(7).max_tokens == 7
    if payload.request.stream:
        payload.codec.stream(payload, None).write_error(GatewayError(502, "It broke."))


REQUESTS = JsonTarget(check, SEEDS)
