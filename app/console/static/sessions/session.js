// One session: its heading and actions, with the conversation and the next prompt side by side.

import { contextView } from "../context/context.js";
import { chatBox } from "../conversation/chat.js";
import { conversationView } from "../conversation/conversation.js";
import { addressOf, addressOfTurn, visit } from "../lib/address.js";
import { onApiError, sessionApi } from "../lib/api.js";
import { showPanel } from "../lib/dialog.js";
import { form, h } from "../lib/dom.js";
import { count, dollars, dotted } from "../lib/format.js";
import { reportFailure } from "../lib/notices.js";
import { oneAtATime } from "../lib/timing.js";
import { sessionPolicyButton } from "../overview/policy.js";
import { exportButton } from "./export.js";
import { forgetControls } from "./forget.js";
import { textSearch } from "./search.js";
import { sessionToolbar } from "./toolbar.js";

/** Without `threadId`, it shows the thread that holds the session's head. */
export function sessionView(id, threadId, server, refreshFrame) {
  let shownMark, shownState, shownThreadId;
  // A turn of the thread on show is reached without building the view again.
  const inPlace = (turn) => (turn.thread_id === shownThreadId ? { ...turn, thread_id: threadId } : turn);
  const api = { ...sessionApi(id), threadId, addressOf: (turn) => addressOfTurn(inPlace(turn)) };

  const refresh = oneAtATime(async () => {
    const state = await api.get("").catch(onApiError(nullIfUnknown));
    facts.textContent = state ? describe(state) : "Not started";
    actions.hidden = !state;
    forget.draw(state);
    const mark = changeMark(state);
    if (mark === shownMark) return;
    const excerpt = await conversation.refresh(Boolean(shownState) && hasLostOrRegainedTurns(shownState, state));
    shownThreadId = excerpt.thread_id;
    context.refresh(excerpt);
    if (chat) chat.hidden = Boolean(threadId) && excerpt.tip_id !== state?.head_id;
    if (state) conversation.markEvents(await toolbar.refresh(state, excerpt.thread_id));
    [shownMark, shownState] = [mark, state];
  });

  function changed() {
    shownMark = undefined;
    return Promise.all([refresh(), refreshFrame()]);
  }

  /** After a reload or Back, the turn that the reader had scrolled to comes before the address's. */
  function goTo(turnNumber) {
    showPane(false);
    Promise.all([conversation.goTo(history.state?.turnInView ?? turnNumber), refresh()]).catch(reportFailure);
  }

  function showPane(isContext) {
    panes.classList.toggle("showing-context", isContext);
    tabs.forEach((tab, index) => (tab.ariaPressed = String(Boolean(index) === isContext)));
  }

  const conversation = conversationView(api, changed);
  const context = contextView(api, conversation.markParts);
  const forget = forgetControls(api, changed);
  const facts = h("p.facts", "Loading…");
  const toolbar = sessionToolbar(api);
  const chat = server.has_upstream && chatBox(api, conversation, changed);
  const find = h("button", { onclick: () => showPanel("Find in this session", textSearch({ session_id: id })) }, "Find");
  const buttons = [toolbar.nextEcho, find, sessionPolicyButton(api, changed), exportButton(api), forget.button];
  const actions = h("div.actions", { hidden: true }, toolbar.threads, goToForm(api), buttons);
  const title = h("div.title", h("h1", h("bdi", id)), h("div.actions", facts, toolbar.users));
  const tabs = ["Conversation", "Next prompt"].map((name, index) =>
    h("button", { onclick: () => showPane(Boolean(index)) }, name),
  );
  const panes = h(
    "div.panes",
    h("section.conversation", { ariaLabel: "Conversation" }, conversation.element, chat),
    context.element,
  );
  const element = h(
    "div.session",
    h("header", h("a.back", { href: addressOf({ view: "sessions" }) }, "‹ Sessions"), title, actions),
    forget.banner,
    h("div.tabs", tabs),
    panes,
  );
  return { title: id, element, refresh, goTo };
}

function nullIfUnknown(error) {
  if (error.problem.code === "session_not_found") return null;
  throw error;
}

/** Differs whenever the conversation or its prompt may have. */
function changeMark(state) {
  return JSON.stringify(state && [state.version, state.open_turn_id, state.totals, state.summary, state.pending_jobs === 0]);
}

function hasLostOrRegainedTurns(before, after) {
  return !after || after.turn_count < before.turn_count || after.undo_until !== before.undo_until;
}

function describe({ turn_count, totals, archived, waiting, parked_jobs }) {
  return dotted(
    count(turn_count, "turn"),
    count(totals.tokens, "token"),
    totals.cost_cents > 0 && dollars(totals.cost_cents),
    totals.echoes > 0 && count(totals.echoes, "echo", "echoes"),
    totals.replays > 0 && count(totals.replays, "retry", "retries"),
    waiting.length > 0 && `${waiting.length} waiting`,
    parked_jobs > 0 && count(parked_jobs, "parked job"),
    archived && "archived",
  );
}

function goToForm({ id, threadId }) {
  const label = "Go to turn";
  const input = h("input", { type: "number", min: 1, max: 999_999_999, placeholder: label, ariaLabel: label });
  return form("form.go-to", () => visit(addressOf({ session: id, thread: threadId, turn: input.valueAsNumber })), input);
}
