import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import require_program
from tests.serving.shop import ITEMS

EXAMPLES = Path(__file__).parents[2] / "examples"
SERVER_KEY, BROWSER_KEY = "s" * 16, "b" * 16


@pytest.fixture
def gateway(start_gateway, tmp_path):
    (tmp_path / "server").write_text(SERVER_KEY)
    (tmp_path / "browser").write_text(BROWSER_KEY)
    gateway = start_gateway(
        server_key_file=tmp_path / "server", browser_key_file=tmp_path / "browser"
    )
    gateway.http.headers["authorization"] = f"Bearer {SERVER_KEY}"
    return gateway


def listed_by(*command, **env):
    output = subprocess.check_output(command, env={"PATH": os.environ["PATH"], **env}, text=True)
    return [line.strip() for line in output.splitlines() if line.startswith("  ")]


def test_the_httpx_example(gateway):
    related = gateway.items("related", item_id=ITEMS[3], k=4)
    script = EXAMPLES / "product_page.py"
    listed = listed_by(
        sys.executable, script, gateway.url, ITEMS[3], "user-3", GPUTIDE_API_KEY=SERVER_KEY
    )
    assert listed[:4] == related
    assert len(set(listed)) == 8
    assert related[0] not in gateway.items(k=100)
    assert gateway.metric("gputide_attributed_events_total", type="purchase") == 1


def test_the_fetch_example(gateway):
    require_program("node")
    related = gateway.items("related", item_id=ITEMS[3], k=4)
    listed = listed_by("node", EXAMPLES / "product_page.mjs", gateway.url, ITEMS[3], BROWSER_KEY)
    assert listed[:4] == related
    assert sorted(listed[4:]) == sorted(related)
    assert gateway.metric("gputide_attributed_events_total", placement="product") == 1


def test_the_examples_cope_with_an_empty_list(gateway):
    require_program("node")
    gateway.put(*({"item_id": item, "available": False} for item in ITEMS))
    where = (gateway.url, ITEMS[3])
    python = (sys.executable, EXAMPLES / "product_page.py")
    assert listed_by(*python, *where, "user-3", GPUTIDE_API_KEY=SERVER_KEY) == []
    assert listed_by("node", EXAMPLES / "product_page.mjs", *where, BROWSER_KEY) == []
