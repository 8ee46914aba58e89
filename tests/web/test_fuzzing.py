"""Schemathesis sends valid and invalid requests to every operation of the OpenAPI document.

FUZZ_EXAMPLES sets how many of each an operation gets.
"""

import os
from collections import Counter
from uuid import uuid4

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from app.storage.migrate import migrate

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "5"))

schemathesis.serializer.alias("application/x-ndjson", "application/octet-stream")


@pytest.fixture(scope="module")
def target(servers, env):
    """A server of its own, since the admin routes reach every session."""
    url = servers.create_database()
    migrate(url)
    api = servers.api(env | servers.env(url))
    yield api
    api.kill()


def aim_at_a_real_session(case, http, url):
    """Made-up ids end at a 404, so most requests get a session with a turn, open if they bring a lease."""
    session_id = uuid4().hex
    has_lease = isinstance(case.body, dict) and "lease_id" in case.body and "{turn_id}" in case.path
    body = {"input": "Where is my parcel?"} | ({"lease_id": "held"} if has_lease else {"output": "In Oslo."})
    turn = http.post(
        f"{url}/api/sessions/{session_id}/turns", json=body, headers={"Idempotency-Key": "first"}, timeout=60
    ).json()
    real = {"sid": session_id, "turn_id": turn["id"], "name": "list_context", "lease_id": "held"}
    for values in (case.path_parameters, case.body):
        if isinstance(values, dict):
            values.update({name: real[name] for name in real.keys() & values.keys()})
    case.headers = {"Idempotency-Key": "second", **(case.headers or {})}


def fuzz(operation, http, url, statuses):
    modes = st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode))

    @seed(1)
    @settings(
        max_examples=2 * EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(case=modes, is_aimed=st.sampled_from([True, True, True, False]))
    def send(case, is_aimed):
        if is_aimed and "{sid}" in case.path:
            aim_at_a_real_session(case, http, url)
        response = case.call(base_url=url, session=http, timeout=60)
        statuses[response.status_code] += 1
        assert response.status_code < 500, f"{case.as_curl_command()}\n{response.text}"

    send()


def test_no_request_ends_in_a_server_error(target):
    statuses = Counter()
    with requests.Session() as http:
        http.trust_env = False
        schema = schemathesis.openapi.from_dict(http.get(f"{target.url}/openapi.json", timeout=60).json())
        operations = [found.ok() for found in schema.get_all_operations()]
        for operation in operations:
            fuzz(operation, http, target.url, statuses)
    print(f"{len(operations)} operations, {statuses.total()} requests: {sorted(statuses.items())}")
    assert {200, 201, 404, 422} <= statuses.keys()
    assert "request_failed" not in target.log()
