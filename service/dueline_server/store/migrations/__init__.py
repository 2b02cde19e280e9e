"""Alembic migrations. Revisions are numbered, so that a newer database is recognisable."""

import threading
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from dueline_server.domain import options

# Alembic keeps the migration under way in module globals.
_ONE_AT_A_TIME = threading.Lock()


def upgrade(connection: sa.Connection, *, is_new_database: bool) -> None:
    config = Config(attributes={"connection": connection, "is_new_database": is_new_database})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ONE_AT_A_TIME:
        command.upgrade(config, "head")


def define_enqueue_function(connection: sa.Connection) -> None:
    # In SQL, 0 stands for the default of a number that must be positive.
    ranges = " ".join(
        f"WHEN '{name}' THEN '{{{min(least, 0)}, {most}}}'"
        for name, (least, most) in options.RANGES.items()
    )
    names = ", ".join(f"'{name}'" for name in options.NAMES)
    define_function(connection, "enqueue", RANGES=ranges, NAMES=names)


def define_function(connection: sa.Connection, name: str, **parts: str) -> None:
    """For PostgreSQL. It keeps the function's grants, and waits for none of its callers."""
    definition = Path(__file__).with_name(f"{name}_function.sql").read_text(encoding="utf-8")
    for placeholder, text in parts.items():
        definition = definition.replace(f"${placeholder}", text)
    connection.exec_driver_sql(definition, execution_options={"no_parameters": True})
