import { h, redrawn } from "../lib/dom.js";
import { compact } from "../lib/format.js";

const TOTALS = [
  ["echoes", "Echoes caught", "Replies that repeated an earlier one, or looped."],
  ["replays", "Retries absorbed", "Repeated requests that were answered from what was stored."],
  ["tokens_saved", "Tokens saved", "Tokens of history that compaction kept out of prompts."],
];

export function totalsView(element) {
  const render = (sums) =>
    TOTALS.map(([name, label, title]) => h("div", { title }, h("dt", label), h("dd", compact(sums[name]))));
  return { draw: redrawn(element, render) };
}
