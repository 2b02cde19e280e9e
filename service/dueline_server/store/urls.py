"""Reads what `--db` and `--wakeup-db` name, in the forms that providers and drivers give out.

No error quotes the text, since any part of a mistyped URL may be a password.
"""

import logging
import os
import re
import ssl
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from dueline_server.domain.errors import quoted
from dueline_server.store.db.database import CannotOpen

log = logging.getLogger(__name__)

_POSTGRES_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# As in libpq, the credentials end at the first @ before any slash, so they may hold a "?".
_POSTGRES_PARTS = re.compile(r"(?P<address>([^@/]*@)?[^?]*)\??(?P<query>.*)", re.DOTALL)
_PORTS = re.compile(r"[0-9,\s]*")
# Taken for a path, these would show their password in an error or a file name.
_MISTYPED_URL = re.compile(r"^postgres(ql)?(:|//)|password=|^[^:]*:.*@", re.IGNORECASE | re.DOTALL)
# As in SQLAlchemy, sqlite:///a.db is relative and sqlite:////a.db absolute.
_SQLITE_SCHEME = re.compile(r"(sqlite3?(\+\w+)?:(///?)?)?(file:(//)?)?", re.IGNORECASE)
_SQLITE_QUERY = re.compile(r"\?(?=\w+=|$)")

# These tune another driver's pool or statement cache. A server sizes its own pool, and finds out
# for itself whether there is a pooler.
_IGNORED_POSTGRES_OPTIONS = {
    *("pgbouncer", "supa", "connection_limit", "pool_timeout", "pool_min_conns", "pool_max_conns"),
    *("statement_cache_size", "prepared_statement_cache_size", "uselibpqcompat"),
}
# A server chooses its own locking and journal, which its durability rests on.
_IGNORED_SQLITE_OPTIONS = {
    *("timeout", "busy_timeout", "check_same_thread", "cache", "uri", "connection_limit"),
    *("journal_mode", "synchronous", "foreign_keys"),
}

# From the weakest to the strictest.
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
# How node-postgres and JDBC spell them. Both verify the certificate when given ssl=true.
_SSL_MODE_ALIASES = {
    **dict.fromkeys(["true", "1"], "verify-full"),
    "no-verify": "require",
    **dict.fromkeys(["false", "0"], "disable"),
}
_CLIENT_CERT_OPTIONS = ("sslcert", "sslcertmode")


@dataclass(frozen=True)
class PostgresUrl:
    # libpq's connection keywords.
    options: dict[str, str] = field(repr=False)

    @property
    def location(self) -> str:
        """The URL without its password and options, for messages."""
        options = self.options
        user = f"{options['user']}@" if "user" in options else ""
        port = f":{options['port']}" if "port" in options else ""
        return f"postgresql://{user}{options.get('host', '')}{port}/{options.get('dbname', '')}"


def parse_target(option: str, target: str) -> Path | PostgresUrl:
    """A path stands for a SQLite file. Raises CannotOpen, naming `option`."""
    if _POSTGRES_SCHEME.search(target):
        return parse_postgres_url(option, target)
    return _sqlite_path(option, target)


def parse_postgres_url(option: str, url: str) -> PostgresUrl:
    url = _unwrapped(url)
    scheme = _POSTGRES_SCHEME.search(url)
    if scheme is None:
        raise CannotOpen(f"{option} takes a URL: postgresql://USER@HOST/DATABASE")
    if scheme.start():
        raise CannotOpen(f"{option} takes the URL alone; remove what comes before {scheme[0]}")
    parts = _POSTGRES_PARTS.fullmatch(url, scheme.end())
    assert parts is not None
    options = _parsed_by_libpq(option, parts["address"]) | _query_options(option, parts["query"])
    options |= _default_roots(options)
    return PostgresUrl(options | _system_roots(option, options) | _without_home(options))


def _unwrapped(text: str) -> str:
    """Docker's and Kubernetes' env files keep the quotes that a shell would remove."""
    text = text.strip().removeprefix("\ufeff")
    return text[1:-1].strip() if text[:1] in ("'", '"') and text.endswith(text[0]) else text


def _malformed(option: str) -> CannotOpen:
    return CannotOpen(
        f"the URL of {option} is malformed: check its options, and percent-encode any "
        "special character in the password (@ as %40, / as %2F, % as %25)"
    )


def _parsed_by_libpq(option: str, after_scheme: str) -> dict[str, str]:
    # Imported here, since it is slow to load and SQLite does not need it.
    import psycopg

    try:
        parsed = psycopg.conninfo.conninfo_to_dict(f"postgresql://{after_scheme}")
    except (psycopg.Error, UnicodeError):
        raise _malformed(option) from None
    # A raw @ or / in a password pushes its end into these, where an error would show it.
    if any("@" in str(parsed.get(part)) for part in ("host", "port", "dbname")):
        raise _malformed(option)
    # A raw / in a password turns its beginning into the port.
    if not _PORTS.fullmatch(str(parsed.get("port", ""))):
        raise _malformed(option)
    return {name: str(value) for name, value in parsed.items()}


def _query_options(option: str, query: str) -> dict[str, str]:
    from psycopg import pq

    known = {each.keyword.decode() for each in pq.Conninfo.get_defaults()} | {"requiressl"}
    options: dict[str, str] = {}
    ssl_modes = []
    for pair in filter(None, query.split("&")):
        name, _, value = map(unquote, pair.partition("="))
        mode = _SSL_MODE_ALIASES.get(value.lower(), value.lower())
        if name in ("ssl", "sslmode") and mode in _SSL_MODES:
            ssl_modes.append(mode)
        elif name in known and name != "sslmode":
            options |= _parsed_by_libpq(option, f"/?{pair}")
        elif "@" in query and name not in _IGNORED_POSTGRES_OPTIONS:
            # What looks like an option may be the end of a password.
            raise _malformed(option)
        elif cause := _fault_in_option(name, value, known):
            raise CannotOpen(f"the URL of {option}: {cause}")
    if ssl_modes:
        options["sslmode"] = max(ssl_modes, key=_SSL_MODES.index)
    return options


def _fault_in_option(name: str, value: str, known: set[str]) -> str | None:
    """None for an option that is safe to ignore."""
    if name in _IGNORED_POSTGRES_OPTIONS:
        return None
    if name in ("ssl", "sslmode"):
        return f"{name} takes one of {', '.join(_SSL_MODES)}"
    if name in ("schema", "currentSchema", "search_path"):
        # Ignoring any other would put two installations that were meant to be apart in one schema.
        is_default = value in ("public", "dueline")
        return None if is_default else f"remove {name}, as Dueline always uses the schema dueline"
    close = get_close_matches(name.lower(), known, n=1, cutoff=0.8)
    advice = f"did you mean {close[0]}?" if close else "remove it"
    return f"{quoted(name)} is not an option of libpq; {advice}"


def _default_roots(options: dict[str, str]) -> dict[str, str]:
    """Trusts the system's authorities where libpq is to verify a host, and was given none."""
    names_roots = (
        {"sslrootcert", "service"} & options.keys()
        or {"PGSSLROOTCERT", "PGSERVICE"} & os.environ.keys()
        or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    )
    verifies = options.get("sslmode", os.environ.get("PGSSLMODE")) == "verify-full"
    return {"sslrootcert": "system"} if verifies and not names_roots else {}


def _system_roots(option: str, options: dict[str, str]) -> dict[str, str]:
    """The OpenSSL in psycopg's wheel looks for the system's authorities where no system has any."""
    if options.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) != "system":
        return {}
    if options.get("sslmode", os.environ.get("PGSSLMODE", "verify-full")) != "verify-full":
        raise CannotOpen(f"the URL of {option}: sslrootcert=system needs sslmode=verify-full")
    bundle = ssl.get_default_verify_paths().cafile
    # That OpenSSL does follow this variable, and a bundle would hide its folder.
    if bundle is None or "SSL_CERT_DIR" in os.environ:
        return {}
    return {"sslrootcert": bundle, "sslmode": "verify-full"}


def _without_home(options: dict[str, str]) -> dict[str, str]:
    """libpq gives up on TLS, by default in silence, if it may not look for a client certificate.

    That happens under systemd's ProtectHome, and when a supervisor changes the user but not HOME.
    """
    if any(name in options or f"PG{name.upper()}" in os.environ for name in _CLIENT_CERT_OPTIONS):
        return {}
    folder = os.path.expanduser("~/.postgresql")
    try:
        os.stat(f"{folder}/postgresql.crt")
    except PermissionError:
        log.warning("%s may not be read, so no certificate in it is used for PostgreSQL", folder)
        return {"sslcertmode": "disable"}
    except OSError:
        pass
    return {}


def _sqlite_path(option: str, target: str) -> Path:
    text = _unwrapped(target)
    scheme = _SQLITE_SCHEME.match(text)
    assert scheme is not None
    if not scheme[0] and (other := re.match(r"[\w+.:-]*://", text)):
        raise CannotOpen(f"{option} takes a path or a sqlite or postgresql URL, not {other[0]}")
    if not scheme[0] and _MISTYPED_URL.search(text):
        raise CannotOpen(f"{option} takes PostgreSQL as a URL: postgresql://USER@HOST/DATABASE")
    # A database whose file really has such a name, with "?" or quotes in it, must not be forsaken
    # for an empty one.
    literal = re.sub(r"(?i)^sqlite(\+\w+)?:///?", "", target.strip())
    if os.path.isfile(os.path.expanduser(literal)):
        return Path(literal)

    name, *query = _SQLITE_QUERY.split(text[scheme.end() :], maxsplit=1)
    options = dict(parse_qsl("".join(query), keep_blank_values=True))
    mode = options.pop("mode", "rwc")
    if name in ("", ":memory:") or mode == "memory":
        raise CannotOpen(f"{option} needs a file: a database in memory would lose accepted runs")
    if mode not in ("rw", "rwc"):
        raise CannotOpen(f"{option}: remove mode={mode}, as the file must be writable")
    for each in options:
        if each.lstrip("_") not in _IGNORED_SQLITE_OPTIONS:
            raise CannotOpen(f"{option}: remove the option {quoted(each)}, which does not apply")
    path = unquote(name) if scheme[0] else name
    if "\0" in path:
        raise CannotOpen(f"{option}: no file's name can hold %00; for a percent sign write %25")
    return Path(path)
