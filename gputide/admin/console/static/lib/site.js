// What every page knows of the site, and how old that is.

import { ApiError, get, whoAmI } from "./api.js";
import { poll, refresh } from "./poll.js";

const EVERY_MS = 2000;
const SILENT_AFTER_MS = 9000;
// What a request is given even so, as when a tab has long been hidden.
const GRACE_MS = 1500;

export const site = {
  role: null,
  status: null,
  pool: null,
  // By the browser's clock.
  heardAt: null,
  failure: null,
};

const changes = new EventTarget();
let isOverdue = false;

export const isOperator = () => site.role === "operator";

/** A request that hangs counts long before it fails. */
export const isSilent = () => isOverdue || site.failure !== null;

/** In Unix seconds, by the controller's clock: the browser's may be wrong. */
export const siteTime = () =>
  (site.pool ? Date.parse(site.pool.time) + Date.now() - site.heardAt : Date.now()) / 1000;

export const hasChassis = () => site.pool.training_host !== null;
/** What a GPU did when its host fell silent says nothing of what it does now. */
export function useOf(gpu) {
  const isUnseen = site.pool.hosts.some(({ name, readings }) => name === gpu.host && readings.stale);
  return isUnseen && gpu.use !== "quarantined" ? "unseen" : gpu.use;
}
export const hasGpus = () => site.status.gpus.length > 0;

/** The site's problems, and then each GPU's with its way back. A host that is out speaks for its own. */
export function problemsOf({ problems, gpus, hosts }) {
  const out = hosts.filter((host) => host.state !== "up");
  const isOut = (gpu) => out.some((host) => host.name === gpu.host || host.gpus.includes(gpu.id));
  const wayBack = (gpu) => (gpu.way_back ? `. The way back: ${gpu.way_back}` : "");
  return [
    ...problems,
    ...gpus
      .filter((gpu) => gpu.problem && !problems.includes(gpu.problem) && !isOut(gpu))
      .map((gpu) => `${gpu.id}: ${gpu.problem}${wayBack(gpu)}`),
  ];
}

export function onChange(listener, signal) {
  changes.addEventListener("change", listener, { signal });
  listener();
}

const announce = () => changes.dispatchEvent(new Event("change"));

/** Resolves after the first look, whatever came of it. */
export function followSite() {
  poll(look, EVERY_MS);
  return new Promise((resolve) => changes.addEventListener("change", resolve, { once: true }));
}

function lapse() {
  isOverdue = true;
  announce();
}

async function look() {
  const ageMs = site.heardAt ? Date.now() - site.heardAt : 0;
  const deadline = setTimeout(lapse, Math.max(GRACE_MS, SILENT_AFTER_MS - ageMs));
  try {
    site.role ??= await whoAmI();
    [site.status, site.pool] = await Promise.all([get("status"), get("pool")]);
    if (site.failure) refresh(); // The slow polls need not wait for their turn.
    [site.heardAt, site.failure] = [Date.now(), null];
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    site.failure = error;
  } finally {
    isOverdue = false;
    clearTimeout(deadline);
    announce();
  }
}
