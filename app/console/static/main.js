// Starts the console, follows the address, and keeps what is on show up to date.

import { currentAddress } from "./lib/address.js";
import { get, onApiError } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { isAskingForKey, useKey } from "./lib/key.js";
import { repeat } from "./lib/timing.js";
import { sessionList } from "./sessions/list.js";
import { sessionView } from "./sessions/session.js";
import { totalsView } from "./sessions/totals.js";
import { welcomeView } from "./sessions/welcome.js";

const REFRESH_MILLISECONDS = 5000;
const byId = (id) => document.getElementById(id);
const totals = totalsView(byId("totals"));
let server, list, welcome, session;

async function start() {
  server = await get("api/console");
  list = sessionList(byId("sessions"), server);
  welcome = welcomeView(server);
  fill(
    byId("account"),
    // In a tab of its own, which gets no copy of the key.
    h("a", { href: "docs", target: "_blank", rel: "noopener" }, "API"),
    server.has_keys && [h("bdi.tenant", server.tenant), h("button", { onclick: () => useKey(null) }, "Sign out")],
  );
  showAddress();
  addEventListener("hashchange", () => {
    const before = session;
    showAddress();
    if (session !== before) byId("main").focus();
  });
}

function showAddress() {
  const { sessionId, turnNumber } = currentAddress();
  if (sessionId !== session?.id) {
    session = sessionId ? sessionView(sessionId, server, refreshOverview) : null;
    fill(byId("main"), (session ?? welcome).element);
  }
  document.title = session ? `${sessionId} · Antiecho` : "Antiecho";
  byId("workspace").classList.toggle("in-session", Boolean(session));
  list.select(sessionId);
  session?.goTo(turnNumber);
}

async function refreshOverview() {
  const [sums] = await Promise.all([get("api/totals"), list.refresh()]);
  totals.draw(sums);
  welcome.draw(sums.sessions > 0);
  byId("workspace").classList.toggle("unused", sums.sessions === 0);
}

async function refresh() {
  if (!server) await start();
  await Promise.all([refreshOverview(), session?.refresh()]);
  byId("outage").hidden = true;
}

function showOutage(error) {
  byId("outage").textContent = `${error.message} The console keeps trying.`;
  byId("outage").hidden = isAskingForKey();
}

byId("skip").onclick = () => byId("main").focus();
repeat(() => isAskingForKey() || refresh().catch(onApiError(showOutage)), REFRESH_MILLISECONDS);
