"""boto3 validates, addresses and signs a call, and trio sends it.

boto3 never reads the response, because a blocked boto3 read cannot be cancelled.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
import botocore.eventstream
import botocore.exceptions
import httpx2
import trio
from botocore.credentials import RefreshableCredentials

from hosepipe import ConfigurationError

from ..bodies import Json
from ..failures import disconnected, one_line, refused, reported
from ..http.pool import Pools
from ..http.transport import check_url, http_client

# A request up to this size is signed in less time than a thread could hold the interpreter for.
_SMALL_REQUEST_BYTES = 8192
_BYTES_FOR_A_VALUE = 16


class _Signed(BaseException):
    """Carries the finished request out of boto3, past the retry logic that catches `Exception`."""


def _intercept(request: Any, **_: object) -> None:
    raise _Signed(request)


def _is_small(parameters: Json) -> bool:
    room = _SMALL_REQUEST_BYTES
    unvisited: list[object] = [parameters]
    while unvisited and room >= 0:
        value = unvisited.pop()
        room -= len(value) if isinstance(value, str | bytes) else _BYTES_FOR_A_VALUE
        if isinstance(value, dict | list | tuple):
            unvisited += value.values() if isinstance(value, dict) else value
    return room >= 0


@contextmanager
def _translated() -> Iterator[None]:
    errors = botocore.exceptions
    try:
        yield
    except errors.NoRegionError as error:
        raise ConfigurationError("no AWS region: set AWS_REGION or pass region") from error
    except errors.NoCredentialsError as error:
        raise ConfigurationError(
            "no AWS credentials: set AWS_PROFILE, AWS_BEARER_TOKEN_BEDROCK, or an access key and its secret"
        ) from error
    except (errors.ConnectionError, errors.HTTPClientError, errors.CredentialRetrievalError) as error:
        raise disconnected("cannot fetch AWS credentials", error) from error
    except errors.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        raise reported(f"cannot fetch AWS credentials: {error}", status=status) from error
    except (errors.BotoCoreError, ValueError, TypeError) as error:
        raise ConfigurationError(one_line(error)) from error


class Client:
    """Making one blocks for about 100 ms."""

    def __init__(
        self, pools: Pools, region: str | None, endpoint_url: str | None, profile: str | None, session: Any
    ) -> None:
        if endpoint_url:
            check_url(endpoint_url)
        # A user's session may have handlers that block, and a bearer token needs no search for credentials.
        is_plain = session is None and not os.environ.get("AWS_BEARER_TOKEN_BEDROCK")
        self._has_signed = False
        with _translated():
            # Unlike the other AWS SDKs, boto3 does not read AWS_REGION.
            usual_region = os.environ.get("AWS_REGION") or None
            session = session or boto3.Session(profile_name=profile, region_name=usual_region)
            region = region or session.region_name or usual_region
            self._boto = session.client("bedrock-runtime", region_name=region, endpoint_url=endpoint_url)
            self._credentials = session.get_credentials() if is_plain else None
            # boto3 has no public way to its configuration, which covers AWS_CA_BUNDLE and the profile.
            ca_bundle = session._session.get_config_variable("ca_bundle")
        self._boto.meta.events.register_last("before-send.bedrock-runtime", _intercept)
        self._http = http_client(pools, ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or None)

    async def send(self, operation: str, parameters: Json) -> httpx2.Response:
        if self._signs_at_once() and _is_small(parameters):
            request = self._sign(operation, parameters)
        else:
            request = await trio.to_thread.run_sync(self._sign, operation, parameters, abandon_on_cancel=True)
            self._has_signed = True
        response = await self._http.send(request, stream=True)
        if not response.is_success:
            raise refused(response.status_code, response.headers, response.content)
        return response

    def _signs_at_once(self) -> bool:
        """The first call loads boto3's models, and a later one may refresh credentials over the network."""
        credentials = self._credentials
        is_stale = isinstance(credentials, RefreshableCredentials) and credentials.refresh_needed()
        return self._has_signed and credentials is not None and not is_stale

    def _sign(self, operation: str, parameters: Json) -> httpx2.Request:
        try:
            with _translated():
                getattr(self._boto, operation)(**parameters)
        except _Signed as signed:
            (request,) = signed.args
            return httpx2.Request(
                request.method, request.url, headers=dict(request.headers), content=request.body
            )
        raise ConfigurationError("a handler on the boto3 session answered the call before it could be sent")
