// Now: where each GPU is and why, and whether shoppers are well served.

import { get } from "../lib/api.js";
import { operatorButton, viewersNote } from "../lib/dialog.js";
import { h, render } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import {
  describe,
  endOverride,
  freeze,
  holdsInForce,
  isInForce,
  recall,
  unfreeze,
} from "../lib/overrides.js";
import { hasGpus, problemsOf, site, useOf } from "../lib/site.js";
import {
  badge,
  card,
  empty,
  mark,
  muted,
  notice,
  points,
  prose,
  time,
  USES,
} from "../lib/widgets.js";
import { actionBadge } from "./audit.js";
import { gpuMap } from "./now/map.js";
import { stats } from "./now/stats.js";
import { trafficCharts } from "./now/traffic.js";

const LATEST_ENTRIES = 6;

export function nowPage(page) {
  const trouble = h("div");
  const pool = card(null, empty("Asking the controller…"));
  const figures = h("dl", { class: "stats" });
  const overrides = h("div");
  const latest = h("div");
  const trail = h(
    "div",
    { class: "spread" },
    h("h2", "Latest"),
    h("a", { href: "#/audit" }, "Audit trail"),
  );
  page.show(
    trouble,
    pool,
    figures,
    trafficCharts(page),
    h(
      "div",
      { class: "columns" },
      card("Standing overrides", overrides),
      card(null, trail, latest),
    ),
  );

  let budget = null;
  page.onSiteChange(() => {
    render(trouble, problems(site.status));
    render(
      pool,
      h("div", { class: "spread" }, headline(site.status), overrideButtons()),
      viewersNote(),
      hasGpus() && decision(site.status),
      gpuMap(),
    );
    render(figures, stats(site, budget));
    render(overrides, overrideList(site.status.overrides));
  });
  page.poll("the error budget", 15_000, async () => {
    budget = await get("budget");
    if (site.status) render(figures, stats(site, budget));
  });
  page.poll("the latest events", 5000, async () => {
    render(latest, entryList((await get("history", { limit: LATEST_ENTRIES })).entries));
  });
}

function problems(status) {
  const all = problemsOf(status).map(sentence);
  return all.length > 0 && notice("bad", h("h2", count(all.length, "problem")), points(all));
}

function headline({ gpus }) {
  const tally = [...USES, "unseen"]
    .map((use) => [use, gpus.filter((gpu) => useOf(gpu) === use).length])
    .filter(([use, n]) => n || use === "serving")
    .map(([use, n]) => [
      h("span", { class: `tone-${n ? use : "plain"}` }, mark(use), `${n} ${use}`),
      " ",
    ]);
  return h("h1", { class: "headline" }, gpus.length ? tally : "Serving on the CPU");
}

const overrideButtons = () =>
  h(
    "div",
    { class: "buttons" },
    holdsInForce().length > 0 && operatorButton("Unfreeze", unfreeze),
    hasGpus() && operatorButton("Freeze", freeze),
    hasGpus() && operatorButton("Recall", recall, { kind: "danger" }),
  );

const decision = ({ decision: { action, reason, would_change: wouldChange } }) =>
  h(
    "dl",
    { class: "decision" },
    h("dt", "Decision"),
    h("dd", { class: "reason" }, actionBadge(action), prose(sentence(reason))),
    wouldChange && [h("dt", "What would change it"), h("dd", prose(sentence(wouldChange)))],
  );

function overrideList(overrides) {
  if (!overrides.length) return empty("None: the policy alone decides.");
  const row = (override) =>
    h(
      "li",
      { "data-key": override.id },
      h(
        "div",
        { class: "grow" },
        h(
          "p",
          h("b", sentence(`${describe(override)} `)),
          !isInForce(override) && badge("plain", "to come"),
          " ",
          override.reason,
        ),
        muted(
          `By ${override.owner}, from `,
          time(override.starts),
          " until ",
          time(override.expires),
        ),
      ),
      operatorButton("End", () => endOverride(override), {
        kind: "small",
        name: `End the ${describe(override)}`,
      }),
    );
  return h("ul", { class: "rows" }, overrides.map(row));
}

function entryList(entries) {
  if (!entries.length) return empty("Nothing has happened yet.");
  const row = (entry) =>
    h(
      "li",
      { "data-key": entry.id },
      muted(time(entry.time)),
      h("span", { class: "grow" }, actionBadge(entry.action), " ", prose(entry.reason)),
    );
  return h("ul", { class: "rows" }, entries.toReversed().map(row));
}
