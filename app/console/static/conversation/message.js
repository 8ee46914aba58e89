// One message, drawn.

import { showDialog } from "../lib/dialog.js";
import { h, inPages } from "../lib/dom.js";
import { readMessage, unescapedFields } from "./shapes.js";
import { longText, shortened, withoutAnsi } from "./text.js";

const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp|avif);base64,/i;
const SPEAKERS = { system: "System", user: "User", assistant: "Agent", tool: "Tool" };
const FIRST_DATA_CHARACTERS = 400;

export function messageView(message, remark) {
  const { role, parts } = readMessage(message);
  const content = parts.length ? inPages(parts, (part) => partView(part, role)) : h("p.note", "(empty)");
  return spoken(role, content, remark && h("p.note", remark));
}

export const speakerOf = (role) => SPEAKERS[role] ?? role;

export function spoken(role, ...content) {
  return h(`div.message.${role}`, h("span.speaker", speakerOf(role)), h("div.content", content));
}

function partView(part, role) {
  if ("image" in part) return imageView(part.image);
  if ("text" in part && role !== "tool") return h("div", longText("p.text", withoutAnsi(part.text)));
  const label = part.label && h("bdi.label", { title: shortened(part.label, 1000) }, shortened(part.label, 80));
  return h("div.data", label, dataView(part.text ?? part.data));
}

function dataView(data) {
  const plain = (text) => longText("span.text", withoutAnsi(text), FIRST_DATA_CHARACTERS);
  const fields = unescapedFields(data);
  if (!fields) return plain(data);
  return inPages(fields, ([name, value]) => h("div.argument", h("bdi", shortened(name, 80)), h("div", plain(value))));
}

/** Fetching an image would tell its host who reads the conversation, so only inline ones are shown. */
function imageView(url) {
  const placeholder = h("div.data", h("span.label", "Image, not loaded"), h("bdi.text", shortened(url, 200)));
  if (!INLINE_IMAGE.test(url)) return placeholder;
  const picture = (onerror) => h("img", { src: url, alt: "Image in the message", onerror });
  const enlarge = () => {
    const dialog = showDialog("dialog.picture", "The image, enlarged", picture(null));
    dialog.onclick = () => dialog.close();
  };
  const button = h("button.picture", { title: "Enlarge", onclick: enlarge }, picture(() => button.replaceWith(placeholder)));
  return button;
}
