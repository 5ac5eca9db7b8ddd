// Stored telemetry, as charts want it.

import { get } from "./api.js";

const POINTS = 240;

/** Without the time before the first reading, so that a young site's charts are not mostly blank. */
export async function getSeries(scope, lastS) {
  const { times, series } = await get("series", { scope, last_s: lastS, points: POINTS });
  const first = Math.max(
    0,
    times.findIndex((_, i) => series.some(({ values }) => values[i] !== null)),
  );
  return {
    times: times.slice(first),
    series: series.map((each) => ({ ...each, values: each.values.slice(first) })),
  };
}
