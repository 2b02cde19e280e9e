import json

import psycopg
import pytest
from psycopg.types.string import TextLoader

from dueline_server.engine.maintenance import inbox


class Caller(psycopg.Connection):
    """An application's connection. Outside `transaction()`, each statement commits."""

    def enqueue(self, job_type="work", data="{}", **options):
        call = "SELECT dueline.enqueue(%s, %s, %s)"
        return self.value(call, job_type, data, json.dumps(options))

    def value(self, query, *values):
        return self.execute(query, values or None).fetchone()[0]


@pytest.fixture
def database(postgres_db):
    return postgres_db


@pytest.fixture
def no_inbox_polling(monkeypatch):
    """Name it before `server`. A row is then admitted only when a call names it."""
    for name in ("IDLE_POLL_S", "RECENT_POLL_S", "BUSY_POLL_S"):
        monkeypatch.setattr(inbox, name, 3_600)


@pytest.fixture
def connect(server):
    opened = []

    def open_connection(**settings):
        opened.append(Caller.connect(server.settings.db, autocommit=True, **settings))
        opened[-1].adapters.register_loader("uuid", TextLoader)
        return opened[-1]

    yield open_connection
    for connection in opened:
        connection.close()


@pytest.fixture
def caller(connect):
    return connect()
