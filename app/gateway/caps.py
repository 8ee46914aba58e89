"""`max_steps` and `max_cost_cents`: whether a request may still call the model."""

from app.echo.exchange import Exchange
from app.echo.loops.run import steps_in
from app.messages.model import parse_messages
from app.offload import run_sized
from app.policy import Policy
from app.storage.branch import Body, Branch
from app.storage.history import History
from app.turns.schemas import Cap, count_of

# Stands for the call that is asked for. The steps of its task are those since the user last spoke.
_NEXT_CALL = Exchange(
    "",
    0,
    [],
    parse_messages('<tool_call>{"name": "next", "arguments": {}}</tool_call>', role_of_text="assistant"),
)


def cost_cap(policy: Policy, cost_cents: float) -> Cap | None:
    if policy.max_cost_cents is None or cost_cents < policy.max_cost_cents:
        return None
    return Cap("max_cost_cents", f"This session has reached its limit of {policy.max_cost_cents:g} cents.")


async def step_cap(history: History, branch: Branch, opened: Body, most: int) -> Cap | None:
    nodes = await history.nodes(branch, limit=most + 1, newest_first=True)
    bodies = [*(turn.body for turn in await history.turns(nodes[::-1])), opened]
    if await run_sized(sum(body.size for body in bodies), lambda: _calls_since_user_spoke(bodies)) < most:
        return None
    return Cap("max_steps", f"The limit of {count_of(most, 'step')} since the user last spoke is reached.")


def _calls_since_user_spoke(bodies: list[Body]) -> int:
    """Each reply with tool calls is one, and so is each draft that was withheld on the way."""
    turns = {
        body.memo(Exchange, lambda body: Exchange("", 0, body.input, body.output)): body for body in bodies
    }
    *steps, asked = steps_in([*turns, _NEXT_CALL])
    own = [step for step in steps if step.task == asked.task]
    drafts = sum(len(turns[turn].drafts) for turn in {step.turn for step in own})
    return len({step.batch for step in own}) + drafts
