import pytest

from app.context.alternation import with_advice
from app.messages.model import Message
from tests.context.samples import assistant, calls, item_step, picture, result, user

NOTE = "[Note to the assistant: Try another way.]"
SYSTEM = {"role": "system", "content": "Be brief."}
OUTPUT = item_step("a", "none")[-1]
SCREENSHOT = {"type": "computer_call_output", "call_id": "a", "output": {"type": "computer_screenshot"}}


@pytest.mark.parametrize(
    ("messages", "advised"),
    [
        ([user("Go.")], [user(f"Go.\n\n{NOTE}")]),
        ([picture("See.")], [user([*picture("See.")["content"], {"type": "text", "text": NOTE}])]),
        ([calls("a"), result("a", "none")], [calls("a"), result("a", f"none\n\n{NOTE}")]),
        ([OUTPUT], [OUTPUT | {"output": f"none\n\n{NOTE}"}]),
        ([user("Go."), SYSTEM], [user(f"Go.\n\n{NOTE}"), SYSTEM]),
        ([user("Go."), assistant("{")], [user(f"Go.\n\n{NOTE}"), assistant("{")]),
        ([SCREENSHOT], [SCREENSHOT, user(NOTE)]),
        ([], [user(NOTE)]),
    ],
)
def test_advice_joins_the_last_message_that_the_model_was_given(messages, advised):
    assert with_advice(list(map(Message, messages)), "Try another way.") == advised
