"""The httpx2 transport under both SDKs."""

from __future__ import annotations

import os
import ssl
import urllib.request
from contextlib import suppress
from functools import cache, partial

import httpx2

from hosepipe import ConfigurationError, ProviderError, StreamTruncated

from ..base import Lazy
from ..failures import disconnected, one_line
from .body import EXCHANGE, Body
from .connection import connect
from .exchange import Exchange, encode_head
from .pool import Pools

_MAX_ERROR_BYTES = 65536


def http_client(
    pools: Pools, ca_bundle: str | None = None, *, follow_redirects: bool = False
) -> httpx2.AsyncClient:
    """A client that needs no closing, since `pools` owns its connections. The engine keeps the deadlines."""
    client = httpx2.AsyncClient(
        transport=_Transport(pools, ca_bundle), timeout=None, follow_redirects=follow_redirects
    )
    # This replaces httpx2's own defaults, which the SDKs would override one by one on every call.
    client.headers = httpx2.Headers({"Accept-Encoding": "identity"})
    return client


def check_url(url: object) -> None:
    try:
        parsed = httpx2.URL(str(url))
    except httpx2.InvalidURL as error:
        raise ConfigurationError(f"the provider's URL is not valid: {one_line(error)}") from error
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 <= (parsed.port or 0) < 2**16:
        raise ConfigurationError("the provider's URL needs http:// or https://, a host and a valid port")


def unreachable(url: httpx2.URL, error: BaseException) -> ProviderError:
    return disconnected(f"no response from {url.netloc.decode()}", error)


@cache
def _trust(ca_bundle: str | None, *environment: str | None) -> Lazy[ssl.SSLContext]:
    """Loading certificates is slow, so providers with the same settings share them."""

    def load() -> ssl.SSLContext:
        try:
            if ca_bundle is None:
                return httpx2.create_ssl_context()
            if os.path.isdir(ca_bundle):
                return ssl.create_default_context(capath=ca_bundle)
            return ssl.create_default_context(cafile=ca_bundle)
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
        if url.scheme not in ("http", "https"):
            raise ProviderError(one_line(f"cannot send a request to a {url.scheme}: URL"))
        has_proxy = url.scheme in self._proxies or "all" in self._proxies
        try:
            if has_proxy and not self._bypasses_proxy(url.netloc.decode()):
                response = await self._send_by_proxy(request)
            else:
                response = await self._send(request, head + await request.aread())
        except (OSError, httpx2.TransportError) as error:
            raise unreachable(url, error) from error
        return response if response.is_success else await _cut_short(response)

    async def _send(self, request: httpx2.Request, message: bytes) -> httpx2.Response:
        url, pool = request.url, self._pools.current
        secure = url.scheme == "https"
        host, port = url.raw_host.decode(), url.port or (443 if secure else 80)
        origin = (url.scheme, host, port)
        connection = pool.take(origin) or await connect(
            host, port, await self._trust.get() if secure else None
        )
        exchange = Exchange(connection, partial(pool.put, origin))
        try:
            await exchange.start(message)
        except BaseException:
            await exchange.aclose()
            raise
        return httpx2.Response(
            exchange.status,
            headers=exchange.headers,
            stream=exchange,
            request=request,
            extensions={EXCHANGE: exchange},
        )

    async def _send_by_proxy(self, request: httpx2.Request) -> httpx2.Response:
        pool, trust = self._pools.current, await self._trust.get()
        if pool.proxied is None:
            try:
                pool.proxied = httpx2.AsyncClient(verify=trust, limits=httpx2.Limits(max_connections=None))
            except (ImportError, ValueError, httpx2.InvalidURL) as error:
                raise ConfigurationError(f"cannot use the environment's proxy: {one_line(error)}") from error
        return await pool.proxied.send(request, stream=True)


async def _cut_short(response: httpx2.Response) -> httpx2.Response:
    """An error response with the start of its body. The SDK would read all of it, however long."""
    body = bytearray()
    with suppress(StreamTruncated):
        async with Body(response) as source:
            while len(body) < _MAX_ERROR_BYTES and (data := await source.read()):
                body += data
    response.headers.pop("content-encoding", None)
    return httpx2.Response(response.status_code, headers=response.headers, content=bytes(body))
