// Part of a session's heading: its threads, its users, and the way from one echo to the next.

import { addressOf, visit } from "../lib/address.js";
import { get, onApiError } from "../lib/api.js";
import { choice, h, inPages, redrawn } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { actionButton } from "../lib/notices.js";

const MOST = 1000;
let visitedId; // outlives the view, which a jump to another thread builds anew

export function sessionToolbar(api) {
  let events = [];

  /** Returns the session's events, oldest first. */
  async function refresh(state, shownThreadId) {
    const [threads, found] = await Promise.all([api.get("/threads", { limit: MOST, order: "desc" }), get("api/events", { session_id: api.id, limit: MOST })]);
    events = found.items.toReversed();
    drawThreads({ threads: threads.items.toReversed(), shownThreadId, headId: state.head_id });
    drawUsers(state.user_ids);
    nextEcho.hidden = events.length === 0;
    return events;
  }

  /** An echo that is on no active branch, such as a rejected one, is shown as its event. */
  async function goToNextEcho() {
    const event = events[(events.findIndex(({ id }) => id === visitedId) + 1) % events.length];
    visitedId = event.id;
    const turn = event.turn_id && event.action !== "rejected" && (await api.turn(event.turn_id).catch(onApiError(() => null)));
    visit(turn ? api.addressOf(turn) : addressOf({ event: event.id }));
  }

  const [threads, users] = [h("span"), h("span.users")];
  const drawThreads = redrawn(threads, (state) => state.threads.length > 1 && threadChoice(api.id, state));
  const userLink = (id) => h("a.tag", { href: addressOf({ user: id }) }, "User ", h("bdi", id));
  const drawUsers = redrawn(users, (ids) => inPages(ids, userLink, 5));
  const nextEcho = actionButton("button", "Next echo", goToNextEcho);
  nextEcho.hidden = true;
  return { threads, users, nextEcho, refresh };
}

function threadChoice(sessionId, { threads, shownThreadId, headId }) {
  const label = ({ name, head_id, turn_count }, index) =>
    `${name ?? (head_id && head_id === headId ? "Main thread" : `Thread ${index + 1}`)} · ${count(turn_count, "turn")}`;
  const options = Object.fromEntries(threads.map((thread, index) => [thread.id, label(thread, index)]));
  const select = choice("Thread", options, shownThreadId, () => visit(addressOf({ session: sessionId, thread: select.value })));
  return select;
}
