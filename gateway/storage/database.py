"""Runs transactions on SQLite or PostgreSQL, off the event loop and within a time limit."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, func, make_url, select

from gateway.config.schema import DatabaseSettings
from gateway.config.values import POSTGRES
from gateway.core.errors import GatewayError, SetupError
from gateway.core.extras import require_extra

T = TypeVar("T")

LOCK_TIMEOUT = 2
"""Seconds that a transaction waits for another's lock, and for a new connection."""
_LOCK_ID = 0x746F6B656E  # Any number that all gateways agree on.
# Request ids are random, so each batch changes pages all over their index.
# SQLite's defaults are too small for that.
_CACHE_KIB = 16_384
_CHECKPOINT_PAGES = 8192
_UNUSABLE_FILE = ("SQLITE_NOTADB", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_CORRUPT")


class Work(NamedTuple):
    """A kind of transaction. Each has its own threads, so that a slow report delays no revocation."""

    name: str
    threads: int
    timeout: float
    writes: bool = False


FOLLOW = Work("follow", 1, 10)
LEDGER = Work("ledger", 1, 10, writes=True)
CHANGE = Work("change", 1, 5, writes=True)
LOOK_UP = Work("look up", 1, 5)
REPORT = Work("report", 1, 30)
OWN_USAGE = Work("own usage", 1, 5)
SPENDING = Work("spending", 1, 30)
RECALL = Work("recall", 4, 5)
STORE = Work("store", 2, 5, writes=True)
MIGRATE = Work("migrate", 1, 3600, writes=True)


class DatabaseError(GatewayError):
    """Clients are told no more than that it is unavailable. `reason` is for the operator."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            503, "The gateway's database is unavailable.", code="database_unavailable", retry_after=1
        )
        self.reason = reason


class Database:
    def __init__(self, settings: DatabaseSettings) -> None:
        url = settings.url.get_secret_value()
        self._engine = _postgres(url) if url.startswith(POSTGRES) else _sqlite(Path(url))
        self.address = _address_of(self._engine.url) if url.startswith(POSTGRES) else url
        """For messages, without the URL's password."""
        self._threads: dict[Work, asyncio.Semaphore] = {}

    async def run(self, work: Work, transaction: Callable[[Connection], T]) -> T:
        """Raises `DatabaseError`. After one, a write has very rarely been committed all the same.

        The threads are daemons, unlike an executor's, so that the gateway can exit while a server hangs.
        """
        threads = self._threads.setdefault(work, asyncio.Semaphore(work.threads))
        loop, result = asyncio.get_running_loop(), Future[T]()

        def run_and_release() -> None:
            self._transact(work, transaction, result)
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(threads.release)

        try:
            async with asyncio.timeout(work.timeout):
                await threads.acquire()
                threading.Thread(target=run_and_release, name=f"database {work.name}", daemon=True).start()
                return await asyncio.wrap_future(result)
        except TimeoutError:
            raise DatabaseError(f"no answer within {work.timeout:g} s") from None
        except exc.SQLAlchemyError as error:
            cause = getattr(error, "orig", None) or error
            if getattr(cause, "sqlite_errorname", "").startswith(_UNUSABLE_FILE) and work in (
                FOLLOW,
                MIGRATE,
            ):
                raise SetupError(f"The database {self.address} cannot be used: {cause}.") from None
            # Later lines can quote the data.
            raise DatabaseError(str(cause).partition("\n")[0][:300]) from None

    def close(self) -> None:
        self._engine.dispose()

    def _transact(self, work: Work, transaction: Callable[[Connection], T], result: Future[T]) -> None:
        with contextlib.suppress(InvalidStateError):  # The caller has stopped waiting.
            try:
                with self._engine.connect() as connection:
                    _begin(connection, work)
                    value = transaction(connection)
                    if not result.cancelled():
                        connection.commit()
            except Exception as error:
                result.set_exception(error)
            else:
                result.set_result(value)


def lock(connection: Connection) -> None:
    """Keep other changes out until the transaction ends. On SQLite every write does that."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK_ID)))


def _begin(connection: Connection, work: Work) -> None:
    """All that a reading transaction sees is of one moment."""
    if connection.dialect.name == "sqlite":
        # A power cut may lose the last rows of the ledger and the last responses, but never a revocation.
        connection.exec_driver_sql(f"PRAGMA synchronous = {'NORMAL' if work in (LEDGER, STORE) else 'FULL'}")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if work.writes else "BEGIN")
        return
    connection.execution_options(isolation_level="READ COMMITTED" if work.writes else "REPEATABLE READ")
    # These last for one transaction, since a pooler such as PgBouncer shares sessions.
    limits = {"statement_timeout": work.timeout, "idle_in_transaction_session_timeout": work.timeout}
    limits["lock_timeout"] = work.timeout if work is MIGRATE else LOCK_TIMEOUT
    connection.execute(select(*(func.set_config(name, f"{each}s", True) for name, each in limits.items())))


def _sqlite(path: Path) -> Engine:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():  # Closing a file would release the locks that this process has on it.
            path.touch(0o600)
    except OSError as error:
        raise SetupError(f"The database {path} cannot be created: {error.strerror}.") from None
    options = {"timeout": LOCK_TIMEOUT, "isolation_level": None}
    # The connection that was used last has the warmest cache.
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args=options,
        hide_parameters=True,
        pool_use_lifo=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")  # Readers then never wait for a writer.
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        connection.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")

    return engine


def _postgres(text: str) -> Engine:
    require_extra("postgres", "psycopg")
    url = make_url(text).set(drivername="postgresql+psycopg")
    # Without these, a server that vanishes from the network would hold a thread for many minutes.
    timeouts = {"connect_timeout": LOCK_TIMEOUT, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
    url = url.update_query_dict({name: str(each) for name, each in timeouts.items() if name not in url.query})
    options = {"prepare_threshold": None, "client_encoding": "utf8"}
    return create_engine(url, connect_args=options, hide_parameters=True, pool_pre_ping=True, pool_size=3)


def _address_of(url: URL) -> str:
    return f"{url.host or 'localhost'}:{url.port or 5432}/{url.database or ''}"
