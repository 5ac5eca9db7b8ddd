"""The commands that run a site in the foreground.

`up` runs all of it that belongs on this machine, and `controller`, `head` and `agent` run one part.
`demo` and `drill` start a simulated site of their own.
"""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gputide.base.errors import GputideError, HostError, UsageError
from gputide.base.wording import count
from gputide.cli.common import MAX_GPUS, Columns, Context, DateOrder, Timezone, interrupt_on_signals
from gputide.config.loading import config_of
from gputide.config.plan import Roles
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.fabric.hardware import discovery
from gputide.fabric.hardware.visible_devices import VARIABLE as VISIBLE_DEVICES
from gputide.runtime import topology
from gputide.runtime.sockets import is_local
from gputide.tools import text

if TYPE_CHECKING:
    from gputide.runtime.supervisor import Supervisor

_SIMULATED_GPUS = 8


def up(
    context: Context,
    gpus: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MAX_GPUS,
            help="How many to use; 0 serves on the CPU. A machine with no NVIDIA device simulates "
            "them. [default: all, or 8 with --simulate]",
        ),
    ] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Simulate the GPUs, whatever this machine has.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="As api.port; 0 picks a free one.")
    ] = None,
    admin_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="As admin.port; 0 picks a free one.")
    ] = None,
) -> None:
    """Run a site in the foreground, on this machine's GPUs or else on its CPU.

    With site.hosts set, this runs those of the site's parts whose address this machine has.
    """
    from gputide.runtime.layout import SiteOptions
    from gputide.runtime.supervisor import machine_site, simulated_site

    config = context.config
    if config.site.hosts:
        if (gpus, port, admin_port) != (None, None, None):
            raise UsageError("with site.hosts set, the config gives the GPUs and the ports")
        if simulate and not config.simulated:
            raise UsageError(
                "with site.hosts set, all hosts must agree on --simulate; set chassis.simulated = "
                "true in the config instead"
            )
        _run_roles(context, _local_roles(config), "This machine's parts are up.")
        return
    if gpus == 0:  # There is nothing to simulate, so the site is real.
        config = config_of({**context.settings, "chassis.simulated": False})
    real = _real_gpus(context, gpus, simulate=simulate or config.simulated)
    gpus = (gpus or _SIMULATED_GPUS) if real is None else len(real)
    _check_min_serving_gpus(context, gpus)
    port = config.api.port if port is None else port
    admin_port = config.admin.port if admin_port is None else admin_port
    if real is None:
        options = SiteOptions(context.state, config.as_simulated(), gpus, port, admin_port)
        site, size = simulated_site(options, context.say), count(gpus, "simulated GPU")
    else:
        options = SiteOptions(context.state, config, gpus, port, admin_port)
        site = machine_site(options, real, context.say)
        size = count(gpus, "GPU") if gpus else "no GPU: it serves and retrains on the CPU"
    _run_in_foreground(context, site, f"The site is up, with {size}.")


def _real_gpus(context: Context, wanted: int | None, *, simulate: bool) -> list[str] | None:
    """The UUIDs of the GPUs that `up` uses, or None if it simulates them."""
    if wanted == 0:
        return []
    machine = discovery.Machine()
    try:
        if simulate or (wanted and not machine.has_nvidia_device()):
            return None
        found = machine.usable_gpus(wanted)
    except HostError as error:
        raise HostError(
            f"{str(error).rstrip('.')}. Until then, `gputide up --gpus 0` serves on the CPU, and "
            "`gputide up --simulate` simulates GPUs."
        ) from None
    visible = machine.environ.get(VISIBLE_DEVICES)
    limit = "" if visible is None else f" with {VISIBLE_DEVICES}={visible!r}"
    if wanted and len(found) < wanted:
        raise UsageError(
            f"--gpus is {wanted}, but this machine has {count(len(found), 'GPU')}{limit}; ask for "
            "fewer, or simulate them with --simulate"
        )
    context.say(f"Found {count(len(found), 'GPU')}{limit}")
    for number, gpu in enumerate(found, 1):
        context.say(f"  gpu-{number}  {gpu}")
    return [gpu.uuid for gpu in found]


def _local_roles(config: Config) -> Roles:
    topology.require_complete(config)
    controls, hosts = is_local(str(config.site.control_address)), topology.local_hosts(config)
    if not (controls or hosts):
        raise UsageError("this machine has neither site.control_address nor one of site.hosts")
    return Roles(controller=controls, head=controls, agents=hosts)


def controller(
    context: Context,
    head: Annotated[
        bool, typer.Option(help="Run Ray's head too. Without it, `gputide head` must.")
    ] = True,
) -> None:
    """Run the controller and the admin API, on the control host."""
    _run_roles(context, Roles(controller=True, head=head), "The controller is up.")


def head(context: Context) -> None:
    """Run Ray's head alone, so that a restart of the controller costs no ranker."""
    _run_roles(context, Roles(head=True), "Ray's head is up.")


def agent(
    context: Context,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="[default: the one whose address this machine has]"),
    ] = None,
) -> None:
    """Run this GPU host's agent and gateway. It needs root to switch users or to hot-plug."""
    topology.require_complete(context.config)
    name = topology.own_host(context.config, host)
    _run_roles(context, Roles(agents=(name,)), f"The agent of {name} is running.")


def _run_roles(context: Context, roles: Roles, greeting: str) -> None:
    from gputide.runtime.supervisor import configured_site

    _run_in_foreground(
        context, configured_site(context.state, context.config, roles, context.say), greeting
    )


def _run_in_foreground(
    context: Context, laid_out: "AbstractContextManager[Supervisor]", greeting: str
) -> None:
    interrupt_on_signals()
    with contextlib.suppress(KeyboardInterrupt), laid_out as site:
        site.start()
        plan = site.plan
        urls = [plan.host(name).gateway_url for name in plan.roles.agents]
        rows: list[tuple[str, object]] = [("  Gateway", url) for url in urls if url]
        if plan.roles.controller:
            rows.append(("  Admin API", f"{plan.admin_url} (token in {plan.state.admin_token})"))
            rows.append(("  Console", f"{plan.admin_url}/ (that token, or viewer.token beside it)"))
        if plan.config.api.address == "0.0.0.0":
            rows[0] = ("  Gateway", f"{urls[0]}, and on every other address of this machine")
        context.say(f"{greeting} Ctrl-C stops it.")
        context.say(text.table([*rows, ("  Logs", plan.state.logs)]))
        while True:
            site.check()
            time.sleep(0.5)
    context.say("It has stopped." if context.config.site.hosts else "The site has stopped.")


def demo(
    context: Context,
    events: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A shop's export. [default: a synthetic shop]"),
    ] = None,
    gpus: Annotated[int, typer.Option(min=1, max=MAX_GPUS, help="To simulate.")] = 8,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 picks a free one.")
    ] = 0,
    columns: Columns = None,
    date_order: DateOrder = None,
    timezone: Timezone = "UTC",
) -> None:
    """Watch one compressed day on a simulated site: serve, lend, retrain, recall.

    It runs in a temporary state folder, unless --state-dir names a new one to keep.
    """
    from gputide.models.data.importing import ImportOptions, parse_columns
    from gputide.runtime.layout import SiteOptions
    from gputide.tools.demo import DemoShop, run_demo
    from gputide.tools.demo_view import open_view, summary

    if context.config.site.hosts or context.config.tls.cert_file or context.config.storage.url:
        raise UsageError("the demo is a simulated site of its own; leave out the site's config")
    _check_min_serving_gpus(context, gpus - 1)
    interrupt_on_signals()
    options = ImportOptions(parse_columns(columns or ""), date_order, timezone, allow_skipped=True)
    config = config_of(context.own_settings).as_simulated()
    shop = DemoShop.from_file(events, options) if events else DemoShop.synthetic()
    try:
        with _demo_folder(context) as state, open_view(to_stderr=context.json) as view:
            result = run_demo(SiteOptions(state, config, gpus, port, 0), shop, view)
    except KeyboardInterrupt:
        raise GputideError("the demo was stopped before the day was over") from None
    context.conclude(result, summary(result), passed=result.passed)


@contextlib.contextmanager
def _demo_folder(context: Context) -> Iterator[StateFolder]:
    if context.state_dir_given:
        yield context.state
        return
    state = StateFolder(Path(tempfile.mkdtemp(prefix="gputide-demo-")))
    try:
        yield state
    except BaseException as error:
        # After an error, a folder with logs stays: the message points to them.
        if isinstance(error, KeyboardInterrupt) or not state.logs.exists():
            shutil.rmtree(state.root)
        raise
    shutil.rmtree(state.root)


def drill(
    context: Context,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="One of: rankers, gateway, head, controller, agent, chassis, holder, deaf-job, "
            "corrupt-model, store, flash-sale, full-disk, hung-folder, cpu-only-model, host, "
            "several-loans. May be repeated. [default: all]",
        ),
    ] = None,
    gpus: Annotated[int, typer.Option(min=2, max=MAX_GPUS, help="To simulate.")] = 3,
    without: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SAFEGUARD",
            help="Switch one off, to see the drill fail: gate, job-deadline or restarts.",
        ),
    ] = None,
) -> None:
    """Inject real faults into a simulated site under load, and check that it survives and heals.

    The site is the drill's own, in a temporary folder. It never touches the state folder.
    """
    from gputide.tools.drill.faults import enter_namespace
    from gputide.tools.drill.harness import DrillSettings
    from gputide.tools.drill.run import run_drill, summary
    from gputide.tools.drill.scenarios import NEED_MOUNTS, choose

    scenarios, settings = (
        choose(only or []),
        DrillSettings.of(gpus, context.own_settings, without or ()),
    )
    if NEED_MOUNTS.intersection(scenarios.values()):
        enter_namespace()
    interrupt_on_signals()
    # On a site's own host, training the first model would open a GPU that may have to leave.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        result = run_drill(settings, scenarios, context.say)
    except KeyboardInterrupt:
        raise GputideError("the drill was stopped before its end") from None
    context.conclude(result, summary(result), passed=result.passed)


def _check_min_serving_gpus(context: Context, most: int) -> None:
    if (least := context.config.policy.min_serving_gpus) > most:
        raise UsageError(
            f"policy.min_serving_gpus is {least}, but with these --gpus it can be at most {most}; "
            "lower it or add a GPU"
        )
