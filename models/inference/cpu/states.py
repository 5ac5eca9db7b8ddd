"""The transformer's newest state for each history, with no work spent on padding."""

import math
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from gputide.models.inference.cpu.events import Events, run_starts, sum_runs
from gputide.models.inference.lists import Floats, Ints
from gputide.models.network.next_order import NextOrderNetwork
from gputide.models.network.transformer import Block


class _Grid(NamedTuple):
    """Orders lie end to end, oldest first. Only attention needs them in rows of one length.

    `spread` is the order for each cell, and `cells` the cell of each order. Rows are padded at
    their end, which no real order looks at. Both are None if no row needs padding.
    """

    rows: int
    length: int
    spread: Tensor | None
    cells: Tensor | None
    newest: Tensor
    newest_places: Tensor

    @classmethod
    def of(cls, lengths: Ints) -> "_Grid":
        rows, length, ends = len(lengths), int(lengths.max()), lengths.cumsum()
        spread = cells = None
        if rows * length != ends[-1]:
            places = np.arange(length)
            orders = np.minimum((ends - lengths)[:, None] + places, ends[:, None] - 1)
            spread = torch.from_numpy(orders.ravel())
            cells = torch.from_numpy(np.flatnonzero(places < lengths[:, None]))
        return cls(rows, length, spread, cells, *map(torch.from_numpy, (ends - 1, lengths - 1)))


class States:
    def __init__(self, network: NextOrderNetwork) -> None:
        transformer = network.transformer
        self._context, self._sharpness = network.shape.context, network.shape.sharpness
        self._items = network.item_embeddings.detach()
        self._kinds = network.kind_embeddings.detach()
        self._input_norm = _Norm(transformer.input_norm)
        self._output_norm = _Norm(transformer.output_norm)
        *self._inner, self._last = (_Block(cast(Block, block)) for block in transformer.blocks)

    @torch.inference_mode()
    def __call__(self, events: Events) -> Floats:
        # Read backwards, orders are oldest first, and the histories last to first.
        recent = (events.orders_ago < self._context).nonzero()[0][::-1]
        starts = run_starts(events.orders[recent])
        orders = sum_runs(self._items, events.items[recent], starts)
        orders += sum_runs(self._kinds, events.kinds[recent], starts)
        grid = _Grid.of(np.minimum(events.order_counts[::-1], self._context))
        states = self._input_norm(orders)
        for block in self._inner:
            states = block.for_all(states, grid)
        newest = self._output_norm(self._last.for_newest(states, grid)).numpy()[::-1]
        lengths = np.sqrt(np.einsum("ij,ij->i", newest, newest))
        scaled: Floats = newest * (self._sharpness / np.maximum(lengths, 1e-12))[:, None]
        return scaled


class _Norm:
    def __init__(self, norm: nn.LayerNorm) -> None:
        self._arguments = norm.normalized_shape, norm.weight.detach(), norm.bias.detach(), norm.eps

    def __call__(self, states: Tensor) -> Tensor:
        return torch.layer_norm(states, *self._arguments)


class _Block:
    """Holds plain tensors, since calling a module costs as much as a lone query's arithmetic."""

    @torch.no_grad()
    def __init__(self, block: Block) -> None:
        norm, widen, _, narrow = block.feed_forward
        self._heads = block.heads
        self._attention_norm = _Norm(block.attention_norm)
        self._feed_norm = _Norm(cast(nn.LayerNorm, norm))
        self._query, self._merge = _affine(block.query), _affine(block.merge)
        self._widen, self._narrow = (_affine(cast(nn.Linear, each)) for each in (widen, narrow))
        self._key_value = block.key_value.weight.T.contiguous()
        self._query_key_value = (
            nn.functional.pad(block.query.bias, (0, block.key_value.out_features)),
            torch.cat([self._query[1], self._key_value], dim=1),
        )
        places = torch.arange(block.distance_bias.shape[1])
        distances = places[:, None] - places
        bias = block.distance_bias[:, distances].masked_fill(distances < 0, -math.inf)
        # By length: (1, heads, place, seen place), and the same with the place first.
        self._bias = [bias[None, :, :n, :n].contiguous() for n in range(len(places) + 1)]
        self._bias_by_place = [each.transpose(0, 2) for each in self._bias]

    def for_all(self, states: Tensor, grid: _Grid) -> Tensor:
        projected = _apply(self._query_key_value, self._attention_norm(states))
        query, key, value = self._in_rows(projected, grid, 3)
        attended = scaled_dot_product_attention(query, key, value, self._bias[grid.length])
        attended = attended.transpose(1, 2).reshape(grid.rows * grid.length, -1)
        if grid.cells is not None:
            attended = attended.index_select(0, grid.cells)
        return self._finish(states, attended)

    def for_newest(self, states: Tensor, grid: _Grid) -> Tensor:
        normed = self._attention_norm(states)
        key, value = self._in_rows(torch.mm(normed, self._key_value), grid, 2)
        query = _apply(self._query, normed.index_select(0, grid.newest))
        bias = self._bias_by_place[grid.length].index_select(0, grid.newest_places)
        query = query.view(grid.rows, self._heads, 1, -1)
        attended = scaled_dot_product_attention(query, key, value, bias).reshape(grid.rows, -1)
        return self._finish(states.index_select(0, grid.newest), attended)

    def _in_rows(self, projected: Tensor, grid: _Grid, parts: int) -> tuple[Tensor, ...]:
        if grid.spread is not None:
            projected = projected.index_select(0, grid.spread)
        split = projected.view(grid.rows, grid.length, parts, self._heads, -1)
        return split.permute(2, 0, 3, 1, 4).unbind()

    def _finish(self, states: Tensor, attended: Tensor) -> Tensor:
        states = _apply(self._merge, attended).add_(states)
        hidden = _apply(self._widen, self._feed_norm(states)).relu_()
        return _apply(self._narrow, hidden).add_(states)


def _affine(layer: nn.Linear) -> tuple[Tensor, Tensor]:
    return layer.bias.detach(), layer.weight.detach().T.contiguous()


def _apply(affine: tuple[Tensor, Tensor], states: Tensor) -> Tensor:
    return torch.addmm(affine[0], states, affine[1])
