"""Random operations on a real session and on `TreeModel` must leave the same tree after every step."""

import random

import pytest

from app.storage.history import History
from app.turns.reading import visible_messages
from tests.retention.tree_model import TreeModel
from tests.support.sessions import SessionClient, ok, problem
from tests.support.steps import archive, delete, erase, expire_forgets, export, said, upload

WEIGHTS = {
    **{"write": 12, "branch_off": 4, "switch": 3, "flag": 5, "pop": 4, "delete": 2, "forget": 2, "undo": 2},
    **{"archive": 2, "expire": 1, "copy": 1, "append": 1, "erase": 0.3},
}


class Run:
    def __init__(self, session, services, seed):
        self.session, self.services = session, services
        self.random = random.Random(seed)
        self.model = TreeModel()
        self.ids = {}
        self.opened = None

    def text(self):
        return f"t{self.random.getrandbits(40)}"

    def name(self, node):
        return self.ids[node.number] if node else "root"

    def any_tip(self):
        return self.random.choice([None, *self.model.shown("COMPLETED") * 3])

    async def write(self):
        await self._write(self.model.head)

    async def branch_off(self):
        parent = self.any_tip()
        await self._write(parent, parent_id=self.name(parent))

    async def _write(self, parent, **body):
        asked, answer = self.text(), self.text()
        if self.model.open:
            ok(await self.session.complete(self.opened, answer))
            return self.model.complete([answer])
        self.model.start(parent, [asked])
        if self.random.random() < 0.25:
            self.opened = await self.session.open(asked, on_busy="reject", **body)
        else:
            await self.session.record(asked, answer, on_busy="reject", **body)
            self.model.complete([answer])

    async def append(self):
        if not self.model.open:
            asked = self.text()
            ok(await upload(self.session, [{"role": "user", "content": asked}]))
            self.model.start(self.model.head, [asked])
            self.model.complete([])

    async def switch(self):
        self.model.head = self.any_tip()
        ok(await self.session.post("/head", turn_id=self.name(self.model.head)))

    async def flag(self):
        if branch := self.model.branch():
            node = self.random.choice(branch)
            path = "/unignore" if node in self.model.head.ignores else "/ignore"
            ok(await self.session.post(path, turn_ids=[self.name(node)]))
            self.model.head.ignores = self.model.head.ignores ^ {node}

    async def pop(self):
        popped = ok(await self.session.post("/pop"))
        assert (popped and popped["content"]) == self.model.pop()

    async def delete(self):
        if shown := self.model.shown():
            node = self.random.choice(shown)
            ok(await delete(self.session, {"id": self.name(node)}))
            self.model.remove(node)

    async def forget(self):
        keep_last, was_open = self.random.choice([0, 1, 3, 6]), self.model.open
        ok(await self.session.post("/forget", keep_last=keep_last))
        self.model.forget(keep_last)
        if was_open:
            problem(await self.session.complete(self.opened, "late"), 410, "turn_erased")

    async def undo(self):
        assert (await self.session.post("/forget/undo")).status_code == self.model.undo()

    async def expire(self):
        await expire_forgets(self.services, self.session)
        self.model.erase(node for node in self.model.nodes if node.hidden)

    async def erase(self):
        await erase(self.session)
        self.model.erase(self.model.nodes)

    async def archive(self):
        await archive(self.services, self.session)

    async def copy(self):
        copy = SessionClient(self.session.http)
        ok(await upload(copy, await export(self.session)))
        assert await said(copy) == await said(self.session)
        assert len(await copy.turns(branch="all")) == len(self.model.shown())

    async def compare(self):
        model, turns = self.model, await self.session.turns(branch="all")
        self.ids |= {turn["turn_number"]: turn["id"] for turn in turns}
        ignored = model.head.ignores if model.head else ()
        assert [
            (
                turn["turn_number"],
                turn["parent_id"] or "root",
                turn["status"],
                turn["ignored"],
                texts_of(turn),
            )
            for turn in turns
        ] == [
            (node.number, self.name(node.visible_parent), node.status, node in ignored, node.texts)
            for node in model.shown()
        ]
        state = await self.session.state()
        head_id = self.name(model.head) if model.branch() else None
        assert (state["turn_count"], state["head_id"]) == (len(turns), head_id)

        visible = [text for node in model.visible() for text in node.texts]
        uncached = History(self.services.database, self.services.settings.policy)
        messages = await visible_messages(uncached, self.session.ref, None)
        assert [message.raw["content"] for message in messages] == visible
        context = await self.session.context(input="end", max_tokens=100_000)
        # Where a hidden turn leaves two messages of one role side by side, they become paragraphs of one.
        paragraphs = [text for message in context["messages"] for text in message["content"].split("\n\n")]
        assert paragraphs == [*visible, "end"]


def texts_of(turn):
    return [message["content"] for message in turn["input"] + turn["output"]]


@pytest.mark.parametrize("seed", range(3))
async def test_the_session_agrees_with_the_model(session, services, seed):
    run = Run(session, services, seed)
    await session.set_policy(echo_window_seconds=0)
    steps = run.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=90)
    for count, step in enumerate(steps, 1):
        print(count, step)
        await getattr(run, step)()
        await run.compare()
