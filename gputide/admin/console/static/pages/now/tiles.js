// A host and a GPU as the map draws them. Each opens its details.

import { h } from "../../lib/dom.js";
import { count, duration, percent } from "../../lib/format.js";
import { hasChassis, site, useOf } from "../../lib/site.js";
import { bar, mark } from "../../lib/widgets.js";
import { openGpu } from "./gpu.js";
import { openHost } from "./host.js";

const tile = (look, onclick, ...content) =>
  h("button", { type: "button", class: look, "aria-haspopup": "dialog", onclick }, content);

/** `held` are the GPUs that it has now. */
export const hostTile = (host, held) =>
  tile(
    `host ${hostLook(host, held)}`,
    () => openHost(host.name),
    h("b", host.name),
    " ",
    h("small", held.length ? count(held.length, "GPU") : "no GPU"),
    h("small", hostNotes(host).filter(Boolean).join(" · ")),
  );

const gatewayIsDown = (host) => host.gateway === "silent" || host.gateway === "frozen";

function hostNotes(host) {
  const isOut = host.cordoned || host.state === "silent";
  return [
    host.name === site.pool.training_host && "training host",
    isOut && "out",
    host.cordoned && "cordoned",
    host.readings.stale && `silent for ${duration(host.readings.age_s)}`,
    !isOut && gatewayIsDown(host) && `gateway ${host.gateway}`,
  ];
}

function hostLook(host, held) {
  if (host.cordoned) return "tone-warn";
  if (host.readings.stale || gatewayIsDown(host)) return "tone-bad";
  if (!hasChassis()) return "";
  if (held.some((gpu) => gpu.use === "training")) return "tone-training";
  return held.length ? "" : "vacant";
}

export function gpuTile(gpu) {
  const [use, used] = [useOf(gpu), gpu.telemetry?.utilization];
  return tile(
    `gpu tone-${use}`,
    () => openGpu(gpu.id),
    h("span", { class: "spread" }, h("b", gpu.id), " ", used != null && h("small", percent(used))),
    h("span", { class: "use" }, mark(use), use),
    h("small", whereAndWhy(gpu)),
    gpu.problem && use !== "unseen" && h("small", { class: "toned tone-bad" }, "has a problem"),
    used != null && bar(used),
  );
}

function whereAndWhy(gpu) {
  if (gpu.step === "trial") return "on trial: can serving do without it?";
  if (gpu.use === "moving") {
    const goal = gpu.goal === "training" ? "to train" : "to serve";
    const where = hasChassis() ? ` on ${gpu.bound_for}` : "";
    const whose = gpu.job ? ` for ${gpu.job}` : "";
    return `${goal}${where}${whose}: ${gpu.step ?? "planning"}, ${duration(gpu.moving_s)}`;
  }
  const notes = [
    hasChassis() && `on ${gpu.host ?? "no host"}`,
    gpu.job,
    gpu.use === "serving" && gpu.host !== gpu.home && "moved",
    gpu.cordoned && "cordoned",
  ];
  return notes.filter(Boolean).join(" · ");
}
