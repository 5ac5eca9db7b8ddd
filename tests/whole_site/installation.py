"""Sites on network namespaces, set up as docs/install.md says. Their GPUs are simulated."""

import contextlib
import json
import re
import secrets
import shutil
import socket
import ssl
import subprocess
from types import MappingProxyType

import httpx

from tests.paths import ROOT
from tests.whole_site.harness import GPUTIDE, PATIENCE_S, Marker, SiteClient, eventually
from tests.whole_site.namespaces import Network

DEPLOY = ROOT / "deploy"
CONTROL = "10.0.0.2"
ADDRESSES = {"control": CONTROL, "host-1": "10.0.0.11", "host-2": "10.0.0.12"}
HOSTS = ["host-1", "host-2"]
CHASSIS_URL = f"https://{CONTROL}:8200"
# The SLO is out of reach, so that a busy machine changes no decision.
SETTINGS = ["policy.shadow=false", "policy.calm_s=3", "policy.trial_s=1", "slo.threshold_ms=5000"]
SETTINGS += ["policy.job_stop_s=1"]


class _OnNamespaces(SiteClient):
    """The first of `addresses` is the control host."""

    addresses = ADDRESSES

    def __init__(self, folder, *settings):
        self.folder = folder
        self.control, self.control_address = next(iter(self.addresses.items()))
        self.state_dir = folder / self.control / "state"
        self.network = Network(self.addresses)
        self.marker = Marker()
        self.passwords = {name: secrets.token_hex(12) for name in ("redis", "chassis", "metrics")}
        self._settings = [*SETTINGS, *settings]
        self._held = contextlib.ExitStack()

    def __enter__(self):
        with self._held as held:
            held.enter_context(self.network)
            held.enter_context(self.network.visiting(self.control))
            self._make_certificates()
            self._start_redis()
            self._configure(*self._prepare_gpus())
            flags = self.flags(self.control)
            self.start(self.control, *GPUTIDE, "controller", *flags, log="controller")
            eventually(lambda: _listens(self.control_address, 6390), "Ray's head")
            for host in HOSTS:
                self.start(host, *GPUTIDE, "agent", *self.flags(host), log=f"agent-{host}")
            self._connect(self._open_the_shop())
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def etc(self, name):
        return self.folder / name / "etc"

    def flags(self, name, state="state"):
        return [
            f"--config={self.etc(name)}/gputide.toml",
            f"--state-dir={self.folder}/{name}/{state}",
        ]

    def start(self, name, *command, log):
        with (self.folder / f"{log}.log").open("a") as output:
            process = subprocess.Popen(
                [*self.network.on(name), *map(str, command)],
                env=self.marker.env,
                stdout=output,
                stderr=output,
            )
        self._held.callback(process.wait, PATIENCE_S)
        self._held.callback(process.terminate)

    def secrets(self):
        etc = self.etc(self.control)
        files = [etc / "site.token", etc / "server.keys", *self.state_dir.glob("**/*.token")]
        return [*self.passwords.values(), *(file.read_text() for file in files)]

    def _make_certificates(self):
        authority, addresses = self.folder / "authority", self.addresses
        subprocess.run([DEPLOY / "make-certificates", authority, *addresses.values()], check=True)
        for name, address in addresses.items():
            shutil.copytree(authority / address, self.etc(name) / "tls")
        self._trust = ssl.create_default_context(cafile=authority / "ca.crt")

    def _start_redis(self):
        (conf := self.folder / "redis.conf").write_text(
            f"bind {self.control_address}\nrequirepass {self.passwords['redis']}\n"
            f"dir {self.folder}\nappendonly yes\nappendfsync always\n"
        )
        self.start(self.control, "redis-server", conf, log="redis")
        eventually(lambda: _listens(self.control_address, 6379), "Redis")

    def _configure(self, *flags):
        etc, control = self.etc(self.control), self.control_address
        (self.folder / "shared").mkdir()
        (etc / "metrics.keys").touch(mode=0o600)
        (etc / "metrics.keys").write_text(self.passwords["metrics"])
        settings = [
            *("api.server_key_file=server.keys", "api.metrics_key_file=metrics.keys"),
            *(f"site.control_address={control}", f"site.shared_dir={self.folder}/shared"),
            *("chassis.simulated=true", "tls.ca_file=tls/ca.crt"),
            *("tls.cert_file=tls/host.crt", "tls.key_file=tls/host.key", *self._settings),
        ]
        init = [*GPUTIDE, "init", "--json", *flags, *(f"--set={each}" for each in settings)]
        init += [f"--host={host}={self.addresses[host]}" for host in HOSTS]
        store_url = f"redis://:{self.passwords['redis']}@{control}:6379/0?socket_timeout=10"
        self.marker.env["GPUTIDE_STORE_URL"] = store_url
        written = subprocess.check_output(init, cwd=etc, env=self.marker.env)
        assert json.loads(written)["to_do"] == []
        for host in set(HOSTS) - {self.control}:
            shutil.copytree(etc, self.etc(host), ignore=lambda *_: ["tls"], dirs_exist_ok=True)
            config = self.etc(host) / "gputide.toml"  # Each host has an /etc/gputide of its own.
            config.write_text(config.read_text().replace(str(etc), str(self.etc(host))))

    def _connect(self, shop_url):
        eventually((self.state_dir / "run" / "site.json").exists, "the controller")
        key = (self.etc(self.control) / "server.keys").read_text()
        self.connect(shop_url, "https://127.0.0.1:8100", key, self._trust)
        eventually(lambda: self.shop.get("/readyz").is_success, "a gateway")


class FixedInstallation(_OnNamespaces):
    """Two hosts with two fixed GPUs each. The first is also the control host."""

    addresses = MappingProxyType({host: ADDRESSES[host] for host in HOSTS})

    def _prepare_gpus(self):
        return ["--driver=none", *(f"--gpus={host}=2" for host in HOSTS)]

    def _open_the_shop(self):
        eventually(lambda: _listens(self.addresses["host-2"], 8000), "a gateway's port")
        return f"https://{self.addresses['host-2']}:8000"


class Installation(_OnNamespaces):
    """A control host with HAProxy, and two GPU hosts with a chassis."""

    def owners(self):
        """As the chassis has it."""
        return [host for host in HOSTS for _ in self._simulator(f"hosts/{host}/gpus")]

    def violations(self):
        return self._simulator("violations")

    def _simulator(self, path):
        login = ("gputide", self.passwords["chassis"])
        url = f"{CHASSIS_URL}/sim/{path}"
        return httpx.get(url, auth=login, verify=self._trust, trust_env=False).json()

    def _prepare_gpus(self):
        """Starts the chassis, and returns what `init` needs to read it."""
        etc = self.etc("control")
        (password_file := etc / "chassis.password").touch(mode=0o600)
        password_file.write_text(self.passwords["chassis"])
        login = ["--set=chassis.username=gputide", f"--set=chassis.password_file={password_file}"]
        self.start(
            *("control", *GPUTIDE, "simulator", "--gpus=2", f"--address={CONTROL}"),
            *("--protocol=redfish-composition", "--tasks", *login),
            *(f"--tls-cert={etc}/tls/host.crt", f"--tls-key={etc}/tls/host.key"),
            log="simulator",
        )
        eventually(lambda: _listens(CONTROL, 8200), "the chassis")
        chassis = ["--driver=redfish-composition", f"--url={CHASSIS_URL}"]
        return [*chassis, *login, "--set=chassis.ca_file=tls/ca.crt"]

    def _open_the_shop(self):
        shipped = (
            (DEPLOY / "haproxy.cfg").read_text().replace("/etc/gputide", str(self.etc("control")))
        )
        # Two cores run all three hosts, and may keep an answer waiting.
        patient = shipped.replace("timeout server 2s", "timeout server 10s")
        # The test may not be root, and then cannot change its user.
        patient = re.sub(r"(?m)^ +(user|group) haproxy\n", "", patient)
        (self.folder / "haproxy.cfg").write_text(patient.replace("check 1s", "check 3s"))
        self.start("control", "haproxy", "-db", "-f", self.folder / "haproxy.cfg", log="haproxy")
        eventually(lambda: _listens(CONTROL, 8080), "HAProxy")
        return f"http://{CONTROL}:8080"


def _listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
