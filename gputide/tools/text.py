"""Formats results for the terminal. It is all plain text, so a user's words are never markup."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import get_args

from gputide.api.models import ModelEntry, ModelList
from gputide.api.overrides import Override
from gputide.api.status import Entry, GpuStatus, SiteHost, Status, Use
from gputide.base.wording import count
from gputide.fabric.findings import Finding

# The status of a larger site has a row for each host's GPUs that do the same, and not for each GPU.
_MOST_GPU_ROWS = 16


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.2%}"


def milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f} ms"


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {number:,}" for name, number in counts.items() if number) or "none"


def placed(gpus: str, hosts: int, chassis: bool) -> str:
    return f"{gpus} in a chassis" if chassis else f"{gpus} fixed in {count(hosts, 'host')}"


def status(site: Status) -> str:
    slo, ahead = site.slo, site.forecast
    known = f"{ahead.history_days:g} days of history"
    senders = tally({"shoppers": slo.shoppers, "load tests": slo.tests, "probes": slo.probes})
    recent = (
        f"{share(slo.attainment)} in the last {slo.window_s:.0f} s (requests: {senders})"
        if slo.requests
        else "no recent requests"
    )
    summary = [
        ("Hardware", _hardware(site)),
        ("Decision", f"{site.decision.action}: {site.decision.reason}"),
        *([("", site.decision.would_change)] if site.decision.would_change else []),
        *([("Mode", "shadow: nothing is lent")] if site.shadow else []),
        ("Traffic", f"{site.requests_per_s:g} req/s, with capacity for {site.capacity_rps:g}"),
        ("Forecast", f"up to {ahead.peak_rps:g} req/s within {ahead.horizon_s:.0f} s; {known}"),
        ("SLO", f"{slo.target:.2%} within {slo.threshold_ms:g} ms; {recent}"),
        ("Model", f"{site.model_version}{' (synthetic shop)' if site.synthetic_model else ''}"),
        *([("GPUs", _uses(site))] if site.gpus else []),
        ("Gateway", ", ".join(site.gateway_urls)),
        ("Admin API", site.admin_url),
    ]
    if recall := site.last_recall:
        took = f"{count(recall.gpus, 'GPU')} in {recall.took_s:.0f} s, at {local_time(recall.time)}"
        summary.append(("Last recall", took))
    summary += [("Host", host.note) for host in site.hosts if host.cordoned and host.note]
    summary += [("Problem", problem) for problem in site.problems]
    devices = gpus(site.gpus) if len(site.gpus) <= _MOST_GPU_ROWS else _grouped_gpus(site.gpus)
    return "\n\n".join(filter(None, [table(summary), devices, overrides(site.overrides)]))


def _hardware(site: Status) -> str:
    kind = "simulated" if site.simulated else "real"
    if not site.gpus:
        return f"{kind}, with no GPU: it serves and retrains on the CPU"
    hosts = count(len({gpu.host for gpu in site.gpus if gpu.host}), "host")
    where = "in a chassis" if site.chassis_url else f"in {hosts}, with no chassis"
    return f"{kind}, {count(len(site.gpus), 'GPU')} {where}"


def _uses(site: Status) -> str:
    uses = Counter(gpu.use for gpu in site.gpus)
    doing = tally({use: uses[use] for use in get_args(Use)})
    jobs = len({gpu.job for gpu in site.gpus if gpu.job})
    lent = f"; lent to {count(jobs, 'job')}" if jobs else ""
    return f"{doing}; {count(site.rankers, 'ranker')} ready{lent}"


def gpus(found: Sequence[GpuStatus]) -> str:
    rows = [(g.id, g.host or "-", g.use, g.job or "-", g.uuid, gpu_detail(g)) for g in found]
    return _gpu_table(("GPU", "HOST", "USE", "JOB", "UUID", ""), rows, found) if rows else ""


def _grouped_gpus(found: Sequence[GpuStatus]) -> str:
    alike = defaultdict(list)
    for gpu in found:
        alike[gpu.host or "-", gpu.use, gpu.job or "-", gpu_detail(gpu)].append(gpu.id)
    rows = [(*same, " ".join(ids), detail) for (*same, detail), ids in alike.items()]
    hosts = list(dict.fromkeys(row[0] for row in rows))
    rows.sort(key=lambda row: hosts.index(row[0]))
    return _gpu_table(("HOST", "USE", "JOB", "GPUS", ""), rows, found)


def _gpu_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], found: Sequence[GpuStatus]
) -> str:
    ways_back = [printable(f"For {gpu.id}: {gpu.way_back}") for gpu in found if gpu.way_back]
    return "\n".join([table([header, *rows]), *ways_back])


def hosts(found: Sequence[SiteHost]) -> str:
    rows = [
        (h.name, h.state, h.gateway or "-", len(h.gpus), ", ".join(h.jobs) or "-") for h in found
    ]
    notes = [printable(host.note) for host in found if host.note]
    return "\n".join([table([("HOST", "STATE", "GATEWAY", "GPUS", "JOBS"), *rows]), *notes])


def gpu_detail(gpu: GpuStatus) -> str:
    return gpu.problem or gpu.step or ("cordoned" if gpu.cordoned else "")


def findings(found: Sequence[Finding]) -> str:
    rows = []
    for each in found:
        status = each.status.upper() if each.fix else each.status
        rows += [("", status, each.check, each.detail)]
        rows += [("", "", "", f"Fix: {each.fix}")] if each.fix else []
    return table(rows)


def overrides(found: Sequence[Override]) -> str:
    rows = [
        (
            each.id,
            " ".join(
                filter(
                    None, [each.kind, each.gpu, each.host, f"{each.rps:g}/s" if each.rps else None]
                )
            ),
            each.starts.isoformat(" ", "minutes"),
            each.expires.isoformat(" ", "minutes"),
            each.owner,
            each.reason,
        )
        for each in found
    ]
    return table([("ID", "OVERRIDE", "FROM", "UNTIL", "OWNER", "REASON"), *rows]) if rows else ""


def history(entries: Sequence[Entry]) -> str:
    return (
        table((local_time(e.time), e.action, e.reason) for e in entries) or "Nothing has happened."
    )


def models(found: ModelList) -> str:
    if not found.models:
        return "No models. `gputide train` makes one."
    header = ("VERSION", "", "CREATED", "EVENTS", "ITEMS", "REASON")
    parts = [table([header, *map(_model_row, found.models)])]
    gains = [
        (gain.placement or "-", model.version, gain.clicks, gain.carts, gain.purchases)
        for model in found.models
        for gain in model.gains
    ]
    if gains:
        parts.append(table([("PLACEMENT", "VERSION", "CLICKS", "CARTS", "PURCHASES"), *gains]))
    if found.record_problem:
        parts.append(f"Warning: {found.record_problem}")
    if found.storage_problem:
        parts.append(f"This list may be out of date: {found.storage_problem}")
    if found.gains_problem:
        parts.append(f"Clicks and purchases are not shown: {found.gains_problem}")
    return "\n\n".join(parts)


def _model_row(model: ModelEntry) -> tuple[str, ...]:
    own_class = printable(model.model_class or "").rpartition(":")[2]
    kinds = ["synthetic" * bool(model.synthetic), "popular list" * bool(model.popular_only)]
    marks = ", ".join(filter(None, ["live" * model.live, *kinds, own_class]))
    if model.created is None:
        return (model.version, marks, "-", "-", "-", model.problem or "")
    sizes = (f"{model.events:,}", f"{model.items:,}")
    return (model.version, marks, local_time(model.created), *sizes, model.reason or "")


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")
