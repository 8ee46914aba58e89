// The Forget button, its confirmation, and the banner that offers to undo it.

import { field, form, h, redrawn } from "../lib/dom.js";
import { duration, moment } from "../lib/format.js";
import { actionButton, notify, reportFailure } from "../lib/notices.js";

export function forgetControls(api, changed) {
  let undoSeconds;

  async function forget(keepLast) {
    await api.post("/forget", { keep_last: keepLast });
    await changed();
  }

  async function undo() {
    await api.post("/forget/undo");
    await changed();
    notify("The forgotten turns are back.");
    button.focus();
  }

  const onclick = () => confirm(api.id, undoSeconds, (keepLast) => forget(keepLast).catch(reportFailure));
  const button = h("button.danger", { onclick }, "Forget");
  const banner = h("div", { role: "status" });
  const drawBanner = redrawn(
    banner,
    (until) =>
      until &&
      h("p.banner", `Forgotten turns are erased for good at ${moment(until)}.`, actionButton("button", "Undo", undo)),
  );

  function draw(state) {
    undoSeconds = state?.policy.forget_undo_seconds;
    drawBanner(state?.undo_until ?? null);
  }

  return { button, banner, draw };
}

function confirm(sessionId, undoSeconds, onConfirmed) {
  const keepLast = h("input", { type: "number", min: 0, max: 1_000_000, value: "0", required: true });
  const submit = () => {
    dialog.close();
    onConfirmed(keepLast.valueAsNumber);
  };
  const dialog = h(
    "dialog",
    { ariaLabel: "Forget this session?", onclose: () => dialog.remove() },
    form(
      "form",
      submit,
      h("h2", "Forget ", h("bdi", sessionId), "?"),
      h(
        "p",
        "Its turns, on every branch, leave the prompt, recall and summaries at once. ",
        undoSeconds
          ? `You can undo that for ${duration(undoSeconds)}. Then they are erased for good.`
          : "This session has no undo window: they are erased for good.",
      ),
      field("Newest turns to keep", keepLast),
      h(
        "div.actions",
        h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
        h("button.primary.danger", "Forget"),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
