"""Whatever a message or a session id holds is shown as text, and makes the page load nothing."""

from playwright.async_api import expect

from tests.console.pages import scrolls_sideways, turn_card
from tests.support.sessions import SessionClient
from tests.support.upstream import call

MARKUP = '<img src=x onerror="document.title=1"><b>bold'
PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


async def test_markup_and_control_characters_stay_text(page, api, session):
    session = SessionClient(session.http, f"{MARKUP} ?#%2e&turn=9+שלום {session.id}")
    reply = f"{MARKUP} is what you asked me to repeat back to you."
    await session.record("a\x00b\ud800c\x1b", reply, model=MARKUP)
    await session.record("مرحبا بالعالم", reply)
    await page.goto(api.url)
    await page.get_by_role("link", name=session.id).first.click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(session.id)
    await expect(turn_card(page, 1).locator(".text")).to_have_text(["a␀b\ufffdc␛", reply])
    await expect(turn_card(page, 2).get_by_role("figure").locator("p")).to_have_text([reply, reply])
    await expect(page.get_by_text("مرحبا بالعالم")).to_have_css("direction", "rtl")
    await expect(page.locator("#workspace :is(img, b)")).to_have_count(0)


async def test_only_inline_images_are_shown(page, show, session, upstream):
    remote = f"{upstream.url}/picture.png"
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in (remote, PIXEL)]
    await session.record({"role": "user", "content": parts}, "Two pictures.")
    await show(session)
    await expect(turn_card(page, 1).get_by_role("img")).to_have_js_property("naturalWidth", 1)
    await expect(turn_card(page, 1)).to_contain_text(f"Image, not loaded{remote}")
    assert remote not in requested


async def test_calls_responses_items_and_odd_fields_are_all_shown(page, show, session):
    chat_call = call("track", order=12)
    output = [
        {"role": "assistant", "content": None, "tool_calls": [chat_call]},
        {"role": "tool", "tool_call_id": chat_call["id"], "content": "in transit"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Check the weather."}]},
        {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call_output", "call_id": "c", "output": "snow"},
        {"type": "web_search_call", "status": "done"},
        {
            "role": "assistant",
            "content": [{"text": 5}, {"type": "image_url"}],
            "tool_calls": [{"function": 7}],
        },
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It is late."}]},
    ]
    await session.record("Where is order 12?", output)
    await show(session)
    await expect(turn_card(page, 1).locator(".message")).to_contain_text(
        [
            "UserWhere is order 12?",
            'Agenttrack{"order": 12}',
            "Toolin transit",
            "AgentreasoningCheck the weather.",
            'Agentweather{"city": "Oslo"}',
            "Toolsnow",
            '"status":"done"',
            '{"text":5}',
            "AgentIt is late.",
        ]
    )


async def test_a_huge_message_is_shown_a_piece_at_a_time(page, show, session):
    await session.record("0123456789" * 100_000, "That is a long number.")
    await show(session)
    text = turn_card(page, 1).locator(".text").first
    assert len(await text.text_content()) == 1500
    await turn_card(page, 1).get_by_role("button", name="Show more").click()
    assert await text.text_content() == "0123456789" * 2150
    assert not await scrolls_sideways(page)
