// Shows any text: with control characters, in any direction, and of any length.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

const FIRST_CHARACTERS = 1500;
const MORE_CHARACTERS = 20_000;
const CONTROL_PICTURES = 0x2400;

export function printable(text) {
  return text
    .replace(/[\0-\x08\v\f\x0e-\x1f]/g, (control) => String.fromCharCode(CONTROL_PICTURES + control.charCodeAt(0)))
    .replace(/\p{Surrogate}/gu, "\ufffd");
}

/** Takes out a terminal's colours, cursor moves and titles. */
export function withoutAnsi(text) {
  return text.replace(/\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)|\(B|[=>])/g, "");
}

/** The first `length` code units, or one fewer so as not to split a pair. */
export function opening(text, length) {
  return text.slice(0, text.codePointAt(length - 1) > 0xffff ? length - 1 : length);
}

export function shortened(text, length) {
  return printable(opening(text, length)) + (text.length > length ? "…" : "");
}

export function longText(selector, text, firstLength = FIRST_CHARACTERS) {
  const shown = h(selector, { dir: "auto" });
  const more = h("button.link", { onclick: () => reveal(MORE_CHARACTERS) });
  let rest = text;

  function reveal(length) {
    const piece = opening(rest, length);
    rest = rest.slice(piece.length);
    shown.append(printable(piece));
    more.textContent = `Show more (${count(rest.length, "character")} left)`;
    more.hidden = !rest;
  }

  reveal(text.length > 1.5 * firstLength ? firstLength : text.length);
  return rest ? [shown, more] : shown;
}
