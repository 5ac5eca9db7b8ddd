// Telemetry: each GPU, port, disk and host over time.

import { Chart, nthLook } from "../lib/chart.js";
import { h, render } from "../lib/dom.js";
import { bytes, bytesPerSecond, percent, withUnit } from "../lib/format.js";
import { getSeries } from "../lib/series.js";
import { hasChassis, hasGpus } from "../lib/site.js";
import { heading, periodPicker } from "../lib/widgets.js";

const SECTIONS = [
  {
    scope: "gpu",
    title: "GPUs",
    isThere: hasGpus,
    ifEmpty: "No GPU reported this in the period.",
    charts: [
      { name: "utilization", title: "Use", format: percent, top: 1 },
      { name: "memory_used_bytes", title: "Memory", format: bytes },
      { name: "power_w", title: "Power", format: withUnit("W") },
      { name: "temperature_c", title: "Temperature", format: withUnit("°C"), fromZero: false },
      { name: "pcie_rx_bytes_per_s", title: "PCIe, host to GPU", format: bytesPerSecond },
      { name: "pcie_tx_bytes_per_s", title: "PCIe, GPU to host", format: bytesPerSecond },
    ],
  },
  {
    scope: "port",
    title: "Switch ports",
    isThere: () => hasChassis() && hasGpus(),
    ifEmpty: "The chassis gave no counters in the period.",
    charts: [
      { name: "rx_bytes_per_s", title: "Received", format: bytesPerSecond },
      { name: "tx_bytes_per_s", title: "Sent", format: bytesPerSecond },
    ],
  },
  {
    scope: "disk",
    title: "Disks",
    ifEmpty: "No host reported a disk in the period.",
    charts: [
      { name: "read_bytes_per_s", title: "Read", format: bytesPerSecond },
      { name: "write_bytes_per_s", title: "Written", format: bytesPerSecond },
    ],
  },
  {
    scope: "host",
    title: "Hosts",
    ifEmpty: "No host reported this in the period.",
    charts: [
      { name: "cpu", title: "CPU", format: percent, top: 1 },
      { name: "memory_used_bytes", title: "Memory", format: bytes },
    ],
  },
];

const period = { seconds: 900 };
const byName = new Intl.Collator("en", { numeric: true }).compare;

export function telemetryPage(page) {
  const note = h("p", { class: "muted" });
  page.show(
    heading("Telemetry", periodPicker(period)),
    note,
    ...SECTIONS.map((each) => section(page, each)),
  );
  page.onSiteChange(({ status }) => {
    const whose = hasChassis() ? "GPUs’ and ports’" : "GPUs’";
    const simulated = `The ${whose} readings are simulated; the disks and hosts are all one machine’s. `;
    render(
      note,
      status.simulated && hasGpus() && simulated,
      "Choose a name under a chart to see only that line.",
    );
  });
}

function section(page, { scope, title, ifEmpty, charts, isThere }) {
  const drawn = charts.map((options) => new Chart(page.signal, { ...options, ifEmpty }));
  page.poll(`the charts of ${title}`, 10_000, async () => {
    const { times, series } = await getSeries(scope, period.seconds);
    const subjects = [...new Set(series.map((each) => each.subject))].sort(byName);
    const lines = (name) =>
      subjects.flatMap((subject, n) => {
        const found = series.find((each) => each.subject === subject && each.name === name);
        return found ? [{ label: subject, values: found.values, ...nthLook(n) }] : [];
      });
    charts.forEach(({ name }, n) => drawn[n].draw(times, lines(name)));
  });
  const element = h(
    "section",
    { class: "stack", hidden: Boolean(isThere) },
    h("h2", title),
    h(
      "div",
      { class: "columns" },
      drawn.map((chart) => chart.element),
    ),
  );
  if (isThere) page.onSiteChange(() => (element.hidden = !isThere()));
  return element;
}
