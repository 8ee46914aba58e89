import { connectionFailed, LONG_WAIT_SECONDS, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { actionButton } from "../lib/notices.js";

const DOWNLOAD_MILLISECONDS = 60_000;

/** Not a plain link, which could not carry the key. */
export function exportButton(api) {
  return actionButton("button", "Export", async () => {
    const response = await send("GET", `${api.path}/export`, { seconds: LONG_WAIT_SECONDS });
    const href = URL.createObjectURL(await response.blob().catch(connectionFailed));
    const name = api.id.replace(/[^\p{L}\p{N}_-]+/gu, "_").slice(0, 60);
    h("a", { href, download: `${name}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MILLISECONDS);
  });
}
