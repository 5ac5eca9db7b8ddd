"""Runs the real `gputide` command, and looks at its site from outside."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time

import httpx
import psutil

GPUTIDE = [sys.executable, "-m", "gputide"]
# A bound on hanging, not a measure of speed.
PATIENCE_S = 300


def eventually(look, what):
    give_up_at = time.monotonic() + PATIENCE_S
    while not (found := look()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(0.3)
    return found


class Marker:
    """Every process that a command starts inherits this variable, wherever it ends up."""

    def __init__(self):
        self._value = secrets.token_hex(8)
        self.env = {**os.environ, "TEST_SITE_MARKER": self._value}

    def processes(self):
        found = psutil.process_iter(["environ", "cmdline"])
        return [
            p for p in found if (p.info["environ"] or {}).get("TEST_SITE_MARKER") == self._value
        ]


class SiteClient:
    """For the site that runs on `state_dir`."""

    def connect(self, shop_url, admin_url, key="none needed", trust=False):
        def client(url, token):
            headers = {"authorization": f"Bearer {token}"}
            return httpx.Client(
                base_url=url, headers=headers, timeout=PATIENCE_S, verify=trust, trust_env=False
            )

        self.url, self.shop = shop_url, client(shop_url, key)
        self.admin = client(f"{admin_url}/api/v1", (self.state_dir / "admin.token").read_text())

    def run(self, *arguments):
        return subprocess.run(
            [*GPUTIDE, *map(str, arguments)],
            env={**os.environ, "GPUTIDE_STATE_DIR": str(self.state_dir)},
            cwd=self.state_dir.parent,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    def json(self, *arguments, then=()):
        run = self.run(*arguments, "--json", *then)
        assert run.returncode == 0, run.stderr
        return json.loads(run.stdout)

    def status(self):
        return self.admin.get("/status").json()

    def job(self, job_id):
        return self.admin.get(f"/jobs/{job_id}").json()

    def log(self, job_id):
        return self.admin.get(f"/jobs/{job_id}/log").text

    def pid(self, role):
        return next((p["pid"] for p in self.status()["processes"] if p["role"] == role), None)

    def recommend(self, **body):
        return self.shop.post("/v1/recommend", json=body).raise_for_status().json()

    def wait_until_all_serve(self):
        def all_serve():
            status = self.status()
            uses = [gpu["use"] for gpu in status["gpus"]]
            return uses == ["serving"] * status["rankers"]

        eventually(all_serve, "every GPU to serve")

    @contextlib.contextmanager
    def shoppers(self, rps):
        """Yields the list of replies. A request that fails leaves its error there."""
        replies, done = [], threading.Event()

        def browse():
            while not done.wait(1 / rps):
                try:
                    replies.append(self.recommend(user_id="synthetic-user-0001"))
                except httpx.HTTPError as error:
                    replies.append(error)

        thread = threading.Thread(target=browse)
        thread.start()
        try:
            yield replies
        finally:
            done.set()
            thread.join()
        assert replies
        assert [reply for reply in replies if isinstance(reply, Exception)] == []


class RunningSite(SiteClient):
    """A site run by `up`. Its GPUs are real unless the flags have `--simulate`."""

    def __init__(self, state_dir, *flags):
        self.state_dir = state_dir
        self.marker = Marker()
        self.process = subprocess.Popen(
            [*GPUTIDE, "up", f"--state-dir={state_dir}", "--port=0", "--admin-port=0", *flags],
            env=self.marker.env,
        )

    def __enter__(self):
        try:
            eventually(self._is_up, "the site to start")
            status = self.json("status")
            self.connect(status["gateway_urls"][0], status["admin_url"])
            eventually(lambda: self.shop.get("/readyz").is_success, "the gateway")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)

    def violations(self):
        return httpx.get(f"{self.status()['chassis_url']}/sim/violations", trust_env=False).json()

    def _is_up(self):
        assert self.process.poll() is None, "the site exited"
        return (self.state_dir / "run" / "site.json").exists()
