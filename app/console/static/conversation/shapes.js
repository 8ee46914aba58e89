// Reads the messages of all three protocols. The server checks few of their fields, so any may hold anything.

const IMAGE_TYPES = ["image_url", "input_image", "computer_screenshot", "image"];
const ESCAPED = /\\[nrt"u\\]/;

const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value ?? undefined) ?? ""));

/** `{role, parts}`. A part is `{text}`, `{image}` (a URL), or `{label, data}` for calls and all else. */
export function readMessage(message) {
  if (message.role == null) return readItem(message);
  const role = { developer: "system", function: "tool" }[message.role] ?? message.role;
  const calls = [...(message.tool_calls ?? []), message.function_call?.name && { function: message.function_call }];
  const thought = message.reasoning_content ?? message.reasoning;
  const parts = [
    ...(thought ? [{ label: "reasoning", data: asText(thought) }] : []),
    ...readContent(message.content || message.refusal),
    ...calls.filter(Boolean).map((call) => readCall(call.function ?? call.custom ?? call)),
  ];
  const holdsResults = Array.isArray(message.content) && message.content.some((block) => block.type === "tool_result");
  return { role: holdsResults ? "tool" : role, parts };
}

/** What the assistant says in these messages, as one text. */
export function replyOf(messages, withCalls) {
  return messages
    .map(readMessage)
    .flatMap(({ role, parts }) => (role === "assistant" ? parts : []))
    .map((part) => (part.isCall && withCalls ? callAsText(part) : part.text))
    .filter(Boolean)
    .join("\n");
}

/** JSON that holds code or prose is unreadable for its escapes. This gives its `[path, text]` pairs, else null. */
export function unescapedFields(json) {
  try {
    return ESCAPED.test(json) ? fieldsOf(JSON.parse(json), "") : null;
  } catch {
    return null;
  }
}

function fieldsOf(value, path) {
  if (typeof value !== "object" || !ESCAPED.test(asText(value))) return [[path, asText(value)]];
  return Object.entries(value).flatMap(([name, inner]) => fieldsOf(inner, path ? `${path}.${name}` : name));
}

function callAsText({ label, data }) {
  const fields = unescapedFields(data);
  return fields ? [label, ...fields.map(([name, value]) => `  ${name}: ${value}`)].join("\n") : `${label}(${data})`;
}

function readItem(item) {
  if (/_(output|response)$/.test(item.type)) return { role: "tool", parts: readContent(item.output ?? item) };
  if ("call_id" in item) return { role: "assistant", parts: [readCall({ name: item.type, ...item })] };
  const summary = item.type === "reasoning" && readContent(item.summary).map((part) => part.text ?? "");
  const data = summary ? summary.join("\n") || "(no summary)" : asText(item);
  return { role: "assistant", parts: [{ label: item.type, data }] };
}

function readCall(call) {
  return { isCall: true, label: asText(call.name), data: asText(call.arguments ?? call.input ?? call.action) };
}

function readContent(content) {
  return [content].flat().filter((part) => part != null && part !== "").flatMap(readPart);
}

function readPart(part) {
  if (typeof part !== "object") return { text: asText(part) };
  if (IMAGE_TYPES.includes(part.type)) return { image: asText(imageUrl(part)) };
  if (part.type === "tool_use") return readCall(part);
  if (part.type === "tool_result") return readContent(part.content);
  if (part.type === "thinking") return { label: "reasoning", data: asText(part.thinking) };
  const text = part.text ?? part.refusal;
  return typeof text === "string" ? { text } : { label: asText(part.type) || "data", data: asText(part) };
}

function imageUrl({ source, image_url: url, file_id: fileId }) {
  if (source?.data) return `data:${source.media_type};base64,${source.data}`;
  return source?.url ?? source?.file_id ?? url?.url ?? url ?? fileId;
}
