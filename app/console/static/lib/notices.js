// Tells the user how something went.

import { onApiError } from "./api.js";
import { fill, h } from "./dom.js";

const SHOWN_MILLISECONDS = 8000;

export function notify(text, tone = "info") {
  const notice = h(`p.notice.${tone}`, { onclick: () => notice.remove() }, text);
  fill(document.getElementById("notices"), notice);
  setTimeout(() => notice.remove(), SHOWN_MILLISECONDS);
}

export const clearNotices = () => fill(document.getElementById("notices"));

export const reportFailure = onApiError((error) => notify(error.message, "bad"));

/**
 * A button that runs `action` once at a time, and once for a double click. It is never disabled, which would
 * drop the focus. A failure is shown in `alert`, or else as a notice.
 */
export function actionButton(selector, label, action, alert) {
  const showInAlert = onApiError((error) => Object.assign(alert, { textContent: error.message, hidden: false }));
  const onclick = async (event) => {
    if (button.ariaBusy || event.detail > 1) return;
    button.ariaBusy = "true";
    if (alert) alert.hidden = true;
    try {
      await action().catch(alert ? showInAlert : reportFailure);
    } finally {
      button.ariaBusy = null;
    }
  };
  const button = h(selector, { type: "button", onclick }, label);
  return button;
}

/** An element that is filled once `load` has answered. */
export function loaded(load, waitingText = "Loading…") {
  const element = h("div.loaded", h("p.note", waitingText));
  const failure = (error) => [
    h("p.note", error.status === 410 ? "That turn was forgotten or erased." : error.message),
    error.status !== 410 && actionButton("button.link", "Try again", run),
  ];
  const run = async () => fill(element, await load().catch(onApiError(failure)));
  run();
  return element;
}
