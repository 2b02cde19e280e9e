"""The options that say how to reach a server."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import dueline
from dueline._command.options import DEFAULT_ADDRESS as DEFAULT_ADDRESS
from dueline._command.options import SERVER_OPTIONS
from dueline_cli.options import option

if TYPE_CHECKING:
    from dueline import Client

_OPTIONS = {each.name: option(each.name, each.meaning, each.metavar) for each in SERVER_OPTIONS}

# Longer than the 10 s in which a server reports storage trouble.
_CALL_TIMEOUT_S = 30.0
# For calls that the server works through in batches, such as retrying a million runs.
LONG_CALL_TIMEOUT_S = 3_600.0


@dataclass(frozen=True)
class Server:
    address: Annotated[str | None, _OPTIONS["address"]] = None
    token: Annotated[str | None, _OPTIONS["token"]] = field(default=None, repr=False)
    tls: Annotated[bool, _OPTIONS["tls"]] = False
    tls_ca: Annotated[Path | None, _OPTIONS["tls-ca"]] = None
    tls_client_cert: Annotated[Path | None, _OPTIONS["tls-client-cert"]] = None
    # Not a Path: the SDK recognises a key given in place of its file, and keeps it out of errors.
    tls_client_key: Annotated[str | None, _OPTIONS["tls-client-key"]] = None
    tls_server_name: Annotated[str | None, _OPTIONS["tls-server-name"]] = None

    @property
    def uses_tls(self) -> bool:
        files = (self.tls_ca, self.tls_client_cert, self.tls_client_key)
        return self.tls or bool(self.tls_server_name) or any(files)

    def settings(self) -> dict[str, Any]:
        """The arguments that the SDK's clients and workers have in common."""
        tls = self.uses_tls and dueline.Tls(
            ca=self.tls_ca,
            cert=self.tls_client_cert,
            key=self.tls_client_key,
            server_name=self.tls_server_name,
        )
        return {"address": self.address or DEFAULT_ADDRESS, "token": self.token or "", "tls": tls}

    def connect(self, timeout_s: float = _CALL_TIMEOUT_S) -> "Client":
        """A client that tries each address once, since someone is waiting for the answer."""
        # gRPC would print lines of its own beside the one that reports a failure.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        return dueline.Client(**self.settings(), timeout=timeout_s, retry=False)
