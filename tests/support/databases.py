"""A real PostgreSQL on a free port, and the same handle on it as on a SQLite file."""

import contextlib
import glob
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.backend import free_port
from tests.support.needs import missing

PASSWORD = "database-secret-7c2e"


class PostgresServer:
    def __init__(self, durable=False):
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        if found is None:
            missing("PostgreSQL's initdb is neither on PATH nor in /usr/lib/postgresql")
        self.programs, self.port, self._numbers = Path(found).resolve().parent, free_port(), itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._durable = durable

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        options = "-D data -U gateway --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        assert self._run("initdb", *options.split()).wait() == 0
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, name):
        return f"postgresql://gateway:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def start(self):
        settings = ["-c", "unix_socket_directories=", "-c", f"fsync={self._durable}"]
        self._process = self._run(
            "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), *settings
        )
        deadline = time.monotonic() + 30
        while True:
            assert self._process.poll() is None and time.monotonic() < deadline, "PostgreSQL did not start"
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(self.url("postgres")).close()
            time.sleep(0.05)

    def stop(self):
        """As in a crash: transactions under way are cut off."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return Postgres(self, self.url(name))

    def _run(self, program, *arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(
            [self.programs / program, *arguments], cwd=self._folder, user=self._user, **quiet
        )


class Postgres:
    name = "postgresql"

    def __init__(self, server, url):
        self.server, self.url = server, url

    def execute(self, sql):
        with psycopg.connect(self.url) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def load(self, script):
        with psycopg.connect(self.url) as connection:
            connection.execute(script)

    def dump(self):
        command = [self.server.programs / "pg_dump", "--inserts", "--no-owner", self.url]
        lines = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout.splitlines()
        return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET ")))

    @contextlib.contextmanager
    def unavailable(self):
        self.server.stop()
        try:
            yield
        finally:
            self.server.start()


class Sqlite:
    name = "sqlite"

    def __init__(self, path):
        self.url = str(path)

    def execute(self, sql):
        with self._connect() as connection:
            return connection.execute(sql).fetchall()

    def load(self, script):
        with self._connect() as connection:
            connection.executescript(script)

    @contextlib.contextmanager
    def unavailable(self):
        with self._connect() as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield

    def dump(self):
        with self._connect() as connection:
            return "".join(f"{line}\n" for line in connection.iterdump())

    def _connect(self):
        return contextlib.closing(sqlite3.connect(self.url, isolation_level=None, timeout=30))
