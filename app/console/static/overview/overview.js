// The first page: what happened over time, where it was worst, and the latest events.

import { KINDS } from "../conversation/echo.js";
import { addressOf } from "../lib/address.js";
import { get } from "../lib/api.js";
import { choice, h, redrawn } from "../lib/dom.js";
import { ago, compact, count, dollars, dotted } from "../lib/format.js";
import { reportFailure } from "../lib/notices.js";
import { oneAtATime } from "../lib/timing.js";
import { barChart } from "./chart.js";
import { eventList } from "./events.js";
import { firstSteps } from "./welcome.js";

const SECONDS = { hour: 3600, day: 86400 };
const PERIODS = { "Last 24 hours": ["hour", 24], "Last 7 days": ["day", 7], "Last 30 days": ["day", 30] };
const PERIOD_STORED_AS = "antiecho.period";
const WORST_SESSIONS = 6;

const line = (label, tone, name) => ({ label, tone, of: (bucket) => bucket[name] ?? 0 });
const ECHOES = Object.entries(KINDS).map(([kind, label]) => ({ label, tone: kind, of: (bucket) => bucket.echoes?.[kind] ?? 0 }));
const PREVENTED = [line("Regenerated", "regenerated", "regenerated"), line("Stopped", "stopped", "stopped"), line("Rejected", "rejected", "rejected")];
const OBSERVED = [line("Asked again", "regenerated", "would_regenerate"), line("Stopped", "stopped", "would_stop")];
const TURNS = [line("Turns", "window", "turns"), line("Retries absorbed", "input", "replays")];
const SAVED = [line("Tokens saved", "summary", "tokens_saved")];

export function overviewView(server) {
  const refresh = oneAtATime(async () => {
    const [unit, length] = PERIODS[period.value];
    const starts = bucketStarts(unit, length);
    const [stats, newest, worst] = await Promise.all([
      get("api/stats", { bucket: unit, since: starts[0], limit: length + 1 }),
      get("api/sessions", { limit: 1 }),
      get("api/sessions", { sort: "echoes", has_echo: true, limit: WORST_SESSIONS }),
      events.refresh(),
    ]);
    const known = new Map(stats.items.map((item) => [new Date(item.start).toISOString(), item]));
    drawFigures({ unit, buckets: starts.map((start) => ({ ...known.get(start), start })) });
    drawWorst(worst.items.map((item) => ({ ...item, when: ago(item.last_turn_at ?? item.created_at) })));
    [welcome.hidden, page.hidden] = [newest.items.length > 0, newest.items.length === 0];
  });

  const period = choice("Period", Object.keys(PERIODS), sessionStorage.getItem(PERIOD_STORED_AS), () => {
    sessionStorage.setItem(PERIOD_STORED_AS, period.value);
    refresh().catch(reportFailure);
  });
  const events = eventList("Latest events");
  const [figures, worstList] = [h("div.figures"), h("ul.rows")];
  const drawFigures = redrawn(figures, figuresOf);
  const drawWorst = redrawn(worstList, (items) => (items.length ? items.map(sessionRow) : h("li.note", "No session has an echo.")));
  const welcome = h("div.centred", { hidden: true }, firstSteps(server));
  const page = h(
    "div.page",
    { hidden: true },
    h("header", h("h1", "Overview"), period),
    figures,
    h("div.pair", h("section.card", h("h2", "Sessions with the most echoes"), worstList), events.element),
  );
  return { title: "Overview", element: h("div.scroller", welcome, page), refresh };
}

/** The server's hours and days are those of UTC. */
function bucketStarts(unit, length) {
  const size = SECONDS[unit] * 1000;
  const last = Math.floor(Date.now() / size);
  return Array.from({ length }, (_, index) => new Date((last - length + 1 + index) * size).toISOString());
}

function figuresOf({ unit, buckets }) {
  const total = (lines) => buckets.flatMap((bucket) => lines.map((each) => each.of(bucket))).reduce((a, b) => a + b, 0);
  const style = unit === "hour" ? { weekday: "short", hour: "numeric" } : { month: "short", day: "numeric", timeZone: "UTC" };
  const name = ({ start }) => new Date(start).toLocaleString(undefined, style);
  const turns = total(TURNS.slice(0, 1));
  const tiles = [
    ["Turns", compact(turns)],
    ["Echoes", compact(total(ECHOES)), turns > 0 && `${((100 * total(ECHOES)) / turns).toFixed(1)}% of turns`],
    ["Prevented", compact(total(PREVENTED)), total(OBSERVED) > 0 ? `${compact(total(OBSERVED))} more only observed` : "never reached a user"],
    ["Tokens saved", compact(total(SAVED)), "by compaction"],
    ["Model cost", dollars(total([line("", "", "cost_cents")]))],
  ];
  return [
    h("dl.tiles", tiles.map(([label, value, note]) => h("div.card", h("dt", label), h("dd", value), note && h("dd.note", note)))),
    h("div.pair", barChart("Turns", buckets, TURNS, name), barChart("Echoes by kind", buckets, ECHOES, name)),
    h(
      "div.row",
      barChart("Prevented", buckets, PREVENTED, name),
      total(OBSERVED) > 0 && barChart("What enforce would have done", buckets, OBSERVED, name),
      barChart("Saved", buckets, SAVED, name),
    ),
  ];
}

export function sessionRow({ session_id: id, turn_count, totals, when }) {
  const facts = dotted(count(turn_count, "turn"), totals.cost_cents > 0 && dollars(totals.cost_cents), when);
  const echoes = totals.echoes > 0 && h("span.tag.echo", count(totals.echoes, "echo", "echoes"));
  return h("li", h("a", { href: addressOf({ session: id }), title: id }, h("bdi.name", id), h("span.facts", facts), echoes));
}
