// Side branches, which can be looked into without moving the head, and switched to.

import { disclosure, h, inPages } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { actionButton, notify } from "../lib/notices.js";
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
  const card = (id, number) => turnCard(api, { id, turn_number: number }).element;
  const switchTo = async () => {
    await api.post("/head", { turn_id: fork.tip_id });
    await onSwitched(fork.first_number);
    notify(`The conversation now goes on from turn ${fork.tip_number}.`);
  };
  return [
    card(fork.first_id, fork.first_number),
    fork.length > 2 && h("p.note", `${count(fork.length - 2, "more turn")} in between`),
    fork.length > 1 && card(fork.tip_id, fork.tip_number),
    fork.status === "COMPLETED" &&
      h(
        "div.actions",
        actionButton("button", "Switch to this branch", switchTo),
        h("span.note", "The agent's next turn will follow it."),
      ),
  ];
}
