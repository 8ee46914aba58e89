// What Antiecho saw and did: the list of events, and one event with the drafts that it threw away.

import { CAPS, isLoop, kindName, KINDS } from "../conversation/echo.js";
import { messageView } from "../conversation/message.js";
import { replyOf } from "../conversation/shapes.js";
import { turnCard } from "../conversation/turn.js";
import { addressOf, addressOfTurn } from "../lib/address.js";
import { get, onApiError, sessionApi, write } from "../lib/api.js";
import { choice, fill, h, inPages, redrawn } from "../lib/dom.js";
import { ago, count, dotted, moment } from "../lib/format.js";
import { actionButton, loaded, notify, reportFailure } from "../lib/notices.js";
import { oneAtATime } from "../lib/timing.js";

const PAGE = 8;
const MOST = 1000;
const SHOWN_INPUTS = 3; // a history that is stored for the first time is all input
const ACTIONS = { flagged: "Delivered and flagged", regenerated: "Regenerated", stopped: "Stopped", rejected: "Rejected" };
const OBSERVED = { regenerate: "Would have asked again", stop: "Would have stopped", flag: "Observed" };
const WOULD = { regenerate: "asked the model again", stop: "asked again, and stopped the agent if it went on repeating", flag: "only flagged it" };

export function eventList(title, filter = {}) {
  let limit = PAGE;
  const refresh = oneAtATime(async () => {
    const page = await get("api/events", { ...filter, kind: kind.value || null, limit });
    draw(page.items.map((event) => ({ ...event, when: ago(event.created_at) })));
    more.hidden = !page.next || limit >= MOST;
  });
  const kind = choice("Kind of event", { "": "All kinds", ...KINDS, ...CAPS }, "", () => refresh().catch(reportFailure));
  const list = h("ul.rows");
  const draw = redrawn(list, (events) => (events.length ? events.map(eventRow) : h("li.note", "No events.")));
  const more = actionButton("button.link", "Show more events", () => {
    limit = Math.min(4 * limit, MOST);
    return refresh();
  });
  more.hidden = true;
  return { element: h("section.card", h("header", h("h2", title), kind), list, more), refresh };
}

const actionName = (event) => OBSERVED[event.would_have] ?? ACTIONS[event.action];

function eventRow(event) {
  const facts = dotted(actionName(event), event.feedback && (event.feedback.correct ? "confirmed" : "false alarm"), event.when);
  const link = { href: addressOf({ event: event.id }), title: event.session_id };
  return h("li", h("a", link, h("bdi.name", event.session_id), h("span.facts", facts), h("span.tag.echo", kindName(event.kind))));
}

export function eventView(id) {
  const content = loaded(async () => {
    const event = await get(`api/events/${encodeURIComponent(id)}`);
    const api = sessionApi(event.session_id);
    const turn = event.turn_id && (await api.turn(event.turn_id).catch(onApiError(() => null)));
    return [heading(event, turn), explanation(event, !event.drafts.length && turn?.echo?.reason === event.reason), event.drafts.length ? draftsView(event, turn) : turnView(api, turn, event), reach(event)];
  });
  return { title: "Event", element: h("div.scroller", h("div.page.narrow", content)) };
}

function heading(event, turn) {
  const href = turn ? addressOfTurn(turn) : addressOf({ session: event.session_id });
  return h(
    "header",
    h(
      "div.title",
      h("h1", `${kindName(event.kind)}: ${actionName(event).toLowerCase()}`),
      h("p.facts", h("a", { href }, h("bdi", event.session_id), turn && `, turn ${turn.turn_number}`), ` · ${moment(event.created_at)}`),
    ),
    event.type === "echo" && feedbackControls(event),
  );
}

function explanation({ type, reason, would_have: would }, isInTurn) {
  const outcome = type === "cap" ? "stopped the agent and called no model" : WOULD[would];
  return [
    !isInTurn && h("p.reason", { dir: "auto" }, reason),
    would && h("p.banner", `This call was only observed. In enforce, Antiecho would have ${outcome}.`),
  ];
}

/** What the model was answering, and below it what it drafted beside what the caller got. */
function draftsView({ drafts }, turn) {
  const card = (selector, title, content) => h(selector, { ariaLabel: title }, h("h2", title), content);
  const messages = (list) => inPages(list, messageView);
  const alike = Map.groupBy(drafts, (draft) => replyOf(draft, true));
  const discarded = [...alike.values()].map((copies) => [messages(copies[0]), copies.length > 1 && h("p.note", `The model wrote this ${count(copies.length, "time")}.`)]);
  const delivered = turn?.output.length ? messages(turn.output) : h("p.note", "Nothing.");
  return [
    turn?.input.length > 0 && card("section.card", "In answer to", messages(turn.input.slice(-SHOWN_INPUTS))),
    h("div.pair.drafts", card("section.card.discarded", "Discarded", discarded), card("section.card", "Delivered", delivered)),
  ];
}

function reach(event) {
  const subject = isLoop(event) ? "any repeated call to these tools" : "this reply";
  return event.type === "echo" && h("p.note", `“Fine, allow it” stops flagging ${subject}, in all sessions. You can take that back under Policy.`);
}

function turnView(api, turn, event) {
  if (turn) return turnCard(api, { id: turn.id, turn_number: turn.turn_number, turn }).element;
  return h("p.note", event.turn_id ? "Its turn was forgotten or erased, and its drafts with it." : "No turn was stored.");
}

function feedbackControls(event) {
  const element = h("div.actions");
  const send = (feedback, notice) => async () => {
    await write("POST", `api/events/${event.id}/feedback`, feedback);
    notify(notice);
    draw(feedback);
  };
  const draw = (feedback) =>
    fill(
      element,
      feedback && h("span.tag", feedback.allow ? "Allowed" : feedback.correct ? "Confirmed" : "False alarm"),
      actionButton("button", "Rightly caught", send({ correct: true }, "Noted.")),
      actionButton("button.primary", "Fine, allow it", send({ correct: false, allow: true }, "It is no longer flagged.")),
    );
  return draw(event.feedback);
}
