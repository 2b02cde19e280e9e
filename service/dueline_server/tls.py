"""The TLS files of both ports: checked at start, and again whenever they are renewed."""

import asyncio
import codecs
import logging
import ssl
from pathlib import Path
from typing import NamedTuple

import grpc

from dueline_server.settings import CannotStart, Settings

log = logging.getLogger(__name__)

# A renewal is taken once it has read the same twice, so that its writer has had time to finish.
POLL_INTERVAL_S = 2.0


class _Files(NamedTuple):
    cert: Path
    key: Path
    client_ca: Path | None


class _Contents(NamedTuple):
    cert: bytes
    key: bytes
    client_ca: bytes | None


class Tls:
    """Connections that are open keep the certificate that they began with."""

    def __init__(self, files: _Files) -> None:
        self._files = files
        self._contents = _read(files)
        self._context = _checked_context(files, self._contents)
        self._given_to_grpc = self._contents

    @classmethod
    def of(cls, settings: Settings) -> "Tls | None":
        """None if TLS is off. Raises CannotStart."""
        cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        if cert is None and key is None and client_ca is None:
            return None
        if settings.plaintext:
            raise CannotStart(
                "TLS applies to both ports or to neither; remove --plaintext, or the --tls options"
            )
        if cert is None or key is None:
            raise CannotStart("TLS needs both --tls-cert and --tls-key")
        return cls(_Files(cert, key, client_ca))

    def grpc_credentials(self) -> grpc.ServerCredentials:
        def renewed() -> grpc.ServerCertificateConfiguration | None:
            """gRPC calls this before each handshake, on a thread of its own."""
            contents = self._contents
            if contents is self._given_to_grpc:
                return None
            self._given_to_grpc = contents
            return _grpc_configuration(contents)

        return grpc.dynamic_ssl_server_credentials(
            _grpc_configuration(self._given_to_grpc),
            renewed,  # type: ignore[arg-type]
            require_client_authentication=self._files.client_ca is not None,
        )

    def http_context(self) -> ssl.SSLContext:
        def use_newest(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = self._context

        # OpenSSL calls this in every handshake, whether or not the client names a server.
        self._context.sni_callback = use_newest
        return self._context

    async def follow_renewals(self) -> None:
        previous: _Contents | str = self._contents
        handled = previous
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            found = await asyncio.to_thread(self._contents_or_fault)
            if found == previous and found != handled:
                handled = found
                await asyncio.to_thread(self._renew, found)
            previous = found

    def _contents_or_fault(self) -> _Contents | str:
        try:
            return _read(self._files)
        except CannotStart as fault:
            return str(fault)

    def _renew(self, found: _Contents | str) -> None:
        try:
            if isinstance(found, str):
                raise CannotStart(found)
            self._context, self._contents = _checked_context(self._files, found), found
        except CannotStart as fault:
            log.warning("the changed TLS files are unusable, so the old ones stay: %s", fault)
        else:
            log.info("new connections use the renewed TLS files")


def _read(files: _Files) -> _Contents:
    def read(option: str, path: Path) -> bytes:
        if not path.is_file():
            raise CannotStart(f"{option}: there is no file {path}")
        # Windows editors add this mark, which OpenSSL skips and gRPC does not.
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)

    try:
        cert, key = read("--tls-cert", files.cert), read("--tls-key", files.key)
        client_ca = read("--tls-client-ca", files.client_ca) if files.client_ca else None
    except OSError as error:
        raise CannotStart(f"cannot read the TLS file {error.filename}: {error.strerror}") from None
    return _Contents(cert, key, client_ca)


def _checked_context(files: _Files, contents: _Contents) -> ssl.SSLContext:
    """Checks the files before gRPC sees them, as gRPC does not say what is wrong."""
    # Imported only when TLS is on, since it is slow to load.
    from dueline_server import certificates

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(files.cert, files.key, password="")
        certificates.check_server_chain(contents.cert)
    except (OSError, ValueError) as error:
        raise CannotStart(
            f"--tls-cert and --tls-key must be a PEM certificate and its unencrypted key: {error}"
        ) from None
    if contents.client_ca is not None:
        try:
            context.load_verify_locations(files.client_ca)
        except OSError as error:
            raise CannotStart(f"--tls-client-ca must hold PEM certificates: {error}") from None
        certificates.check_client_authorities(contents.client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
        # A resumed session would admit the client of an authority that has since been removed.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
    # OpenSSL read the files for itself, and must have checked what gRPC will be given.
    if _read(files) != contents:
        raise CannotStart("the TLS files changed while they were being read")
    return context


def _grpc_configuration(contents: _Contents) -> grpc.ServerCertificateConfiguration:
    pair = contents.key, contents.cert
    return grpc.ssl_server_certificate_configuration([pair], contents.client_ca)
