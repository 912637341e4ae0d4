"""Connections: their reuse, their closing, TLS, proxies and the clients that users bring."""

import gzip
import itertools
import ssl
import subprocess
import sys
from contextlib import suppress

import httpx2
import openai
import pytest
import trio
import trio.testing
import trustme

from hosepipe import ConfigurationError, Pipe, ProviderError
from hosepipe_providers import OpenAIChat
from tests.support import slow

from .apis import CHAT, CONVERSE
from .server import Reply, Server

BODY = b"".join(CHAT.answer("OK"))
both_sdks = pytest.mark.parametrize("api", [CHAT, CONVERSE], ids=["openai", "bedrock"])


@pytest.fixture
def bundle(tmp_path):
    return str(tmp_path / "ca.pem")


@pytest.fixture
async def tls_server(nursery, bundle):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(bundle)
    return await Server().start(nursery, context)


def test_no_sdk_is_imported_until_a_call():
    program = (
        "import sys, hosepipe_providers as p\n"
        "for name in p.__all__: getattr(p, name)('anthropic.claude')\n"
        "print({'openai', 'boto3', 'botocore', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


async def test_connections_are_kept_only_inside_async_with(api, server):
    server.replies(api.answer("OK"))
    provider = api.provider(server.url)
    pipe = Pipe(provider)
    async with provider:
        async with provider:
            await pipe.invoke("Hi")
        await pipe.invoke("Hi")
        assert (server.connections, server.open) == (1, 1)
    await server.all_closed()
    await pipe.invoke("Hi")
    await server.all_closed()
    assert server.connections == 2


@both_sdks
async def test_one_provider_serves_several_trio_runs(api, server):
    server.replies(api.answer("OK"))
    pipe = Pipe(api.provider(server.url))
    for _ in range(3):
        assert await trio.to_thread.run_sync(trio.run, pipe.invoke, "Hi") == "OK"
        await server.all_closed()


async def test_a_kept_connection_that_the_server_closed_is_not_used(server):
    server.replies(
        Reply([b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(BODY), BODY)], "close", None)
    )
    async with CHAT.provider(server.url) as provider:
        for _ in range(2):
            assert await Pipe(provider, retries=0).invoke("Hi") == "OK"
            await server.all_closed()


@pytest.mark.parametrize(
    "reply",
    [
        Reply([b"HTTP/1.0 200 OK\r\n\r\n", BODY.removesuffix(b"data: [DONE]\n\n")], "close", None),
        Reply(
            [b"HTTP/1.1 103 Hints\r\ncontent-encoding: br\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n", BODY],
            "close",
            None,
        ),
        Reply([gzip.compress(BODY)], headers={"content-encoding": "gzip"}),
        Reply([BODY], "hang"),
        Reply([BODY, b"data: rubbish\n\n"], "reset"),
    ],
    ids=["ends by closing", "informational", "gzip", "hangs after done", "rubbish after done"],
)
async def test_forms_of_http(server, reply):
    server.replies(reply)
    assert await Pipe(CHAT.provider(server.url), retries=0).invoke("Hi") == "OK"
    await server.all_closed()


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([], "closed the connection"),
        ([b"SSH-2.0\r\n"], "not valid HTTP"),
        (itertools.chain([b"HTTP/1.1 200 OK\r\nx: "], itertools.repeat(b"x" * 9999)), "too large"),
    ],
)
async def test_bad_http_is_an_error(server, pieces, cause):
    server.replies(Reply(pieces, "close", None))
    with pytest.raises(ProviderError, match=cause):
        await Pipe(CHAT.provider(server.url), retries=0).invoke("Hi")


async def test_a_redirect_to_another_protocol_is_refused(server):
    server.replies(Reply([], status=307, headers={"location": server.url.replace("http", "ftp")}), [BODY])
    with pytest.raises(ProviderError, match="ftp"):
        await Pipe(CHAT.provider(server.url)).invoke("Hi")


async def test_a_redirect_is_followed(server):
    server.replies(Reply([], status=307, headers={"location": "/v2/chat/completions"}), [BODY])
    assert await Pipe(CHAT.provider(server.url)).invoke("Hi") == "OK"
    assert server.requests[1].path == "/v2/chat/completions"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"api_key": None}, "OPENAI_API_KEY"),
        ({"api_key": "secret\r\nx: y"}, "(?i)authorization"),
        ({"base_url": "ftp://127.0.0.1:9/v1"}, "http://"),
        ({"extra_body": {"seed": object()}}, "JSON"),
    ],
)
async def test_bad_settings_are_named_and_nothing_is_sent(server, monkeypatch, options, cause):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(ConfigurationError, match=cause) as caught:
        await Pipe(OpenAIChat("gpt", **{"base_url": server.url, "api_key": "k"} | options)).invoke("Hi")
    assert "secret" not in str(caught.value)
    assert not server.connections


@pytest.mark.parametrize("phase", ["headers", "body"])
async def test_cancelling_closes_the_socket(api, server, phase):
    server.replies(Reply([], "hang", None) if phase == "headers" else Reply([api.text("a")], "hang"))
    heard = trio.Event()
    async with api.provider(server.url) as provider:
        pipe = Pipe(provider)
        pipe.set_streaming_callback(lambda _: heard.set())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pipe.invoke, "Hi")
            await (server.until(lambda: server.requests) if phase == "headers" else heard.wait())
            nursery.cancel_scope.cancel()
        await server.all_closed()


@both_sdks
async def test_cancelling_closes_a_socket_that_is_still_connecting(api):
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        async with trio.open_nursery() as nursery:
            url = f"https://127.0.0.1:{listener.socket.getsockname()[1]}"
            nursery.start_soon(Pipe(api.provider(url)).invoke, "Hi")
            peer = await listener.accept()
            assert await peer.receive_some()  # The TLS greeting, which is never answered.
            nursery.cancel_scope.cancel()
        async with peer:
            assert await peer.receive_some() == b""


async def test_a_users_pool_of_two_survives_200_abandoned_calls(server):
    server.replies(Reply([CHAT.text("a")], "hang"))
    http = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=2))
    async with openai.AsyncOpenAI(base_url=server.url, http_client=http) as client:
        pipe = Pipe(OpenAIChat("gpt", client=client), retries=0)
        for call in range(200):
            with trio.fail_after(20), trio.CancelScope() as scope:
                async with pipe.stream("Hi") as reader:
                    assert await reader.receive() == "a"
                    if call % 2:
                        scope.cancel()
                        await trio.sleep_forever()
        await server.all_closed()


async def test_an_azure_client_keeps_its_settings_and_stays_open(server):
    server.replies(Reply([], status=500), [BODY])
    async with openai.AsyncAzureOpenAI(azure_endpoint=server.url, api_key="k", api_version="v") as client:
        async with OpenAIChat("mine", client=client) as provider:
            with pytest.raises(ProviderError, match="500"):
                await Pipe(provider, retries=0).invoke("Hi")
            assert await Pipe(provider).invoke("Hi") == "OK"
        assert not client.is_closed()
    assert server.requests[1].path == "/openai/deployments/mine/chat/completions?api-version=v"
    assert (server.requests[1].headers["api-key"], server.connections) == ("k", 1)


async def test_a_stalled_reader_stalls_the_server(server):
    sent = itertools.count()
    server.replies(CHAT.text("x" * 10_000) for _ in sent)
    async with Pipe(CHAT.provider(server.url)).stream("Hi") as reader:
        await reader.receive()
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert next(sent) < 2000


@both_sdks
@pytest.mark.parametrize("streams", [150, slow(1000)])
async def test_many_streams_at_once(api, server, streams):
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))  # Both ends are in this process.
    everyone, answers = trio.Event(), []
    server.replies([api.text("a"), everyone.wait, api.text("b"), api.ending])
    pipe = Pipe(api.provider(server.url), retries=0)

    async def ask():
        answers.append(await pipe.invoke("Hi"))

    async with trio.open_nursery() as nursery:
        for _ in range(streams):
            nursery.start_soon(ask)
        await server.until(lambda: len(server.requests) == streams)
        everyone.set()
    assert answers == ["ab"] * streams
    await server.all_closed()


@pytest.mark.parametrize(("api", "variable"), [(CHAT, "SSL_CERT_FILE"), (CONVERSE, "AWS_CA_BUNDLE")])
async def test_tls_needs_a_trusted_certificate(api, variable, tls_server, bundle, monkeypatch):
    texts = ["é" * 50_000, *"many small records"]
    tls_server.replies(api.answer(*texts))
    with pytest.raises(ProviderError, match="certificate") as caught:
        await Pipe(api.provider(tls_server.url)).invoke("Hi")
    assert not caught.value.retryable

    monkeypatch.setenv(variable, bundle)
    async with api.provider(tls_server.url) as provider:
        for prompt in ("Hi", "long " * 10**6):
            assert await Pipe(provider).invoke(prompt) == "".join(texts)
    assert tls_server.connections == 2

    with pytest.raises(ProviderError, match="mismatch"):
        await Pipe(api.provider(tls_server.url.replace("127.0.0.1", "localhost"))).invoke("Hi")


async def test_a_tls_response_that_ends_by_closing(tls_server, bundle, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", bundle)
    tls_server.replies(Reply([b"HTTP/1.0 200 OK\r\n\r\n", *CONVERSE.answer("OK")], "close", None))
    assert await Pipe(CONVERSE.provider(tls_server.url), retries=0).invoke("Hi") == "OK"


async def test_a_bedrock_bearer_token(tls_server, bundle, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", bundle)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "token")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    tls_server.replies(CONVERSE.answer("OK"))
    assert await Pipe(CONVERSE.provider(tls_server.url)).invoke("Hi") == "OK"
    assert tls_server.requests[0].headers["authorization"] == "Bearer token"


@both_sdks
@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
async def test_the_environments_proxy(api, no_proxy, tls_server, bundle, nursery, monkeypatch):
    tunnels, port = [], int(tls_server.url.rpartition(":")[2])

    async def relay(source, sink, scope):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)
        scope.cancel()

    async def tunnel(client):
        tunnels.append((await client.receive_some()).split()[:2])
        await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        async with await trio.open_tcp_stream("127.0.0.1", port) as upstream, trio.open_nursery() as both:
            both.start_soon(relay, client, upstream, both.cancel_scope)
            both.start_soon(relay, upstream, client, both.cancel_scope)

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, tunnel, listeners)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with pytest.raises(ProviderError, match="certificate"):
        await Pipe(api.provider(tls_server.url)).invoke("Hi")

    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    monkeypatch.setenv("AWS_CA_BUNDLE", bundle)
    tls_server.replies(api.answer("OK"))
    async with api.provider(tls_server.url) as provider:
        assert [await Pipe(provider).invoke("Hi") for _ in range(2)] == ["OK", "OK"]
    await tls_server.all_closed()
    assert tunnels == ([] if no_proxy else [[b"CONNECT", b"127.0.0.1:%d" % port]] * 2)
