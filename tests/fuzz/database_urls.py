"""A database's URL means what it does to libpq, and no message shows its password."""

from pathlib import Path
from urllib.parse import quote

import psycopg

from dueline_server.store.db.database import CannotOpen
from dueline_server.store.urls import PostgresUrl, parse_target
from tests.fuzz.support import assert_readable, text_of

SECRET = "zqxjzqxj"
# The server chooses these itself, by rules that tests/deployment covers.
TLS_OPTIONS = ("sslmode", "sslrootcert", "sslcertmode")

SEEDS = [
    b"postgresql://ada:p%40ss@db.invalid:5432/shop?sslmode=require&application_name=a",
    b'"postgres+asyncpg://ada@[::1]:1,db.invalid/shop?ssl=true&pgbouncer=true&schema=public"',
    b"postgresql:///shop?host=/run/x&sslrootcert=system&sslmod=1",
    b"jdbc:postgresql://db.invalid/shop",
    b"sqlite:///data/a%20b.db?mode=rwc&_timeout=5",
    b"file::memory:",
    b"mysql://ada@db.invalid",
    b"~/a.db",
]
WORDS = ["postgresql://", "sqlite:///", "file:", "?host=", "&port=", "?password=", "%00", "%ff"]


def check(data):
    text = text_of(data)
    # No argument or variable can hold a NUL.
    if SECRET in text or "\0" in text:
        return False
    check_password(text)
    target = parsed(text)
    if isinstance(target, PostgresUrl):
        check_against_libpq(text, target)
    elif isinstance(target, Path):
        assert "\0" not in str(target)
    return not isinstance(target, CannotOpen)


def parsed(text):
    """A refusal is returned too."""
    try:
        return parse_target("--db", text)
    except CannotOpen as refusal:
        assert_readable(refusal)
        return refusal


def check_password(text):
    """Percent-encoded, any password arrives whole. Left raw, it is at least never shown."""
    password = f"{SECRET}{text}{SECRET}"
    encoded = parsed(f"postgresql://ada:{quote(password, safe='')}@db.invalid/shop")
    assert encoded.options["password"] == password
    raw = parsed(f"postgresql://ada:{password}@db.invalid/shop")
    assert SECRET not in (raw.location if isinstance(raw, PostgresUrl) else str(raw))


def check_against_libpq(text, url):
    if text != text.strip() or not text.startswith(("postgresql://", "postgres://")):
        return
    try:
        reference = psycopg.conninfo.conninfo_to_dict(text)
    except (psycopg.Error, UnicodeError):
        # Other drivers' options are accepted too.
        return
    for name in {*reference, *url.options}.difference(TLS_OPTIONS):
        assert url.options.get(name) == reference.get(name), name
