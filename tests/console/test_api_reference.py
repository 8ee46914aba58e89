from playwright.async_api import expect

from tests.console.pages import button
from tests.support.sessions import ok

# These need what an example can't bring: an open turn, an event, an empty session or another provider.
NEEDS_MORE = ("/complete", "/fail", "/heartbeat", "/feedback", "/import", "/responses", "/messages")


async def test_the_reference_loads_nothing_from_elsewhere_and_sends_its_example(page, api):
    await page.goto(f"{api.url}/docs")
    await (
        page.locator("summary", has_text="POST").get_by_text("/api/sessions/{sid}/turns", exact=True).click()
    )
    await button(page, "Send").click()
    await expect(page.get_by_role("status")).to_contain_text("201 Created")
    loaded = await page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(url.startswith(api.url) for url in loaded)


async def test_every_example_is_accepted(http, session):
    paths = ok(await http.get("/openapi.json"))["paths"]
    refused = {}
    for path, operations in paths.items():
        for method, operation in operations.items():
            for content in operation.get("requestBody", {}).get("content", {}).values():
                turn = await session.record("Where is order 12?", "On its way.", user_id="ada")
                if path.endswith("/undo"):
                    await session.post("/forget")
                url = path.format(sid=session.id, turn_id=turn["id"], name="list_context", event_id=1, id=1)
                example = content["example"]
                body = {"content": example} if isinstance(example, str) else {"json": example}
                response = await http.request(method, url, headers={"Idempotency-Key": path}, **body)
                is_invalid = response.status_code in (400, 422)
                if is_invalid or not (response.is_success or path.endswith(NEEDS_MORE)):
                    refused[f"{method} {path}"] = response.text
    assert refused == {}
