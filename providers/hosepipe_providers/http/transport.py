"""The httpx2 transport under every SDK."""

from __future__ import annotations

import os
import ssl
import urllib.request
from functools import cache, partial

import httpx2
import trio

from hosepipe import ConfigurationError, ProviderError

from ..failures import disconnected, refused
from ..lazy import Lazy
from .body import EXCHANGE, Body
from .connection import Connection, connect
from .exchange import Exchange, encode_head
from .pool import Origin, Pools
from .proxy import proxy_client, send_by_proxy
from .urls import check_url as check_url
from .urls import is_safe_redirect

_MAX_ERROR_BYTES = 65536
#: How long to wait for the body of an error. The status alone is enough to act on.
_ERROR_BODY_SECONDS = 2.0


def http_client(
    pools: Pools, ca_bundle: str | None = None, *, follow_redirects: bool = False
) -> httpx2.AsyncClient:
    """Return a client that needs no closing. It limits only the time to connect; the engine limits the rest.

    Args:
        pools: Owns the client's connections.
        ca_bundle: A file or directory of trusted certificates, in place of the system's.
        follow_redirects: Whether to follow a 307 or 308 within one origin. Any other redirect raises
            `ProviderError`, since it would take the prompt and the key somewhere else.
    """
    client = httpx2.AsyncClient(
        transport=_Transport(pools, ca_bundle), timeout=None, follow_redirects=follow_redirects
    )
    # This replaces httpx2's own defaults, which the SDKs would override one by one on every call.
    client.headers = httpx2.Headers({"Accept-Encoding": "identity"})
    return client


def unreachable(url: httpx2.URL, error: BaseException) -> ProviderError:
    """Return the error for a request to `url` that got no response because of `error`."""
    if isinstance(error.__cause__, ProviderError):
        return error.__cause__  # An SDK has wrapped this transport's own error.
    return disconnected(f"no response from {url.netloc.decode()}", error)


@cache
def _trust(ca_bundle: str | None, *environment: str | None) -> Lazy[ssl.SSLContext]:
    """Loading certificates is slow, so providers with the same settings share them."""

    def load() -> ssl.SSLContext:
        try:
            if ca_bundle is None:
                return httpx2.create_ssl_context()
            if os.path.isdir(ca_bundle):
                context = ssl.create_default_context(capath=ca_bundle)
            else:
                context = ssl.create_default_context(cafile=ca_bundle)
            # Python 3.13 turns this on. Many company CAs lack the extensions that it demands, and boto3 does not.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            return context
        except OSError as error:
            path = ca_bundle or next(filter(None, environment), "of the system")
            raise ConfigurationError(f"cannot load the CA bundle {path}: {error.strerror}") from error

    return Lazy(load)


class _Transport(httpx2.AsyncBaseTransport):
    """Speaks HTTP/1.1 itself to a server that it reaches directly, and leaves proxies to httpx2."""

    def __init__(self, pools: Pools, ca_bundle: str | None) -> None:
        self._pools = pools
        self._trust = _trust(ca_bundle, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        self._proxies = urllib.request.getproxies()
        self._bypasses_proxy = cache(urllib.request.proxy_bypass)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, head = request.url, encode_head(request)
        has_proxy = url.scheme in self._proxies or "all" in self._proxies
        try:
            if has_proxy and not self._bypasses_proxy(url.netloc.decode()):
                response = await self._send_by_proxy(request)
            else:
                response = await self._send(request, head + await request.aread())
        except (OSError, httpx2.TransportError) as error:
            raise unreachable(url, error) from error
        if response.is_success:
            return response
        response = await _cut_short(response)
        if response.has_redirect_location and not is_safe_redirect(url, response):
            raise refused(response.status_code, response.headers, response.content)
        return response

    async def _send(self, request: httpx2.Request, message: bytes) -> httpx2.Response:
        url, pool = request.url, self._pools.current
        secure = url.scheme == "https"
        host, port = url.raw_host.decode(), url.port or (443 if secure else 80)
        origin = (url.scheme, host, port)
        exchange = None
        if kept := pool.take(origin):
            exchange = self._exchange(kept, origin)
            try:
                headers = await _start(exchange, message)
            except OSError:
                if exchange.has_received:
                    raise
                # The server had forgotten this connection, and the other idle ones are older still.
                pool.discard(origin)
                exchange = None
        if exchange is None:
            connection = await connect(host, port, await self._trust.get() if secure else None)
            headers = await _start(exchange := self._exchange(connection, origin), message)
        return httpx2.Response(
            exchange.status,
            headers=headers,
            stream=exchange,
            request=request,
            extensions={EXCHANGE: exchange},
        )

    def _exchange(self, connection: Connection, origin: Origin) -> Exchange:
        return Exchange(connection, partial(self._pools.current.put, origin))

    async def _send_by_proxy(self, request: httpx2.Request) -> httpx2.Response:
        pool, trust = self._pools.current, await self._trust.get()
        pool.proxied = pool.proxied or proxy_client(trust)
        return await send_by_proxy(pool.proxied, request)


async def _start(exchange: Exchange, message: bytes) -> list[tuple[bytes, bytes]]:
    try:
        return await exchange.start(message)
    except BaseException:
        await exchange.aclose()
        raise


async def _cut_short(response: httpx2.Response) -> httpx2.Response:
    """Return an error response with the start of its body. The SDK would read all of it, however long."""
    body, deadline = bytearray(), trio.current_time() + _ERROR_BODY_SECONDS
    async with Body(response) as source:
        while len(body) < _MAX_ERROR_BYTES and (data := await source.read_if_any(deadline)):
            body += data
    response.headers.pop("content-encoding", None)
    return httpx2.Response(response.status_code, headers=response.headers, content=bytes(body))
