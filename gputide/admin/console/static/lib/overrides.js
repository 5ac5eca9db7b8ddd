// An operator's overrides, each with a dialog that says what will happen.

import { post } from "./api.js";
import { confirm, field } from "./dialog.js";
import { h } from "./dom.js";
import { count, duration, moment, number, seconds } from "./format.js";
import { hasChassis, site, siteTime } from "./site.js";
import { options } from "./widgets.js";

const LENGTHS = [
  ["1h", "1 hour"],
  ["4h", "4 hours"],
  ["12h", "12 hours"],
  ["1d", "1 day"],
  ["3d", "3 days"],
  ["7d", "7 days"],
];
const HOLDS = ["recall", "freeze"];

// A repair often waits for parts.
const LENGTHS_FOR_HOSTS = [...LENGTHS, ["30d", "30 days"]];

const overrideFields = (lengths = LENGTHS, usual = "1d") => [
  field("Reason", h("input", { name: "reason", maxlength: 1000, autocomplete: "off" })),
  field("For", h("select", { name: "lasts" }, options(lengths, usual))),
];

export const isInForce = (override) => seconds(override.starts) <= siteTime();
export const holdsInForce = () =>
  site.status.overrides.filter((o) => HOLDS.includes(o.kind) && isInForce(o));

const overridesOf = (gpu, kind) =>
  site.status.overrides.filter((o) => o.kind === kind && o.gpu === gpu.id);
export const cordonsOf = (gpu) => overridesOf(gpu, "cordon");
export const cordonsOfHost = (name) =>
  site.status.overrides.filter((o) => o.kind === "cordon" && o.host === name && isInForce(o));

export function describe({ kind, gpu, host, rps }) {
  const where = host && `${gpu ? "to" : "of"} ${host}`;
  return [kind, gpu && `of ${gpu}`, where, rps && `at ${number(rps)} req/s`]
    .filter(Boolean)
    .join(" ");
}

const listed = (words) => new Intl.ListFormat("en-GB").format(words);

function toldToStop(jobs) {
  const is = jobs.length === 1 ? "is" : "are";
  return jobs.length ? `${listed(jobs)} ${is} told to save and stop, and ${is} queued again. ` : "";
}

function whatComesHome() {
  const jobs = new Set(site.status.gpus.map((gpu) => gpu.job).filter(Boolean));
  const lent = site.pool.gpus.filter((gpu) => gpu.goal === "training").length;
  if (!lent) return "No GPU is lent now.";
  return (
    toldToStop([...jobs]) +
    `${count(lent, "GPU")} will serve again, with a deadline of ${duration(site.status.recall_deadline_s)}.`
  );
}

function hold(kind, title, verb) {
  confirm({
    title,
    consequence: `${whatComesHome()} Nothing is lent until this expires or you unfreeze.`,
    fields: overrideFields(),
    verb,
    kind: kind === "recall" ? "danger" : "primary",
    act: async (given) =>
      `The ${kind} stands until ${moment((await post("overrides", { ...given, kind })).expires)}.`,
  });
}

export const recall = () => hold("recall", "Recall all GPUs?", "Recall");
export const freeze = () => hold("freeze", "Freeze lending?", "Freeze");

export const whose = (overrides) =>
  listed(overrides.map((each) => `${each.owner}’s ${describe(each)} (${each.reason})`));

/** Ends the overrides that the dialog names, and none that is set while it is open. */
function countermand(overrides, { title, effect, verb }) {
  const which = { kinds: overrides.map(({ kind }) => kind), ids: overrides.map(({ id }) => id) };
  const act = async (given) => {
    const { ended } = await post("overrides/end", { ...given, ...which });
    return ended.length ? `Ended: ${whose(ended)}.` : "It had ended already.";
  };
  confirm({ title, consequence: `This ends ${whose(overrides)}. ${effect}`, verb, act });
}

export const unfreeze = () =>
  countermand(holdsInForce(), {
    title: "Unfreeze lending?",
    effect: "Queued jobs get GPUs again as soon as the gate and other overrides allow.",
    verb: "Unfreeze",
  });

export const endOverride = (override) =>
  countermand([override], {
    title: `End this ${override.kind}?`,
    effect: `The policy goes on without it, and may lend${hasChassis() ? " or move" : ""} GPUs at once.`,
    verb: "End it",
  });

export const uncordon = (gpu) =>
  countermand(cordonsOf(gpu), {
    title: `Uncordon ${gpu.id}?`,
    effect: `${gpu.id} may be lent again, as soon as the gate and other overrides allow.`,
    verb: "Uncordon",
  });

const ifLent = (gpu) =>
  gpu.job ? ` It is lent now, so ${gpu.job} is told to save and stop.` : "";

export const cordon = (gpu) =>
  confirm({
    title: `Cordon ${gpu.id}?`,
    consequence: `${gpu.id} serves, and is not lent until this expires or you uncordon it.${ifLent(gpu)}`,
    fields: overrideFields(),
    verb: "Cordon",
    act: async (given) => {
      const { expires } = await post("overrides", { ...given, kind: "cordon", gpu: gpu.id });
      return `${gpu.id} is cordoned until ${moment(expires)}.`;
    },
  });

export const uncordonHost = ({ name }) =>
  countermand(cordonsOfHost(name), {
    title: `Uncordon ${name}?`,
    effect: `${name} counts again, and gets jobs again, as soon as it answers.`,
    verb: "Uncordon",
  });

export function cordonHost({ name, jobs }) {
  const loans = name === site.pool.training_host ? "No GPU is lent" : "It gets no job";
  confirm({
    title: `Cordon ${name}?`,
    consequence:
      `${toldToStop(jobs)}${name} is out until this expires or you uncordon it. ${loans}, and ` +
      "its capacity is not counted on. It serves for as long as it runs.",
    fields: overrideFields(LENGTHS_FOR_HOSTS, "30d"),
    verb: "Cordon",
    act: async (given) => {
      const { expires } = await post("overrides", { ...given, kind: "cordon", host: name });
      return `${name} is cordoned until ${moment(expires)}.`;
    },
  });
}

/** Asking for a GPU on its own host is what ends a quarantine, with or without a chassis. */
export const retry = (gpu) =>
  confirm({
    title: `Try ${gpu.id} again?`,
    consequence: `${gpu.id} is started now. If it fails again, it goes back into quarantine.`,
    verb: "Try again",
    act: async (given) => {
      await post(`gpus/${encodeURIComponent(gpu.id)}/move`, { ...given, host: gpu.home });
      return `${gpu.id} is being started.`;
    },
  });

/** Its own host comes first, unless it serves there. In shadow mode a GPU may only go home. */
export const destinations = (gpu) =>
  [...new Set([gpu.home, ...site.pool.hosts.map(({ name }) => name)])]
    .filter((host) => gpu.use !== "serving" || host !== gpu.host)
    .filter((host) => !site.status.shadow || host === gpu.home);

export function move(gpu) {
  const hosts = destinations(gpu).map((name) => [name, name === gpu.home ? `${name} (its own)` : name]);
  const earlier = overridesOf(gpu, "move");
  confirm({
    title: `Move ${gpu.id}?`,
    consequence:
      `${gpu.id} answers no requests while it moves. It then serves on the host you choose, and is not ` +
      `lent until this expires${gpu.goal === "training" ? "" : " or it is moved to its own host"}.` +
      `${ifLent(gpu)}${earlier.length ? ` This ends ${whose(earlier)}.` : ""}`,
    fields: [
      field("To host", h("select", { name: "host" }, options(hosts))),
      overrideFields(),
      h(
        "label",
        h("input", { type: "checkbox", name: "force", value: "true" }),
        " Force it, even if serving needs it now",
      ),
    ],
    verb: "Move",
    act: async (given) => {
      const request = { ...given, force: "force" in given };
      const { host } = await post(`gpus/${encodeURIComponent(gpu.id)}/move`, request);
      return `${gpu.id} is to serve on ${host}.`;
    },
  });
}
