"""Turns a run into an HTTP POST, and the reply into the run's result."""

import asyncio
import base64
import hmac
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from http.client import responses
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from dueline import AsyncContext, Failure, JobPayload, PermanentFailure
from dueline._client.proxies import is_local
from dueline._command import words
from dueline._hosting import chats
from dueline._hosting.outcome_log import log_success
from dueline._hosting.partial_results import MAX_RESULT_BYTES, result_of

log = logging.getLogger(__name__)

# Enough of an error page to see what went wrong, within the limit on a failure's info.
_MAX_ERROR_CHARACTERS = 2_000
# An endpoint's mistake must not put a run off for years.
_MAX_RETRY_AFTER_S = 86_400
# Shorter than servers keep an idle connection, since a post on one that they closed would fail.
_KEEP_ALIVE_S = 1.0
# Shorter text is no secret, and would match innocent parts of a reply.
_SHORTEST_SECRET_CHARACTERS = 8
# The endpoint asks for fewer requests, so the run's key is paused along with it.
_OVERLOADED = (429, 503)
_GONE = 410


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: URL
    # By name, in lower case.
    headers: dict[str, str]
    signing_keys: list[bytes]
    timeout_ms: int
    proxy: URL | None


def proxy_for(url: URL) -> str | None:
    """Follows the proxy variables, except to this host, which a proxy could not reach."""
    proxy, address = getproxies().get(url.scheme), f"{url.host_subcomponent}:{url.port}"
    if not proxy or is_local(address) or proxy_bypass(address) or proxy_bypass(url.host or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Poster:
    """Make it on the event loop, and close it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._secrets = _secrets_of(endpoint)
        self._session = aiohttp.ClientSession(
            # The worker's capacity is what limits the connections.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            # Not by `trust_env`, which also sends ~/.netrc's passwords and skips https:// proxies.
            proxy=endpoint.proxy,
        )

    async def close(self) -> None:
        await self._session.close()

    async def post(self, ctx: AsyncContext) -> str:
        """Returns the reply, or raises Failure."""
        began = time.monotonic()
        body = chats.body_for(self._endpoint.url, ctx.job_type, ctx.data)
        response, reply, is_whole = await self._exchange(body, self._headers_for(ctx.payload, body))
        if not 200 <= response.status < 300:
            raise _failure(response, reply.decode(errors="replace"))
        log_success(log, ctx, began)
        return result_of(reply, "first", broke_off=not is_whole)

    def _headers_for(self, run: JobPayload, body: bytes) -> dict[str, str]:
        timestamp = int(time.time())
        signed = f"{run.id}.{timestamp}.".encode() + body
        digests = (hmac.digest(key, signed, "sha256") for key in self._endpoint.signing_keys)
        is_text = run.binary_data is None
        headers = {
            "content-type": "application/json" if is_text else "application/octet-stream",
            "accept-encoding": "identity",
            "user-agent": "dueline",
            "webhook-id": run.id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": " ".join(f"v1,{_base64(digest)}" for digest in digests),
            "dueline-type": quote(run.job_type),
            "dueline-queue": quote(run.queue),
            "dueline-attempts": str(run.attempts),
            "dueline-job": quote(run.job_name),
            "dueline-scheduled-for": words.instant(run.scheduled_for) if run.scheduled_for else "",
            "dueline-tenant": "" if run.tenant_id is None else str(run.tenant_id),
            "traceparent": run.traceparent,
        }
        return {name: value for name, value in headers.items() if value} | self._endpoint.headers

    async def _exchange(
        self, body: bytes, headers: dict[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes, bool]:
        """Returns the response, the start of its body, and whether that was read to its end."""
        url, timeout_ms = self._endpoint.url, self._endpoint.timeout_ms
        deadline = asyncio.get_running_loop().time() + timeout_ms / 1_000
        try:
            async with asyncio.timeout_at(deadline):
                response = await self._session.post(
                    url, data=body, headers=headers, allow_redirects=False
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Failure(_cause_of(error, timeout_ms)) from None

        # Read a little further, so that the cut cannot leave half of a secret unmasked.
        most = MAX_RESULT_BYTES + max(map(len, self._secrets), default=1)
        reply, is_whole = b"", False
        # The status has decided the outcome, so a body that stalls or breaks off only ends early.
        with suppress(TimeoutError, aiohttp.ClientError):
            async with response, asyncio.timeout_at(deadline):
                while len(reply) < most and (
                    more := await response.content.read(most - len(reply))
                ):
                    reply += more
                is_whole = len(reply) < most
        for secret in self._secrets:
            reply = reply.replace(secret, b"*" * len(secret))
        return response, reply, is_whole


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _secrets_of(endpoint: Endpoint) -> list[bytes]:
    """What a reply might repeat, as error pages do; the longest first."""
    url = endpoint.url
    texts = {str(url), url.raw_path_qs, url.raw_path, url.path, *url.query.values()}
    for each in (url, endpoint.proxy):
        if each is not None and (each.user or each.password):
            password = each.password or ""
            texts |= {password, _base64(f"{each.user or ''}:{password}".encode())}
    for name, value in endpoint.headers.items():
        if name not in ("content-type", "accept", "user-agent"):
            # The last word is the token of "Bearer TOKEN".
            texts |= {value, value.rpartition(" ")[2]}
    texts |= {_base64(key).rstrip("=") for key in endpoint.signing_keys}
    long_enough = (text.encode() for text in texts if len(text) >= _SHORTEST_SECRET_CHARACTERS)
    return sorted(long_enough, key=len, reverse=True)


def _cause_of(error: Exception, timeout_ms: int) -> str:
    """The library's own messages name the host or the URL."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            # What follows a comma is the name that did not match.
            reason = getattr(error.certificate_error, "verify_message", "").partition(",")[0]
            return f"the endpoint's certificate is not trusted: {reason}"
        case aiohttp.ClientSSLError():
            return "the TLS handshake with the endpoint failed"
        case aiohttp.ClientConnectorDNSError():
            return "the host name of the endpoint or its proxy does not resolve"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
        case aiohttp.ClientResponseError():
            return "the endpoint's reply is not valid HTTP"
        case aiohttp.ServerDisconnectedError():
            return "the endpoint closed the connection without a reply"
        case OSError(errno=int(number)):
            return f"cannot reach the endpoint: {os.strerror(number)}"
        case TimeoutError():
            return f"the endpoint did not answer within {words.span(timeout_ms)}"
    return f"cannot reach the endpoint: {type(error).__name__}"


def _failure(response: aiohttp.ClientResponse, reply: str) -> Failure:
    status = response.status
    message = f"HTTP {status} {responses.get(status, '')}".strip()
    if 300 <= status < 400:
        # Its body would give the new URL away.
        message, reply = f"{message}: redirects are not followed", ""
    info = {"status": status, "body": reply[:_MAX_ERROR_CHARACTERS]}
    if status == _GONE:
        return PermanentFailure(message, info=info)
    retry_after = _retry_after_s(response.headers.get("retry-after", "").strip())
    return Failure(message, info=info, retry_after=retry_after, pause_key=status in _OVERLOADED)


def _retry_after_s(header: str) -> float | None:
    """The header holds seconds or a date. Anything else leaves the delay to the retry policy."""
    try:
        if header.isascii() and header.isdigit():
            return min(float(header), _MAX_RETRY_AFTER_S)
        date = parsedate_to_datetime(header)
        # One of HTTP's date formats has no zone, and means UTC.
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _MAX_RETRY_AFTER_S)
