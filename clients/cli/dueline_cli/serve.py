"""`dueline serve`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

_MICROSECONDS_IN = {"s": 10**6, "m": 60 * 10**6, "h": 3_600 * 10**6, "d": 86_400 * 10**6}


def _option(name: str, meaning: str, **more: Any) -> Any:
    variable = "DUELINE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=meaning, **more)


def _microseconds(option: str, span: str) -> int:
    match = re.fullmatch(r"\s*(\d{1,5}(?:\.\d+)?)\s*([smhd])\s*", span.lower())
    if match is None:
        raise typer.BadParameter(f"{span!r} is not a span such as 90m or 7d", param_hint=option)
    return round(float(match[1]) * _MICROSECONDS_IN[match[2]])


def serve(
    db: Annotated[str, _option("db", "A SQLite file, or a postgresql:// URL.")] = "./dueline.db",
    listen: Annotated[str, _option("listen", "HOST:PORT for gRPC.")] = "127.0.0.1:7717",
    http: Annotated[
        str, _option("http", "HOST:PORT for the dashboard and metrics, or 'off'.")
    ] = "127.0.0.1:7718",
    no_ticker: Annotated[
        bool, _option("no-ticker", "Leave firing to other servers, or to callers of ClaimDue.")
    ] = False,
    auth: Annotated[bool, _option("auth", "Require a token from `dueline token create`.")] = False,
    insecure: Annotated[
        bool, _option("insecure", "Listen beyond loopback without --auth.")
    ] = False,
    tls_cert: Annotated[Path | None, _option("tls-cert", "The certificate chain, PEM.")] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "The certificate's key, PEM.")] = None,
    tls_client_ca: Annotated[
        Path | None, _option("tls-client-ca", "Require client certificates from this CA, PEM.")
    ] = None,
    retention: Annotated[
        str, _option("retention", "How long to keep finished runs, skips and departed workers.")
    ] = "7d",
    failed_retention: Annotated[
        str, _option("failed-retention", "How long to keep failed runs.")
    ] = "30d",
    wakeup_db: Annotated[
        str | None,
        _option("wakeup-db", "A direct postgresql:// URL for wake-ups, if --db is a pooler."),
    ] = None,
) -> None:
    """Run the server, until SIGTERM or Ctrl-C."""
    # Imported here, so that client commands start fast.
    from dueline_server.engine.retention import Retention
    from dueline_server.process import serve_until_signal
    from dueline_server.settings import CannotStart, Settings

    settings = Settings(
        db=db,
        listen=listen,
        http=None if http.strip().lower() == "off" else http,
        ticker=not no_ticker,
        auth=auth,
        insecure=insecure,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        retention=Retention(
            _microseconds("--retention", retention),
            _microseconds("--failed-retention", failed_retention),
        ),
        wakeup_db=wakeup_db,
    )
    try:
        serve_until_signal(settings)
    except CannotStart as error:
        typer.echo(f"dueline: {error}", err=True)
        raise typer.Exit(1) from None
