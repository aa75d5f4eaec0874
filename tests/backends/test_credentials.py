"""Cloud credentials, from variables, files and token servers on loopback. No metadata service is asked."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gateway.backends import credentials as module
from gateway.backends.credentials import Credential, CredentialCache
from gateway.core.errors import GatewayError
from tests.support import bedrock_backend as aws
from tests.support.gateway import eventually
from tests.support.openai_backend import HI
from tests.support.providers import serve

TOKEN = "fetched-token-1234"
ACCESS_KEY, SECRET_KEY = "AKIDEXAMPLEEXAMPLE", "secret-access-key-1234"


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    """Leaves each library one place to look, which holds nothing until a test fills it."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "IDENTITY_"))]:
        monkeypatch.delenv(name)

    def set_all(**values):
        for name, value in values.items():
            monkeypatch.setenv(name, str(value))

    set_all(
        AWS_EC2_METADATA_DISABLED="true",
        AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
        NO_PROXY="127.0.0.1",
    )
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "BOTO_CONFIG",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    return set_all


def quotes_its_headers(exchange):
    return exchange.reply({"message": str(dict(exchange.headers))}, 400)


@pytest.mark.parametrize("name", ["bedrock", "bedrock-claude"])
async def test_bedrock_requests_are_signed_as_they_arrive(backend, gateway, environment, name):
    environment(AWS_ACCESS_KEY_ID=ACCESS_KEY, AWS_SECRET_ACCESS_KEY=SECRET_KEY, AWS_SESSION_TOKEN=TOKEN)
    model = f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{aws.CLAUDE}"
    headers = {"X-Amzn-Bedrock-Trace": "ENABLED"}
    fake, served = await serve(backend, gateway, name, model=model, api_key=None, headers=headers)
    assert (await served.chat(messages=[{"role": "user", "content": "東京"}], stream=True)).status == 200
    assert (await served.post("/tokenize", {"model": "m", "messages": HI})).status == 200
    for request in fake.requests:
        assert "%3A" in request.target and request.headers["x-amz-security-token"] == TOKEN
        assert request.headers["authorization"] == aws.expected_signature(
            request, ACCESS_KEY, SECRET_KEY, "us-east-1"
        )
    fake.handler = quotes_its_headers
    message = (await served.chat()).error["message"]
    assert "[redacted]" in message and TOKEN not in message


async def test_aws_credentials_that_expire(backend, gateway, environment):
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "Token": TOKEN, "Expiration": expiry}
    issuer = await backend(routes={"/keys": keys})
    environment(AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{issuer.url}/keys")
    fake, served = await serve(backend, gateway, "bedrock", api_key=None)
    assert [(await served.chat()).status for _ in range(2)] == [200, 200]
    assert fake.requests[1].headers["x-amz-security-token"] == TOKEN and len(issuer.lookups) == 1


async def test_a_google_service_account(backend, gateway, environment, tmp_path):
    issuer = await backend({"access_token": TOKEN, "expires_in": 3600})
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "acme", "client_email": "gateway@acme.example"}
    account |= {"private_key": key.decode(), "token_uri": f"{issuer.url}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    environment(GOOGLE_APPLICATION_CREDENTIALS=tmp_path / "account.json", GOOGLE_CLOUD_QUOTA_PROJECT="payer")
    fake, served = await serve(backend, gateway, "vertex", api_key=None)

    answers = await asyncio.gather(*(served.chat() for _ in range(5)))

    assert {answer.status for answer in answers} == {200} and len(issuer.requests) == 1
    headers = fake.requests[0].headers
    assert (headers["authorization"], headers["x-goog-user-project"]) == (f"Bearer {TOKEN}", "payer")
    fake.handler = quotes_its_headers
    assert "Bearer [redacted]" in (await served.chat()).error["message"]


async def test_microsoft_entra(backend, gateway, environment):
    token = {"access_token": TOKEN, "expires_on": int(time.time()) + 3600, "token_type": "Bearer"}
    issuer = await backend(routes={"/token": token})
    # With these two variables, the library asks that endpoint and no other.
    environment(IDENTITY_ENDPOINT=f"{issuer.url}/token", IDENTITY_HEADER="x")
    environment(AZURE_TOKEN_CREDENTIALS="ManagedIdentityCredential")
    fake, served = await serve(backend, gateway, "azure", api_key=None)
    assert (await served.chat()).status == 200
    assert fake.requests[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert "cognitiveservices.azure.com" in issuer.lookups[0].target


@pytest.mark.parametrize("name", ["bedrock", "vertex", "azure"])
async def test_missing_credentials_are_a_clean_error(backend, gateway, name):
    fake, served = await serve(backend, gateway, name, api_key=None)
    answer = await served.chat()
    assert (answer.status, answer.error["code"], fake.requests) == (502, "backend_auth_failed", [])
    assert "could not get" in answer.error["message"]


def test_no_cloud_library_is_imported_before_it_is_needed():
    code = "import sys; from gateway.backends import azure, bedrock, vertex; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "gateway.backends.credentials" in loaded
    assert not {"botocore", "google.auth", "azure.identity"} & set(loaded)


class Issuer:
    """Gives numbered tokens that last 100 s of a clock that the test moves."""

    def __init__(self, monkeypatch):
        self.now, self.fetches, self.error = 1000.0, 0, None
        self.may_answer = threading.Event()
        self.may_answer.set()
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))

    def fetch(self):
        self.fetches += 1
        assert self.may_answer.wait(60)
        if self.error:
            raise self.error
        token = f"token-{self.fetches}"
        return Credential(lambda used: used.append(token), (token,), 100)


async def token_of(credentials):
    used = []
    await credentials.authorize(used)
    return used[0]


async def test_a_token_is_renewed_in_the_background_before_it_expires(monkeypatch):
    issuer = Issuer(monkeypatch)
    credentials = CredentialCache("test", issuer.fetch, 60)
    assert await token_of(credentials) == "token-1"
    issuer.now += 80
    issuer.may_answer.clear()
    assert [await token_of(credentials) for _ in range(3)] == ["token-1"] * 3
    issuer.may_answer.set()
    await eventually(lambda: credentials.secrets == ("token-2", "token-1"))
    assert (await token_of(credentials), issuer.fetches) == ("token-2", 2)


async def test_a_refused_token_is_replaced_early(monkeypatch):
    issuer = Issuer(monkeypatch)
    credentials = CredentialCache("test", issuer.fetch, 60)
    await token_of(credentials)
    issuer.now += 5
    credentials.renew_soon()
    await token_of(credentials)
    await eventually(lambda: "token-2" in credentials.secrets)


async def test_an_expired_token_is_not_used_and_a_failure_is_not_repeated_at_once(monkeypatch):
    issuer = Issuer(monkeypatch)
    credentials = CredentialCache("test", issuer.fetch, 60)
    await token_of(credentials)
    issuer.now, issuer.error = issuer.now + 100, PermissionError("the key file says hunter2")
    for _ in range(3):
        with pytest.raises(GatewayError, match=r"credentials \(PermissionError\)\.$"):
            await token_of(credentials)
    issuer.now, issuer.error = issuer.now + 5, None
    assert await token_of(credentials) == "token-3"


async def test_a_fetch_that_hangs_times_out_and_is_not_joined_by_another(monkeypatch):
    issuer = Issuer(monkeypatch)
    issuer.may_answer.clear()
    credentials = CredentialCache("test", issuer.fetch, 0.01)
    for _ in range(2):
        with pytest.raises(GatewayError, match="no answer") as failure:
            await token_of(credentials)
        issuer.now += 60
    assert (failure.value.status, failure.value.code, failure.value.fault) == (
        502,
        "backend_auth_failed",
        "connect",
    )
    issuer.may_answer.set()
    await eventually(lambda: credentials.secrets)
    assert issuer.fetches == 1
