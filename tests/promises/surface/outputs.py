"""The fields of each command's `--json`, from running it."""

import contextlib
import io
import shlex
import typing
from types import SimpleNamespace
from unittest import mock

import httpx

from gputide.api.client import AdminClient
from gputide.cli import load_run
from gputide.cli.common import Context
from gputide.fabric.drivers.loader import open_driver
from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.models.training.run_folder import Outcome
from gputide.tools.bench.serving.report import ServingReport
from gputide.tools.bench.training import Memory, Speed
from gputide.tools.demo_view import DayResult
from gputide.tools.drill.run import DrillResult
from tests.promises.surface import fields
from tests.promises.surface.commands import every_command

_SITE = "--admin-url=http://127.0.0.1"
_CHASSIS = "--url=http://127.0.0.1"
_JSON = {"content-type": "application/json"}
# Run in this order, in the folder of `busy_site`. A command may have several lines.
_RUNS = f"""
    bench storage . --seconds=0.001
    bench training --workers=1
    diagnose job-1 {_SITE}
    doctor --set=api.port=0 --set=admin.port=0
    fabric list {_CHASSIS}
    fabric detach gpu-1 {_CHASSIS}
    fabric attach gpu-1 host-1 {_CHASSIS}
    init {_CHASSIS}
    import events.csv
    evaluate --split=last --set=training.max_steps=1
    imports list
    imports undo 1
    simulate trace.csv
    report
    models list
    models add state/models/v2
    models promote v2
    models rollback
    status {_SITE}
    history {_SITE}
    gpus list {_SITE}
    gpus telemetry {_SITE}
    gpus move gpu-1 host-2 --force {_SITE}
    gpus cordon gpu-1 {_SITE}
    gpus uncordon gpu-1 {_SITE}
    recall {_SITE}
    freeze --from=2026-12-24 {_SITE}
    unfreeze {_SITE}
    sale --rps=50 {_SITE}
    sale --cancel=5 {_SITE}
    hosts list {_SITE}
    hosts cordon host-2 {_SITE}
    hosts uncordon host-2 {_SITE}
    shadow {_SITE}
    shadow --off {_SITE}
    train {_SITE}
    jobs submit --working-dir=redis {_SITE} true
    jobs list {_SITE}
    jobs show job-1 {_SITE}
    jobs logs job-1 {_SITE}
    jobs download job-1 downloaded {_SITE}
    jobs cancel job-1 {_SITE}
"""


def _by_type():
    """What those report that need Ray, or take seconds."""
    load = typing.get_type_hints(load_run.LoadTestResult)
    load["report"] = SimpleNamespace(**typing.get_type_hints(load["report"]))
    return {
        "gputide bench serving": ServingReport,
        "gputide demo": DayResult,
        "gputide drill": DrillResult,
        "gputide loadtest": load_run.LoadTestResult(**load).flat(),
        "gputide train": Outcome,
    }


def lines(site):
    (site.folder / "events.csv").write_text("user,item,time\nuser-0,SKU-1,2026-01-11T00:00:00Z\n")
    (site.folder / "trace.csv").write_text(
        "timestamp,count\n2026-01-01T00:00,1\n2026-01-01T00:01,2"
    )
    with _stand_ins(site):
        results = [*filter(None, map(_run, _RUNS.strip().splitlines())), *_by_type().items()]
    for name, result in results:
        yield from fields.of_value(f"json {name} $", result)
    # Typed as a mapping, but the names are fixed.
    for name, mapping in (("gputide simulate", "policies"), ("gputide evaluate", "baselines")):
        result = dict(results).get(name, {})
        keys = (result if isinstance(result, dict) else vars(result)).get(mapping, ())
        yield from (f"json {name} $.{mapping}.{key}: object" for key in keys)
    if unknown := _reporting() - dict(results).keys():
        raise LookupError(
            f"the --json of {sorted(unknown)} has no known shape; add it to {__file__}"
        )


def _reporting():
    commands = every_command().items()
    return {name for name, each in commands if any("--json" in p.opts for p in each.params)}


def _run(line):
    """Its name, and what it reported. None for a command that is gone."""
    words = shlex.split(line)
    for length in (1, 2):
        if (name := " ".join(["gputide", *words[:length]])) in _reporting():
            break
    else:
        return None
    arguments, said = [*words, "--json", "--state-dir=state"], io.StringIO()
    with (
        mock.patch.object(Context, "report") as report,
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
        contextlib.suppress(SystemExit),
    ):
        every_command()["gputide"].main(arguments)
    if not report.called:
        raise LookupError(f"`gputide {line.strip()} --json` reported nothing: {said.getvalue()}")
    return name, report.call_args.args[0]


@contextlib.contextmanager
def _stand_ins(site):
    """The site and a chassis without sockets, and a training benchmark that takes no time."""

    def to_the_site(request):
        reply = site.call(request.method, request.url, content=request.read(), headers=_JSON)
        return httpx.Response(reply.status_code, content=reply.content, headers=reply.headers)

    admin = httpx.Client(transport=httpx.MockTransport(to_the_site), base_url="http://127.0.0.1")
    chassis = SimulatedChassis(2)
    wire = httpx.ASGITransport(create_app(chassis, 0))
    bench = SimpleNamespace(
        speed=lambda n: Speed(n, 1, 1, 1, [1]), memory=lambda: Memory(1, 1, 1, 1)
    )
    with (
        contextlib.chdir(site.folder),
        mock.patch.dict("os.environ", GPUTIDE_TOKEN="unused", GPUTIDE_STORE_URL=""),
        mock.patch.object(AdminClient, "connect", return_value=AdminClient(admin)),
        mock.patch("gputide.fabric.drivers.loader.open_driver", lambda s: open_driver(s, wire)),
        mock.patch("gputide.tools.bench.training.Bench", return_value=bench),
        mock.patch("gputide.cli.bench.interrupt_on_signals"),
    ):
        yield
