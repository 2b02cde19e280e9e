"""The server's certificate, checked before gRPC sees it, as gRPC does not say what is wrong."""

import ssl

import grpc

from dueline_server.settings import CannotStart, Settings


def ssl_context(settings: Settings) -> ssl.SSLContext | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if cert is None and key is None and client_ca is None:
        return None
    if cert is None or key is None:
        raise CannotStart("TLS needs both --tls-cert and --tls-key")
    for option, path in (("--tls-cert", cert), ("--tls-key", key), ("--tls-client-ca", client_ca)):
        if path is not None and not path.is_file():
            raise CannotStart(f"{option}: there is no file {path}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise CannotStart(
            f"--tls-cert and --tls-key must be a PEM certificate and its unencrypted key: {error}"
        ) from None
    if client_ca is not None:
        try:
            context.load_verify_locations(client_ca)
        except OSError as error:
            raise CannotStart(f"--tls-client-ca must hold PEM certificates: {error}") from None
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def grpc_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if ssl_context(settings) is None:
        return None
    assert settings.tls_cert is not None and settings.tls_key is not None
    client_ca = settings.tls_client_ca
    return grpc.ssl_server_credentials(
        [(settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())],
        root_certificates=client_ca.read_bytes() if client_ca else None,
        require_client_auth=client_ca is not None,
    )
