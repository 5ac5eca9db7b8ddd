"""Sets a new model against the live one, and records the verdict in the registry."""

from gputide.models.errors import ModelsError
from gputide.models.model_info import ModelInfo
from gputide.models.recommender import Recommender
from gputide.models.records import NewerFormatError
from gputide.models.registry import Registry
from gputide.models.training.exam import Exam, read_transcript
from gputide.models.training.promotion import Comparison, Verdict, decide_promotion


def contest(registry: Registry, candidate: ModelInfo, exam: Exam, device: str) -> Verdict:
    """Safe to repeat: a model is judged once."""
    if recorded := _recorded_verdict(registry, candidate.version):
        return recorded
    while True:
        live, rival, comparison = _meet_rival(registry, exam, device)
        verdict = decide_promotion(candidate, rival, comparison)
        if not verdict.promote:
            registry.reject(candidate.version, verdict.reason)
            return verdict
        # A rollback meanwhile brings another rival.
        if registry.promote_over(live, candidate.version, verdict.reason):
            return verdict


def _recorded_verdict(registry: Registry, version: str) -> Verdict | None:
    try:
        entry = next((entry for entry in registry.promotions() if entry.version == version), None)
    except ModelsError:
        return None
    return Verdict(entry.action == "promoted", entry.reason) if entry else None


def _meet_rival(
    registry: Registry, exam: Exam, device: str
) -> tuple[str | None, ModelInfo | None, Comparison]:
    """The live version, and the model that stands for it. Damage must not block a new model."""
    live = None
    try:
        live = registry.live_version()
        if version := registry.servable_version():
            rival = Recommender.load(registry, version, device)
            transcript = read_transcript(registry.read_files(version), rival.newest_event_us)
            return live, registry.info(version), exam.compare(rival, transcript)
    except NewerFormatError:
        raise
    except ModelsError:
        pass
    return live, None, Comparison()
