// What Antiecho saw and did: the list of events, and one event with the drafts that it threw away.

import { CAPS, comparison, kindName, KINDS } from "../conversation/echo.js";
import { messageView } from "../conversation/message.js";
import { replyOf } from "../conversation/shapes.js";
import { turnCard } from "../conversation/turn.js";
import { addressOf, addressOfTurn } from "../lib/address.js";
import { get, onApiError, sessionApi, write } from "../lib/api.js";
import { choice, fill, h, inPages, redrawn } from "../lib/dom.js";
import { ago, dotted, moment } from "../lib/format.js";
import { actionButton, loaded, notify, reportFailure } from "../lib/notices.js";
import { oneAtATime } from "../lib/timing.js";

const PAGE = 8;
const MOST = 1000;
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
    return [heading(event, turn), explanation(event), event.drafts.map(draftView(turn)), turnView(api, turn, event)];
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

function explanation({ type, reason, would_have: would }) {
  const outcome = type === "cap" ? "stopped the agent and called no model" : WOULD[would];
  return [
    h("p.reason", { dir: "auto" }, reason),
    would && h("p.banner", `This call was only observed. In enforce, Antiecho would have ${outcome}.`),
  ];
}

const draftView = (turn) => (draft, index) => {
  const [discarded, delivered] = [draft, turn?.output ?? []].map((messages) => replyOf(messages, true));
  const caption = `Draft ${index + 1}, discarded`;
  const alone = () => h("figure.card", h("figcaption.note", caption), inPages(draft, messageView));
  return discarded && delivered ? h("div.echo-box", comparison(caption, discarded, "Delivered", delivered)) : alone();
};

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
      actionButton("button.primary", "Fine, allow it", send({ correct: false, allow: true }, "Allowed. You can take that back under Policy.")),
    );
  return draw(event.feedback);
}
