"""The `server` section."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from gateway.config import values
from gateway.config.schema.base import Settings
from gateway.config.values import Duration


class TlsSettings(Settings):
    cert: Path
    """A PEM file with the certificate and its chain."""
    key: Path
    """A PEM file with its private key, unencrypted."""


class ServerSettings(Settings):
    host: values.Host = "127.0.0.1"
    """The address to listen on. Beyond loopback, it needs `keys`, `teams`, `database`, `oidc` or
    `allow_anonymous`."""
    port: values.Port = 8080
    """The port to listen on. With 0, the system picks one."""
    workers: Annotated[int, Field(gt=0, le=1024)] = 1
    """How many processes serve. With several, any limit, budget or `max_concurrent` needs a `store`."""
    max_body: values.Size = 64 * 2**20
    """The largest request body, before and after decompression."""
    max_buffered: values.Size = 2**30
    """The request and answer bytes that one worker holds at once, after decompression. It must be at least
    4/3 of `max_body`. The default rises to four times `max_body`, if that is larger."""
    upload_timeout: Duration = 30.0
    """How long a client may pause while sending a body."""
    drain: values.DurationOrZero = 30.0
    """How long running requests have to finish after SIGTERM."""
    heartbeat: Duration = 15.0
    """How long a stream may be quiet before the client gets an SSE comment."""
    access_log: bool = True
    """Log one line per request. It never holds a prompt or a secret."""
    allow_anonymous: bool = False
    """Serve callers that send no key, even beyond loopback or with `teams`, `database` or `oidc`. It has no
    effect if the file has `keys`."""
    cors_origins: list[values.Origin] = []
    """The origins whose pages may call the model routes, such as `https://app.example.com`. `*` needs
    keys."""
    tls: TlsSettings | None = None
    """Serve HTTPS on the main port. Renewed files are picked up without a restart."""
    trusted_proxies: list[values.Network] = []
    """The addresses or networks whose `X-Forwarded-For` is believed."""
    admin_port: values.Port | None = None
    """When set, `/metrics` moves to this port and needs no key there."""
    admin_host: values.Host = "127.0.0.1"
    """The address of `admin_port`."""
    grpc: values.GrpcAddress | None = None
    """Where to serve the gRPC tokenizer: `unix:/path/to.socket` or `host:port`."""
