// Side branches, which can be looked into without moving the head, and switched to.

import { disclosure, h, inPages } from "../lib/dom.js";
import { actionButton, loaded, notify } from "../lib/notices.js";
import { turnCard } from "./turn.js";

const FORKS_PER_PAGE = 5;

export function forksView(api, forks, onSwitched) {
  const newestFirst = forks.toSorted((a, b) => b.tip_number - a.tip_number);
  const render = (fork) => disclosure("details.fork", title(fork), () => preview(api, fork, onSwitched));
  return h("div.forks", inPages(newestFirst, render, FORKS_PER_PAGE));
}

function title({ status, first_number, tip_number, length }) {
  if (status === "FAILED") return `Turn ${first_number} failed here`;
  if (status === "PROCESSING") return `Turn ${first_number} was left unanswered here`;
  return `Another branch: ${length > 1 ? `${length} turns, up to turn ${tip_number}` : `turn ${first_number}`}`;
}

function preview(api, fork, onSwitched) {
  const switchTo = async () => {
    await api.post("/head", { turn_id: fork.tip_id });
    await onSwitched(fork.first_number);
    notify(`The branch that ends at turn ${fork.tip_number} is now the active one.`);
  };
  const cards = async () => inPages(await api.get(`/excerpt/${fork.tip_id}`), (entry) => turnCard(api, entry).element);
  const effect = api.followsClient()
    ? "This client sends its whole history, so its next request returns to its own branch."
    : "The agent's next turn will follow it.";
  return [
    loaded(cards),
    fork.status === "COMPLETED" && h("div.actions", actionButton("button", "Switch to this branch", switchTo), h("span.note", effect)),
  ];
}
