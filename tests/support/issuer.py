"""An OpenID Connect issuer's two public documents, and tokens that it has signed."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

_PAIRS = {}


def key_pair(name):
    return _PAIRS.get(name) or _PAIRS.setdefault(name, rsa.generate_private_key(65537, 2048))


class Issuer:
    def __init__(self):
        self.published, self.is_down, self.fetches = ["first"], False, 0

    async def start(self, backend):
        routes = {"/.well-known/openid-configuration": self._discovery, "/keys": self._keys}
        self.url = (await backend(routes=routes)).url
        self.settings = {"issuer": self.url, "audience": "gateway"}
        return self

    def token(self, kid="first", signed_by=None, **claims):
        defaults = {"iss": self.url, "aud": "gateway", "sub": "ann", "exp": time.time() + 600}
        claims = {
            name: each
            for name, each in (defaults | {"groups": ["search"]} | claims).items()
            if each is not None
        }
        return jwt.encode(claims, key_pair(signed_by or kid), "RS256", {"kid": kid})

    async def _discovery(self, exchange):
        self.fetches += 1
        await exchange.reply(
            {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}, 500 if self.is_down else 200
        )

    async def _keys(self, exchange):
        to_jwk = jwt.algorithms.RSAAlgorithm.to_jwk
        keys = [json.loads(to_jwk(key_pair(name).public_key())) | {"kid": name} for name in self.published]
        await exchange.reply({"keys": [*keys, {"kty": "oct", "kid": "shared", "k": "c2hhcmVk" * 8}]})
