// An operator's orders, each with a dialog that says what will happen.

import { post } from "./api.js";
import { confirm, field } from "./dialog.js";
import { h } from "./dom.js";
import { count, duration, moment, number, seconds } from "./format.js";
import { site, siteTime } from "./site.js";
import { options } from "./widgets.js";

const OWNER_KEY = "gputide.owner";
const LENGTHS = [
  ["1h", "1 hour"],
  ["4h", "4 hours"],
  ["12h", "12 hours"],
  ["1d", "1 day"],
  ["3d", "3 days"],
  ["7d", "7 days"],
];
const HOLDS = ["recall", "freeze"];

const ownerField = () =>
  field(
    "Your name",
    h("input", { name: "owner", maxlength: 200, value: localStorage.getItem(OWNER_KEY) }),
  );

const orderFields = () => [
  field("Reason", h("input", { name: "reason", maxlength: 1000, autocomplete: "off" })),
  field("For", h("select", { name: "lasts" }, options(LENGTHS, "1d"))),
  ownerField(),
];

/** Empty fields are left to the server's defaults. */
function send(path, given, fixed) {
  localStorage.setItem(OWNER_KEY, given.owner);
  const filled = Object.entries(given).filter(([, value]) => value.trim());
  return post(path, { ...Object.fromEntries(filled), ...fixed });
}

export const isInForce = (override) => seconds(override.starts) <= siteTime();
export const holdsInForce = () =>
  site.status.overrides.filter((o) => HOLDS.includes(o.kind) && isInForce(o));

export function describe({ kind, gpu, host, rps }) {
  return [kind, gpu && `of ${gpu}`, host && `to ${host}`, rps && `at ${number(rps)} req/s`]
    .filter(Boolean)
    .join(" ");
}

function whatComesHome() {
  const lent = site.pool.gpus.filter((gpu) => gpu.goal === "training").length;
  if (!lent) return "No GPU is lent now.";
  return (
    `${site.pool.job_id ?? "The job"} is told to save and stop, and is queued again. ` +
    `${count(lent, "GPU")} will serve again, with a deadline of ${duration(site.status.recall_deadline_s)}.`
  );
}

function hold(kind, title, verb) {
  confirm({
    title,
    consequence: `${whatComesHome()} Nothing is lent until this expires or you unfreeze.`,
    fields: orderFields(),
    verb,
    kind: kind === "recall" ? "danger" : "primary",
    act: async (given) =>
      `The ${kind} stands until ${moment((await send("overrides", given, { kind })).expires)}.`,
  });
}

export const recall = () => hold("recall", "Recall all GPUs?", "Recall");
export const freeze = () => hold("freeze", "Freeze lending?", "Freeze");

function countermand({ title, consequence, verb, which }) {
  const act = async (given) => {
    const { ended } = await send("overrides/end", given, which);
    return ended.length ? `Ended: ${ended.map(describe).join(", ")}.` : "It had ended already.";
  };
  confirm({ title, consequence, fields: [ownerField()], verb, act });
}

const whose = (override) => `${override.owner}’s ${describe(override)} (${override.reason})`;

export const unfreeze = () =>
  countermand({
    title: "Unfreeze lending?",
    consequence: `This ends ${holdsInForce().map(whose).join(" and ")}. Queued jobs get GPUs again as soon as the gate allows.`,
    verb: "Unfreeze",
    which: { kinds: HOLDS },
  });

export const endOverride = (override) =>
  countermand({
    title: `End this ${override.kind}?`,
    consequence: `This ends ${whose(override)}. The policy goes on without it, and may lend or move GPUs at once.`,
    verb: "End it",
    which: { kinds: [override.kind], id: override.id },
  });

export const uncordon = (gpu) =>
  countermand({
    title: `Uncordon ${gpu.id}?`,
    consequence: `${gpu.id} may be lent again, as soon as the gate and other overrides allow.`,
    verb: "Uncordon",
    which: { kinds: ["cordon"], gpu: gpu.id },
  });

const ifLent = (gpu) =>
  gpu.goal === "training"
    ? ` It is lent now, so ${site.pool.job_id ?? "its job"} is told to save and stop.`
    : "";

export const cordon = (gpu) =>
  confirm({
    title: `Cordon ${gpu.id}?`,
    consequence: `${gpu.id} serves, and is not lent until this expires or you uncordon it.${ifLent(gpu)}`,
    fields: orderFields(),
    verb: "Cordon",
    act: async (given) => {
      const { expires } = await send("overrides", given, { kind: "cordon", gpu: gpu.id });
      return `${gpu.id} is cordoned until ${moment(expires)}.`;
    },
  });

export function move(gpu) {
  const hosts = site.pool.hosts.map(({ name }) => [
    name,
    name === gpu.home ? `${name} (its own)` : name,
  ]);
  const also =
    gpu.goal === "training" ? ifLent(gpu) : " Moving it to its own host lets it be lent again.";
  confirm({
    title: `Move ${gpu.id}?`,
    consequence:
      `${gpu.id} answers no requests while it moves. It then serves on the host you choose, and is not ` +
      `lent until this expires.${also}`,
    fields: [
      field("To host", h("select", { name: "host" }, options(hosts, gpu.home))),
      orderFields(),
      h(
        "label",
        h("input", { type: "checkbox", name: "force", value: "true" }),
        " Force it, even if serving needs it now",
      ),
    ],
    verb: "Move",
    act: async (given) => {
      const { host } = await send(`gpus/${encodeURIComponent(gpu.id)}/move`, given, {
        force: "force" in given,
      });
      return `${gpu.id} is to serve on ${host}.`;
    },
  });
}
