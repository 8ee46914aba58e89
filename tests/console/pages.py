"""Finds things on the page by the names that a user or a screen reader sees."""


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def turn_card(page, number):
    return page.locator(f"article[aria-label='Turn {number}']")


def prompt_pane(page):
    return page.get_by_role("region", name="Next prompt")


async def return_to_tab(page):
    """The console refreshes at once, which spares a test the wait for its timer."""
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def scrolls_sideways(page):
    return await page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('.scroller')]"
        ".some(element => element.scrollWidth > element.clientWidth)"
    )
