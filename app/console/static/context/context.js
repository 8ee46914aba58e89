// The next prompt: as the gateway would send it, or built for a budget that the reader sets. Nothing is stored.

import { onApiError } from "../lib/api.js";
import { field, fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { debounced, oneAtATime } from "../lib/timing.js";
import { cutsView, partOfTurn, promptView } from "./prompt.js";

const LARGEST_BUDGET = 10_000_000;
const FRAMING_TOKENS = 10; // at most, for a request with no system prompt or tools. The preview counts its own.

export function contextView(api, markParts) {
  let isWanted = false;
  let drawn;
  let excerpt = {};

  const build = oneAtATime(async () => {
    if (!isWanted) return;
    isWanted = false;
    if (!budget.validity.valid) return showError(`A budget is a whole number from 1 to ${number(LARGEST_BUDGET)}.`);
    const last = excerpt.last_prompt;
    const goesUnchanged = last && wentUnchanged(last) && (last.is_observed || last.is_chained || !excerpt.has_ignored);
    fill(gateway, last && lastRequestView(last));
    if (goesUnchanged && !(budget.value || system.value || message.value)) return showUnchanged(last);
    const setAside = !system.value && last?.fixed_tokens > FRAMING_TOKENS ? last.fixed_tokens : 0;
    fill(reserved, setAside > 0 && `The client's system prompt and tools are not stored. Their ${number(setAside)} tokens come off the budget.`);
    const whole = budget.valueAsNumber || last?.max_tokens || (last ? LARGEST_BUDGET : undefined);
    const request = {
      max_tokens: whole && Math.max(whole - setAside, 1),
      model: last?.model ?? undefined,
      turn_id: api.threadId ? (excerpt.tip_id ?? undefined) : undefined,
      system: system.value || undefined,
      input: message.value || undefined,
    };
    await api.post("/context?preview=true", request).then((prompt) => show(prompt, setAside), onApiError((error) => explain(error, setAside)));
  });

  function rebuild() {
    isWanted = true;
    build();
  }

  function showUnchanged(last) {
    drawn = null;
    budget.placeholder = "";
    markParts(() => null);
    fill(reserved);
    fill(result, h("p", whyUnchanged(last)), h("p.note", "Set a budget to see what compaction would make of it."));
  }

  function refresh(shown) {
    excerpt = shown;
    rebuild();
  }

  function show(prompt, setAside) {
    budget.placeholder = prompt.max_tokens + setAside;
    if (document.activeElement !== slider) slider.value = Math.log10(prompt.max_tokens);
    slider.ariaValueText = `${number(prompt.max_tokens)} tokens`;
    markParts(partOfTurn(prompt.report));
    const json = JSON.stringify(prompt);
    if (json !== drawn) fill(result, promptView(prompt, unfolded));
    drawn = json;
  }

  function explain({ message: detail, problem: { required_tokens: required } }, setAside) {
    const onclick = () => {
      if (required) budget.value = required + setAside;
      budget.focus();
      rebuild();
    };
    showError(detail, h("button", { onclick }, required ? `Use ${number(required + setAside)}` : "Try again"));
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
  const [gateway, reserved] = [h("div.last-request"), h("p.note")];
  const result = h("div.prompt", h("p.note", "Loading…"));
  const element = h(
    "section.context.scroller",
    { ariaLabel: "Next prompt" },
    gateway,
    h("h2", "Next prompt"),
    h("div.budget", field("Budget in tokens", budget), slider),
    field("System prompt", system),
    field("Next message", message),
    reserved,
    result,
  );
  return { element, refresh };
}

const wentUnchanged = (last) => last.is_unchanged ?? true;

function lastRequestView(last) {
  const { attempts, tokens, max_tokens: budget } = last;
  const did = attempts === 0 ? "A limit was reached, so no model was called. The gateway would have sent" : "The gateway sent";
  const of = budget < LARGEST_BUDGET ? `, of a budget of ${number(budget)}` : "";
  return [
    h("h2", "Last request"),
    wentUnchanged(last)
      ? h("p", `${did} the client's request unchanged${tokens ? `: about ${number(tokens)} tokens${of}` : ""}.`)
      : [h("p", `${did} a prompt that it built: ${number(tokens)} tokens${of}. It cut:`), cutsView(last, "Nothing for its size.")],
    attempts > 1 && h("p.note", "The reply was an echo, so it asked again, with advice."),
  ];
}

function whyUnchanged({ is_chained: isChained, is_observed: isObserved }) {
  if (isChained) return "The provider holds this history, so the next request goes to it unchanged too.";
  if (isObserved) return "In observe, the next request goes to the model unchanged too.";
  return "The next request goes to the model unchanged too, with all that the client sends, if it fits and holds nothing that is ignored or forgotten.";
}
