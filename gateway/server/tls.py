"""`server.tls`: the main port's certificate, which follows its files when they are renewed."""

import asyncio
import logging
import ssl
from contextlib import suppress

from gateway.config.schema import TlsSettings
from gateway.core.errors import SetupError

POLL_INTERVAL = 1.0

logger = logging.getLogger(__name__)


class Certificate:
    def __init__(self, settings: TlsSettings) -> None:
        """Raises `SetupError`."""
        self._settings = settings
        self._content = self._read()
        self.context = self._load()
        """For the next connection."""

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            if (content := await asyncio.to_thread(self._read)) != self._content:
                self._content = content
                try:
                    self.context = await asyncio.to_thread(self._load)
                except SetupError as error:  # A renewal may have replaced only one of the files so far.
                    logger.error("%s The last good certificate stays.", error)
                else:
                    logger.info("The TLS certificate was reloaded.")

    def _read(self) -> bytes | None:
        with suppress(OSError):
            return self._settings.cert.read_bytes() + self._settings.key.read_bytes()
        return None

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.set_alpn_protocols(["http/1.1"])
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(self._settings.cert, self._settings.key, password="")
        except OSError as error:
            reason = getattr(error, "reason", None) or error.strerror
            raise SetupError(
                f"server.tls needs a PEM certificate and its unencrypted key ({reason})."
            ) from None
        return context
