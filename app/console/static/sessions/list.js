// The searchable list of sessions, newest first.

import { addressOf, visit } from "../lib/address.js";
import { get, randomId } from "../lib/api.js";
import { arrange, fill, h, redrawn } from "../lib/dom.js";
import { ago, count, dotted } from "../lib/format.js";
import { actionButton, reportFailure } from "../lib/notices.js";
import { debounced, oneAtATime } from "../lib/timing.js";

const PAGE = 50;
const MOST = 1000;

export function sessionList(element, server) {
  let rows = new Map();
  let limit = PAGE;
  let selectedId;

  const refresh = oneAtATime(async () => {
    const text = search.value.trim();
    const page = await get("api/sessions", { search: text, order: "desc", limit });
    rows = new Map(page.items.map(({ session_id: id }) => [id, rows.get(id) ?? row(id)]));
    for (const item of page.items) rows.get(item.session_id).draw(facts(item));
    arrange(list, [...rows.values()].map(({ item }) => item));
    select(selectedId);
    more.hidden = !page.next || limit >= MOST;
    if (!rows.size) note.textContent = text ? "No session id contains that." : "No sessions yet.";
    else note.textContent = page.next && more.hidden ? "Search to find older sessions." : "";
  });

  function select(id) {
    selectedId = id;
    for (const [rowId, { link }] of rows) link.ariaCurrent = rowId === id ? "page" : null;
  }

  function showUpTo(newLimit) {
    limit = newLimit;
    return refresh();
  }

  const search = h("input", {
    type: "search",
    placeholder: "Search",
    ariaLabel: "Search sessions",
    maxLength: 255,
    oninput: debounced(() => showUpTo(PAGE).catch(reportFailure)),
  });
  const list = h("ul");
  const note = h("p.note");
  const more = actionButton("button.link", "Show more sessions", () => showUpTo(Math.min(2 * limit, MOST)));
  more.hidden = true;
  const startChat = () => visit(addressOf(`chat-${randomId(4)}`));
  fill(
    element,
    h("div.search", search, server.has_upstream && h("button", { onclick: startChat }, "New chat")),
    h("div.scroller", list, more, note),
  );
  bindKeys(element, search);
  return { refresh, select };
}

function row(id) {
  const details = h("span.facts");
  const link = h("a", { href: addressOf(id), title: id }, h("bdi.name", id), details);
  const render = ({ text, echoes }) => [text, echoes > 0 && h("span.tag.echo", count(echoes, "echo", "echoes"))];
  return { item: h("li", link), link, draw: redrawn(details, render) };
}

function facts(item) {
  const when = item.archived ? "archived" : ago(item.last_turn_at ?? item.created_at);
  return { text: dotted(count(item.turn_count, "turn"), when), echoes: item.totals.echoes };
}

function bindKeys(element, search) {
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea")) return;
    event.preventDefault();
    search.focus();
  });
  element.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const stops = [search, ...element.querySelectorAll("li a")];
    stops[stops.indexOf(event.target) + step]?.focus();
  });
}
