"""The command line. This file lists every command with the function that runs it.

`common` has what they share. Commands import what is heavy only when they run.
"""

import importlib.metadata
from typing import Annotated

import typer

from gputide.cli import (
    bench,
    diagnose,
    fabric,
    imports,
    installing,
    jobs,
    load,
    models,
    overrides,
    reports,
    simulate,
    simulator,
    sites,
)
from gputide.cli.common import add_command

app = typer.Typer(
    help="One pool of GPUs serves recommendations by day and trains by night.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
add_command(app, "demo", sites.demo)
add_command(app, "up", sites.up, reports=False)
add_command(app, "init", installing.init)
add_command(app, "doctor", installing.doctor)
add_command(app, "controller", sites.controller, reports=False)
add_command(app, "head", sites.head, reports=False)
add_command(app, "agent", sites.agent, reports=False)
add_command(app, "status", reports.status, remote=True)
add_command(app, "history", reports.history, remote=True)
add_command(app, "report", reports.report, remote=True)
add_command(app, "recall", overrides.recall, remote=True)
add_command(app, "freeze", overrides.freeze, remote=True)
add_command(app, "unfreeze", overrides.unfreeze, remote=True)
add_command(app, "sale", overrides.sale, remote=True)
add_command(app, "shadow", overrides.shadow, remote=True)
add_command(app, "import", imports.import_files)
add_command(app, "train", models.train, remote=True)
add_command(app, "evaluate", models.evaluate)
add_command(app, "diagnose", diagnose.diagnose, remote=True)
add_command(app, "simulate", simulate.simulate)
add_command(app, "loadtest", load.loadtest, remote=True)
add_command(app, "drill", sites.drill)
add_command(app, "simulator", simulator.simulator, reports=False)

imports_app = typer.Typer(help="See imports, and take one back.", no_args_is_help=True)
add_command(imports_app, "list", imports.list_imports)
add_command(imports_app, "undo", imports.undo_import)
app.add_typer(imports_app, name="imports")

jobs_app = typer.Typer(help="Run your own training on lent GPUs.", no_args_is_help=True)
add_command(jobs_app, "submit", jobs.submit, remote=True)
add_command(jobs_app, "list", jobs.list_jobs, remote=True)
add_command(jobs_app, "show", jobs.show, remote=True)
add_command(jobs_app, "logs", jobs.logs, remote=True)
add_command(jobs_app, "download", jobs.download, remote=True)
add_command(jobs_app, "cancel", jobs.cancel, remote=True)
app.add_typer(jobs_app, name="jobs")

models_app = typer.Typer(help="See and choose the model that is served.", no_args_is_help=True)
add_command(models_app, "list", models.list_models, remote=True)
add_command(models_app, "add", models.add, remote=True)
add_command(models_app, "promote", models.promote, remote=True)
add_command(models_app, "rollback", models.rollback, remote=True)
app.add_typer(models_app, name="models")

gpus_app = typer.Typer(help="See, move and cordon single GPUs.", no_args_is_help=True)
add_command(gpus_app, "list", overrides.list_gpus, remote=True)
add_command(gpus_app, "telemetry", reports.telemetry, remote=True)
add_command(gpus_app, "move", overrides.move, remote=True)
add_command(gpus_app, "cordon", overrides.cordon, remote=True)
add_command(gpus_app, "uncordon", overrides.uncordon, remote=True)
app.add_typer(gpus_app, name="gpus")

hosts_app = typer.Typer(help="See hosts, and take one out for a repair.", no_args_is_help=True)
add_command(hosts_app, "list", overrides.list_hosts, remote=True)
add_command(hosts_app, "cordon", overrides.cordon_host, remote=True)
add_command(hosts_app, "uncordon", overrides.uncordon_host, remote=True)
app.add_typer(hosts_app, name="hosts")

fabric_app = typer.Typer(help="See and change the chassis itself.", no_args_is_help=True)
add_command(fabric_app, "list", fabric.list_gpus, remote=True)
add_command(fabric_app, "attach", fabric.attach, remote=True)
add_command(fabric_app, "detach", fabric.detach, remote=True)
app.add_typer(fabric_app, name="fabric")

bench_app = typer.Typer(help="Measure this machine.", no_args_is_help=True)
add_command(bench_app, "serving", bench.serving)
add_command(bench_app, "training", bench.training)
add_command(bench_app, "storage", bench.storage)
app.add_typer(bench_app, name="bench")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gputide {importlib.metadata.version('gputide')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="gputide")
