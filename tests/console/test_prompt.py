from playwright.async_api import expect

from tests.console.pages import prompt_pane, turn_card


async def test_the_bar_follows_the_budget(page, show, session):
    await session.record("The gate code is 7741.", "I saved the gate code.")
    for number in range(2, 31):
        await session.record(f"Describe item {number}.", f"Item {number} " + "is made of solid oak and " * 12)
    await show(session)
    pane = prompt_pane(page)
    await expect(pane).to_contain_text("Nothing. All of the history fits.")
    await expect(turn_card(page, 2)).to_contain_text("In the prompt")

    request = {"max_tokens": 900, "system": "Be brief.", "input": "What is the gate code?"}
    for label, value in zip(
        ("Budget in tokens", "System prompt", "Next message"), request.values(), strict=True
    ):
        await pane.get_by_label(label).fill(str(value))
    prompt = await session.context(**request)
    await expect(pane).to_contain_text(f"{prompt['tokens']} of 900 tokens")
    await expect(pane).to_contain_text(f"of {prompt['report']['tokens_before']:,} tokens")
    for part in {source["part"] for source in prompt["report"]["sources"]} | {"system", "summary", "window"}:
        await expect(pane.locator(f".bar .{part}")).to_be_visible()
    await expect(turn_card(page, 2)).not_to_contain_text("In the prompt")
    await expect(turn_card(page, 30)).to_contain_text("In the prompt")
    await pane.locator("summary", has_text="System").click()
    await expect(pane.locator(".message")).to_have_text("SystemBe brief.")


async def test_a_budget_that_is_too_small_offers_one_that_fits(page, show, session):
    await show(session)
    pane = prompt_pane(page)
    await pane.get_by_label("System prompt").fill("Answer in the language of the question. " * 10)
    await pane.get_by_label("Budget in tokens").fill("20")
    await pane.get_by_role("alert").get_by_role("button", name="Use").click()
    await expect(pane.locator(".bar .system")).to_be_visible()
    await pane.get_by_label("Budget in tokens").fill("-1")
    await expect(pane.get_by_role("alert")).to_contain_text("A budget is a whole number")
