"""The `allowed` excuse: an operator has marked a reply or a tool as fine for the whole tenant."""

from app.echo.decision import ABOUT_CALLS
from app.echo.exchange import Exchange
from app.echo.schemas import Verdict
from app.messages import codec
from app.messages.model import Message
from app.storage.database import Database
from app.storage.digests import Digests
from app.storage.repositories.allowances import count_allowed
from app.storage.repositories.events import Subjects

_LONGEST_TOOL_NAME = 255


def subjects_of(output: list[Message], kind: str | None, digests: Digests) -> Subjects:
    """What allowing this echo covers: the tools of a loop, and otherwise the one reply."""
    turn = Exchange("", 0, [], output)
    calls = next((event for event in reversed(turn.events) if isinstance(event, list)), [])
    if kind in ABOUT_CALLS and calls:
        names = (each.call.name for each in calls)
        return {
            digests.of(f"tool\0{name}").hex(): codec.storable(name[:_LONGEST_TOOL_NAME]) for name in names
        }
    content = turn.reply_hash or b"".join(each.signature for each in calls)
    return {digests.of(b"reply\0" + content).hex(): None} if content else {}


async def excused_if_allowed(
    database: Database, tenant: str, output: list[Message], echo: Verdict
) -> Verdict:
    subjects = subjects_of(output, echo.kind, await database.digests())
    if not subjects or await count_allowed(database, tenant, subjects) < len(subjects):
        return echo
    return Verdict(
        **echo.model_dump(include={"score", "matched_turn_id", "matches"}),
        excused="allowed",
        reason=f"{(echo.reason or '').removesuffix('.')}, but an operator has allowed that.",
    )
