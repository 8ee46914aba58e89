// The list of sessions. Its search, order, length and place are kept for the tab.

import { addressOf, visit } from "../lib/address.js";
import { get, randomId } from "../lib/api.js";
import { arrange, choice, fill, h, redrawn } from "../lib/dom.js";
import { ago, count, dollars, dotted } from "../lib/format.js";
import { actionButton, reportFailure } from "../lib/notices.js";
import { debounced, oneAtATime } from "../lib/timing.js";

const PAGE = 50;
const MOST = 1000;
const STORED_AS = "antiecho.list";
const SORTS = { activity: "Latest activity", echoes: "Most echoes", cost: "Highest cost" };

export function sessionList(element, server) {
  const kept = { search: "", limit: PAGE, top: 0, ...JSON.parse(sessionStorage.getItem(STORED_AS)) };
  const keep = (changes) => sessionStorage.setItem(STORED_AS, JSON.stringify(Object.assign(kept, changes)));
  let rows = new Map();
  let selectedId;

  const refresh = oneAtATime(async () => {
    const text = search.value.trim();
    const query = { search: text, sort: sort.value, has_echo: onlyEchoes.checked || null, limit: kept.limit };
    const page = await get("api/sessions", query);
    const wasEmpty = rows.size === 0;
    rows = new Map(page.items.map(({ session_id: id }) => [id, rows.get(id) ?? row(id)]));
    for (const item of page.items) rows.get(item.session_id).draw(facts(item, sort.value));
    arrange(list, [...rows.values()].map(({ item }) => item));
    mark();
    more.hidden = !page.next || kept.limit >= MOST;
    if (rows.size) note.textContent = page.next && more.hidden ? "Search to find the others." : "";
    else note.textContent = text ? "No session id contains that." : query.has_echo ? "No session has an echo." : "No sessions yet.";
    if (wasEmpty) scroller.scrollTop = kept.top;
  });

  function select(id) {
    if (scroller.scrollTop === 0) scroller.scrollTop = kept.top; // a narrow screen may have hidden the list
    selectedId = id;
    mark();
  }

  function mark() {
    for (const [id, { link }] of rows) link.ariaCurrent = id === selectedId ? "page" : null;
  }

  function onFilter() {
    keep({ search: search.value, sort: sort.value, onlyEchoes: onlyEchoes.checked, limit: PAGE, top: 0 });
    scroller.scrollTop = 0;
    refresh().catch(reportFailure);
  }

  const search = h("input", {
    type: "search",
    placeholder: "Search",
    ariaLabel: "Search sessions",
    maxLength: 255,
    value: kept.search,
    oninput: debounced(onFilter),
  });
  const sort = choice("Sort sessions", SORTS, kept.sort, onFilter);
  const onlyEchoes = h("input", { type: "checkbox", checked: Boolean(kept.onlyEchoes), onchange: onFilter });
  const [list, note] = [h("ul"), h("p.note")];
  const more = actionButton("button.link", "Show more sessions", () => {
    keep({ limit: Math.min(2 * kept.limit, MOST) });
    return refresh();
  });
  more.hidden = true;
  const onscroll = () => scroller.offsetParent && keep({ top: scroller.scrollTop });
  const scroller = h("div.scroller", { onscroll }, list, more, note);
  const startChat = () => visit(addressOf({ session: `chat-${randomId(4)}` }));
  fill(
    element,
    h("div.search", search, server.has_upstream && h("button", { onclick: startChat }, "New chat")),
    h("div.filters", sort, h("label", onlyEchoes, "With echoes")),
    scroller,
  );
  bindKeys(element, search);
  return { refresh, select };
}

function row(id) {
  const details = h("span.facts");
  const link = h("a", { href: addressOf({ session: id }), title: id }, h("bdi.name", id), details);
  const render = ({ text, echoes }) => [text, echoes > 0 && h("span.tag.echo", count(echoes, "echo", "echoes"))];
  return { item: h("li", link), link, draw: redrawn(details, render) };
}

function facts({ archived, last_turn_at, created_at, turn_count, totals }, sort) {
  const when = archived ? "archived" : ago(last_turn_at ?? created_at);
  return { text: dotted(count(turn_count, "turn"), sort === "cost" ? dollars(totals.cost_cents) : when), echoes: totals.echoes };
}

function bindKeys(element, search) {
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea")) return;
    event.preventDefault();
    search.focus();
  });
  element.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || event.target.matches("select")) return;
    event.preventDefault();
    const stops = [search, ...element.querySelectorAll("li a")];
    stops[stops.indexOf(event.target) + step]?.focus();
  });
}
