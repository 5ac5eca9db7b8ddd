// What every page knows of the site, and how old that is.

import { ApiError, get } from "./api.js";
import { poll } from "./poll.js";

const EVERY_MS = 2000;
const SILENT_AFTER_MS = 7000;

export const site = {
  role: null,
  status: null,
  pool: null,
  // By the browser's clock.
  heardAt: null,
  failure: null,
};

const changes = new EventTarget();
let askedAt = null;

export const isOperator = () => site.role === "operator";

/** A request that hangs counts long before it fails. */
export const isSilent = () =>
  Boolean(site.failure) || (askedAt !== null && Date.now() - askedAt > SILENT_AFTER_MS);

/** In Unix seconds, by the controller's clock: the browser's may be wrong. */
export const siteTime = () =>
  (site.pool ? Date.parse(site.pool.time) + Date.now() - site.heardAt : Date.now()) / 1000;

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

async function look() {
  askedAt = Date.now();
  const overdue = setTimeout(announce, SILENT_AFTER_MS + 100);
  try {
    site.role ??= (await get("session")).role;
    [site.status, site.pool] = await Promise.all([get("status"), get("pool")]);
    [site.heardAt, site.failure] = [Date.now(), null];
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    site.failure = error;
  } finally {
    askedAt = null;
    clearTimeout(overdue);
    announce();
  }
}
