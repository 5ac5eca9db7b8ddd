"""Checks the journal, the models and the events before a site starts.

A problem that is found here is a plain error on the terminal. Later, it would be a process that
keeps crashing.
"""

from collections.abc import Callable
from contextlib import suppress

from gputide.base.errors import UsageError
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.controller.journal.health import check_journal
from gputide.models.data.events.base import needs_recovery
from gputide.models.data.events.loss import loss_notice
from gputide.models.data.events.redis.binding import RedisBinding
from gputide.models.data.events.store import EventStore, open_store, recover
from gputide.models.errors import BadDataError, ModelsError, StoreFileError, StoreUnavailableError
from gputide.models.registry.opening import open_registry
from gputide.models.registry.versions import Registry
from gputide.runtime.topology import is_loopback, is_one_machine
from gputide.traces.trace import read_seed

NEEDS_REDIS = "store.url is not set, and several hosts cannot share SQLite; give a Redis URL"


def check_stored_state(state: StateFolder, config: Config, say: Callable[[str], None]) -> bool:
    """Warns of losses, refuses what cannot be opened, and returns whether a model can be served."""
    if seed := config.policy.forecast_seed:
        trace = read_seed(seed, config.schedule.timezone)
        say(" ".join(["The forecast's seed is", *trace.understood, *trace.notes]))
    if loss := check_journal(state):
        say(f"Warning: {loss}")
    registry = open_registry(state.models, config.storage, say)
    if loss := missing_events(state):
        say(f"Warning: {loss}")
    _check_event_store(state, config, say, must_train=not registry.live_version())
    live, servable = registry.live_version(), registry.servable_version()
    if live and not servable:
        registry.read_files(live)  # Raises, and says what is damaged.
    if live != servable:
        say(f"Warning: model {live} is damaged, so {servable} is served")
    return servable is not None


def spans_machines(config: Config) -> bool:
    """Whether several hosts use the events, which rules SQLite out.

    The file system's kind does not show that on a control host which exports the folder itself.
    """
    site = config.site
    return len(site.hosts) > 1 or (bool(site.hosts) and not is_one_machine(site))


def _check_event_store(
    state: StateFolder, config: Config, say: Callable[[str], None], *, must_train: bool
) -> None:
    """Checks the event store. One that is down or damaged does not keep the site from starting."""
    url = config.store.url or RedisBinding(state.events).url()
    if not url and spans_machines(config):
        raise UsageError(NEEDS_REDIS)
    try:
        store = open_store(state.events, url)
    except StoreFileError as error:
        if url or must_train:
            raise
        say(f"Warning: {_while_down(error)}")
        return
    with store:
        for warning in _mend_store(store, say):
            say(f"Warning: {warning}")
        if must_train and _has_real_shoppers(config):
            _require_events(store)


def _has_real_shoppers(config: Config) -> bool:
    """Whether shoppers can reach the site. One machine that listens on loopback is a try-out."""
    return not config.simulated and (bool(config.site.hosts) or not is_loopback(config.api.address))


def _require_events(store: EventStore) -> None:
    """Refuses an empty store: real shoppers must never be offered the synthetic shop's items."""
    from gputide.models.data.events.snapshot import has_imported_events

    if not has_imported_events(store):
        raise UsageError(
            "this site has no model and no events to train one on; run `gputide import` first"
        )


def _mend_store(store: EventStore, say: Callable[[str], None]) -> list[str]:
    """Restores what the store has lost and can get back, and returns warnings for the operator."""
    warnings = []
    try:
        warnings += [loss_notice(store.loss()), store.durability_warning()]
        if needs_recovery(store):
            say("Restoring the imported histories and the erasures")
            recover(store)
    except BadDataError:
        raise
    except StoreUnavailableError as error:
        warnings.append(_while_down(error))
    return [warning for warning in warnings if warning]


def _while_down(error: StoreUnavailableError) -> str:
    return (
        f"{str(error).rstrip('.')}. Until the store is back, lists ignore stored histories and "
        "the catalogue."
    )


def missing_events(state: StateFolder) -> str | None:
    """A warning if `events/` is empty though a model was trained on it, or else None.

    The store cannot notice this, as its own records of loss were in that folder too. Ask before
    opening the store. The warning has the cause, then "; " and the way out.
    """
    if any(state.events.glob("*")):
        return None
    registry = Registry(state.models)
    for version in reversed(registry.versions()):
        with suppress(ModelsError):
            if (model := registry.info(version)).automatic and not model.synthetic:
                return (
                    f"{state.events} is missing or empty, though model {version} was trained on "
                    "its events; restore it from a backup, or import your exports and catalogue "
                    "again and repeat your erasures."
                )
    return None
