// What surrounds every page: whether its data is live, what is simulated, and who is looking.

import { logOut, SilenceError } from "./lib/api.js";
import { toast } from "./lib/dialog.js";
import { h, render } from "./lib/dom.js";
import { count, duration, exactClock, sentence } from "./lib/format.js";
import { isSilent, problemsOf, site } from "./lib/site.js";
import { badge, mark, muted } from "./lib/widgets.js";

const place = (id) => document.getElementById(id);

export function drawFrame() {
  const warnings = isSilent() ? [silence()] : oldReadings();
  const problems = site.status ? problemsOf(site.status).length : 0;
  document.body.classList.toggle("is-stale", isSilent());
  render(
    place("warnings"),
    warnings.map(({ what, detail, kind }) => h("p", { class: kind }, h("b", what), " ", detail)),
  );
  // Without the ages, which a screen reader would read out again at every refresh.
  render(place("announcer"), warnings.map(({ what }) => what).join(" "));
  render(
    place("labels"),
    problems > 0 && h("a", { href: "#/" }, badge("bad", count(problems, "problem"))),
    site.status?.simulated && badge("warn", "Simulated hardware"),
    site.status?.synthetic_model && badge("warn", "Synthetic model"),
    site.status?.shadow && badge("plain", "Shadow mode"),
  );
  const leave = () => logOut().catch((error) => toast(`You are still logged in. ${error.message}`));
  render(
    place("account"),
    warnings.length
      ? badge("bad", mark("quarantined"), "Stale")
      : site.status && badge("good", mark("serving"), "Live"),
    site.role && muted(site.role),
    h("button", { type: "button", class: "small", onclick: leave }, "Log out"),
  );
}

function silence() {
  const { failure, heardAt } = site;
  const answers = failure && !(failure instanceof SilenceError);
  const age =
    heardAt &&
    `What you see is from ${exactClock(heardAt / 1000)}, ${duration((Date.now() - heardAt) / 1000)} ago.`;
  return {
    kind: "silent",
    what: answers
      ? "Stale: the controller cannot give its status."
      : "Stale: the controller does not answer.",
    detail: [answers && `${sentence(failure.message)}.`, age, "The console keeps trying."]
      .filter(Boolean)
      .join(" "),
  };
}

function oldReadings() {
  if (!site.pool) return [];
  const counts = site.pool.gateway_counts;
  const cordoned = site.status.hosts.filter((host) => host.cordoned).map((host) => host.name);
  const hosts = site.pool.hosts
    .filter((host) => host.readings.stale && !cordoned.includes(host.name))
    .map((host) => host.name);
  return [
    counts.stale && {
      what: "Stale: the gateways’ counts are old.",
      detail: `Traffic and latency have been unknown for ${duration(counts.age_s)}.`,
    },
    hosts.length && {
      what: `Stale: no fresh readings from ${hosts.join(", ")}.`,
      detail: site.status.gpus.length > 0 && "GPUs there are marked as unseen.",
    },
  ].filter(Boolean);
}
