// One host's facts, and its cordon.

import { h } from "../../lib/dom.js";
import { duration, sentence } from "../../lib/format.js";
import { cordonHost, cordonsOfHost, uncordonHost } from "../../lib/overrides.js";
import { site } from "../../lib/site.js";
import { badge, facts, jobLinks, prose } from "../../lib/widgets.js";
import { openDetails } from "./details.js";

const TONES = { up: "good", silent: "bad", cordoned: "warn" };
const GATEWAY = { up: "answers", silent: "gives no counts", frozen: "answers no request" };

/** Each host's status, with the age of its readings. */
export const placedHosts = () =>
  site.status.hosts.map((host) => ({
    ...site.pool.hosts.find((place) => place.name === host.name),
    ...host,
  }));

export const openHost = (name) =>
  openDetails(name, {
    find: () => placedHosts().find((host) => host.name === name),
    describe,
    actionsOn: () => [
      cordonsOfHost(name).length ? ["Uncordon", uncordonHost] : ["Cordon", cordonHost],
    ],
  });

function describe(host) {
  return [
    h("div", { class: "spread" }, h("h2", host.name), badge(TONES[host.state], host.state)),
    host.note && h("p", prose(`${sentence(host.note)}.`)),
    facts([
      ["Its own GPUs", host.gpus.join(", ") || "none"],
      ["Jobs", host.jobs.length > 0 && jobLinks(host.jobs)],
      ["Gateway", GATEWAY[host.gateway] ?? "none"],
      ["Agent", host.readings.stale ? `silent for ${duration(host.readings.age_s)}` : "answers"],
    ]),
  ];
}
