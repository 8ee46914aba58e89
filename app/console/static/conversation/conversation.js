// The active branch. Only a bounded stretch of it is on the page, however long it is.

import { arrange, h } from "../lib/dom.js";
import { actionButton, notify } from "../lib/notices.js";
import { oneAtATime } from "../lib/timing.js";
import { forksView } from "./fork.js";
import { keepPlace } from "./scrolling.js";
import { turnCard } from "./turn.js";

const PAGE = 30;
const MOST = 4 * PAGE;

export function conversationView(sessionApi, changed) {
  let excerpt = { entries: [], has_later: false };
  let views = new Map();
  let partOf = () => null;
  const turn = (id) => excerpt.entries.find((entry) => entry.id === id)?.turn ?? sessionApi.get(`/turns/${id}`);
  const api = { ...sessionApi, turn };

  // `range` is called when its turn comes, so that it sees the excerpt that is on show by then.
  const load = oneAtATime(async (range, { anchor, afresh } = {}) => {
    excerpt = await api.get("/excerpt", range());
    if (afresh) views.clear();
    place.holding(anchor, draw);
  });
  const shown = () => Math.min(excerpt.entries.length, MOST - PAGE);
  const numberAt = (index) => excerpt.entries.at(index)?.turn_number;
  const cardKey = (entry) => `${entry.id} ${entry.revision}`;
  const cardAt = (index) => views.get(cardKey(excerpt.entries.at(index))).element;

  function draw() {
    const earlierViews = views;
    views = new Map();
    const kept = (key, create) => {
      views.set(key, earlierViews.get(key) ?? create());
      return views.get(key).element;
    };
    const forks = (list) =>
      list.length ? [kept(JSON.stringify(list), () => ({ element: forksView(api, list, onSwitched) }))] : [];
    const cards = excerpt.entries.flatMap((entry) => [
      ...forks(entry.forks),
      kept(cardKey(entry), () => turnCard(api, entry, changed)),
    ]);
    arrange(turns, [...cards, ...forks(excerpt.forks_at_end)]);
    markParts(partOf);
    earlier.hidden = !excerpt.has_earlier;
    later.hidden = !excerpt.has_later;
    empty.hidden = excerpt.entries.length > 0;
  }

  /** `partOfTurn(entry)` names the part of the next prompt that holds the turn. */
  function markParts(partOfTurn) {
    partOf = partOfTurn;
    for (const entry of excerpt.entries) views.get(cardKey(entry)).draw(entry.ignored, partOf(entry));
  }

  /** `afresh` draws every turn again, since one may quote another that has gone or come back. */
  function refresh(afresh) {
    const range = () => {
      const length = Math.min(Math.max(excerpt.entries.length, PAGE), MOST);
      return excerpt.has_later ? { at: numberAt(0), before: 0, onward: length } : { before: length };
    };
    return load(range, { afresh });
  }

  /** Without a number, goes to the newest turn. */
  async function goTo(turnNumber) {
    await load(() => (turnNumber ? { at: turnNumber, before: PAGE / 2, onward: PAGE / 2 } : { before: PAGE }));
    const index = excerpt.entries.findIndex((entry) => entry.turn_number === turnNumber);
    if (index >= 0) return place.reveal(cardAt(index));
    if (turnNumber) notify(`Turn ${turnNumber} is not on the active branch.`);
    place.follow();
  }

  async function onSwitched(turnNumber) {
    await goTo(turnNumber);
    await changed();
  }

  async function extend(edge, range) {
    const anchor = cardAt(edge);
    await load(range, { anchor });
    anchor.focus({ preventScroll: true });
  }

  const showEarlier = () => extend(0, () => ({ at: numberAt(0), before: PAGE, onward: shown() }));
  const showLater = () => extend(-1, () => ({ at: numberAt(-1), before: shown() - 1, onward: PAGE + 1 }));
  const earlier = h("div.pager", { hidden: true }, actionButton("button", "Earlier turns", showEarlier));
  const later = h(
    "div.pager",
    { hidden: true },
    actionButton("button", "Later turns", showLater),
    actionButton("button", "Newest", goTo),
  );
  const empty = h(
    "div.empty",
    { hidden: true },
    h("h2", "No turns to show"),
    h("p", "New turns appear here as they are recorded."),
  );
  const turns = h("div.turns");
  const draft = h("div.draft");
  const content = h("div.thread", earlier, turns, later, empty, draft);
  const element = h("div.scroller", { tabIndex: 0, role: "group", ariaLabel: "Turns" }, content);
  const place = keepPlace(element, content);
  const lastModel = () => excerpt.entries.findLast((entry) => entry.turn?.model)?.turn.model;
  return { element, draft, refresh, goTo, markParts, lastModel };
}
