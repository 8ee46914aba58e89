// The chat box: each message is a turn through the gateway.

import { get, onApiError, randomId, write } from "../lib/api.js";
import { fill, form, h } from "../lib/dom.js";
import { actionButton, notify, reportFailure } from "../lib/notices.js";
import { streamReply } from "./gateway.js";
import { messageView, spoken } from "./message.js";
import { printable } from "./text.js";

const MODEL_STORED_AS = "antiecho.model";
const COMMANDS = ["/forget", "/clear"];
const unsent = new Map(); // by session, so that looking at another one loses nothing
let upstreamModels;

export function chatBox(api, conversation, changed) {
  let unanswered, running;

  async function submit() {
    const text = input.value.trim();
    if (!text || button.ariaBusy) return;
    const isCommand = COMMANDS.includes(text);
    model.input.value ||= conversation.lastModel() ?? "";
    if (!isCommand && !model.input.reportValidity()) return;
    const request = { text, model: model.input.value.trim() || "none" };
    // Sending a failed message again is a retry, so it keeps its key.
    const isRetry = unanswered?.text === text && unanswered.model === request.model;
    if (!isRetry) unanswered = { ...request, key: randomId() };
    button.ariaBusy = "true";
    setText("");
    [failure.hidden, stop.hidden, running] = [true, false, new AbortController()];
    try {
      await ask(unanswered, isCommand).catch(onApiError((error) => showFailure(error, text)));
      await conversation.refresh().catch(reportFailure);
    } finally {
      fill(conversation.draft);
      [button.ariaBusy, stop.hidden] = [null, true];
    }
    await changed().catch(reportFailure);
  }

  async function ask(request, isCommand) {
    const reply = h("p.text.typing", { dir: "auto" });
    const question = messageView({ role: "user", content: request.text });
    await conversation.goTo();
    fill(conversation.draft, h("article.turn", h("div.messages", question, spoken("assistant", reply))));
    const drafts = await streamReply(api, request, running.signal, (piece) => reply.append(printable(piece)));
    unanswered = null;
    if (isCommand) notify(reply.textContent);
    else if (drafts > 1) notify(`The model repeated itself and was asked again. This is draft ${drafts}.`);
  }

  function showFailure(error, text) {
    const wasStopped = running.signal.aborted;
    if (wasStopped || error.problem.code === "turn_erased") unanswered = null;
    setText([text, input.value].filter(Boolean).join("\n"));
    failure.textContent = error.message;
    failure.hidden = wasStopped;
  }

  /** The gateway goes on when its client hangs up. Erasing the open turn is what ends the model's call. */
  async function stopReply() {
    if (!unanswered) return;
    const { text } = unanswered;
    const { open_turn_id: openId } = await api.get("");
    // The message may still be waiting behind an agent's turn, which is not ours to end.
    const isOurs = openId && (await api.turn(openId)).input.at(-1)?.content === text;
    running.abort();
    if (isOurs) await write("DELETE", `${api.path}/turns/${openId}`);
    await changed();
  }

  function setText(text) {
    input.value = text;
    unsent.set(api.id, text);
  }

  const input = h("textarea", {
    rows: 1,
    dir: "auto",
    ariaLabel: "Message",
    placeholder: "Message, or /forget",
    value: unsent.get(api.id) ?? "",
    oninput: () => unsent.set(api.id, input.value),
    onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      submit();
    },
  });
  const model = modelChoice();
  const button = h("button.primary", "Send");
  const stop = actionButton("button", "Stop", stopReply);
  stop.hidden = true;
  const failure = h("p.banner.bad", { role: "alert", hidden: true });
  const element = form("form.chat", submit, failure, input, model.input, model.list, stop, button);
  element.noValidate = true;
  return element;
}

function modelChoice() {
  const list = h("datalist", { id: "models" });
  const input = h("input.model", {
    ariaLabel: "Model",
    placeholder: "Model",
    required: true,
    value: localStorage.getItem(MODEL_STORED_AS) ?? "",
    onchange: () => localStorage.setItem(MODEL_STORED_AS, input.value),
  });
  input.setAttribute("list", list.id);
  // An upstream need not list its models: the name can be typed.
  upstreamModels ??= get("v1/models").catch(onApiError(() => ({})));
  upstreamModels.then(({ data = [] }) => {
    if (!Array.isArray(data)) return;
    fill(list, data.map(({ id }) => h("option", { value: id })));
    if (data.length === 1) input.value ||= data[0].id;
  });
  return { input, list };
}
