// The API key is kept for this tab only.

import { closeDialogs } from "./dialog.js";
import { field, form, h } from "./dom.js";

const STORED_AS = "antiecho.key";
let isAsking = false;

export const storedKey = () => sessionStorage.getItem(STORED_AS);

/** Reloads, so that nothing of one tenant stays on the page of another. */
export function useKey(key) {
  sessionStorage.clear();
  if (key) sessionStorage.setItem(STORED_AS, key);
  location.reload();
}

export function askForKey() {
  if (isAsking) return;
  isAsking = true;
  const input = h("input", { type: "password", required: true, pattern: " *[!-~]+ *", autocomplete: "off" });
  const gate = form(
    "form.gate",
    () => useKey(input.value.trim()),
    h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", "This server needs a key"),
    storedKey() && h("p.banner.bad", { role: "alert" }, "That key was refused. It may be mistyped or revoked."),
    field("API key", input),
    h("button.primary", "Open the console"),
    h("p.note", "It is kept until you close this tab. To make one, run this on the server:"),
    h("pre", "antiecho keys create --tenant NAME"),
  );
  sessionStorage.removeItem(STORED_AS);
  closeDialogs();
  for (const child of document.body.children) child.hidden = true;
  document.body.append(h("main.centred", gate));
  input.focus();
}

export const isAskingForKey = () => isAsking;
