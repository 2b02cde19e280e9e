"""The databases that earlier versions wrote, in a folder for each schema version."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from tests.support.calls import Api
from tests.support.clock import ManualClock

DATABASES = Path(__file__).with_name("databases")
OLDEST_SCHEMA = "0001"
# That of version 0.1.0.
RELEASED_SCHEMA = "0009"

# An upgrade waits 15 s for a server that was killed, and the tests' clock stands still.
_LONG_GONE = "servers SET last_seen_at = last_seen_at - 60000000"


def load_database(db, schema, *changes):
    """Fills an empty database, and returns the notes that were made with it.

    Each change is an UPDATE statement without that word.
    """
    kind = "postgres" if db.startswith("postgres") else "sqlite"
    dump = (DATABASES / schema / f"{kind}.sql").read_text(encoding="utf-8")
    prefix = "dueline." if kind == "postgres" else ""
    dump += "".join(f"\nUPDATE {prefix}{change};" for change in (_LONG_GONE, *changes))
    if kind == "postgres":
        with psycopg.connect(db) as connection:
            connection.execute(dump)
    else:
        with closing(sqlite3.connect(db)) as connection:
            connection.executescript(dump)
    return json.loads((DATABASES / schema / f"{kind}.json").read_text(encoding="utf-8"))


class Upgraded:
    """Today's server on a stored database, at the instant when its own server stopped."""

    def __init__(self, db, start_server, schema, *changes):
        self.notes = load_database(db, schema, *changes)
        self.ids, self.leases = self.notes["runs"], self.notes["leases"]
        self.server = start_server(db, clock=ManualClock(self.notes["now"]), auth=True)
        self.api = self.holder_of("ops")

    def holder_of(self, name):
        return Api(self.server.address, self.notes["tokens"][name], self.server.api.channel)

    def take(self, queue, **worker):
        """The names of the runs that a worker with room for all of them gets."""
        names = {run_id: name for name, run_id in self.ids.items()}
        return [names.get(run.id) for run in self.api.reserve(10, queues=[queue], **worker)]

    def finish(self, name, outcome="SUCCEEDED"):
        result = self.leases[name] | {"outcome": f"OUTCOME_{outcome}"}
        assert self.api.ReportResult(results=[result]).acks[0].accepted

    def as_released(self, message):
        """Clears the fields that have been added since."""
        for field, value in message.ListFields():
            if field.name not in self.notes["fields"][message.DESCRIPTOR.name].split():
                message.ClearField(field.name)
            elif field.name == "run_immediately" and not value:
                # It could not be told from absent then.
                message.ClearField(field.name)
            elif field.message_type and field.message_type.name in self.notes["fields"]:
                for inner in value if field.is_repeated else [value]:
                    self.as_released(inner)
        return message
