// The figures that say whether shoppers are well served.

import { h } from "../../lib/dom.js";
import { count, duration, number, percent, UNKNOWN } from "../../lib/format.js";
import { time } from "../../lib/widgets.js";

const stat = (name, value, unit, note, isBad) =>
  h(
    "div",
    { class: isBad ? "card stat tone-bad" : "card stat" },
    h("dt", name),
    h("dd", { class: "value" }, value, " ", value !== UNKNOWN && h("small", unit)),
    h("dd", { class: "note" }, note),
  );

export function stats({ status, pool }, budget) {
  const known = !pool.gateway_counts.stale;
  return [
    traffic(status, known),
    forecast(status),
    slo(status),
    errorBudget(budget),
    lastRecall(status),
    model(status),
  ];
}

function traffic({ requests_per_s: rps, capacity_rps: capacity }, known) {
  if (!known) return stat("Traffic", UNKNOWN, "", "the gateways’ counts are old");
  const over = rps > capacity;
  return stat(
    "Traffic",
    number(rps),
    "req/s",
    `${over ? "over the capacity of" : "with capacity for"} ${number(capacity)}`,
    over,
  );
}

const forecast = ({ forecast: ahead }) =>
  stat(
    "Forecast peak",
    number(ahead.peak_rps),
    "req/s",
    `within ${duration(ahead.horizon_s)}, with its margin`,
  );

function slo({
  slo: { attainment, target, threshold_ms: threshold, requests, window_s: windowS },
}) {
  const missed = attainment !== null && attainment < target;
  const note = requests
    ? `${missed ? "below the target of" : "target"} ${percent(target, 3)}, last ${duration(windowS)}`
    : "no recent requests";
  return stat(`Good within ${number(threshold)} ms`, percent(attainment, 2), "", note, missed);
}

function errorBudget(budget) {
  if (budget?.spent == null) return stat("Error budget", UNKNOWN, "", "no requests counted yet");
  const burns = ["5m", "1h"].map((span) => budget.burn_rates[span]);
  const note = `of ${duration(budget.covered_s)}; burn ${number(burns[0])}× in 5 min, ${number(burns[1])}× in 1 h`;
  const gone = budget.spent > 1;
  return stat(
    "Error budget",
    percent(gone ? budget.spent : 1 - budget.spent),
    gone ? "spent" : "left",
    note,
    gone,
  );
}

function lastRecall({ last_recall: recall, recall_deadline_s: deadline }) {
  if (!recall)
    return stat("Last recall", UNKNOWN, "", `none yet; the deadline is ${duration(deadline)}`);
  const late = recall.took_s > deadline;
  return stat(
    "Last recall",
    duration(recall.took_s),
    late ? "late" : "in time",
    [`${count(recall.gpus, "GPU")}, `, time(recall.time)],
    late,
  );
}

const model = (status) =>
  stat(
    "Model",
    status.model_version ?? UNKNOWN,
    status.synthetic_model ? "synthetic" : "",
    `${count(status.rankers, "ranker")} ready`,
  );
