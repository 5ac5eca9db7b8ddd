"""A simulated host's hardware: it sees whatever the simulated chassis has given it."""

from pathlib import Path

import httpx

from gputide.fabric.drivers.credentials import trust
from gputide.fabric.errors import HostError
from gputide.fabric.hardware.device_files import DeviceFiles
from gputide.fabric.telemetry.readings import GpuReading

TIMEOUT_S = 15


class SimulatedHardware:
    """Tells the simulator what it holds, so that a detach that comes too early is a violation."""

    def __init__(
        self,
        chassis_url: str,
        host: str,
        login: tuple[str, str] | None = None,
        ca_file: Path | None = None,
        devices: DeviceFiles | None = None,
    ) -> None:
        self._host = host
        self._devices = devices
        self._chassis_url = chassis_url.rstrip("/").removesuffix("/redfish/v1")
        # Calls are rare, and with no connection kept there is nothing to close or to go stale.
        self._http = httpx.Client(
            auth=login,
            verify=trust(chassis_url, ca_file),
            timeout=TIMEOUT_S,
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        )

    def visible_gpus(self) -> list[str]:
        return list(self._ask("GET", "gpus").json())

    def admit(self, uuid: str) -> None:
        if uuid not in self.visible_gpus():
            raise HostError(f"This host does not see {uuid}.")

    def claim(self, uuid: str) -> None:
        self._ask("PUT", f"holds/{uuid}")

    def release(self, uuid: str) -> None:
        # Whoever has it open on another host is none of this one's business.
        if self._devices and uuid in self.visible_gpus():
            self._devices.require_no_holder(uuid)
        self._ask("DELETE", f"holds/{uuid}")

    def readings(self) -> list[GpuReading]:
        """None: there is no device to measure, and invented figures could pass for real ones."""
        return []

    def _ask(self, method: str, path: str) -> httpx.Response:
        try:
            reply = self._http.request(method, f"{self._chassis_url}/sim/hosts/{self._host}/{path}")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise HostError(
                f"{self._host} cannot reach the simulated chassis at {self._chassis_url} "
                f"({error}); check that it is running."
            ) from error
        if not reply.is_success:
            raise HostError(_refusal(reply))
        return reply


def _refusal(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return f"{reply.url} answered {reply.status_code}; check that it is gputide's simulator."
