"""Database URLs as people paste them, and TLS to a real PostgreSQL."""

import os
import re
import shutil
import ssl
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
import trustme

from dueline_server.store.db.database import CannotOpen
from dueline_server.store.opening import open_database
from dueline_server.store.urls import parse_target
from tests.support.postgres import AS_UNPRIVILEGED, Cluster, database_name, find_binaries
from tests.support.servers import DUELINE
from tests.support.tools import ROOT, missing, require_program

AUTHORITY = trustme.CA()


@pytest.fixture(scope="module")
def tls_cluster():
    """It takes plain connections too, so that a client can fall back to them unnoticed."""
    if find_binaries() is None:
        missing("PostgreSQL")
    with tempfile.NamedTemporaryFile(suffix=".pem") as pem:
        AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem.name)
        if AS_UNPRIVILEGED:
            shutil.chown(pem.name, "nobody")
        with Cluster(fsync="off", ssl="on", ssl_cert_file=pem.name, ssl_key_file=pem.name) as made:
            yield made


@pytest.fixture
def system_bundle(tmp_path, monkeypatch):
    """The file that stands for the host's authorities."""
    bundle = tmp_path / "bundle.pem"
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    paths = SimpleNamespace(cafile=str(bundle))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    return bundle


def is_encrypted(url):
    with closing(open_database(url)) as database, database.engine.connect() as connection:
        return connection.scalar(
            sa.text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
        )


def encryption_of_connections(cluster, url):
    return cluster.execute(
        "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) "
        f"WHERE datname = '{database_name(url)}' AND backend_type = 'client backend'"
    )


def test_urls_made_for_other_drivers_connect_with_the_encryption_they_ask_for(tls_cluster):
    url = tls_cluster.url()
    for pasted in (
        f"{url}?ssl=require",
        f"{url}?ssl=require&",
        f"{url}?sslmode=no-verify",
        f"{url}?ssl=require&sslmode=disable",
        f"{url}?sslmode=require&pgbouncer=true&connection_limit=1&schema=public",
        f' "{url}?sslmode=require"\r\n',
        f"{url}?ssl=require".replace("postgresql:", "postgresql+asyncpg:"),
        f"{url}?ssl=require".replace("dueline@", "dueline:a?b#c&d@"),
    ):
        assert is_encrypted(pasted), pasted
    assert not is_encrypted(f"{url}?ssl=false")


def test_a_demand_for_tls_is_not_dropped_when_the_database_has_none(cluster):
    with pytest.raises(CannotOpen, match="does not support SSL"):
        open_database(f"{cluster.url()}?ssl=require")


def test_the_systems_authorities_are_found_and_really_checked(tls_cluster, system_bundle):
    url = f"{tls_cluster.url()}?sslrootcert=system"
    AUTHORITY.cert_pem.write_to_path(system_bundle)
    assert is_encrypted(url) and is_encrypted(f"{url}&sslmode=verify-full&ssl=true")
    with pytest.raises(CannotOpen, match="does not match host name"):
        open_database(f"{url}&host=other.test&hostaddr=127.0.0.1")
    trustme.CA().cert_pem.write_to_path(system_bundle)
    with pytest.raises(CannotOpen, match="certificate verify failed"):
        open_database(url)


@pytest.mark.parametrize("query", ["ssl=true", "ssl=1&sslmode=require", "sslmode=verify-full"])
def test_ssl_true_verifies_the_certificate(
    tls_cluster, system_bundle, tmp_path, monkeypatch, query
):
    monkeypatch.setenv("HOME", str(tmp_path))
    url = f"{tls_cluster.url()}?{query}"
    trustme.CA().cert_pem.write_to_path(system_bundle)
    with pytest.raises(CannotOpen, match=r"certificate verify failed.*sslrootcert=FILE"):
        open_database(url)
    AUTHORITY.cert_pem.write_to_path(provider := tmp_path / "provider.pem")
    assert is_encrypted(f"{url}&sslrootcert={provider}")

    AUTHORITY.cert_pem.write_to_path(system_bundle)
    assert is_encrypted(url)
    with pytest.raises(CannotOpen, match="does not match host name"):
        open_database(f"{url}&host=other.test&hostaddr=127.0.0.1")


def test_the_manuals_role_is_enough_for_a_managed_database(tls_cluster, start_server, tmp_path):
    page = (ROOT / "docs/production.md").read_text().partition("### Managed PostgreSQL")[2]
    name = database_name(tls_cluster.create_database())
    # A provider's administrator owns the database and can make roles, but is no superuser.
    tls_cluster.execute(f"CREATE ROLE postgres CREATEROLE; ALTER DATABASE {name} OWNER TO postgres")
    script = re.findall(r"```sql\n(.*?)```", page, re.S)[0]
    # A GRANT to this keyword crashes some versions of Supabase's PostgreSQL.
    assert "CURRENT_USER" not in script
    tls_cluster.execute("SET ROLE postgres;" + script, name)
    rules = tls_cluster.folder / "data/pg_hba.conf"
    only_tls = "hostssl all scheduler all scram-sha-256\nhost all scheduler all reject\n"
    rules.write_text(only_tls + rules.read_text())
    tls_cluster.stop()
    tls_cluster.start()

    AUTHORITY.cert_pem.write_to_path(bundle := tmp_path / "provider.pem")
    url = tls_cluster.url(name).replace("dueline@", "scheduler:change-me@")
    with pytest.raises(CannotOpen, match="password authentication failed"):
        open_database(url.replace("change-me", "wrong") + "?sslmode=require")
    api = start_server(f"{url}?sslmode=verify-full&sslrootcert={bundle}").api
    api.upsert(cron_expr="@daily")
    api.enqueue(unique_key="key")
    assert api.report(api.reserve()[0]).accepted
    assert encryption_of_connections(tls_cluster, url) == [(True,)]


def test_options_of_libpq_pass_through():
    url = "postgres://a:p%40ss@one:1,two:2/db?options=-c%20x%3Dy+z&user=me@there&pgbouncer=true"
    assert parse_target("--db", url).options == {
        "user": "me@there",
        "password": "p@ss",
        "host": "one,two",
        "port": "1,2",
        "dbname": "db",
        "options": "-c x=y+z",
    }


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("postgres://u:hunter2@h/d?sslMode=require", "'sslMode' is not .* did you mean sslmode"),
        ("postgres://u:hunter2@h/d?pooling=on", "'pooling' is not an option of libpq; remove it"),
        ("postgres://u:hunter2@h/d?ssl=maybe", "ssl takes one of disable, "),
        ("postgres://u:hunter2@h/d?schema=staging", "remove schema"),
        ("postgres://h/d?sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("postgres://u:a/b?hunter2=c@h/d", "percent-encode"),
        ("postgres://u:a@b?hunter2@h/d", "percent-encode"),
        ("postgres://u:hunter2/?password=c@h/d", "percent-encode"),
        ("postgres://u:100%hunter2@h/d", "percent-encode"),
        ("jdbc:postgresql://h/d?password=hunter2", "remove what comes before postgresql://"),
        ("psql 'postgres://u:hunter2@h/d'", "remove what comes before postgres://"),
        ("mysql://u:hunter2@h/d", "not mysql://"),
        ("Host=h;Username=u;Password=hunter2", "takes PostgreSQL as a URL"),
        ("sqlite:///a.db?mode=ro", "remove mode=ro"),
        ("sqlite:///a.db?immutable=1", "remove the option 'immutable'"),
        ("sqlite:///a%00.db", "no file's name can hold %00"),
        ("file:a.db?mode=memory", "needs a file"),
        ("sqlite:///:memory:?cache=shared", "needs a file"),
    ],
)
def test_what_cannot_work_is_named_without_the_password(target, message):
    with pytest.raises(CannotOpen, match=message) as caught:
        parse_target("--db", target)
    assert "hunter2" not in str(caught.value)


def test_every_spelling_of_a_sqlite_file_opens_that_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "my jobs.db"
    for target in (
        f"sqlite:///{file}?timeout=20",
        f"'sqlite+aiosqlite:///{file}?check_same_thread=false&_journal_mode=WAL'",
        f"file://{file}",
        "sqlite:///my%20jobs.db",
        "sqlite:///file:my jobs.db?uri=true&mode=rwc",
        "sqlite:my jobs.db",
        "file:./my jobs.db",
        "my jobs.db?timeout=20",
    ):
        with closing(open_database(target)) as database:
            assert database.location == str(file), target
    assert all(each.name.startswith("my jobs.db") for each in tmp_path.iterdir())
    assert not list(tmp_path.glob("*[?]*"))


def test_a_database_whose_name_holds_options_still_opens(tmp_path, migrated_sqlite):
    odd = Path(shutil.copy(migrated_sqlite, tmp_path / "x.db?timeout=20"))
    with closing(open_database(f"sqlite:///{odd}")) as database:
        assert database.location == str(odd)


def test_a_hidden_home_folder_does_not_turn_tls_off(tls_cluster, start_process, tmp_path):
    (home := tmp_path / "home").mkdir(mode=0)
    command = DUELINE
    if os.geteuid() == 0:
        # Otherwise root would read the folder all the same.
        obeying_modes = "--bounding-set=-dac_override,-dac_read_search"
        command = [require_program("setpriv"), obeying_modes, *DUELINE]
    url = tls_cluster.create_database()
    server = start_process(url, env={"HOME": str(home)}, command=command)
    assert encryption_of_connections(tls_cluster, url) == [(True,)]
    assert f"{home}/.postgresql may not be read" in server.log()


def test_libpq_finds_its_files_in_the_home_that_the_unit_sets(tls_cluster, tmp_path, monkeypatch):
    unit = (ROOT / "deploy/dueline.service").read_text()
    [state] = re.findall(r"^StateDirectory=(.*)", unit, re.M)
    assert f"\nEnvironment=HOME=/var/lib/{state}\n" in unit

    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".postgresql").mkdir()
    AUTHORITY.cert_pem.write_to_path(tmp_path / ".postgresql/root.crt")
    assert is_encrypted(f"{tls_cluster.url()}?sslmode=verify-full")
