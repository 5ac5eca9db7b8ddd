"""Fits a mixer on orders that neither the network nor the counts have seen.

On its own training orders the network looks far better than it is, and would get all the weight.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gputide.models.metrics import K
from gputide.models.network.evidence import OWN_FEATURES, Evidence
from gputide.models.network.mixer import Mixer
from gputide.models.network.scorer import Scorer
from gputide.models.training.event_log import EventLog
from gputide.models.training.popularity import counts_before
from gputide.models.training.questions import Question

_MIN_QUESTIONS = 20
_BATCH_SIZE = 64
_EPOCHS = 24
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 0.1
_MAX_TRUE_ITEMS = 16
_DRAWN_ITEMS = 160
# An order of n items weighs n to this power, much as it can add hits to a list of ten.
_SIZE_POWER = 0.4
_GAIN_WEIGHT = 2.0
_RANK_SOFTNESS = 0.4


class _Sheet(NamedTuple):
    """For each question, some true items and then some drawn ones, with all that a mixer reads.

    A drawn item stands for several: `corrections` holds the log of how many.
    """

    logits: Tensor
    log_counts: Tensor
    features: Tensor
    shoppers: Tensor
    corrections: Tensor
    weights: Tensor


def fit_mixer(scorer: Scorer, log: EventLog, questions: Sequence[Question]) -> Mixer:
    """`questions` come oldest first. With too few, the mixer keeps its first weights."""
    mixer = Mixer()
    if len(questions) < _MIN_QUESTIONS:
        return mixer
    sheet = _prepare(scorer, log, questions)
    if not sheet.logits.isfinite().all():
        return mixer
    batches = [
        rows
        for _ in range(_EPOCHS)
        for rows in torch.split(torch.randperm(len(questions)), _BATCH_SIZE)
    ]
    layers = [*mixer.pair_layer.parameters(), *mixer.shopper_layer.parameters()]
    linear = [mixer.logit_weight, mixer.count_weights, mixer.evidence_weights]
    groups: list[dict[str, Any]] = [
        {"params": [*layers, mixer.output_weights]},
        {"params": linear, "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(
        groups,
        weight_decay=_WEIGHT_DECAY,
        fused=True,
    )
    for step, rows in enumerate(batches):
        for group in optimiser.param_groups:
            group["lr"] = _LEARNING_RATE * (1 - step / len(batches))
        optimiser.zero_grad()
        torch.autograd.backward(_loss(mixer, _Sheet(*(part[rows] for part in sheet))))
        optimiser.step()
    return mixer


def _loss(mixer: Mixer, sheet: _Sheet) -> Tensor:
    questions, columns = sheet.logits.shape
    logits, log_counts, features = (part.flatten(0, 1) for part in sheet[:3])
    rows = torch.arange(questions).repeat_interleave(columns)
    boosts = mixer.boost(features, logits, log_counts, sheet.shoppers, rows)
    scores = mixer.base(logits, log_counts) + boosts * (features.sum(dim=1) > 0)
    scores = scores.view(questions, columns)
    true = scores[:, : sheet.weights.shape[1]]
    losses = (scores + sheet.corrections).logsumexp(dim=1, keepdim=True) - true
    # Most items of a large order are far down any list, and would draw the fit away from its top.
    other_true_items = (sheet.weights > 0).sum(dim=1, keepdim=True) - 1
    if other_true_items.any():
        losses = losses - _GAIN_WEIGHT * other_true_items * _gains(true, scores, sheet.corrections)
    return (losses * sheet.weights).sum() / questions


def _gains(true: Tensor, scores: Tensor, corrections: Tensor) -> Tensor:
    """What each true item adds to DCG@10, smoothed so that it has a gradient."""
    beaten = ((scores[:, None, :] - true[:, :, None]) / _RANK_SOFTNESS).sigmoid()
    ranks = (beaten @ corrections.exp()[:, :, None])[:, :, 0].clamp(min=0.5)
    return 1 / (1 + (ranks / K).square()) / (1.5 + ranks).log2()


@torch.no_grad()
def _prepare(scorer: Scorer, log: EventLog, questions: Sequence[Question]) -> _Sheet:
    """Popularity is counted up to each batch's first order, so that no order sees itself."""
    starts = range(0, len(questions), _BATCH_SIZE)
    popularity = counts_before(log, [questions[start].time_us for start in starts])
    true_columns = min(_MAX_TRUE_ITEMS, max(len(question.truth) for question in questions))
    sheets = []
    for start, counts in zip(starts, popularity, strict=True):
        batch = questions[start : start + _BATCH_SIZE]
        logits, evidence = scorer.examine([question.history for question in batch])
        evidence = Evidence(*(part.cpu() for part in evidence))
        sheets.append(_sheet(batch, true_columns, logits.cpu(), evidence, counts.log1p()))
    return _Sheet(*map(torch.cat, zip(*sheets, strict=True)))


def _sheet(
    questions: Sequence[Question],
    true_columns: int,
    logits: Tensor,
    evidence: Evidence,
    log_counts: Tensor,
) -> _Sheet:
    true = torch.full((len(questions), true_columns), -1)
    for row, question in zip(true, questions, strict=True):
        some = torch.from_numpy(question.truth)[torch.randperm(len(question.truth))[: len(row)]]
        row[: len(some)] = some
    chances = _chances(logits, evidence)
    drawn = chances.multinomial(_DRAWN_ITEMS, replacement=True)
    corrections = -(chances.gather(1, drawn) * _DRAWN_ITEMS).log()
    corrections[(drawn[:, :, None] == true[:, None, :]).any(dim=2)] = -math.inf

    items = torch.cat([true.clamp(min=0), drawn], dim=1)
    pairs = torch.zeros(logits.shape, dtype=torch.int64)
    pairs.put_(evidence.cells, torch.arange(len(evidence.cells)) + 1)
    features = torch.cat([torch.zeros_like(evidence.features[:1]), evidence.features])
    worth = torch.tensor([float(len(question.truth)) ** _SIZE_POWER for question in questions])
    is_true = (true >= 0).float()
    return _Sheet(
        logits=logits.gather(1, items),
        log_counts=log_counts[items],
        features=features[pairs.gather(1, items)],
        shoppers=evidence.shoppers,
        corrections=torch.cat([is_true.log(), corrections], dim=1),
        weights=is_true / is_true.sum(dim=1, keepdim=True) * worth[:, None],
    )


def _chances(logits: Tensor, evidence: Evidence) -> Tensor:
    """Draws favour the items that might make a list, for whichever reason."""
    chances = logits.nan_to_num().softmax(dim=1).add_(0.5 / logits.shape[1])
    rows = evidence.cells // logits.shape[1]
    for features in evidence.features.tensor_split([OWN_FEATURES], dim=1):
        strengths = features.sum(dim=1)
        totals = torch.zeros(len(logits)).index_add_(0, rows, strengths)
        chances.put_(evidence.cells, strengths / totals[rows].clamp(min=1), accumulate=True)
    return chances.div_(chances.sum(dim=1, keepdim=True))
