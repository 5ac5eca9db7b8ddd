// Audit: every decision, move and override, newest first.

import { get } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { inLocalTime, number } from "../lib/format.js";
import { refresh } from "../lib/poll.js";
import {
  badge,
  card,
  empty,
  heading,
  jobLink,
  muted,
  options,
  prose,
  table,
  time,
} from "../lib/widgets.js";

const TONES = {
  lend: "training",
  recall: "serving",
  hold: "plain",
  move: "moving",
  quarantine: "bad",
  host: "warn",
  job: "plain",
  model: "plain",
  override: "warn",
  start: "bad",
  journal: "warn",
};
const FIRST_READ = 2000;
const ROWS_AT_ONCE = 100;

export const actionBadge = (action) => badge(TONES[action] ?? "plain", action);

const COLUMNS = [
  ["Time", (entry) => time(entry.time)],
  ["Action", (entry) => actionBadge(entry.action)],
  ["Code", (entry) => muted(entry.code)],
  ["Job", (entry) => entry.job_id && jobLink(entry.job_id)],
  ["Reason", (entry) => prose(entry.reason), "prose"],
];

export function auditPage(page) {
  const actions = [["", "All"], ...Object.keys(TONES).map((action) => [action, action])];
  const action = h("select", { onchange: filter }, options(actions));
  const words = h("input", {
    type: "search",
    placeholder: "gpu-3, job-7, a name…",
    oninput: filter,
  });
  const list = card(null, empty("Loading…"));
  page.show(
    heading(
      "Audit",
      h("label", { class: "inline" }, "Action", action),
      h("label", { class: "inline" }, "Search", words),
    ),
    list,
  );

  // Newest first. `read` is the limit that they were asked for with, and `wanted` the next one.
  let [entries, read, wanted, rows] = [[], 0, FIRST_READ, ROWS_AT_ONCE];

  function filter() {
    rows = ROWS_AT_ONCE;
    draw();
  }

  function showMore(matches) {
    if (rows >= matches) {
      wanted = 2 * read;
      refresh();
    }
    rows += ROWS_AT_ONCE;
    draw();
  }

  function draw() {
    const found = entries.filter((entry) => fits(entry, action.value, words.value));
    const hasOlder = entries.length >= read;
    const tally = `${number(found.length)} of ${hasOlder ? "the newest " : ""}${number(entries.length)} entries`;
    const more = h(
      "button",
      { type: "button", onclick: () => showMore(found.length) },
      found.length > rows ? "Show more" : "Read older entries",
    );
    render(
      list,
      found.length
        ? table(COLUMNS, found.slice(0, rows), (entry) => entry.id)
        : empty(entries.length ? "No entry fits." : "Nothing has happened yet."),
      h("div", { class: "spread" }, muted(tally), (found.length > rows || hasOlder) && more),
    );
  }

  page.poll("the audit trail", 5000, async () => {
    const [limit, kept] = [wanted, wanted === read ? entries : []];
    const news = (await get("history", { limit, after: kept[0]?.id ?? 0 })).entries;
    [entries, read] = [[...news.reverse(), ...kept].slice(0, limit), limit];
    draw();
  });
}

function fits(entry, action, words) {
  const shown = [entry.action, entry.code, entry.job_id, inLocalTime(entry.reason)];
  const text = shown.join(" ").toLowerCase();
  return (
    (!action || entry.action === action) &&
    words
      .toLowerCase()
      .split(/\s+/)
      .every((word) => text.includes(word))
  );
}
