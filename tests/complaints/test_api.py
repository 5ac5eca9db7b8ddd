"""What users of other recommenders have complained of, tried on the HTTP API."""

from tests.serving.shop import ITEMS, ids


def test_a_second_page_is_full_and_repeats_nothing(gateway, source):
    pages = [gateway.items(user_id="user-3", offset=offset) for offset in (0, 10)]
    assert len({*pages[0], *pages[1]}) == 20
    assert pages[0] + pages[1] == gateway.items(user_id="user-3", k=20)


def test_an_item_just_bought_is_not_recommended_when_seen_items_are_excluded(gateway, source):
    ask = {"user_id": "user-3", "exclude_seen": True}
    best = gateway.items(**ask)[0]
    gateway.send({"user_id": "user-3", "item_id": best, "type": "purchase"})
    assert best not in gateway.items(**ask, k=100)
    assert len(gateway.items(**ask)) == 10


def test_a_hidden_item_comes_back_from_no_list_and_no_fallback(gateway, source):
    asks = [
        ("recommend", {}),
        ("recommend", {"user_id": "user-3"}),
        ("related", {"item_id": "417"}),
        ("rank", {"items": ITEMS}),
    ]
    hidden = {gateway.items(route, **ask)[0] for route, ask in asks}
    gateway.put(*({"item_id": item, "available": False} for item in hidden))
    for route, ask in asks:
        assert not hidden & set(gateway.items(route, **ask, k=100))


def test_a_list_of_categories_brings_items_from_all_of_them_and_no_other(gateway, source):
    aisles = {"tea": ITEMS[40:43], "teapots": ITEMS[:20], "cups": ITEMS[50:54]}
    gateway.put(*({"item_id": i, "categories": [aisle]} for aisle in aisles for i in aisles[aisle]))
    listed = gateway.items(user_id="user-3", categories=["tea", "cups"])
    assert sorted(listed) == aisles["tea"] + aisles["cups"]


def test_a_request_can_exclude_items_without_a_trace(gateway):
    first = gateway.items(user_id="user-3", k=13)
    assert gateway.items(user_id="user-3", exclude=first[:3]) == first[3:]
    assert gateway.items(user_id="user-3", k=13) == first


def test_replies_carry_the_shops_own_ids(gateway, source):
    assert sorted(gateway.items(user_id="user-3", k=100)) == sorted(ITEMS)
    assert "00417" in gateway.items(recent_items=[417], exclude_seen=True, k=100)


def test_a_click_that_names_an_unknown_request_is_an_ordinary_click(gateway):
    for session, request_id in enumerate(["never-issued", 12, f"1{'0' * 20}.v1._"]):
        click = {"session_id": session, "item_id": "417", "request_id": request_id}
        assert gateway.send(click)["accepted"] == 1
        assert gateway.ask(session_id=session)["source"] == "cpu"
    assert gateway.metric("gputide_attributed_events_total") == 0


def test_items_that_lack_fields_break_neither_feedback_nor_filters(gateway):
    gateway.put({"item_id": "bare"}, {"item_id": "417", "price": None, "categories": ["tea"]})
    events = [{"user_id": "user-3", "item_id": item} for item in ("bare", "unlisted", "417")]
    assert gateway.send(*events)["accepted"] == 3
    assert ids(gateway.ask(user_id="user-3", categories=["tea"])) == ["417"]
    assert len(gateway.items("related", item_ids=["bare", "unlisted"])) == 10
