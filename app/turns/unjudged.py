"""Stores turns whose messages were said earlier, so that no echo check is run on them."""

from collections.abc import Iterable

from app.echo.exchange import Exchange
from app.history.bodies import Body
from app.history.rows import ROW_FIELDS, TurnRow
from app.storage.database import Connection
from app.storage.digests import Digests
from app.turns.content import Side


def fill_row(row: TurnRow, sent: Body, digests: Digests) -> tuple[bytes, dict[bytes, bytes]]:
    """Sets all that the row derives from the messages as sent. Returns the stored body and the images."""
    given, output = Side.of(sent.input, digests), Side.of(sent.output, digests)
    row.tokens, row.message_digests, row.image_hashes = 0, [], []
    given.add_to(row)
    output.add_to(row)
    row.user_input_hash = given.text_hash
    if row.status == "COMPLETED":
        row.agent_response_hash = output.text_hash
        row.reply_hash = Exchange("", 0, given.messages, output.messages).reply_hash
    return Body(given.messages, output.messages, sent.details).encode(), given.images | output.images


async def insert_turns(
    connection: Connection, conversation_id: int, turns: Iterable[tuple[TurnRow, bytes]]
) -> None:
    await connection.copy_records_to_table(
        "conversation_turns",
        columns=["conversation_id", "body", *ROW_FIELDS],
        records=[
            (conversation_id, data, *(getattr(row, name) for name in ROW_FIELDS)) for row, data in turns
        ],
    )
