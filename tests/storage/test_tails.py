import random

from app.storage.history import History
from app.turns.schemas import TurnRequest


async def test_remembered_tails_read_as_postgres_does(session, services):
    """One process writes and reads through its cache, while another changes the session under it."""
    chance = random.Random(7)
    uncached = History(services.database, services.settings.policy)
    turn_ids = []
    for number in range(60):
        action = chance.choice(["own"] * 6 + ["other", "branch", "ignore"]) if turn_ids else "other"
        if action == "other":
            turn_ids.append((await session.record(f"q{number}", f"a{number}"))["id"])
        elif action == "ignore":
            await session.post("/ignore", turn_ids=turn_ids[-1:])
        else:
            parent = {"parent_id": chance.choice(turn_ids[-5:])} if action == "branch" else {}
            request = TurnRequest(input=f"q{number}", output=f"a{number}", **parent)
            turn_ids.append(str((await services.recorder.submit(session.ref, str(number), request)).row.id))

        branch = (await services.history.session(session.ref)).branch
        for _ in range(4):
            asked = {
                "limit": chance.randint(1, 12),
                "newest_first": True,
                "after_depth": chance.choice([0, chance.randint(0, branch.depth)]),
                "through_depth": chance.choice([branch.depth, chance.randint(0, branch.depth)]),
            }
            expected = await uncached.nodes(branch, **asked, via=services.database)
            assert await services.history.nodes(branch, **asked) == expected
