// One GPU's facts, and the overrides that concern only it.

import { h } from "../../lib/dom.js";
import { bytes, duration, percent, withUnit } from "../../lib/format.js";
import {
  cordon,
  cordonsOf,
  cordonsOfHost,
  destinations,
  move,
  retry,
  uncordon,
  whose,
} from "../../lib/overrides.js";
import { hasChassis, site, useOf } from "../../lib/site.js";
import { badge, facts, jobLink, mark, prose } from "../../lib/widgets.js";
import { openDetails } from "./details.js";

/** Each GPU's status, with where it belongs and is bound. */
export const placedGpus = () =>
  site.status.gpus.map((gpu) => ({
    ...site.pool.gpus.find((place) => place.id === gpu.id),
    ...gpu,
  }));

export const openGpu = (id) =>
  openDetails(id, { find: () => placedGpus().find((gpu) => gpu.id === id), describe, actionsOn });

const actionsOn = (gpu) => [
  cordonsOf(gpu).length ? ["Uncordon", uncordon] : ["Cordon", cordon],
  hasChassis()
    ? destinations(gpu).length > 0 && ["Move", move]
    : gpu.use === "quarantined" && ["Try again", retry],
];

function describe(gpu) {
  const use = useOf(gpu);
  const cordons = [...cordonsOf(gpu), ...cordonsOfHost(gpu.home)];
  const goal = hasChassis() ? `${gpu.goal} on ${gpu.bound_for}` : gpu.goal;
  return [
    h("div", { class: "spread" }, h("h2", gpu.id), badge(use, mark(use), use)),
    facts([
      ["Host", gpu.host ?? "none"],
      ["Its own host", hasChassis() && gpu.home],
      ["Last seen", use === "unseen" && gpu.use],
      ["Job", gpu.job && jobLink(gpu.job)],
      ["Bound for", gpu.moving_s !== null && `${goal}, for ${duration(gpu.moving_s)} so far`],
      ["Step", gpu.step],
      ["Problem", gpu.problem && prose(gpu.problem)],
      ["The way back", gpu.way_back && prose(gpu.way_back)],
      ["Cordoned", cordons.length > 0 && `by ${whose(cordons)}`],
      ...readings(gpu.telemetry),
      ["UUID", h("code", gpu.uuid)],
    ]),
  ];
}

function readings(reading) {
  if (!reading) return [["Readings", "none at present"]];
  const { link_width: width, max_link_width: widest } = reading;
  return [
    ["Readings", reading.lost ? "it has fallen off the bus" : reading.simulated && "simulated"],
    ["Use", percent(reading.utilization)],
    ["Memory", `${bytes(reading.memory_used_bytes)} of ${bytes(reading.memory_total_bytes)}`],
    ["Power", withUnit("W")(reading.power_w)],
    ["Temperature", withUnit("°C")(reading.temperature_c)],
    ["Link", width && `x${width}${width < widest ? `, narrower than its x${widest}` : ""}`],
  ];
}
