"""Events go to a receiver of the test's own, through the jobs table."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import ValidationError
from standardwebhooks import Webhook

from app.jobs.runner import JobRunner
from app.settings import Settings
from app.storage.repositories.jobs import JobKind, parked_jobs, retry_parked
from tests.events.test_operating import REPLY, echo_in
from tests.support.sessions import SessionClient, ok
from workers.handlers import handlers_for

SECRET = "whsec_" + base64.b64encode(b"a secret of the test's own").decode()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append((dict(self.headers), body))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.status = [], 500
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def test_an_event_is_signed_retried_under_one_id_and_parked(make_site, receiver):
    url = f"http://127.0.0.1:{receiver.server_port}/hook"
    site = make_site(webhook_url=url, webhook_secret=SECRET, job_max_attempts=2)
    http, services = await site.tenant(), site.app.state.services
    only_webhooks = {JobKind.WEBHOOK: handlers_for(services)[JobKind.WEBHOOK]}
    runner = JobRunner(site.database, services.settings, only_webhooks)
    await echo_in(SessionClient(http))
    assert receiver.received == []

    for _ in range(3):
        await runner.drain(5)
        await site.database.execute("UPDATE jobs SET run_at = now()")
    [parked] = await parked_jobs(site.database)
    assert (parked.error, len(receiver.received)) == ("webhook_refused", 2)
    receiver.status = 204
    await retry_parked(site.database, None)
    await runner.drain(5)
    assert not await site.database.fetch("SELECT FROM jobs WHERE kind = 'webhook'")

    [event] = ok(await http.get("/api/events"))["items"]
    assert len({headers["webhook-id"] for headers, _ in receiver.received}) == 1
    for headers, body in receiver.received:
        message = Webhook(SECRET).verify(body, headers)
        assert message == {"type": "echo", "timestamp": event["created_at"], "data": event}
        assert REPLY.encode() not in body


@pytest.mark.parametrize("secret", [None, "", "not base64!"])
def test_an_address_needs_a_secret_that_can_sign(secret):
    with pytest.raises(ValidationError, match="webhook_secret"):
        Settings(webhook_url="http://127.0.0.1/hook", webhook_secret=secret, _env_file=None)
