// The Forget button, its confirmation, and the banner that offers to undo it.

import { confirmDanger } from "../lib/dialog.js";
import { field, h, redrawn } from "../lib/dom.js";
import { count, duration, moment } from "../lib/format.js";
import { actionButton, notify, reportFailure } from "../lib/notices.js";

export function forgetControls(api, changed) {
  async function forget(keepLast) {
    const { forgotten_turns: turns } = await api.post("/forget", { keep_last: keepLast });
    notify(`Forgot ${count(turns, "turn")}.`);
    await changed();
  }

  /** The key names the forget, so however often this is sent, it undoes only that one. */
  async function undo(until) {
    await api.post("/forget/undo", {}, `undo ${until}`);
    await changed();
    notify("The forgotten turns are back.");
    button.focus();
  }

  const button = actionButton("button.danger", "Forget", async () => confirm(await api.get(""), forget));
  const banner = h("div", { role: "status" });
  const offer = (until) => [`Forgotten turns are erased for good at ${moment(until)}.`, actionButton("button", "Undo", () => undo(until))];
  const drawBanner = redrawn(banner, (until) => until && h("p.banner", offer(until)));
  return { button, banner, draw: (state) => drawBanner(state?.undo_until ?? null) };
}

function confirm({ session_id: id, policy, open_turn_id: openTurn }, forget) {
  const keepLast = h("input", { type: "number", min: 0, max: 1_000_000, value: "0", required: true });
  confirmDanger(
    "Forget this session?",
    "Forget",
    () => forget(keepLast.valueAsNumber).catch(reportFailure),
    h("h2", "Forget ", h("bdi", id), "?"),
    h(
      "p",
      "Its turns, in every thread and branch, leave the prompt, recall and summaries at once. ",
      policy.forget_undo_seconds
        ? `You can undo that for ${duration(policy.forget_undo_seconds)}. Then they are erased for good.`
        : "This session has no undo window: they are erased for good.",
    ),
    openTurn && h("p.banner.bad", "A reply is being written now. Forgetting ends that turn, and Undo does not resume it."),
    field("Newest turns to keep", keepLast),
  );
}
