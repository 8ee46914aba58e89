// One message, drawn.

import { h, inPages } from "../lib/dom.js";
import { readMessage } from "./shapes.js";
import { longText, shortened } from "./text.js";

const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp|avif);base64,/i;
const SPEAKERS = { system: "System", user: "User", assistant: "Agent", tool: "Tool" };
const FIRST_DATA_CHARACTERS = 400;

export function messageView(message, remark) {
  const { role, parts } = readMessage(message);
  const content = parts.length ? inPages(parts, (part) => partView(part, role)) : h("p.note", "(empty)");
  return spoken(role, content, remark && h("p.note", remark));
}

export function spoken(role, ...content) {
  return h(`div.message.${role}`, h("span.speaker", SPEAKERS[role]), h("div.content", content));
}

function partView(part, role) {
  if ("image" in part) return imageView(part.image);
  if ("text" in part && role !== "tool") return h("div", longText("p.text", part.text));
  return h(
    "div.data",
    part.label && h("bdi.label", shortened(part.label, 80)),
    longText("span.text", part.text ?? part.data, FIRST_DATA_CHARACTERS),
  );
}

/** Fetching an image would tell its host who reads the conversation, so only inline ones are shown. */
function imageView(url) {
  const placeholder = h("div.data", h("span.label", "Image, not loaded"), h("bdi.text", shortened(url, 200)));
  if (!INLINE_IMAGE.test(url)) return placeholder;
  const image = h("img", { src: url, alt: "Image in the message", onerror: () => image.replaceWith(placeholder) });
  return image;
}
