import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gputide.models.errors import ModelsError
from gputide.models.network.transformer import CausalTransformer
from gputide.models.recommender import Recommender
from gputide.models.registry import Registry
from tests.models.facts import model_facts
from tests.models.shops import untrained_model


@pytest.fixture
def recommender():
    return Recommender(untrained_model(), "v1")


def items_of(answer):
    return [item for item, _ in answer]


def test_an_event_changes_the_states_of_newer_events_only():
    torch.manual_seed(0)
    transformer = CausalTransformer(width=8, layers=2, heads=2, context=5)
    events, present = torch.randn(1, 5, 8), torch.ones(1, 5, dtype=torch.bool)
    changed = events.clone()
    changed[0, 2] = torch.randn(8)

    before, after = (transformer(each, present, outputs=5)[0] for each in (events, changed))
    newest_first = torch.isclose(before, after).all(dim=1).tolist()
    assert newest_first == [False, False, False, True, True]


def test_encode_drops_unknown_ids_and_keeps_the_rest_in_order(recommender):
    assert recommender.encode(["item-3", "ITEM-3", "item-0"] * 10) == [3, 0] * 10


def test_popular_lists_every_item_best_first(recommender):
    assert items_of(recommender.popular) == list(reversed(range(20)))


def test_excluded_items_leave_only_their_own_row_and_the_list_stays_full(recommender):
    [ranking] = map(items_of, recommender.top_k([[1]], 20, [[]]))
    without, whole = recommender.top_k([[1], [1]], 5, [ranking[:2], []])
    assert items_of(without) == ranking[2:7]
    assert items_of(whole) == ranking[:5]


def test_the_list_is_shorter_when_the_catalogue_runs_out(recommender):
    two_left, none_left = recommender.top_k([[1], [1]], 100, [range(2, 20), range(20)])
    assert sorted(items_of(two_left)) == [0, 1]
    assert all(math.isfinite(score) for _, score in two_left)
    assert none_left == []


def test_an_answer_depends_on_neither_batch_mates_nor_other_threads(recommender):
    histories = [[3], [0, 1, 2, 3, 4, 5], list(range(20)), [7, 7]]
    together = recommender.top_k(histories, 20, [[]] * 4)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda history: recommender.top_k([history], 20, [[]])[0], histories))
    for in_batch, by_itself in zip(together, alone, strict=True):
        assert dict(in_batch) == pytest.approx(dict(by_itself), abs=1e-5)


def test_a_long_history_is_cut_to_its_newest_events(recommender):
    history = list(range(20))
    newest = history[-recommender.history_length :]
    assert recommender.top_k([history], 5, [[]]) == recommender.top_k([newest], 5, [[]])


def test_a_loaded_model_answers_as_it_did_before_it_was_stored(tmp_path, recommender):
    registry = Registry(tmp_path)
    registry.add(model_facts(), untrained_model().to_files())
    loaded = Recommender.load(registry, "v1")
    assert loaded.top_k([[1, 2]], 20, [[]]) == recommender.top_k([[1, 2]], 20, [[]])
    assert (loaded.item_ids, loaded.popular) == (recommender.item_ids, recommender.popular)


def test_a_model_with_one_flipped_bit_is_refused(tmp_path):
    registry = Registry(tmp_path)
    registry.add(model_facts(), untrained_model().to_files())
    path = tmp_path / "v1" / "weights.safetensors"
    weights = bytearray(path.read_bytes())
    weights[-4] ^= 1
    path.write_bytes(weights)
    with pytest.raises(ModelsError, match="checksum"):
        Recommender.load(registry, "v1")


@pytest.mark.parametrize(
    "wrong",
    [{"weights.safetensors": b"text"}, {"network.json": b'{"items": 3}'}, {"items.json": b"[]"}],
)
def test_files_that_make_no_network_are_refused(tmp_path, wrong):
    registry = Registry(tmp_path)
    registry.add(model_facts(), untrained_model().to_files() | wrong)
    with pytest.raises(ModelsError, match="damaged"):
        Recommender.load(registry, "v1")


def test_a_model_with_a_nan_is_refused(tmp_path):
    model = untrained_model()
    model.network.item_embeddings.data[3, 0] = math.nan
    registry = Registry(tmp_path)
    registry.add(model_facts(), model.to_files())
    with pytest.raises(ModelsError, match="not finite"):
        Recommender.load(registry, "v1")
