// Asks the gateway for a reply, and reads its stream.

import { ApiError, connectionFailed, LONG_WAIT_SECONDS, send } from "../lib/api.js";

/** Calls `onText` with each piece of the reply, and returns how many drafts it took. */
export async function streamReply(api, { model, text, key }, onText) {
  const response = await send("POST", `${api.path}/v1/chat/completions`, {
    body: { model, stream: true, messages: [{ role: "user", content: text }] },
    headers: { "X-History": "new", "Idempotency-Key": key },
    seconds: LONG_WAIT_SECONDS,
  });
  for await (const data of events(response)) {
    if (data === "[DONE]") return Number(response.headers.get("X-Echo-Attempts") ?? 1);
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ApiError(response.status, chunk);
    onText(chunk.choices?.[0]?.delta?.content ?? "");
  }
  throw new ApiError(response.status, { detail: "The reply broke off." });
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(connectionFailed);
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => line.slice("data:".length).trim());
  }
}
