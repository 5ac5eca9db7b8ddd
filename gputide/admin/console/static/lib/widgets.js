// Small pieces that several pages use.

import { h, svg } from "./dom.js";
import { fullTime, inLocalTime, moment } from "./format.js";
import { refresh } from "./poll.js";

export const USES = ["serving", "training", "moving", "quarantined"];

const MARKS = {
  unseen: "M0 4h10v2H0z",
  serving: "M5 0a5 5 0 1 0 0 10A5 5 0 0 0 5 0",
  training: "M5 0l5 5-5 5-5-5z",
  moving: "M1 0l9 5-9 5z",
  quarantined: "M2 0L0 2l3 3-3 3 2 2 3-3 3 3 2-2-3-3 3-3-2-2-3 3z",
};

/** Each use has its own shape. */
export const mark = (use) =>
  svg(
    "svg",
    { class: "mark", viewBox: "0 0 10 10", "aria-hidden": "true" },
    svg("path", { d: MARKS[use] }),
  );

export const badge = (tone, ...words) => h("span", { class: `badge tone-${tone}` }, words);
export const notice = (tone, ...content) => h("div", { class: `notice tone-${tone}` }, content);
export const empty = (...words) => h("p", { class: "empty" }, words);
export const muted = (...words) => h("span", { class: "muted" }, words);
/** The server's words, with a command in backticks set as code. */
export const prose = (text) =>
  inLocalTime(text)
    .split(/`([^`]+)`/)
    .map((part, n) => (n % 2 ? h("code", part) : part));
export const points = (texts) =>
  h(
    "ul",
    { class: "points" },
    texts.map((text) => h("li", prose(text))),
  );
export const time = (when) => when && h("time", { title: fullTime(when) }, moment(when));
export const jobLink = (id) =>
  h("a", { class: "nowrap", href: `#/jobs/${encodeURIComponent(id)}` }, id);

export const jobLinks = (ids) => ids.map((id, n) => [n > 0 && ", ", jobLink(id)]);

export const card = (title, ...content) =>
  h("section", { class: "card stack" }, title && h("h2", title), content);

export const heading = (title, ...controls) =>
  h("div", { class: "spread" }, h("h1", title), h("div", { class: "controls" }, controls));

export const bar = (share) =>
  h("span", { class: "bar" }, h("span", { style: { width: `${100 * Math.min(1, share ?? 0)}%` } }));

/** Pairs of a name and a value. Those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => (value ? [h("dt", name), h("dd", value)] : null)),
  );

/** A column is `[heading, cell(row), class]`. */
export const table = (columns, rows, keyOf) =>
  h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          { "data-key": keyOf(row) },
          columns.map(([title, cell, kind]) =>
            h("td", { class: kind, "data-heading": title }, cell(row)),
          ),
        ),
      ),
    ),
  );

export const options = (pairs, chosen) =>
  pairs.map(([value, words]) => h("option", { value, selected: value === chosen }, words));

const PERIODS = [
  [900, "15 minutes"],
  [3600, "1 hour"],
  [6 * 3600, "6 hours"],
  [86400, "24 hours"],
  [7 * 86400, "7 days"],
];

/** Keeps its choice in `period.seconds`. */
export function periodPicker(period) {
  const onchange = (event) => {
    period.seconds = Number(event.target.value);
    refresh();
  };
  return h(
    "label",
    { class: "inline" },
    "Period",
    h("select", { onchange }, options(PERIODS, period.seconds)),
  );
}
