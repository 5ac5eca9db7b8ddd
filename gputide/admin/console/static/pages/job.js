// One job: its facts, loss, diagnosis and log.

import { get, post } from "../lib/api.js";
import { Chart } from "../lib/chart.js";
import { confirm, operatorButton, viewersNote } from "../lib/dialog.js";
import { h, render } from "../lib/dom.js";
import { count, duration, precise, sentence } from "../lib/format.js";
import { site } from "../lib/site.js";
import { card, empty, facts, prose, time } from "../lib/widgets.js";
import { diagnosis } from "./job/diagnosis.js";
import { followLog } from "./job/log.js";
import { gpusAsked, hostsOf, isOnCpu, isUnfinished, jobName, stateBadge } from "./jobs.js";

export function jobPage(page, id) {
  const path = `jobs/${encodeURIComponent(id)}`;
  const top = h("div", { class: "stack" }, h("h1", id));
  const about = card(null);
  const body = h("div", { class: "stack" });
  page.show(h("p", h("a", { href: "#/jobs" }, "← All jobs")), top, body);

  let job = null;
  /** A job that has ended changes no more, so one look after its end is the last. */
  function follow(what, everyMs, look) {
    let settled = false;
    page.poll(what, everyMs, async () => {
      const ended = !isUnfinished(job);
      if (!settled) await look(job);
      settled = ended;
    });
  }

  page.poll("the job", 3000, async () => {
    job = await get(path);
    render(top, title(job, path));
    render(about, details(job));
    if (body.hasChildNodes()) return;
    const first = h("div", { class: "columns" }, about, lossChart(page, path, follow));
    body.append(first, followLog(page, path), diagnosisCard(path, follow));
  });
}

function lossChart(page, path, follow) {
  const ifEmpty = "No loss yet. Your own code records it with gputide.job.end_step.";
  const options = { title: "Loss", format: precise, xName: "step", fromZero: false, ifEmpty };
  const chart = new Chart(page.signal, options);
  follow("the loss", 5000, async () => {
    const { steps, loss } = await get(`${path}/loss`);
    chart.draw(steps, [{ label: "Loss", values: loss, colour: "training" }]);
  });
  return chart.element;
}

function diagnosisCard(path, follow) {
  const verdict = h("div", { class: "stack diagnosis" }, empty("Loading…"));
  follow("the diagnosis", 20_000, async (job) => {
    const found = job.attempts > 0 && (await get(`${path}/diagnosis`));
    render(verdict, found ? diagnosis(found) : empty("There is nothing to judge until it runs."));
  });
  return card("Diagnosis", verdict);
}

const title = (job, path) => [
  h(
    "div",
    { class: "spread" },
    h("h1", `${job.id}: ${jobName(job)} `, stateBadge(job)),
    isUnfinished(job) && operatorButton("Cancel job", () => cancel(job, path)),
  ),
  isUnfinished(job) && viewersNote(),
];

function gpus(job) {
  if (isOnCpu(job)) return "none: it runs on the CPU, at low priority";
  const held = site.status?.gpus.filter((gpu) => gpu.job === job.id).map((gpu) => gpu.id) ?? [];
  const now = `${job.gpus} now${held.length ? ` (${held.join(", ")})` : ""}; `;
  return `${job.state === "running" ? now : ""}asked for ${gpusAsked(job)}`;
}

function details(job) {
  const lost = job.lost_steps === null ? "" : `, ${count(job.lost_steps, "step")}`;
  const { result } = job;
  return [
    h("p", h("b", prose(sentence(job.reason)))),
    facts([
      ["Command", job.command && h("code", job.command.join(" "))],
      ["GPUs", gpus(job)],
      [job.hosts.length > 1 ? "Hosts" : "Host", hostsOf(job)],
      ["Packages", job.requirements && h("code", job.requirements)],
      ["Submitted", time(job.submitted)],
      ["May start", time(job.may_start)],
      ["Started", time(job.started)],
      ["Ended", time(job.ended)],
      ["Ran", job.attempts && `${duration(job.ran_s)} in ${count(job.attempts, "attempt")}`],
      ["Work lost", job.lost_s && `${duration(job.lost_s)}${lost}`],
      [
        "Exit code",
        job.exit_code !== null && `${job.exit_code}${job.signal ? ` (${job.signal})` : ""}`,
      ],
      [
        "Model",
        result && [
          h("a", { href: "#/models" }, result.version),
          result.promoted ? ", promoted" : ", not promoted",
        ],
      ],
    ]),
    job.error && h("pre", { class: "output" }, job.error),
  ];
}

const cancel = (job, path) =>
  confirm({
    title: `Cancel ${job.id}?`,
    consequence:
      (job.state === "running"
        ? "It is killed at once, with no time to save"
        : "It leaves the queue") + ", and does not run again. Its log and its run folder stay.",
    verb: "Cancel job",
    kind: "danger",
    act: async (given) => `${(await post(`${path}/cancel`, given)).id} is cancelled.`,
  });
