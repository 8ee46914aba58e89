// Finds what was said in a session, or by a user, and leads to its turn.

import { speakerOf } from "../conversation/message.js";
import { longText, withoutAnsi } from "../conversation/text.js";
import { addressOfTurn, visit } from "../lib/address.js";
import { sessionApi, write } from "../lib/api.js";
import { fill, form, h } from "../lib/dom.js";
import { dotted, moment } from "../lib/format.js";
import { actionButton, loaded } from "../lib/notices.js";

/** `scope` is `{session_id}` or `{user_id}`. */
export function textSearch(scope) {
  const label = "Search what was said";
  const input = h("input", { type: "search", required: true, placeholder: label, ariaLabel: label });
  const results = h("div");
  const found = async () => {
    const { items } = await write("POST", "api/search", { ...scope, query: input.value, limit: 10 });
    return items.length ? items.map(passage) : h("p.note", "Nothing was found.");
  };
  return h("div.text-search", form("form.actions", () => fill(results, loaded(found)), input, h("button", "Search")), results);
}

function passage({ session_id: sessionId, turn_id: turnId, role, created_at: at, text }) {
  const open = async () => visit(addressOfTurn(await sessionApi(sessionId).turn(turnId)));
  const source = h("div.actions", actionButton("button.link", h("bdi.name", sessionId), open), h("span.facts", dotted(speakerOf(role), moment(at))));
  return h("div.passage", source, longText("p.text", withoutAnsi(text)));
}
