import pickle

import httpx2
import pytest

import antiecho_client
from antiecho_client import (
    Antiecho,
    InvalidRequest,
    Problem,
    RateLimited,
    ServerUnreachable,
    UnexpectedResponse,
)
from tests.client.faults import over_network


def refusal(status, code, **headers):
    return httpx2.Response(status, json={"code": code, "detail": "Why."}, headers=headers)


def test_lost_responses_store_one_turn(api, chat):
    with over_network(api, chat.id) as (network, session):
        network.lose_responses_to = ["turns", "complete"]
        with session.turn("Hello", wait_seconds=0) as turn:
            assert not turn.done
            turn.complete("Hi.")

    assert (network.count("/turns"), network.count("/complete")) == (2, 2)
    assert [t["id"] for t in chat.turns(branch="all")["items"]] == [turn.id]


def test_writes_without_a_key_happen_once(api, chat):
    with over_network(api, chat.id) as (network, session):
        network.lose_responses_to = ["turns", "pop"]
        session.record("Hello", "Hi.")
        assert session.pop()["content"] == "Hi."

    assert not network.lose_responses_to
    assert chat.messages() == [{"role": "user", "content": "Hello"}]


def test_passing_refusals_are_retried_and_others_are_not(api, chat):
    with over_network(api, chat.id) as (network, session):
        network.answers = [httpx2.Response(502, text="<html>"), refusal(503, "storage_unavailable")]
        session.record("Hello", "Hi.")
        network.answers = [refusal(409, "session_busy")]
        session.forget()
        with pytest.raises(InvalidRequest, match="max_token"):
            session.context(max_token=5)

    assert [network.count(path) for path in ("/turns", "/forget", "/context")] == [3, 2, 1]


def test_a_retry_after_beyond_the_clients_patience_is_raised_at_once(api, chat):
    with over_network(api, chat.id) as (network, session), pytest.raises(RateLimited):
        network.answers = [refusal(429, "rate_limited", **{"Retry-After": "3600"})]
        session.info()
    assert len(network.requests) == 1


def test_a_server_that_is_down_is_named(api, chat):
    with over_network(api, chat.id, retry_seconds=0.1) as (network, session):
        network.is_down = True
        with pytest.raises(ServerUnreachable, match=api.url):
            session.info()
    assert len(network.requests) > 1


def test_an_outage_does_not_mask_the_callers_exception(api, chat, caplog):
    with (
        over_network(api, chat.id, retry_seconds=0) as (network, session),
        pytest.raises(ZeroDivisionError),
        session.turn("Hello"),
    ):
        network.is_down = True
        raise ZeroDivisionError
    assert "stays open until its lease runs out" in caplog.text


@pytest.mark.parametrize("status", [200, 301, 404])
def test_another_service_at_the_url_is_named(api, chat, status):
    with over_network(api, chat.id) as (network, session), pytest.raises(UnexpectedResponse, match="Welcome"):
        network.answers = [httpx2.Response(status, text="Welcome to nginx")]
        session.info()


def test_a_new_code_is_a_problem_that_crosses_processes(api, chat):
    with over_network(api, chat.id) as (network, session), pytest.raises(Problem) as error:
        network.answers = [refusal(409, "brand_new")]
        session.info()
    assert str(pickle.loads(pickle.dumps(error.value))) == "Why. (409 brand_new)"


def test_each_error_is_named_after_a_code_of_the_server():
    import app.server  # noqa: F401
    from app.errors import Problem as ServerProblem

    def names(kind):
        own = {kind.code.title().replace("_", "")} if hasattr(kind, "code") else set()
        return own.union(*map(names, kind.__subclasses__()))

    known = {kind.__name__ for kind in Problem.__subclasses__()}
    assert known <= names(ServerProblem)
    assert known <= set(antiecho_client.__all__)


def test_the_api_key_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("ANTIECHO_API_KEY", "ae_123\n")
    mirror = httpx2.MockTransport(
        lambda r: httpx2.Response(200, json=[str(r.url), r.headers["Authorization"]])
    )
    with httpx2.Client(transport=mirror) as http:
        seen = Antiecho("http://127.0.0.1/prefix/", http_client=http).session("a").info()
    assert seen == ["http://127.0.0.1/prefix/api/sessions/a", "Bearer ae_123"]
