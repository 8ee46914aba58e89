// One session: its heading and actions, with the conversation and the next prompt side by side.

import { contextView } from "../context/context.js";
import { chatBox } from "../conversation/chat.js";
import { conversationView } from "../conversation/conversation.js";
import { addressOf, visit } from "../lib/address.js";
import { onApiError, sessionApi } from "../lib/api.js";
import { form, h } from "../lib/dom.js";
import { count, dollars, dotted } from "../lib/format.js";
import { reportFailure } from "../lib/notices.js";
import { oneAtATime } from "../lib/timing.js";
import { exportButton } from "./export.js";
import { forgetControls } from "./forget.js";

export function sessionView(id, server, refreshOverview) {
  const api = sessionApi(id);
  let shownMark, shownState;

  const refresh = oneAtATime(async () => {
    const state = await api.get("").catch(onApiError(nullIfUnknown));
    facts.textContent = state ? describe(state) : "Not started";
    actions.hidden = !state;
    forget.draw(state);
    const mark = changeMark(state);
    if (mark === shownMark) return;
    context.refresh();
    await conversation.refresh(Boolean(shownState) && hasLostOrRegainedTurns(shownState, state));
    [shownMark, shownState] = [mark, state];
  });

  function changed() {
    shownMark = undefined;
    return Promise.all([refresh(), refreshOverview()]);
  }

  function goTo(turnNumber) {
    showPane(false);
    Promise.all([conversation.goTo(turnNumber), refresh()]).catch(reportFailure);
  }

  function showPane(isContext) {
    panes.classList.toggle("showing-context", isContext);
    tabs.forEach((tab, index) => (tab.ariaPressed = String(Boolean(index) === isContext)));
  }

  const conversation = conversationView(api, changed);
  const context = contextView(api, conversation.markParts);
  const forget = forgetControls(api, changed);
  const facts = h("p.facts", "Loading…");
  const actions = h("div.actions", { hidden: true }, goToForm(id), exportButton(api), forget.button);
  const tabs = ["Conversation", "Next prompt"].map((name, index) =>
    h("button", { onclick: () => showPane(Boolean(index)) }, name),
  );
  const panes = h(
    "div.panes",
    h(
      "section.conversation",
      { ariaLabel: "Conversation" },
      conversation.element,
      server.has_upstream && chatBox(api, conversation, changed),
    ),
    context.element,
  );
  const element = h(
    "div.session",
    h("header", h("a.back", { href: "#" }, "‹ Sessions"), h("div.title", h("h1", h("bdi", id)), facts), actions),
    forget.banner,
    h("div.tabs", tabs),
    panes,
  );
  return { id, element, refresh, goTo };
}

function nullIfUnknown(error) {
  if (error.problem.code === "session_not_found") return null;
  throw error;
}

/** Differs whenever the conversation or its prompt may have. */
function changeMark(state) {
  return JSON.stringify(state && [state.version, state.open_turn_id, state.summary, state.pending_jobs === 0]);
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

function goToForm(id) {
  const label = "Go to turn";
  const input = h("input", { type: "number", min: 1, max: 999_999_999, placeholder: label, ariaLabel: label });
  return form("form.go-to", () => visit(addressOf(id, input.valueAsNumber)), input);
}
