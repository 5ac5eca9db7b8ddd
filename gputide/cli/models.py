"""`models list|add|promote|rollback`, `train` and `evaluate`.

When no site is running, the `models` commands work on the state folder.
"""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gputide.admin.model_upkeep import (
    is_retraining,
    prune_models,
    record_model_changes,
    record_pruning,
)
from gputide.admin.models import ModelAdmin
from gputide.api.client import AdminClient, SiteDownError
from gputide.api.models import ModelChange, NewModel
from gputide.base.errors import GputideError, UsageError
from gputide.base.wording import count
from gputide.cli.common import Context, Owner, owner_or_login
from gputide.cli.jobs import Gpus, Wait, make_submission, wait_for
from gputide.config.state import StateFolder
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.journal.database import open_database
from gputide.controller.journal.entries import Journal
from gputide.models.errors import ModelsError
from gputide.models.registry.metadata import GPUTIDE
from gputide.models.registry.opening import open_registry
from gputide.models.registry.versions import Registry
from gputide.tools import text
from gputide.training.export import export_events, scratch_folder

_SWAP_TIMEOUT_S = 120


def list_models(context: Context) -> None:
    """Show each model, why it is live or not, and the clicks and purchases that it led to."""
    if not (context.admin_url or context.config.storage.url or context.state.root.exists()):
        raise UsageError(f"the state folder {context.state.root} does not exist; check --state-dir")
    found = _open_models(context).models()
    context.report(found, text.models(found))


def add(
    context: Context,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="PATH",
            help="Weights (safetensors or a torch state dict), or a version's folder.",
        ),
    ],
    model_class: Annotated[
        str | None,
        typer.Option(
            "--class", metavar="FILE.py:Class", help="Or module:Class. [default: model.class]"
        ),
    ] = None,
    items: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The model's item ids in index order: text, CSV or JSON."
        ),
    ] = None,
    go_live: Annotated[bool, typer.Option("--promote", help="Make it live at once.")] = False,
    owner: Owner = None,
) -> None:
    """Check and register a model that was trained elsewhere. Its code will run on the site."""
    spec = model_class or context.config.model.class_
    if not source.exists():
        raise UsageError(f"{source} does not exist; give a weights file or a version's folder")
    if source.is_dir() and (model_class or items):
        raise UsageError(f"{source} is a folder; --class and --items go with a weights file")
    if not source.is_dir() and not (spec and items):
        raise UsageError(
            f"the weights {source} need --class FILE.py:Class, and --items FILE with the item ids"
        )
    models = _open_models(context)

    from gputide.models.custom.adding import from_parts, from_version

    with contextlib.redirect_stdout(sys.stderr):  # The user's code may print.
        model = (
            from_parts(spec, source, items, models.shop_summary)
            if spec and items
            else from_version(source)
        )
    context.say(f"The model loads and answers. {model.note}")
    added = models.add(NewModel(model.facts, model.files, promote=go_live), _author(owner))
    if isinstance(models, ModelAdmin):
        _record_without_a_site(context.state)
    elif added.promoted:
        _wait_until_served(models, added.version)
    outcome = "is live" if added.promoted else "is registered"
    context.report(added, f"Model {added.version} {outcome}: {added.reason}")


def promote(
    context: Context,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="Such as v3.")],
    reason: Annotated[str, typer.Option(help="For the record.")] = "promoted by an operator",
    owner: Owner = None,
) -> None:
    """Make a model live, whatever its scores. A damaged one is refused."""
    models = _open_models(context)
    _report_change(context, models, models.promote(version, text.printable(reason), _author(owner)))


def rollback(context: Context, owner: Owner = None) -> None:
    """Return to the model that was live before, under traffic."""
    models = _open_models(context)
    _report_change(context, models, models.rollback(author=_author(owner)))


def _author(owner: str | None = None) -> str:
    return text.printable(owner_or_login(owner))


def _record_without_a_site(state: StateFolder) -> None:
    """Puts the registry's changes in the history. If it cannot, the next controller will."""
    with (
        contextlib.suppress(GputideError),
        contextlib.closing(open_database(state.journal)) as database,
    ):
        record_model_changes(Registry(state.models).promotion_history(), Journal(database))


def _open_models(context: Context) -> AdminClient | ModelAdmin:
    """The running site's models, or else those of the state folder."""
    if site := context.running_site():
        return site
    if any(key.startswith("storage.") for key in context.configured):
        context.state.create()
        open_registry(context.state.models, context.config.storage, context.say)
    return ModelAdmin(context.state)


def _report_change(context: Context, models: AdminClient | ModelAdmin, change: ModelChange) -> None:
    if isinstance(models, ModelAdmin):
        _record_without_a_site(context.state)
    else:
        _wait_until_served(models, change.version)
    context.report(change, f"Model {change.version} is live: {change.reason}")


def _wait_until_served(site: AdminClient, version: str) -> None:
    give_up_at = time.monotonic() + _SWAP_TIMEOUT_S
    while (served := site.status().model_version) != version:
        if time.monotonic() > give_up_at:
            raise GputideError(
                f"the registry names {version}, but after {_SWAP_TIMEOUT_S} s the gateway still "
                f"serves {served}; see its log, logs/gateway-HOST.log in the site's state folder"
            )
        time.sleep(0.1)


def train(
    context: Context,
    invocation: typer.Context,
    wait: Wait = False,
    local: Annotated[bool, typer.Option("--local", help="Train here and now; no site.")] = False,
    gpus: Gpus = "1:all",
) -> None:
    """Retrain on the stored events. A model that passes its check goes live under traffic.

    It runs on lent GPUs or, on a site that has none, on the CPU at low priority.
    """
    if local:
        _report_outcome(context, _train_here(context))
        return
    _warn_of_ignored(invocation.params["settings"] or ())
    try:
        submission = make_submission(context, gpus, command=None)
        site = context.site()
        job = site.submit(submission)
    except SiteDownError as error:
        raise GputideError(f"{error}\n`gputide train --local` needs no site.") from None
    if not wait:
        pending = {**job.model_dump(), "version": None, "promoted": None}
        context.report(pending, f"{job.id} {job.reason}")
        return
    job = wait_for(context, site, job)
    if job.result is None:
        raise GputideError(f"{job.id} {job.reason}")
    _report_outcome(context, {"id": job.id, "state": job.state, **job.result})


def _warn_of_ignored(assignments: Sequence[str]) -> None:
    keys = {assignment.partition("=")[0].strip() for assignment in assignments}
    if ignored := sorted(key for key in keys if key.startswith(("model.", "training."))):
        print(
            f"Warning: --set {', '.join(ignored)} is ignored, as a site trains with the settings "
            "that it was started with; add --local, or start the site again with it",
            file=sys.stderr,
        )


def _train_here(context: Context) -> dict[str, Any]:
    if context.admin_url:
        raise UsageError("--local trains in the state folder, so it cannot take --admin-url")
    from gputide.models.registry.opening import open_registry
    from gputide.training.local import train_locally

    context.open_store().close()
    open_registry(context.state.models, context.config.storage, context.say)
    with contextlib.redirect_stdout(sys.stderr if context.json else sys.stdout):
        config = context.config
        outcome = train_locally(context.state, config.training, config.model.class_, _author())
    with contextlib.suppress(GputideError):  # The next run or controller makes up for it.
        if not context.running_site():
            _record_without_a_site(context.state)
            _prune(context)
    return dataclasses.asdict(outcome)


def _prune(context: Context) -> None:
    with contextlib.closing(open_database(context.state.journal)) as database:
        journal = Journal(database)
        if is_retraining(JobQueue(database, journal)):
            return
        try:
            pruned = prune_models(context.state, in_use=())
        except ModelsError as error:
            context.say(f"Warning: old models are not pruned for now. {error}")
            return
        record_pruning(pruned, GPUTIDE, journal)
    if pruned:
        context.say(f"Deleted the old models {', '.join(pruned)}")


def _report_outcome(context: Context, outcome: dict[str, Any]) -> None:
    model = f"Model {outcome['version']}{' of the synthetic shop' if outcome['synthetic'] else ''}"
    verdict = "is live" if outcome["promoted"] else "was not promoted"
    context.report(outcome, f"{model} {verdict}: {outcome['reason']}")


def evaluate(
    context: Context,
    split: Annotated[
        Literal["last", "time"],
        typer.Option(help="Hold out each shopper's last order, or all from the cutoff on."),
    ] = "time",
    cutoff: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="ISO 8601. [default: where the newest tenth begins]"),
    ] = None,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen", help="Never recommend what the shopper has seen.")
    ] = False,
) -> None:
    """Train without some of the stored events, then score on them. It changes nothing."""
    moment = None if cutoff is None else _read_cutoff(cutoff)
    if not context.state.events.exists():
        raise UsageError(
            f"the state folder {context.state.root} holds no events; load some with "
            "`gputide import`"
        )

    from gputide.models.custom.code import find_code
    from gputide.models.inference.recommender import best_device
    from gputide.models.training.evaluation import evaluate_split
    from gputide.models.training.validation import Scores

    model_class = context.config.model.class_
    code = find_code(model_class) if model_class else None
    with (
        scratch_folder(context.state) as scratch,
        contextlib.redirect_stdout(sys.stderr),
    ):
        synthetic = export_events(context.state, scratch, for_model=True)
        result = evaluate_split(
            scratch / "events.parquet",
            context.config.training,
            split=split,
            cutoff=moment,
            exclude_seen=exclude_seen,
            code=code,
            device=best_device(),
        )
    what = f"first order from {result.cutoff.isoformat()} on" if result.cutoff else "last order"
    heading = (
        f"The {what} of {count(result.shoppers, 'synthetic shopper' if synthetic else 'shopper')}, "
        f"with seen items {'masked' if exclude_seen else 'allowed'}"
    )
    scores = {"gputide": Scores(result.hr, result.ndcg), **result.baselines}
    rows = [(name, f"{score.hr:.4f}", f"{score.ndcg:.4f}") for name, score in scores.items()]
    table = text.table([("", f"HR@{result.k}", f"NDCG@{result.k}"), *rows])
    coverage = f"The lists cover {result.coverage:.1%} of the items."
    context.report({**vars(result), "synthetic": synthetic}, f"{heading}\n{table}\n{coverage}")


def _read_cutoff(spelled: str) -> datetime:
    try:
        moment = datetime.fromisoformat(spelled.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--cutoff {spelled!r} is not an ISO 8601 time; write it like 2011-11-25 or "
            "2011-11-25T08:00:00+01:00"
        ) from None
