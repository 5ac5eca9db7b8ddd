"""Opening a driver: plug-ins, and mistakes in the settings."""

import pytest

from gputide.fabric.drivers.base import ChassisSettings
from gputide.fabric.drivers.credentials import PASSWORD_VARIABLE, chassis_login
from gputide.fabric.drivers.loader import open_driver
from gputide.fabric.errors import ChassisSettingsError
from tests.fabric.chassis.wire import URL


def test_a_plug_in_is_found_by_its_entry_point(tmp_path, monkeypatch):
    package = tmp_path / "acme-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: acme\nVersion: 1\n")
    entries = "[gputide.drivers]\nacme = acme_driver:open\nbroken = acme_driver:missing\n"
    (package / "entry_points.txt").write_text(entries)
    (tmp_path / "acme_driver.py").write_text("def open(settings): return ('acme', settings.url)")
    monkeypatch.syspath_prepend(tmp_path)

    assert open_driver(ChassisSettings(driver="acme", url=URL)) == ("acme", (URL,))
    for name, message in [("acne", "Did you mean acme"), ("broken", "cannot be loaded")]:
        with pytest.raises(ChassisSettingsError, match=message):
            open_driver(ChassisSettings(driver=name))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": ()}, "has no address"),
        ({"url": "http://a:99999"}, "write it as http://HOST:PORT"),
        ({"url": [URL, f"{URL}:1"]}, "only h3 takes several"),
        ({"driver": "h3", "username": "admin"}, "has no login"),
        ({"username": "admin"}, f"{PASSWORD_VARIABLE} does not hold a password"),
        ({"username": "admin", "password_file": "missing"}, "missing cannot be read"),
        ({"password_file": __file__}, "also needs chassis.username"),
        ({"ca_file": __file__}, "holds no PEM certificate"),
        ({"fingerprint": "ab" * 32}, "needs an https:// address"),
        ({"fingerprint": "ab" * 32, "ca_file": __file__}, "unset one"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, message, monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    with pytest.raises(ChassisSettingsError, match=message):
        open_driver(ChassisSettings(**{"url": URL, **settings}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_password_file_reads_the_same_however_it_was_saved(encoding, tmp_path):
    path = tmp_path / "password"
    path.write_bytes("sé cret \r\n \r\n".encode(encoding))
    assert chassis_login(ChassisSettings(username="me", password_file=path)) == ("me", "sé cret")
