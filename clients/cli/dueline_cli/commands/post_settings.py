"""The options of `dueline work --post`. No error quotes one, as each may hold a secret."""

import base64
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from dueline_cli import values
from dueline_cli.options import is_from_environment, option

if TYPE_CHECKING:
    from yarl import URL

    from dueline._hosting.posting import Endpoint

_HEADER = re.compile(r"(?P<name>[A-Za-z0-9!#$%&'*+.^_`|~-]+):[ \t]*(?P<value>[ -~]*)")
# These describe one request, so the worker sets them.
_OWN_HEADERS = re.compile("content-length|transfer-encoding|webhook-.*|dueline-.*|traceparent")


@dataclass(frozen=True)
class PostSettings:
    post: Annotated[
        str | None, option("post", "POST each run's data here, in place of --exec.", "URL")
    ] = None
    post_secret: Annotated[
        list[str] | None,
        option("post-secret", "Sign posts, as Standard Webhooks does; repeatable.", "whsec_KEY"),
    ] = None
    post_header: Annotated[
        list[str] | None, option("post-header", "Add this header; repeatable.", "'NAME: VALUE'")
    ] = None
    post_timeout: Annotated[
        str, option("post-timeout", "How long a post and its reply may take.", "SPAN")
    ] = "30s"

    def endpoint(self, context: typer.Context) -> "Endpoint":
        from dueline._hosting.posting import Endpoint

        lines = self.post_header or []
        if is_from_environment(context, "post_header"):
            # The parser has split the variable at every space, and a header has spaces in it.
            lines = os.environ["DUELINE_POST_HEADER"].strip().splitlines()
        url, headers = _checked_url("--post", self.post or ""), dict(map(_checked_header, lines))
        if len(headers) < len(lines):
            raise typer.BadParameter("names one header twice", param_hint="--post-header")
        if (url.user or url.password) and "authorization" in headers:
            cause = "sets Authorization, and so does the user in the URL"
            raise typer.BadParameter(cause, param_hint="--post-header")
        timeout_ms = values.milliseconds("--post-timeout", self.post_timeout)
        if not timeout_ms:
            raise typer.BadParameter("must be more than 0", param_hint="--post-timeout")
        signing_keys = [_key_in(each) for each in self.post_secret or []]
        return Endpoint(url, headers, signing_keys, timeout_ms, _proxy_for(url))


def _checked_url(source: str, text: str) -> "URL":
    from yarl import URL

    try:
        # A URL that is already encoded is sent as it is, since it may carry a signature.
        url = URL(text.strip(), encoded=bool(re.fullmatch("[!-~]+", text.strip())))
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise typer.BadParameter("must be an http:// or https:// URL", param_hint=source)


def _proxy_for(url: "URL") -> "URL | None":
    """A proxy that cannot be used is refused, since posts must not go around it in silence."""
    from dueline._hosting.posting import proxy_for

    proxy = proxy_for(url)
    return _checked_url(f"{url.scheme}_proxy", proxy) if proxy else None


def _checked_header(line: str) -> tuple[str, str]:
    header = _HEADER.fullmatch(line.strip())
    if header is None:
        raise typer.BadParameter("must be 'NAME: VALUE', in ASCII", param_hint="--post-header")
    name = header["name"].lower()
    if _OWN_HEADERS.fullmatch(name):
        raise typer.BadParameter(f"{name} is set by the worker", param_hint="--post-header")
    return name, header["value"]


def _key_in(secret: str) -> bytes:
    encoded = secret.strip().removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        cause = "must be whsec_ and a key in base64, such as from `openssl rand -base64 32`"
        raise typer.BadParameter(cause, param_hint="--post-secret")
    return key
