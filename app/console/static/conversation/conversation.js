// A thread's active branch. Only a bounded stretch of it is on the page, however long it is.

import { arrange, h } from "../lib/dom.js";
import { actionButton, notify } from "../lib/notices.js";
import { debounced, oneAtATime } from "../lib/timing.js";
import { forksView } from "./fork.js";
import { keepPlace } from "./scrolling.js";
import { turnCard } from "./turn.js";

const PAGE = 30;
const MOST = 4 * PAGE;

export function conversationView(sessionApi, changed) {
  let excerpt = { entries: [], has_later: false };
  let views = new Map();
  let partOf = () => null;
  let events = new Map();
  let scrolledAt;
  const notePlaceSoon = debounced(notePlace);
  const turn = (id) => excerpt.entries.find((entry) => entry.id === id)?.turn ?? sessionApi.turn(id);
  const api = { ...sessionApi, turn, followsClient: () => excerpt.last_prompt?.history === "full" || excerpt.last_prompt?.is_chained };

  // `range` is called when its turn comes, so that it sees the excerpt that is on show by then.
  const load = oneAtATime(async (range, { anchor, afresh } = {}) => {
    excerpt = await api.get("/excerpt", { ...range(), thread: api.threadId });
    if (afresh) views.clear();
    place.holding(anchor, draw);
    return excerpt;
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
    for (const entry of excerpt.entries) views.get(cardKey(entry)).draw(entry.ignored, partOf(entry), events.get(entry.id));
  }

  function markEvents(list) {
    events = new Map(list.map((event) => [event.turn_id, event]));
    markParts(partOf);
  }

  function onscroll() {
    scrolledAt = location.hash;
    notePlaceSoon();
  }

  function notePlace() {
    if (!element.offsetParent || location.hash !== scrolledAt) return;
    const top = element.getBoundingClientRect().top;
    const inView = excerpt.entries.find((_, index) => cardAt(index).getBoundingClientRect().bottom > top + 60);
    history.replaceState({ turnInView: place.isFollowing() && !excerpt.has_later ? null : inView?.turn_number }, "");
  }

  /** `afresh` draws every turn again, since one may quote another that has gone or come back. */
  function refresh(afresh) {
    const range = () => {
      const length = Math.min(Math.max(excerpt.entries.length, PAGE), MOST);
      if (!excerpt.entries.length || (place.isFollowing() && !excerpt.has_later)) return { before: length };
      // The reader is at an older turn, so the stretch keeps its start.
      return { at: numberAt(0), before: 0, onward: excerpt.has_later ? length : MOST };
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
    actionButton("button", "Newest", () => goTo()),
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
  const element = h("div.scroller", { tabIndex: 0, role: "group", ariaLabel: "Turns", onscroll }, content);
  const place = keepPlace(element, content);
  const lastModel = () => excerpt.entries.findLast((entry) => entry.turn?.model)?.turn.model;
  return { element, draft, refresh, goTo, markParts, markEvents, lastModel };
}
