import pytest

from gateway.storage import storage
from tests.support.company import ENGINE, company
from tests.support.databases import PostgresServer, Sqlite
from tests.support.redis import RedisServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return Sqlite(tmp_path / "gateway.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def redis(tmp_path, cleanup):
    return cleanup.enter_context(RedisServer(tmp_path))


@pytest.fixture
async def engine(backend):
    return await backend(ENGINE)


@pytest.fixture
def serve(gateway, engine, database, monkeypatch):
    """Starts gateways on the test's database. They look at it more often than real ones."""
    monkeypatch.setattr(storage, "INTERVAL", 0.05)
    monkeypatch.setattr(storage, "START_TIMEOUT", 0.5)
    return lambda **settings: gateway(company(engine.url, **{"database": database.url, **settings}))
