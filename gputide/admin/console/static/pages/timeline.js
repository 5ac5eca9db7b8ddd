// Timeline: what each GPU did, and when.

import { get } from "../lib/api.js";
import { TICK_STEPS_S, timeLabel } from "../lib/chart.js";
import { h, render } from "../lib/dom.js";
import { duration, moment, percent, seconds, UNKNOWN } from "../lib/format.js";
import { card, empty, heading, jobLink, periodPicker, table, time, USES } from "../lib/widgets.js";

const MOST_TICKS = 9;
// A narrower stint has no room for words.
const LABELLED_SHARE = 0.09;
// The newest seconds are not stored yet, which is not the same as not seen.
const STORED_WITHIN_S = 15;
// The one lane of a site with no GPU.
const CPU = "cpu";
// More lanes than this are drawn thin.
const ROOMY_LANES = 16;
const period = { seconds: 86_400 };

export function timelinePage(page) {
  const body = h("div", { class: "stack" }, empty("Loading…"));
  page.show(heading("Timeline", periodPicker(period)), body);
  page.poll("the timeline", 10_000, async () => {
    const found = await get("timeline", { last_s: period.seconds });
    const stints = found.stints.map((each) => ({
      ...each,
      start: seconds(each.start),
      end: seconds(each.end),
    }));
    if (!stints.length)
      return render(
        body,
        card(
          null,
          empty("Nothing was seen in this period. The timeline fills while the controller runs."),
        ),
      );
    const gpus = [...grouped(stints, "gpu")].sort(([a], [b]) =>
      a.localeCompare(b, "en", { numeric: true }),
    );
    const [seen, now] = [latest(stints), seconds(found.until)];
    const span = { start: earliest(stints), end: now - seen < STORED_WITHIN_S ? seen : now };
    const onCpu = gpus.every(([gpu]) => gpu === CPU);
    const summaries = h(
      "div",
      { class: "columns" },
      !onCpu && card("Time by use", totals(gpus)),
      card(onCpu ? "Retrainings on the CPU" : "Jobs on lent GPUs", loans(stints, onCpu)),
    );
    render(
      body,
      card(
        null,
        h("div", { class: "spread" }, h("h2", `Since ${moment(span.start)}`), key(onCpu)),
        lanes(gpus, span),
      ),
      summaries,
    );
  });
}

function grouped(stints, field) {
  const groups = new Map(stints.map((stint) => [stint[field], []]));
  for (const stint of stints) groups.get(stint[field]).push(stint);
  return groups;
}

const earliest = (stints) => stints.reduce((first, { start }) => Math.min(first, start), Infinity);
const latest = (stints) => stints.reduce((last, { end }) => Math.max(last, end), 0);
const total = (stints) => stints.reduce((sum, { start, end }) => sum + end - start, 0);

function key(onCpu) {
  const entry = (look, words) =>
    h("span", { class: "inline" }, h("span", { class: `swatch ${look}` }), words);
  return h(
    "div",
    { class: "spread" },
    onCpu
      ? [entry("stint tone-serving", "serving"), entry("stint tone-training", "serving and training")]
      : USES.map((use) => entry(`stint tone-${use}`, use)),
    entry("unknown", "not seen"),
  );
}

function lanes(gpus, span) {
  const length = Math.max(1, span.end - span.start);
  const place = (at) => `${(100 * (at - span.start)) / length}%`;
  const block = ({ use, host, job_id: job, start, end }) => {
    const share = (end - start) / length;
    const title = `${use}${host ? ` on ${host}` : ""}${job ? ` for ${job}` : ""}, ${moment(start)} to ${moment(end)}`;
    const label = { serving: host, training: job }[use];
    const style = { left: place(start), width: `${100 * share}%` };
    return h(
      "span",
      { class: `stint tone-${use}`, title, style },
      share > LABELLED_SHARE && label && h("span", label),
    );
  };
  return h(
    "div",
    {
      class: gpus.length > ROOMY_LANES ? "lanes thin" : "lanes",
      role: "img",
      "aria-label": "Each GPU’s use over time. The tables that follow have the figures.",
    },
    gpus.map(([gpu, stints]) => [h("b", gpu), h("div", { class: "lane" }, stints.map(block))]),
    h(
      "div",
      { class: "ticks" },
      ticks(span).map(([at, label]) => h("span", { style: { left: place(at) } }, label)),
    ),
  );
}

/** On round times of the local clock, and clear of both ends. */
function ticks({ start, end }) {
  const step =
    TICK_STEPS_S.find((each) => (end - start) / each <= MOST_TICKS) ?? TICK_STEPS_S.at(-1);
  const [offset, margin] = [60 * new Date(1000 * end).getTimezoneOffset(), 0.04 * (end - start)];
  const found = [];
  for (
    let at = Math.ceil((start + margin - offset) / step) * step + offset;
    at < end - margin;
    at += step
  ) {
    found.push([at, timeLabel(at, step)]);
  }
  return found;
}

function totals(gpus) {
  const spent = (stints, use) => total(stints.filter((stint) => stint.use === use));
  const seen = USES.filter(
    (use) => use !== "quarantined" || gpus.some(([, stints]) => spent(stints, use)),
  );
  const columns = seen.map((use) => [
    use,
    ([, stints]) => (spent(stints, use) ? duration(spent(stints, use)) : UNKNOWN),
    "number",
  ]);
  const share = [
    "share training",
    ([, stints]) => percent(spent(stints, "training") / (total(stints) || 1)),
    "number",
  ];
  return table([["GPU", ([gpu]) => h("b", gpu), "prose"], ...columns, share], gpus, ([gpu]) => gpu);
}

function loans(stints, onCpu) {
  const jobs = [
    ...grouped(
      stints.filter((stint) => stint.use === "training" && stint.job_id),
      "job_id",
    ),
  ];
  if (!jobs.length) return empty("No job ran in this period.");
  const columns = [
    ["Job", ([id]) => jobLink(id), "prose"],
    ["From", ([, own]) => time(earliest(own)), "named"],
    ["Until", ([, own]) => time(latest(own)), "named"],
    ...(onCpu ? [] : [["GPUs", ([, own]) => grouped(own, "gpu").size, "number"]]),
    [onCpu ? "Time" : "GPU time", ([, own]) => duration(total(own)), "number"],
  ];
  return table(
    columns,
    jobs.sort(([, a], [, b]) => earliest(b) - earliest(a)),
    ([id]) => id,
  );
}
