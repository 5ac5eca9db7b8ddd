// Jobs: the queue, and what has run.

import { get } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { duration, UNKNOWN } from "../lib/format.js";
import { badge, card, empty, heading, jobLink, muted, table, time } from "../lib/widgets.js";

const TONES = {
  queued: "warn",
  running: "training",
  succeeded: "good",
  failed: "bad",
  cancelled: "plain",
};

export const stateBadge = (job) => badge(TONES[job.state] ?? "plain", job.state);
export const isUnfinished = (job) => job.state === "queued" || job.state === "running";
export const jobName = (job) => job.name ?? job.command?.join(" ") ?? "retraining";
export const gpusAsked = ({ min_gpus: least, max_gpus: most }) =>
  least === most ? `${least}` : `${least} to ${most}`;

const COLUMNS = [
  ["Job", (job) => jobLink(job.id)],
  ["State", stateBadge],
  [
    "Name, and why it is in that state",
    (job) => [h("p", h("b", jobName(job))), muted(job.reason)],
    "prose",
  ],
  ["GPUs", (job) => (job.state === "running" ? job.gpus : gpusAsked(job)), "number"],
  ["Ran", (job) => (job.attempts ? duration(job.ran_s) : UNKNOWN), "number"],
  ["Submitted", (job) => time(job.submitted), "number"],
];

export function jobsPage(page) {
  const list = card(null, empty("Loading…"));
  page.show(heading("Jobs"), list);
  page.poll("the jobs", 5000, async () => {
    const newest = (await get("jobs")).jobs.toReversed();
    const jobs = [...newest.filter(isUnfinished), ...newest.filter((job) => !isUnfinished(job))];
    const hint = [
      "No jobs yet. ",
      h("code", "gputide train"),
      " queues a retraining, and ",
      h("code", "gputide jobs submit"),
      " your own code.",
    ];
    render(list, jobs.length ? table(COLUMNS, jobs, (job) => job.id) : empty(hint));
  });
}
