"""Who may connect: the Host and Origin checks, tokens and identities."""

from __future__ import annotations

import base64
import hmac
import logging
import re
import traceback
from collections.abc import Callable, Iterable, Mapping
from ipaddress import ip_address
from typing import Any, TypeAlias

from attrs import field, frozen

from ...chat import identity_digest
from ...errors import ConfigurationError
from ...hosts import on_user_loop
from ..failures import is_failure

#: A browser cannot set a header on a WebSocket, so it offers its token as a subprotocol.
_TOKEN_PROTOCOL = "hosepipe.token."
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")

logger = logging.getLogger("hosepipe.server")


class AccessDenied(Exception):
    """A request may not use the server. The text is safe to send to the client, with the HTTP `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@frozen
class Credentials:
    """What a server's `authenticate` function is given.

    Attributes:
        token: The token that the client showed, or None.
        headers: The request's headers, with their names in lower case.
    """

    token: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


Authenticate: TypeAlias = Callable[[Credentials], Any]


@frozen
class Identity:
    """Who a client is.

    Attributes:
        value: What `authenticate` returned. It is the `context` of the client's runs.
        digest: A hash of the value, which names it in the run log.
        is_shared: Whether all clients have this identity, so that it needs no memory quota of its own.
    """

    value: Any = field(repr=False)
    digest: str
    is_shared: bool

    @classmethod
    def of(cls, value: Any, *, is_shared: bool = False) -> Identity:
        """Return the identity for `value`. Raises `TypeError` if the value is not data."""
        return cls(value, identity_digest(value), is_shared)

    def key(self, run: str) -> str:
        """Return the run's key in the log. It includes the identity, so nobody can name another's run."""
        return f"{self.digest}:{run}"

    def run_at(self, key: str) -> str:
        """The reverse of `key`."""
        return key.removeprefix(f"{self.digest}:")


def check_token(token: object) -> None:
    """Raise `ConfigurationError` unless `token` can be sent in a header."""
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise ConfigurationError("a token is one or more printable ASCII characters, with no spaces")


def read_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """Return a request's headers by their names in lower case. A repeated header's values are joined."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def offered_protocols(headers: Mapping[str, str]) -> list[str]:
    """Return the WebSocket subprotocols that a request offers."""
    return [name.strip() for name in headers.get("sec-websocket-protocol", "").split(",")]


def _token_in(headers: Mapping[str, str]) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    for name in offered_protocols(headers):
        if name.startswith(_TOKEN_PROTOCOL):
            try:
                return base64.urlsafe_b64decode(name.removeprefix(_TOKEN_PROTOCOL) + "==").decode()
            except ValueError:
                return None
    return None


def _is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    except ValueError:
        return host == "localhost"


def _forwarded_for(headers: Mapping[str, str]) -> list[str]:
    """Return the addresses of the clients that proxies say they have passed a request on for."""
    listed = [
        one
        for name in ("x-forwarded-for", "x-real-ip")
        if name in headers
        for one in headers[name].split(",")
    ]
    listed += re.findall(r'for="?([^;,"]*)', headers.get("forwarded", ""), re.IGNORECASE)
    return [
        match[1] or match[2] if (match := _HOST.fullmatch(one)) else one for one in map(str.strip, listed)
    ]


def _normalize_names(what: str, given: Iterable[str]) -> set[str]:
    if isinstance(given, str):
        raise ConfigurationError(f"{what} are given as a list")
    return {name.lower().rstrip("/") for name in given}


class Access:
    """Decides from a request's headers whether it may use the server, and as whom.

    The arguments are those of `serve`. `host` is None where another server does the listening, as under ASGI.

    Attributes:
        is_loopback: Whether the server is meant for this machine alone.
        origins: The other sites whose pages may connect.

    Raises:
        ConfigurationError: If the arguments conflict, or would leave a public address open to anyone.
    """

    def __init__(
        self,
        host: str | None,
        token: str | None,
        authenticate: Authenticate | None,
        hosts: Iterable[str],
        origins: Iterable[str],
    ) -> None:
        self._is_open = token is None and authenticate is None
        self.is_loopback = self._is_open if host is None else _is_loopback(host)
        if token is not None:
            check_token(token)
            if authenticate is not None:
                raise ConfigurationError("give a token or an authenticate function, not both")
        elif authenticate is None and not self.is_loopback:
            raise ConfigurationError(
                f"{host!r} is not a loopback address, so serving on it needs a token or an authenticate function"
            )
        self._token, self._authenticate = token, authenticate
        listed = _normalize_names("hosts", hosts)
        self._hosts = {"localhost", (host or "localhost").lower(), *listed}
        # An ASGI app is not told its own names. A page on a name that was pointed here has no credentials.
        self._takes_any_host = host is None and not self._is_open and not listed
        # An owner who lists `hosts` knows of the proxy in front, which may do the authenticating.
        self._expects_proxy = bool(listed)
        self.origins = _normalize_names("origins", origins)

    def _knows_host(self, headers: Mapping[str, str]) -> bool:
        """An attacker can point a name at this server (DNS rebinding), so a name must be listed."""
        if self._takes_any_host:
            return True
        header = headers.get("host", "").lower()
        if not (match := _HOST.fullmatch(header)):
            return False
        name = match[1] or match[2]
        try:
            is_own_address = ip_address(name).is_loopback or not self.is_loopback
        except ValueError:
            is_own_address = False
        return is_own_address or name in self._hosts or header in self._hosts

    def _knows_origin(self, headers: Mapping[str, str]) -> bool:
        """Browsers always send an Origin with a WebSocket. Other clients need not send one."""
        if "origin" not in headers:
            return True
        origin, host = headers["origin"].lower(), headers.get("host", "").lower()
        return origin in self.origins or origin in (f"http://{host}", f"https://{host}")

    def check_address(self, headers: Mapping[str, str], peer: str | None) -> None:
        """Raise `AccessDenied` unless `Host` names this server and, if it has no token, `peer` is loopback."""
        peers = [peer or "", *([] if self._expects_proxy else _forwarded_for(headers))]
        if self._is_open and not all(map(_is_loopback, peers)):
            raise AccessDenied(403, "With no `token` or `authenticate`, only loopback clients are served.")
        if not self._knows_host(headers):
            raise AccessDenied(403, "This Host is not allowed. The server's owner can add it to `hosts`.")

    async def identify(self, headers: Mapping[str, str], peer: str | None) -> Identity:
        """Check a request's address, `Host`, `Origin` and credentials, and return who sent it.

        Args:
            headers: The request's headers, with their names in lower case.
            peer: The client's IP address, or None if it has none.

        Raises:
            AccessDenied: With 403 for the address, `Host` or `Origin`, 401 for the credentials, or 500 if the
                owner's `authenticate` function failed.
        """
        self.check_address(headers, peer)
        if not self._knows_origin(headers):
            raise AccessDenied(403, "This Origin is not allowed. The server's owner can add it to `origins`.")
        token = _token_in(headers)
        if self._authenticate is not None:
            if identity := await _call_authenticate(self._authenticate, Credentials(token, headers)):
                return identity
        elif self._token is None:
            return Identity.of("local", is_shared=True)
        elif hmac.compare_digest((token or "").encode(), self._token.encode()):
            return Identity.of("token", is_shared=True)
        raise AccessDenied(401, "The token is missing or wrong.")


async def _call_authenticate(authenticate: Authenticate, credentials: Credentials) -> Identity | None:
    try:
        value = await on_user_loop(authenticate(credentials))
        return None if value is None or value is False or value == "" else Identity.of(value)
    except BaseException as error:
        if not is_failure(error):
            raise
        # The exception's own text is left out, since it may quote the token.
        where = "".join(traceback.format_tb(error.__traceback__))
        logger.error("authenticate raised %s, or gave an identity that is not data\n%s", type(error), where)
        raise AccessDenied(500, "Authentication failed on the server.") from None
