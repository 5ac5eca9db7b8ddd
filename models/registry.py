"""Model versions, which never change once added, and a pointer to the live one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from gputide.models.errors import ModelsError
from gputide.models.model_info import ModelFacts, ModelInfo
from gputide.models.promotions import Promotion, Succession
from gputide.models.storage.base import StorageUnavailableError
from gputide.models.storage.follower import Follower
from gputide.models.storage.mirror import Mirror
from gputide.models.storage.registry_folder import Change, RegistryFolder

__all__ = ["ModelInfo", "Promotion", "Registry"]


class Registry:
    """In a folder or, if `open_registry` has bound that folder to S3, there.

    Changes, `refresh` and `read_files` may wait for S3. The rest answer from the folder, which
    follows S3 in the background, so an event loop may call them.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._folder = RegistryFolder(directory)
        self._follower = Follower(self._folder)

    def live_version(self) -> str | None:
        self._follower.nudge()
        return self._folder.succession().version

    def servable_version(self) -> str | None:
        """The live version or, if its files are damaged, the newest intact one before it."""
        intact = (v for v in self.stand_ins() if self._is_intact(v, self._folder.read_files))
        return next(intact, None)

    def stand_ins(self) -> tuple[str, ...]:
        """The live version, then those that were live before it, newest first."""
        self._follower.nudge()
        return self._folder.succession().newest_first()

    def promotions(self) -> list[Promotion]:
        """Oldest first."""
        return list(self._folder.succession().promotions)

    def versions(self) -> list[str]:
        """Oldest first."""
        return self._folder.versions()

    def info(self, version: str) -> ModelInfo:
        try:
            return self._folder.info(version)
        except ModelsError:
            self._follower.nudge()  # Another host may have added it.
            raise

    def refresh(self) -> None:
        """Catches up with what other hosts have written to S3."""
        if mirror := Mirror.of(self._folder):
            mirror.pull()

    def read_files(self, version: str) -> dict[str, bytes]:
        """The model's files by name, each checked against its checksum."""
        try:
            return self._folder.read_files(version)
        except ModelsError:
            if not (mirror := Mirror.of(self._folder)):
                raise
        mirror.fetch(version)
        return self._folder.read_files(version)

    def add(self, facts: ModelFacts, files: Mapping[str, bytes]) -> ModelInfo:
        """Stores the next version. A run that adds its model again gets the same version back."""
        with self._folder.lock():
            return (Mirror.of(self._folder) or self._folder).add(facts, files)

    def promote(self, version: str, reason: str) -> None:
        """Makes a version live, unless it is damaged or not finite."""
        self._verify(version, self.read_files)
        self._change(lambda now: self._with_live(now, version, reason))

    def promote_over(self, rival: str | None, version: str, reason: str) -> bool:
        """Promotes only if `rival` is still live, so that no rollback is overruled unseen."""
        self._verify(version, self.read_files)
        promoted = self._change(
            lambda now: self._with_live(now, version, reason) if now.version == rival else None
        )
        return promoted is not None

    def reject(self, version: str, reason: str) -> None:
        self.info(version)
        self._change(lambda now: now.noting(version, "rejected", reason))

    def rollback(self) -> str:
        """Returns to the newest intact version that was live before, and names it."""
        self._folder.succession()  # Raises if the record is damaged, and says so.
        changed = self._change(self._rolled_back)
        assert changed is not None
        return changed.promotions[-1].version

    def withdraw(self, version: str, why: str = "") -> str | None:
        """Rolls back, but only if that version is still live."""
        changed = self._change(
            lambda now: self._rolled_back(now, why) if now.version == version else None
        )
        return changed.version if changed else None

    def _change(self, change: Change) -> Succession | None:
        with self._folder.lock():
            return (Mirror.of(self._folder) or self._folder).change(change)

    def _with_live(self, succession: Succession, version: str, reason: str) -> Succession:
        earlier = [old for old in (*succession.earlier, succession.version) if old is not None]
        if not self.info(version).synthetic:
            earlier = [old for old in earlier if not self._is_synthetic(old)]
        succession = replace(
            succession, version=version, earlier=tuple(old for old in earlier if old != version)
        )
        return succession.noting(version, "promoted", reason)

    def _rolled_back(self, succession: Succession, why: str = "") -> Succession:
        earlier, skipped = list(succession.earlier), []
        while earlier and not self._is_intact(earlier[-1], self.read_files):
            skipped.append(earlier.pop())
        if not earlier:
            raise ModelsError(_why_no_rollback(succession.version, skipped))
        version = earlier.pop()
        reason = f"rolled back from {succession.version}"
        if skipped:
            reason += f", past the damaged {', '.join(skipped)}"
        if why:
            reason += f": {why}"
        succession = replace(succession, version=version, earlier=tuple(earlier))
        return succession.noting(version, "rolled_back", reason)

    def _verify(self, version: str, read_files: Callable[[str], object]) -> None:
        read_files(version)
        if not self.info(version).finite:
            raise ModelsError(f"Model {version} has weights that are not finite; train again.")

    def _is_intact(self, version: str, read_files: Callable[[str], object]) -> bool:
        try:
            self._verify(version, read_files)
        except StorageUnavailableError:
            raise  # An outage is not damage.
        except ModelsError:
            return False
        return True

    def _is_synthetic(self, version: str) -> bool:
        try:
            return self.info(version).synthetic
        except ModelsError:
            return False


def _why_no_rollback(live: str | None, damaged: list[str]) -> str:
    if live is None:
        return "There is nothing to roll back: no model is live. Train one with `gputide train`."
    cause = (
        f"every model that was live before it is damaged ({', '.join(damaged)})"
        if damaged
        else "no earlier model of this shop is left to return to"
    )
    return (
        f"Cannot roll back from {live}: {cause}. "
        "Choose a version with `gputide models promote`, or train again."
    )
