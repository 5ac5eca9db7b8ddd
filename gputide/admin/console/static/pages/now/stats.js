// The figures that say whether shoppers are well served.

import { h } from "../../lib/dom.js";
import { count, duration, number, percent, UNKNOWN } from "../../lib/format.js";
import { time } from "../../lib/widgets.js";

const UNCOUNTED = { note: "the gateways’ counts are old" };

/** `isBad` adds colour to what `unit` or `note` says in words. */
const stat = (name, { value = UNKNOWN, unit, note, isBad }) =>
  h(
    "div",
    { class: isBad ? "card stat tone-bad" : "card stat" },
    h("dt", name),
    h("dd", { class: "value" }, value, " ", h("small", unit)),
    [note ?? []].flat().map((line) => h("dd", { class: "note" }, line)),
  );

export function stats({ status, pool }, budget) {
  const { stale } = pool.gateway_counts;
  return [
    stat("Traffic", stale ? UNCOUNTED : traffic(status)),
    stat("Forecast peak", forecast(status.forecast)),
    stat(`Good within ${number(status.slo.threshold_ms)} ms`, stale ? UNCOUNTED : slo(status.slo)),
    stat("Error budget", errorBudget(budget)),
    status.gpus.length > 0 &&
      stat("Last recall", lastRecall(status.last_recall, status.recall_deadline_s)),
    stat("Model", model(status)),
  ];
}

function traffic({ requests_per_s: rps, capacity_rps: capacity }) {
  const isBad = rps > capacity;
  const note = `${isBad ? "over the capacity of" : "capacity for"} ${number(capacity)}`;
  return { value: number(rps), unit: "req/s", note, isBad };
}

const forecast = (ahead) => ({
  value: number(ahead.peak_rps),
  unit: "req/s",
  note: [`within ${duration(ahead.horizon_s)}`, `with a margin of ${number(ahead.margin_rps)}`],
});

function slo({ attainment, target, shoppers, tests, probes, window_s: windowS }) {
  if (attainment === null) return { note: "no recent requests" };
  const isBad = attainment < target;
  const note = [
    `${isBad ? "below the target of" : "target"} ${percent(target, 3)}`,
    `${number(shoppers)} from shoppers`,
    ...(tests ? [`${number(tests)} from load tests`] : []),
    ...(probes ? [count(probes, "probe")] : []),
  ];
  return { value: percent(attainment, 2), unit: `in ${duration(windowS)}`, note, isBad };
}

function errorBudget(budget) {
  if (!budget) return {};
  if (budget.spent === null) return { note: "no requests yet; probes do not count" };
  const isBad = budget.spent > 1;
  const burn = (span) => `${number(budget.burn_rates[span])}× (${span})`;
  const { tests, unknown } = budget.by_sender;
  const note = [
    `${count(budget.requests, "request")} in ${duration(budget.covered_s)}`,
    ...(tests.requests ? [`${number(tests.requests)} of them from load tests`] : []),
    ...(unknown.requests ? [`${number(unknown.requests)} of them older, with probes`] : []),
    `burn ${burn("5m")}, ${burn("1h")}`,
  ];
  return {
    value: percent(isBad ? budget.spent : 1 - budget.spent, 1),
    unit: isBad ? "spent" : "left",
    note,
    isBad,
  };
}

function lastRecall(recall, deadlineS) {
  const deadline = `deadline ${duration(deadlineS)}`;
  if (!recall) return { note: ["none yet", deadline] };
  const isBad = recall.took_s > deadlineS;
  const note = [h("span", `${count(recall.gpus, "GPU")}, `, time(recall.time)), deadline];
  return { value: duration(recall.took_s), unit: isBad ? "late" : "in time", note, isBad };
}

const model = (status) => ({
  value: status.model_version ?? UNKNOWN,
  unit: status.synthetic_model && "synthetic",
  note: status.gpus.length ? `${count(status.rankers, "ranker")} ready` : "on the CPU",
});
