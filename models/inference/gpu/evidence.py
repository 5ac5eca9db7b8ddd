"""The evidence of `network.evidence`, in shapes that do not depend on the data."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gputide.models.inference.gpu.staging import Batch
from gputide.models.network import evidence as plain
from gputide.models.network.counts import ShopCounts


class Links(NamedTuple):
    """(rows, links): each event links to its item, and each of the newest to its neighbours.

    Of the links to one item, one `is_chosen`, and has the `features` of them all.
    """

    items: Tensor
    is_chosen: Tensor
    features: Tensor
    shoppers: Tensor


def gather_links(batch: Batch, counts: ShopCounts) -> Links:
    is_real, orders_ago = batch.is_real, batch.orders_ago.long()
    sizes = torch.zeros_like(batch.days_ago).scatter_add_(1, orders_ago, is_real.float())
    order_sizes = sizes.gather(1, orders_ago)
    neighbours, is_tie, ties = _ties(batch, is_real, order_sizes, counts)
    own = plain.own_features(batch.orders_ago, batch.days_ago, batch.kinds, order_sizes)
    own = functional.pad(own * plain.OWN_SCALE, (0, plain.TIE_FEATURES))
    features = torch.cat([own, functional.pad(ties, (plain.OWN_FEATURES, 0))], dim=1)

    # Links that are only padding go to a spare item, and keep their features to themselves.
    spare, is_link = len(counts.items), torch.cat([is_real, is_tie], dim=1)
    items = torch.cat([batch.items, neighbours], dim=1).long().masked_fill_(~is_link, spare)
    places = torch.arange(items.shape[1], dtype=torch.int32, device=items.device).expand_as(items)
    chosen = places.new_empty(len(items), spare + 1).scatter_(1, items, places).gather(1, items)
    groups = torch.where(is_link, chosen, places).long()[:, :, None].expand_as(features)
    sums = torch.zeros_like(features).scatter_add_(1, groups, features)
    is_chosen = is_link & (chosen == places)

    totals = [
        batch.lengths.float(),
        orders_ago.amax(dim=1) + 1.0,
        (is_chosen & (sums[:, :, 0] > 0)).float().sum(dim=1),
        order_sizes[:, 0],
        (plain.faded(batch.days_ago, plain.ACTIVITY_HALF_LIFE_DAYS) * is_real).sum(dim=1),
    ]
    return Links(items, is_chosen, sums.log1p_(), torch.stack(totals, dim=1).log() / 2 - 1.5)


def _ties(
    batch: Batch, is_real: Tensor, order_sizes: Tensor, counts: ShopCounts
) -> tuple[Tensor, Tensor, Tensor]:
    """The newest events' neighbours, whether each is real, and its features."""
    newest = slice(None), slice(plain.SOURCES)
    items, ages = batch.items[newest].long(), 1.0 + batch.orders_ago[newest]
    scales = plain.TIE_SCALE * order_sizes[newest].clamp(max=plain.SOURCES).rsqrt()
    ties = counts.ties[items]
    faded = [ties * (scales * ages**-fade)[:, :, None, None] for fade in plain.SOURCE_FADES]
    is_tie = (ties[..., -1] > 0) & is_real[newest][:, :, None]
    features = torch.cat(faded, dim=3).flatten(1, 2)
    return counts.neighbours[items].flatten(1), is_tie.flatten(1), features
