// An echo beside the reply that it repeats.

import { addressOf, visit } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { loaded } from "../lib/notices.js";
import { diff } from "./diff.js";
import { messageView } from "./message.js";
import { readMessage, replyOf } from "./shapes.js";
import { opening, printable } from "./text.js";

const COMPARED_CHARACTERS = 2000;
const KINDS = { exact: "Exact echo", near: "Near echo", tool_loop: "Tool loop", self_repeat: "Repeats itself" };

export function verdictTag(verdict) {
  if (verdict?.is_echo) return h("span.tag.echo", KINDS[verdict.kind] ?? "Echo");
  return verdict?.excused && h("span.tag", `Repeat excused: ${verdict.excused.replaceAll("_", " ")}`);
}

/** Whether the comparison shows all of the output, which then need not be shown twice. */
export function showsWholeOutput({ echo, output }) {
  if (!echo?.is_echo || !echo.matched_turn_id || output.length !== 1) return false;
  const { role, parts } = readMessage(output[0]);
  const isCompared = (part) => part.isCall || "text" in part;
  return role === "assistant" && parts.every(isCompared) && replyOf(output).length <= COMPARED_CHARACTERS;
}

export function echoView(api, turn) {
  const { reason, matched_turn_id: matchedId } = turn.echo;
  const why = h("p.reason", { dir: "auto" }, reason);
  if (!matchedId) return h("div.echo-box", why);
  // The reply stands alone until the earlier one is read, and stays if that one is gone.
  const standIn = showsWholeOutput(turn) && messageView(turn.output[0]);
  const compare = async () => {
    const earlier = await api.get(`/turns/${matchedId}`);
    if (standIn) standIn.remove();
    return comparison(api.id, earlier, turn);
  };
  const box = h("div.echo-box", why, loaded(compare));
  return [standIn, box];
}

function comparison(sessionId, earlier, turn) {
  const replies = [earlier, turn].map(({ output, input }) => replyOf(output) || replyOf(input));
  const [before, after] = diff(...replies.map((reply) => printable(opening(reply, COMPARED_CHARACTERS))));
  const href = addressOf(sessionId, earlier.turn_number);
  const link = h("a", { href, onclick: () => location.hash === href && visit(href) }, `Turn ${earlier.turn_number}`);
  const isCut = replies.some((reply) => reply.length > COMPARED_CHARACTERS);
  return [
    h("div.comparison", side([link, " said"], before, "del"), side("The agent now says", after, "ins")),
    isCut && h("p.note", `The first ${number(COMPARED_CHARACTERS)} characters of each are compared here.`),
  ];
}

function side(caption, runs, markTag) {
  const marked = ({ text }) => [h(markTag, text.trimEnd()), text.slice(text.trimEnd().length)];
  const text = h("p.text", { dir: "auto" }, runs.map((run) => (run.differs ? marked(run) : run.text)));
  return h("figure", h("figcaption", caption), text);
}
