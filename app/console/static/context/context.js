// The next prompt: as the gateway would send it, or built for a budget that the reader sets. Nothing is stored.

import { onApiError } from "../lib/api.js";
import { field, fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { debounced, oneAtATime } from "../lib/timing.js";
import { partOfTurn, promptView } from "./prompt.js";

const LARGEST_BUDGET = 10_000_000;

export function contextView(api, markParts) {
  let isWanted = false;
  let drawn;
  let excerpt = {};

  const build = oneAtATime(async () => {
    if (!isWanted) return;
    isWanted = false;
    if (!budget.validity.valid) return showError(`A budget is a whole number from 1 to ${number(LARGEST_BUDGET)}.`);
    const last = excerpt.last_prompt;
    fill(gateway, last && gatewayNote(last));
    if (last?.is_unchanged && !(budget.value || system.value || message.value)) return showUnchanged();
    const request = {
      max_tokens: budget.valueAsNumber || last?.max_tokens,
      model: last?.model ?? undefined,
      turn_id: api.threadId ? (excerpt.tip_id ?? undefined) : undefined,
      system: system.value || undefined,
      input: message.value || undefined,
    };
    await api.post("/context", request).then(show, onApiError(explain));
  });

  function rebuild() {
    isWanted = true;
    build();
  }

  function showUnchanged() {
    drawn = null;
    budget.placeholder = "";
    markParts(() => "window");
    fill(result, h("p.note", "Set a budget to see what compaction would make of it."));
  }

  function refresh(shown) {
    excerpt = shown;
    rebuild();
  }

  function show(prompt) {
    budget.placeholder = prompt.max_tokens;
    if (document.activeElement !== slider) slider.value = Math.log10(prompt.max_tokens);
    slider.ariaValueText = `${number(prompt.max_tokens)} tokens`;
    markParts(partOfTurn(prompt.report));
    const json = JSON.stringify(prompt);
    if (json !== drawn) fill(result, promptView(prompt, unfolded));
    drawn = json;
  }

  function explain({ message: detail, problem: { required_tokens: required } }) {
    const onclick = () => {
      if (required) budget.value = required;
      budget.focus();
      rebuild();
    };
    showError(detail, h("button", { onclick }, required ? `Use ${number(required)}` : "Try again"));
  }

  function showError(...content) {
    drawn = null;
    markParts(() => null);
    fill(result, h("p.banner.bad", { role: "alert" }, content));
  }

  function slide() {
    budget.value = Number((10 ** slider.valueAsNumber).toPrecision(2));
    oninput();
  }

  const oninput = debounced(rebuild);
  const unfolded = new Set();
  const budget = h("input", { type: "number", min: 1, max: LARGEST_BUDGET, oninput });
  const slider = h("input", { type: "range", min: 2, max: 5.3, step: 0.05, ariaLabel: "Scale", oninput: slide });
  const system = h("textarea", { rows: 1, dir: "auto", placeholder: "Never stored, never cut", oninput });
  const message = h("textarea", { rows: 1, dir: "auto", placeholder: "Older turns are recalled for it", oninput });
  const gateway = h("div");
  const result = h("div.prompt", h("p.note", "Loading…"));
  const element = h(
    "section.context.scroller",
    { ariaLabel: "Next prompt" },
    h("h2", "Next prompt"),
    gateway,
    h("div.budget", field("Budget in tokens", budget), slider),
    field("System prompt", system),
    field("Next message", message),
    result,
  );
  return { element, refresh };
}

function gatewayNote({ is_unchanged: isUnchanged, tokens, max_tokens: budget }) {
  const within = budget && budget < LARGEST_BUDGET ? ` its budget of ${number(budget)} tokens` : " the model's window";
  return h(
    "p.banner",
    isUnchanged
      ? `The gateway sent the client's last request unchanged, and will while it fits${within}.`
      : `The gateway built the last prompt: ${number(tokens)} tokens, within${within}. The next is built in the same way.`,
  );
}
