// Edits a policy: the tenant's on a page with its allowances, or a session's in a dialog.

import { kindName, KINDS } from "../conversation/echo.js";
import { get, write } from "../lib/api.js";
import { showPanel } from "../lib/dialog.js";
import { choice, field, form, h } from "../lib/dom.js";
import { dotted, moment } from "../lib/format.js";
import { actionButton, loaded, notify } from "../lib/notices.js";

const CHOICES = { mode: ["enforce", "observe"], on_outage: ["refuse", "pass"], recall_scope: ["session", "user"] };
const TEXTS = ["stop_message", "summary_model"];
const EXPLAINED = {
  mode: ["Mode", "In observe, the gateway changes nothing, and reports what enforce would have done."],
  max_steps: ["Step limit", "Stops an agent after this many model calls since the user last spoke."],
  max_cost_cents: ["Cost limit", "Stops a session that has cost this many cents."],
  stop_message: ["Stop message", "What the user reads when an agent is stopped."],
  max_tokens: ["Prompt budget", "A longer history is compacted. Unset, the gateway uses the model's window."],
  recall_scope: ["Recall from", "The session alone, or also the same user's other sessions."],
  delete_after_days: ["Delete after", "Purges a session that has been idle for this many days. There is no undo."],
  on_outage: ["When Postgres is down", "Refuse gateway requests, or pass them on unrecorded."],
};
const DEFAULT_ACTIONS = { tool_loop: "stop", repeated_question: "flag" };

export function policyView(server) {
  const editor = loaded(async () => policyForm("api/policy", (await get("api/policy")).policy));
  const page = h(
    "div.page.narrow",
    h("header", h("div.title", h("h1", "Policy"), h("p.facts", "For every session that does not set a key itself."))),
    !server.is_admin && h("p.banner", "Changing this takes an admin key. You can change a session's own policy from its page."),
    h("section.card", h("fieldset", { disabled: !server.is_admin }, editor)),
    h("section.card", h("h2", "Allowed"), h("p.note", "Replies and tools that are no longer flagged."), loaded(allowances)),
  );
  return { title: "Policy", element: h("div.scroller", page) };
}

export function sessionPolicyButton(api, changed) {
  return actionButton("button", "Policy", async () => {
    const editor = policyForm(api.path, (await api.get("")).policy, () => {
      dialog.close();
      return changed();
    });
    const dialog = showPanel("This session's policy", editor);
  });
}

/** Only what was changed is sent, so the other keys go on following the level above. */
function policyForm(path, policy, onSaved) {
  const { actions, ...keys } = policy;
  const controls = Object.entries(keys).map(([name, value]) => ({ name, ...control(name, value) }));
  const actionChoices = Object.entries(KINDS).map(([kind, label]) => {
    const value = actions[kind] ?? DEFAULT_ACTIONS[kind] ?? "regenerate";
    return { kind, label, input: choice(label, ["flag", "regenerate", "stop"], value) };
  });
  const chosenActions = () => Object.fromEntries(actionChoices.map(({ kind, input }) => [kind, input.value]));
  const values = () => ({ actions: chosenActions(), ...Object.fromEntries(controls.map(({ name, read }) => [name, read()])) });
  let saved = values();
  const failure = h("p.banner.bad", { role: "alert", hidden: true });

  async function save() {
    const changes = Object.entries(values()).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(saved[name]));
    const answer = await write("PATCH", path, { policy: Object.fromEntries(changes) });
    for (const { name, show } of controls) show(answer.policy[name]);
    saved = values();
    notify("The policy is saved.");
    await onSaved?.();
  }

  const setting = ([name, [label, help]]) =>
    h("label.setting", h("span", h("span", h("strong", label), h("code", name)), h("span.note", help)), controls.find((each) => each.name === name).input);
  const others = controls.filter(({ name }) => !(name in EXPLAINED)).map(({ name, input }) => field(name, input));
  const button = actionButton("button.primary", "Save", save, failure);
  button.type = "submit";
  return form(
    "form.policy",
    () => {},
    h("div", Object.entries(EXPLAINED).map(setting)),
    h("h3", "What to do about each kind of echo"),
    h("p.note", "Flag only reports it. Regenerate asks the model again. Stop asks again, and ends with the stop message if that does not help."),
    h("div.fields", actionChoices.map(({ label, input }) => field(label, input))),
    h("details", h("summary", "All other keys"), h("div.fields", others)),
    failure,
    h("div.actions", h("span.note", "An emptied field takes its default again."), button),
  );
}

/** What is no JSON goes as text, and the server says what is wrong with it. */
function control(name, value) {
  const options = CHOICES[name] ?? (typeof value === "boolean" && ["true", "false"]);
  const input = options ? choice(name, options) : h("input", { placeholder: "unset" });
  const show = (shown) => (input.value = shown === null ? "" : typeof shown === "string" ? shown : JSON.stringify(shown));
  const read = () => {
    try {
      return input.value === "" ? null : TEXTS.includes(name) ? input.value : JSON.parse(input.value);
    } catch {
      return input.value;
    }
  };
  show(value);
  return { input, show, read };
}

async function allowances() {
  const { items } = await get("api/allowed", { limit: 1000 });
  const row = ({ id, kind, tool, created_at }) => {
    const takeBack = actionButton("button", "Take back", async () => {
      await write("DELETE", `api/allowed/${id}`);
      item.remove();
      notify("It is flagged again.");
    });
    const item = h("li.allowance", h("bdi.name", tool ? `The tool ${tool}` : "A reply"), h("span.facts", dotted(kindName(kind), moment(created_at))), takeBack);
    return item;
  };
  return h("ul.rows", items.length ? items.map(row) : h("li.note", "Nothing yet. Choose “Fine, allow it” on an event."));
}
