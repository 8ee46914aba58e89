// One end user: their sessions and events, a search of what they said, their export and their erasure.

import { longText } from "../conversation/text.js";
import { addressOf, addressOfTurn, visit } from "../lib/address.js";
import { get, sessionApi, write } from "../lib/api.js";
import { confirmDanger } from "../lib/dialog.js";
import { fill, form, h, redrawn } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { actionButton, loaded, notify, reportFailure } from "../lib/notices.js";
import { exportButton } from "../sessions/export.js";
import { eventList } from "./events.js";
import { sessionRow } from "./overview.js";

export function userView(id) {
  const path = `api/users/${encodeURIComponent(id)}`;

  async function refresh() {
    const [page] = await Promise.all([get("api/sessions", { user_id: id, sort: "activity", limit: 200 }), events.refresh()]);
    draw(page.items.map((item) => ({ ...item, when: ago(item.last_turn_at ?? item.created_at) })));
    actions.hidden = page.items.length === 0;
  }

  async function erase() {
    await write("DELETE", path);
    location.replace(addressOf({}));
    notify("The user is erased.");
  }

  const warning = h("p", "Their own sessions are purged, and their turns in shared ones erased. There is no undo.");
  const onclick = () => confirmDanger("Erase this user?", "Erase", () => erase().catch(reportFailure), h("h2", "Erase ", h("bdi", id), "?"), warning);
  const actions = h("div.actions", exportButton({ id, path }), h("button.danger", { onclick }, "Erase"));
  const sessions = h("ul.rows");
  const draw = redrawn(sessions, (items) => (items.length ? items.map(sessionRow) : h("li.note", "No session has this user.")));
  const events = eventList("Events", { user_id: id });
  const page = h(
    "div.page",
    h("header", h("div.title", h("h1", h("bdi", id)), h("p.facts", "End user")), actions),
    textSearch(id),
    h("div.pair", h("section.card", h("h2", "Sessions"), sessions), events.element),
  );
  return { title: id, element: h("div.scroller", page), refresh };
}

function textSearch(id) {
  const input = h("input", { type: "search", required: true, placeholder: "Search what was said", ariaLabel: "Search what was said" });
  const results = h("div");
  const found = async () => {
    const { items } = await write("POST", "api/search", { user_id: id, query: input.value, limit: 20 });
    return items.length ? items.map(passage) : h("p.note", "Nothing was found.");
  };
  return h("section.card", form("form.actions", () => fill(results, loaded(found)), input, h("button", "Search")), results);
}

function passage({ session_id: sessionId, turn_id: turnId, text }) {
  const open = async () => visit(addressOfTurn(await sessionApi(sessionId).turn(turnId)));
  return h("div.passage", actionButton("button.link", h("bdi", sessionId), open), longText("p.text", text));
}
