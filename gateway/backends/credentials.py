"""Credentials that expire, from the clouds' own libraries. Those block, so they run on a thread."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC
from functools import partial

from gateway.core.errors import GatewayError
from gateway.core.extras import require_extra
from gateway.wire.http import HttpRequest

FETCH_TIMEOUT = 15.0
_MIN_FETCH_INTERVAL = 2.0
_DEFAULT_LIFETIME = 600.0
"""Credentials that state no expiry are still read again, because their file may change."""


@dataclass(frozen=True, slots=True)
class Credential:
    authorize: Callable[[HttpRequest], None] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    lifetime: float


class CredentialCache:
    """Fetches a credential on first use, and renews it in the background before it expires."""

    def __init__(self, cloud: str, fetch: Callable[[], Credential], timeout: float) -> None:
        self._cloud = cloud
        self._fetch = fetch
        self._timeout = timeout
        self._current: Credential | None = None
        self._fetching: asyncio.Event | None = None
        self._fetched_at = self._renew_at = self._expires_at = 0.0
        self._failure = ""
        self.secrets: tuple[str, ...] = ()
        """Those of the current credential and the previous one, which running requests may still carry."""

    async def authorize(self, request: HttpRequest) -> None:
        now = time.monotonic()
        if now >= self._renew_at and self._fetching is None:
            self._start_fetching()
        if now >= self._expires_at and self._fetching is not None:
            try:
                async with asyncio.timeout(self._timeout):
                    await self._fetching.wait()
            except TimeoutError:
                raise self._error(f"no answer in {self._timeout:g} s") from None
        if self._current is None or now >= self._expires_at:
            raise self._error(self._failure)
        self._current.authorize(request)

    def renew_soon(self) -> None:
        """For after a 401, which may mean that the credential was revoked or replaced."""
        self._renew_at = min(self._renew_at, self._fetched_at + _MIN_FETCH_INTERVAL)

    def _start_fetching(self) -> None:
        loop = asyncio.get_running_loop()
        self._fetching = fetching = asyncio.Event()

        def fetch() -> None:
            outcome: Credential | Exception
            try:
                outcome = self._fetch()
            except Exception as error:  # The libraries have no common base class for errors.
                outcome = error
            with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
                loop.call_soon_threadsafe(self._finish_fetching, outcome, fetching)

        # A daemon, unlike an executor's thread, cannot hold up the gateway's exit.
        threading.Thread(target=fetch, name="credentials", daemon=True).start()

    def _finish_fetching(self, outcome: Credential | Exception, fetching: asyncio.Event) -> None:
        self._fetched_at = now = time.monotonic()
        if isinstance(outcome, Credential):
            self.secrets = (*outcome.secrets, *(self._current.secrets if self._current else ()))
            self._current = outcome
            self._renew_at = now + max(0.75 * outcome.lifetime, _MIN_FETCH_INTERVAL)
            self._expires_at = now + max(0.95 * outcome.lifetime, _MIN_FETCH_INTERVAL)
        else:
            # Only its name: the message may quote a key file or a token server's answer.
            self._failure = type(outcome).__name__
            self._renew_at = now + _MIN_FETCH_INTERVAL
        self._fetching = None
        fetching.set()

    def _error(self, reason: str) -> GatewayError:
        message = f"The gateway could not get its {self._cloud} credentials ({reason})."
        return GatewayError(502, message, code="backend_auth_failed", fault="connect")


def google_credentials(timeout: float) -> CredentialCache:
    require_extra("gcp", "google.auth", "requests")
    return CredentialCache("Google Cloud", partial(_fetch_google, timeout), timeout)


def azure_credentials(timeout: float) -> CredentialCache:
    require_extra("azure", "azure.identity")
    return CredentialCache("Microsoft Entra", partial(_fetch_azure, timeout), timeout)


def aws_credentials(region: str, timeout: float) -> CredentialCache:
    require_extra("aws", "botocore")
    return CredentialCache("AWS", partial(_fetch_aws, region), timeout)


def _fetch_google(timeout: float) -> Credential:
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    credentials.refresh(partial(Request(), timeout=timeout))  # type: ignore[no-untyped-call]
    expiry, project = credentials.expiry, credentials.quota_project_id
    seconds = expiry.replace(tzinfo=UTC).timestamp() - time.time() if expiry else _DEFAULT_LIFETIME
    return _bearer(str(credentials.token), seconds, {"x-goog-user-project": project} if project else {})


def _fetch_azure(timeout: float) -> Credential:
    from azure.identity import DefaultAzureCredential

    with DefaultAzureCredential(connection_timeout=timeout, read_timeout=timeout) as credential:
        token = credential.get_token("https://cognitiveservices.azure.com/.default")
    return _bearer(token.token, token.expires_on - time.time(), {})


def _bearer(token: str, seconds: float, headers: dict[str, str]) -> Credential:
    headers = {**headers, "authorization": f"Bearer {token}"}
    return Credential(lambda request: request.headers.update(headers), (token,), seconds)


def _fetch_aws(region: str) -> Credential:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import RefreshableCredentials
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    source = Session().get_credentials()
    if source is None:
        raise NoCredentialsError
    keys = source.get_frozen_credentials()
    signer = SigV4Auth(keys, "bedrock", region)

    def sign(request: HttpRequest) -> None:
        # Other headers stay unsigned, since a proxy on the way may change trace context and ids.
        headers = {k: v for k, v in request.headers.items() if k == "content-type" or k.startswith("x-amz")}
        signed = AWSRequest(request.method, request.url, headers, b"".join(request.body))
        signer.add_auth(signed)
        request.headers.update((name.lower(), value) for name, value in signed.headers.items())

    seconds = _DEFAULT_LIFETIME
    if isinstance(source, RefreshableCredentials):
        # botocore does not tell the expiry, only whether it is nearer than a given time.
        seconds = next((left for left in (3000, 600, 120, 20) if not source.refresh_needed(left)), 0)
    return Credential(sign, tuple(filter(None, (keys.access_key, keys.secret_key, keys.token))), seconds)
