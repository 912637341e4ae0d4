import pytest

from hosepipe import Pipe

from .apis import APIS
from .server import Server


@pytest.fixture
async def server(nursery):
    return await Server().start(nursery)


@pytest.fixture(params=APIS)
def api(request):
    return APIS[request.param]


@pytest.fixture
def run(server, api):
    """Runs a pipe with no retries, against a server that sends `pieces`. A module may override `api`."""

    async def run(*pieces, prompt="Hi", provider=None, **options):
        server.replies(pieces or api.answer("OK"))
        return await Pipe(api.provider(server.url, **provider or {}), retries=0, **options).run(prompt)

    return run
