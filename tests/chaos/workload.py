"""Several writers to two threads of a session: whole and opened turns, duplicates, forgets and erasures."""

import asyncio
from time import monotonic

from tests.chaos.client import WrongAnswer
from tests.chaos.ledger import MARKER, Turn, Wipe, Write

WRITERS = 3
# The second time that a thread has it, it is an echo. It has no marker, so it may outlive an erased twin.
STOCK_REPLY = "Please switch the device off, wait for a full minute, and then switch it on again."
_THINGS = ["parcel", "invoice", "ticket", "refund", "booking", "licence", "lamp", "bicycle", "passport"]
_TOWNS = ["Oslo", "Lima", "Accra", "Hanoi", "Perth", "Quito", "Riga", "Tunis", "Osaka", "Cork"]
_REPLIES = [
    "The {thing} {marker} left {town} on day {number}.",
    "We agreed to pay {number} euros for {marker}, the {thing} from {town}.",
    "Our {town} office holds {marker}; ask for {thing} desk {number}.",
]


def question(random, marker):
    return f"What about my {random.choice(_THINGS)} {marker}?"


def fresh_reply(random, marker):
    words = {"thing": random.choice(_THINGS), "town": random.choice(_TOWNS), "number": random.randrange(999)}
    return random.choice(_REPLIES).format(marker=marker, **words)


class Conversation:
    """What the writers of a session do beside their turns, whichever way those go in."""

    def __init__(self, client, ledger, random, erases, policy=None):
        self._client = client
        self._ledger = ledger
        self._random = random
        self._session = ledger.new_session(policy)
        self._path = f"/api/sessions/{self._session.id}"
        self._weights = {self._delete_turn: 5, self._wipe: 3, self._resend_old_wipe: 2} if erases else {}

    def _steps(self, count, weights):
        weights = weights | self._weights
        return self._random.choices(list(weights), list(weights.values()), k=count)

    async def _checked(self, step):
        try:
            await step()
        except WrongAnswer as wrong:
            self._ledger.report("wrong_answer", str(wrong))

    async def _delete_turn(self):
        if turns := [turn for turn in self._session.turns if turn.id and self._may_delete(turn)]:
            turn = self._random.choice(turns)
            deletion = turn.deletion = Write(f"delete-{turn.key}")
            await self._client.send("DELETE", f"{self._path}/turns/{turn.id}", (200, 404, 410), deletion.key)
            deletion.answered = monotonic()

    async def _wipe(self):
        method, path = self._random.choice([("DELETE", self._path), ("POST", f"{self._path}/forget")])
        wipe = Wipe(self._ledger.new_marker(), method=method, path=path)
        self._session.wipes.append(wipe)
        await self._client.send(method, path, (200, 410), wipe.key)
        wipe.answered = monotonic()

    async def _resend_old_wipe(self):
        """It must not take the turns that came after it."""
        if self._session.wipes:
            wipe = self._random.choice(self._session.wipes)
            await self._client.send(wipe.method, wipe.path, (200, 410), wipe.key)

    def _may_delete(self, turn):
        return turn.is_acknowledged and turn.deletion is None


class RestConversation(Conversation):
    async def run(self, steps):
        await self._checked(self._record)
        turns = {self._record: 55, self._record_twice: 10, self._record_stock_reply: 5}
        todo = self._steps(steps, turns | {self._open_and_complete: 25, self._resend_old_turn: 5})
        await asyncio.gather(*(self._write(todo) for _ in range(WRITERS)))

    async def _write(self, todo):
        while todo:
            await self._checked(todo.pop())

    async def _record(self, copies=1, output=None):
        turn = self._new_turn()
        turn.output = output or turn.output
        turn.request = {"input": turn.input, "output": turn.output}
        await asyncio.gather(*(self._submit(turn) for _ in range(copies)))

    async def _record_twice(self):
        await self._record(copies=2)

    async def _record_stock_reply(self):
        await self._record(output=STOCK_REPLY)

    async def _open_and_complete(self):
        """Now and then the first holder fails the turn, or lets its lease run out."""
        turn = self._new_turn()
        turn.request = {"input": turn.input, "context": {"max_tokens": 600}}
        first_ending = self._random.choices(["complete", "fail", "abandon"], [90, 7, 3])[0]
        for attempt in range(50):
            ending = "complete" if attempt else first_ending
            lease = {"lease_id": f"holder-{attempt}"}
            opened = await self._submit(turn, lease | {"lease_seconds": 0.2 if ending == "abandon" else 5})
            if turn.answered > monotonic() and ending != "abandon":
                body = lease | ({"output": turn.output} if ending == "complete" else {})
                path = f"{self._path}/turns/{opened.json()['id']}/{ending}"
                self._note(turn, await self._client.send("POST", path, (200, 409, 410), json=body))
            if turn.answered <= monotonic():
                return
        raise WrongAnswer(f"{turn.key} lost its lease every time")

    async def _resend_old_turn(self):
        """A duplicate that was held up somewhere, perhaps until after its turn was erased."""
        turn = self._acknowledged_turn()
        was_gone = self._session.gone_since(turn) < monotonic()
        if (await self._submit(turn, {"lease_seconds": 0.2})).status == 201 and was_gone:
            self._ledger.report("erased_text_back", f"{turn.key} was replayed after it was erased")

    def _acknowledged_turn(self):
        if turns := [turn for turn in self._session.turns if turn.is_acknowledged]:
            return self._random.choice(turns)
        raise WrongAnswer(f"{self._session.id} has no acknowledged turn")

    def _new_turn(self):
        marker = self._ledger.new_marker()
        turn = Turn(marker, input=question(self._random, marker), output=fresh_reply(self._random, marker))
        turn.thread = self._random.choice([None, None, None, "side"])
        self._session.turns.append(turn)
        return turn

    async def _submit(self, turn, lease=None):
        asked = monotonic()
        body = turn.request | (lease or {}) | {"wait_seconds": 10, "thread": turn.thread}
        response = await self._client.send("POST", f"{self._path}/turns", (201, 410), turn.key, json=body)
        self._note(turn, response)
        if "context" in body and self._session.has_erasures:
            for marker in set(MARKER.findall(response.text)) & self._session.erased_markers(before=asked):
                self._ledger.report("erased_text_back", f"{marker} was in a prompt after it was erased")
        return response

    def _note(self, turn, response):
        if response.status == 410:
            turn.reported_erased_at = min(turn.reported_erased_at, monotonic())
            turn.answered = min(turn.answered, monotonic())
        elif response.status < 300:
            stored = response.json()
            if turn.id is None:
                turn.id, turn.number = stored["id"], stored["turn_number"]
            elif (turn.id, turn.number) != (stored["id"], stored["turn_number"]):
                self._ledger.report("stored_twice", f"{turn.key} was answered with two different turns")
            if stored["status"] == "COMPLETED" and not turn.is_acknowledged:
                turn.is_acknowledged = True
                turn.answered = min(turn.answered, monotonic())
                self._ledger.acknowledged += 1
