// Stacked bars over time, drawn with plain elements.

import { h } from "../lib/dom.js";
import { compact, number } from "../lib/format.js";

/** `series` are `{label, tone, of(bucket)}`. `name(bucket)` says when a bucket was. */
export function barChart(title, buckets, series, name) {
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const totalOf = (line) => sum(buckets.map(line.of));
  const shown = series.filter((line) => totalOf(line) > 0);
  const top = roundedUp(Math.max(...buckets.map((bucket) => sum(shown.map((line) => line.of(bucket))))));
  const column = (bucket) => {
    const parts = shown.filter((line) => line.of(bucket) > 0);
    const facts = parts.map((line) => `${line.label}: ${number(line.of(bucket))}`);
    return h("div.column", { title: [name(bucket), ...facts].join("\n") }, parts.map((line) => segment(line, bucket, top)));
  };
  const summary = shown.map((line) => `${line.label}: ${number(totalOf(line))}`).join(", ") || "None";
  return h(
    "figure.card.chart",
    h("figcaption", h("h2", title)),
    h(
      "div.plot",
      { role: "img", ariaLabel: `${title}. ${summary}.` },
      shown.length ? [h("span.scale", compact(top)), buckets.map(column)] : h("span.none", "None in this period"),
    ),
    h("div.axis", h("span", name(buckets[0])), h("span", name(buckets.at(-1)))),
    h("ul.legend", shown.map((line) => h(`li.${line.tone}`, h("span.swatch"), line.label, h("strong", compact(totalOf(line)))))),
  );
}

function segment(line, bucket, top) {
  const element = h(`span.${line.tone}`);
  element.style.height = `${(100 * line.of(bucket)) / top}%`;
  return element;
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.ceil(value / unit) * unit;
}
