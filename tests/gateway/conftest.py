import pytest

from tests.gateway.chats import Chat
from tests.support.sessions import SessionClient, http_client
from tests.support.upstream import ScriptedUpstream


@pytest.fixture(scope="session")
def upstream():
    with ScriptedUpstream() as running:
        yield running


@pytest.fixture(scope="session")
def gateway(servers, env, upstream):
    return servers.api(env | {"ANTIECHO_UPSTREAM_URL": upstream.url})


@pytest.fixture(scope="session")
async def gateway_http(gateway):
    async with http_client(gateway.url) as client:
        yield client


@pytest.fixture
def chat(gateway_http, upstream):
    return Chat(SessionClient(gateway_http), upstream)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
