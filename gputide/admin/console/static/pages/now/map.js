// Which host has which GPU, and which job. A chassis is drawn as a switch between the two.

import { h, svg } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { hasChassis } from "../../lib/site.js";
import { jobLink, muted } from "../../lib/widgets.js";
import { placedGpus } from "./gpu.js";
import { placedHosts } from "./host.js";
import { gpuTile, hostTile } from "./tiles.js";

const MOST_IN_A_ROW = 8;
// The share of a host's tile, to each side of its centre, that lines may spread over.
const FAN = 0.4;
// However few hosts there are, a tile is no wider than in a row of this many. Nor is its fan.
const FEWEST_COLUMNS = 6;

export function gpuMap() {
  const [hosts, gpus] = [placedHosts(), placedGpus()];
  const draw = hasChassis() && gpus.length ? throughSwitch : inTheirHosts;
  return [draw(hosts, gpus), loans(hosts, gpus)];
}

const heldBy = (host, gpus) => gpus.filter((gpu) => gpu.host === host.name);

const gpuList = (label, gpus) =>
  h(
    "ul",
    { "aria-label": label },
    gpus.map((gpu) => h("li", gpuTile(gpu))),
  );

function inTheirHosts(hosts, gpus) {
  const row = (host) => {
    const own = gpus.filter((gpu) => gpu.home === host.name);
    const work = [host.gateway && "serves", host.jobs.length > 0 && "retrains"].filter(Boolean);
    return h(
      "li",
      hostTile(host, own),
      own.length
        ? gpuList(`GPUs of ${host.name}`, own)
        : work.length > 0 && muted(`It ${work.join(" and ")} on its CPU.`),
    );
  };
  return h("ul", { class: "racks", "aria-label": "Hosts" }, hosts.map(row));
}

function throughSwitch(hosts, gpus) {
  const few = Math.max(gpus.length, hosts.length) <= MOST_IN_A_ROW;
  return h(
    "div",
    { class: few ? "map few" : "map" },
    h(
      "ul",
      { "aria-label": "Hosts" },
      hosts.map((host) => h("li", hostTile(host, heldBy(host, gpus)))),
    ),
    h(
      "div",
      { class: "switch", "aria-hidden": "true" },
      h("small", "PCIe switch"),
      links(hosts, gpus),
    ),
    gpuList("GPUs", gpus),
  );
}

/** A tile cannot hold a link, so each job that has a loan is listed once more. */
function loans(hosts, gpus) {
  const jobs = [...new Set(hosts.flatMap((host) => host.jobs))];
  const entry = (job) => {
    const size = gpus.filter((gpu) => gpu.job === job).length;
    const on = hosts.filter((host) => host.jobs.includes(job)).map((host) => host.name);
    const what = gpus.length ? `has ${count(size, "GPU")} on` : "runs on the CPU of";
    return h("li", { "data-key": job }, jobLink(job), muted(` ${what} ${on.join(", ")}`));
  };
  jobs.sort(new Intl.Collator("en", { numeric: true }).compare);
  return jobs.length > 0 && h("ul", { class: "loans", "aria-label": "Loans" }, jobs.map(entry));
}

/** In a unit square, hosts at the top. The style sheet stretches it, and turns it on a phone. */
function links(hosts, gpus) {
  const link = (gpu, n, host, kind = "") => {
    const index = hosts.findIndex((each) => each.name === host);
    const [from, centre] = [(n + 0.5) / gpus.length, (index + 0.5) / hosts.length];
    // Lines meet a host side by side, in the order of their GPUs.
    const to = centre + (FAN * (from - centre)) / Math.max(hosts.length, FEWEST_COLUMNS);
    const d = index < 0 ? `M${from} 1V.7` : `M${from} 1V.82C${from} .4 ${to} .6 ${to} .18V0`;
    return svg("path", { d, class: `tone-${gpu.use} ${kind}` });
  };
  const paths = gpus.map((gpu, n) =>
    gpu.use === "moving" && gpu.host !== gpu.bound_for
      ? [gpu.host && link(gpu, n, gpu.host, "leaving"), link(gpu, n, gpu.bound_for)]
      : link(gpu, n, gpu.host),
  );
  return svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, svg("g", paths));
}
