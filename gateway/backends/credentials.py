"""Credentials that expire, from the clouds' own libraries. Those block, so they run on a thread."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC
from functools import partial

from gateway.backends.provider import ProviderBackend
from gateway.core.errors import GatewayError
from gateway.core.extras import require_extra
from gateway.wire.http import HttpRequest, HttpResponse

_TIMEOUT = 15.0
_PAUSE = 2.0
"""Seconds between two fetches, whatever fails."""
_UNSTATED_LIFETIME = 600.0
"""Credentials that state no expiry are still read again, because their file may change."""


@dataclass(frozen=True, slots=True)
class Lease:
    authorize: Callable[[HttpRequest], None] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    seconds: float


class Credentials:
    """Fetched on first use, and renewed in the background before they run out, by one thread at a time."""

    def __init__(self, owner: str, fetch: Callable[[], Lease], timeout: float = _TIMEOUT) -> None:
        self._owner = owner
        self._fetch = fetch
        self._timeout = timeout
        self._lease: Lease | None = None
        self._fetching: asyncio.Event | None = None
        self._fetched_at = self._renew_at = self._expires_at = 0.0
        self._failure = ""
        self.secrets: tuple[str, ...] = ()
        """The current lease's and the one's before, which requests under way may still carry."""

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
        if self._lease is None or now >= self._expires_at:
            raise self._error(self._failure)
        self._lease.authorize(request)

    def refused(self) -> None:
        """The provider did not accept them, so they may have been revoked or replaced."""
        self._renew_at = min(self._renew_at, self._fetched_at + _PAUSE)

    def _start_fetching(self) -> None:
        loop = asyncio.get_running_loop()
        self._fetching = fetching = asyncio.Event()

        def fetch() -> None:
            outcome: Lease | Exception
            try:
                outcome = self._fetch()
            except Exception as error:  # Each library has its own, and lets others through.
                outcome = error
            with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
                loop.call_soon_threadsafe(self._finish_fetching, outcome, fetching)

        # A daemon, unlike an executor's thread, cannot hold up the gateway's exit.
        threading.Thread(target=fetch, name="credentials", daemon=True).start()

    def _finish_fetching(self, outcome: Lease | Exception, fetching: asyncio.Event) -> None:
        self._fetched_at = now = time.monotonic()
        if isinstance(outcome, Lease):
            self.secrets = (*outcome.secrets, *(self._lease.secrets if self._lease else ()))
            self._lease = outcome
            self._renew_at = now + max(0.75 * outcome.seconds, _PAUSE)
            self._expires_at = now + max(0.95 * outcome.seconds, _PAUSE)
        else:
            # Only its name: the message may quote a key file or a token server's answer.
            self._failure = type(outcome).__name__
            self._renew_at = now + _PAUSE
        self._fetching = None
        fetching.set()

    def _error(self, reason: str) -> GatewayError:
        message = f"The gateway could not get its {self._owner} credentials ({reason})."
        return GatewayError(502, message, code="backend_auth_failed", fault="connect")


class CloudBackend(ProviderBackend):
    """A backend that has its cloud's usual credentials, unless it is given a key."""

    credentials: Credentials | None = None

    def use_credentials(self, source: Callable[[float], Credentials]) -> None:
        if "authorization" not in self.headers and "api-key" not in self.headers:
            self.credentials = source(min(_TIMEOUT, self.timeouts.first_byte))

    async def authorize(self, request: HttpRequest) -> None:
        if self.credentials is not None:
            await self.credentials.authorize(request)

    def secrets(self) -> list[str]:
        return [*super().secrets(), *(self.credentials.secrets if self.credentials else ())]

    async def _failure(self, response: HttpResponse) -> GatewayError:
        error = await super()._failure(response)
        if error.status == 401 and self.credentials is not None:
            self.credentials.refused()
        return error


def google_credentials(timeout: float) -> Credentials:
    require_extra("gcp", "google.auth", "requests")
    return Credentials("Google Cloud", partial(_google_lease, timeout), timeout)


def azure_credentials(timeout: float) -> Credentials:
    require_extra("azure", "azure.identity")
    return Credentials("Microsoft Entra", partial(_azure_lease, timeout), timeout)


def aws_credentials(region: str, timeout: float) -> Credentials:
    require_extra("aws", "botocore")
    return Credentials("AWS", partial(_aws_lease, region), timeout)


def _google_lease(timeout: float) -> Lease:
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    credentials.refresh(partial(Request(), timeout=timeout))  # type: ignore[no-untyped-call]
    expiry, project = credentials.expiry, credentials.quota_project_id
    seconds = expiry.replace(tzinfo=UTC).timestamp() - time.time() if expiry else _UNSTATED_LIFETIME
    return _bearer(str(credentials.token), seconds, {"x-goog-user-project": project} if project else {})


def _azure_lease(timeout: float) -> Lease:
    from azure.identity import DefaultAzureCredential

    with DefaultAzureCredential(connection_timeout=timeout, read_timeout=timeout) as credential:
        token = credential.get_token("https://cognitiveservices.azure.com/.default")
    return _bearer(token.token, token.expires_on - time.time(), {})


def _bearer(token: str, seconds: float, headers: dict[str, str]) -> Lease:
    headers = {**headers, "authorization": f"Bearer {token}"}
    return Lease(lambda request: request.headers.update(headers), (token,), seconds)


def _aws_lease(region: str) -> Lease:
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
        signed = AWSRequest(request.method, request.url, headers, request.body)
        signer.add_auth(signed)
        request.headers.update((name.lower(), value) for name, value in signed.headers.items())

    seconds = _UNSTATED_LIFETIME
    if isinstance(source, RefreshableCredentials):
        # botocore does not tell the expiry, only whether it is nearer than a given time.
        seconds = next((left for left in (3000, 600, 120, 20) if not source.refresh_needed(left)), 0)
    return Lease(sign, tuple(filter(None, (keys.access_key, keys.secret_key, keys.token))), seconds)
