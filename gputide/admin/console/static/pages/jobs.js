// Jobs: the queue, and what has run.

import { get } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { duration, UNKNOWN } from "../lib/format.js";
import { site } from "../lib/site.js";
import { badge, card, empty, heading, jobLink, muted, prose, table, time } from "../lib/widgets.js";

// As long as a name may be. A command can be longer.
const LONGEST_NAME = 100;
const TONES = {
  queued: "warn",
  running: "training",
  succeeded: "good",
  failed: "bad",
  cancelled: "plain",
};

export const stateBadge = (job) => badge(TONES[job.state] ?? "plain", job.state);
export const isUnfinished = (job) => job.state === "queued" || job.state === "running";
export function jobName(job) {
  const name = job.name ?? job.command?.join(" ") ?? "retraining";
  return name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name;
}
export const gpusAsked = ({ min_gpus: least, max_gpus: most }) =>
  least === most ? `${least}` : `${least} to ${most}`;
/** A retraining on a site with no GPU. */
export const isOnCpu = (job) => job.max_gpus === 0;

const TRANSPORTS = { rdma: "RDMA", sockets: "TCP sockets" };
/** Of its latest attempt. */
export const hostsOf = ({ hosts, transport }) =>
  hosts.join(", ") + (transport ? `, over ${TRANSPORTS[transport]}` : "");

function size(job) {
  if (isOnCpu(job)) return "none";
  return job.state === "running" ? job.gpus : gpusAsked(job);
}

const COLUMNS = [
  ["Job", (job) => jobLink(job.id)],
  ["State", stateBadge],
  ["Name and reason", (job) => [h("p", h("b", jobName(job))), muted(prose(job.reason))], "prose"],
  ["GPUs", size, "number"],
  ["Hosts", (job) => job.state === "running" && hostsOf(job), "named"],
  ["Ran", (job) => (job.attempts ? duration(job.ran_s) : UNKNOWN), "number"],
  ["Submitted", (job) => time(job.submitted), "number"],
];

export function jobsPage(page) {
  const list = card(null, empty("Loading…"));
  page.show(heading("Jobs"), list);
  page.poll("the jobs", 5000, async () => {
    const urgency = (job) => ({ running: 0, queued: 1 })[job.state] ?? 2;
    const jobs = (await get("jobs")).jobs.reverse().sort((a, b) => urgency(a) - urgency(b));
    const hint = [
      "No jobs yet. ",
      h("code", "gputide train"),
      " queues a retraining",
      site.status?.gpus.length > 0 && [", and ", h("code", "gputide jobs submit"), " your own code"],
      ".",
    ];
    render(list, jobs.length ? table(COLUMNS, jobs, (job) => job.id) : empty(hint));
  });
}
