"""`dueline serve`."""

from pathlib import Path
from typing import Annotated, Literal

from dueline_cli import values
from dueline_cli.connection import DEFAULT_ADDRESS
from dueline_cli.options import DEFAULT_DATABASE, Database, option
from dueline_cli.output import CommandError

# A thousand years is as good as for ever, and still fits the database's integers.
_FOR_EVER_US = 365_000 * 86_400_000_000
_HIGHEST_CAP = 1_000_000


def serve(
    db: Database = DEFAULT_DATABASE,
    listen: Annotated[str, option("listen", "For gRPC.", "HOST:PORT")] = DEFAULT_ADDRESS,
    http: Annotated[
        str, option("http", "For the dashboard and metrics, or 'off'.", "HOST:PORT")
    ] = "127.0.0.1:7718",
    http_api: Annotated[
        bool, option("http-api", "Serve the API as JSON too, on the port of --http.")
    ] = False,
    http_host: Annotated[
        list[str] | None,
        option(
            "http-host", "Another name of the dashboard, such as a proxy's; repeatable.", "NAME"
        ),
    ] = None,
    no_ticker: Annotated[
        bool, option("no-ticker", "Leave firing to other servers, or to callers of ClaimDue.")
    ] = False,
    auth: Annotated[bool, option("auth", "Require a token from `dueline token create`.")] = False,
    insecure: Annotated[bool, option("insecure", "Listen beyond loopback without --auth.")] = False,
    plaintext: Annotated[
        bool, option("plaintext", "Take tokens beyond loopback without TLS, as behind a proxy.")
    ] = False,
    tls_cert: Annotated[
        Path | None, option("tls-cert", "The certificate chain; PEM.", "FILE")
    ] = None,
    tls_key: Annotated[
        Path | None, option("tls-key", "The certificate's key; PEM.", "FILE")
    ] = None,
    tls_client_ca: Annotated[
        Path | None,
        option("tls-client-ca", "Require client certificates from this CA; PEM.", "FILE"),
    ] = None,
    retention: Annotated[
        str | None,
        option(
            "retention",
            "How long to keep finished runs, skips and departed workers.  [default: 7d]",
            "SPAN",
        ),
    ] = None,
    failed_retention: Annotated[
        str | None,
        option("failed-retention", "How long to keep failed runs.  [default: 30d]", "SPAN"),
    ] = None,
    audit_retention: Annotated[
        str | None,
        option("audit-retention", "How long to keep audit entries.  [default: 90d]", "SPAN"),
    ] = None,
    wakeup_db: Annotated[
        str | None,
        option("wakeup-db", "A direct postgresql:// URL for wake-ups, if --db is a pooler.", "URL"),
    ] = None,
    max_connections: Annotated[
        int, option("max-connections", "The most connections on each port.", "N")
    ] = 10_000,
    max_calls: Annotated[
        int, option("max-calls", "The most open calls; half for one token or connection.", "N")
    ] = 20_000,
    log_format: Annotated[
        Literal["text", "json"], option("log-format", "Lines for people, or for a log collector.")
    ] = "text",
    test_clock: Annotated[
        bool, option("test-clock", "Let tests move the time forward; SQLite only.")
    ] = False,
    stop_with_stdin: Annotated[
        bool, option("stop-with-stdin", "Stop when standard input ends, as a parent's pipe does.")
    ] = False,
) -> None:
    """Run the server, until SIGTERM or Ctrl-C."""
    from dueline_server.engine.maintenance.pruner import Retention
    from dueline_server.process import serve_until_signal
    from dueline_server.settings import CannotStart, Settings

    # Runs that were pruned in the middle of a test would be missing from its assertions.
    kept = Retention(_FOR_EVER_US, _FOR_EVER_US, _FOR_EVER_US) if test_clock else Retention()
    settings = Settings(
        db=db,
        listen=listen,
        http=None if http.strip().lower() == "off" else http,
        http_api=http_api,
        http_hosts=tuple(http_host or ()),
        log_format=log_format,
        ticker=not no_ticker,
        auth=auth,
        insecure=insecure,
        plaintext=plaintext,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        retention=Retention(
            _retention_us("--retention", retention, kept.finished_us),
            _retention_us("--failed-retention", failed_retention, kept.failed_us),
            _retention_us("--audit-retention", audit_retention, kept.audit_us),
        ),
        wakeup_db=wakeup_db,
        test_clock=test_clock,
        stop_with_stdin=stop_with_stdin,
        max_connections=_checked_cap("--max-connections", max_connections),
        max_calls=_checked_cap("--max-calls", max_calls),
    )
    try:
        serve_until_signal(settings)
    except CannotStart as error:
        raise CommandError(str(error)) from None


def _checked_cap(name: str, cap: int) -> int:
    if not 1 <= cap <= _HIGHEST_CAP:
        raise CommandError(f"{name} takes a number from 1 to {_HIGHEST_CAP:,}, not {cap}")
    return cap


def _retention_us(name: str, span: str | None, default_us: int) -> int:
    if span is None:
        return default_us
    return min(values.milliseconds(name, span) * 1_000, _FOR_EVER_US)
