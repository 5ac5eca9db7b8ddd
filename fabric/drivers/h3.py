"""H3 Platform's `/h3api/v1`, as a client of the Falcon 4005 and its logs show it."""

import asyncio
import re
from dataclasses import dataclass

import httpx

from gputide.fabric.drivers.base import ChassisSettings, Gpu, Inventory, nvidia_uuid
from gputide.fabric.drivers.connection import Connection
from gputide.fabric.errors import (
    BadReplyError,
    ChassisError,
    ChassisSettingsError,
    DoubtfulFailureError,
    InDoubtError,
)
from gputide.fabric.telemetry.readings import PortCounters

API = "/h3api/v1"
# The known client sends its JSON with this content type.
WRITE_HEADERS = {"Content-Type": "text/plain"}


@dataclass(frozen=True)
class _Listing:
    gpus: list[Gpu]
    device_gids: dict[str, str]  # by the GPU's id
    port_gids: dict[str, str]  # by the host's id


class _Address:
    """One management address, and the devices behind it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.listing = _Listing([], {}, {})
        path = connection.address.path.rstrip("/")
        self._api = path + API
        # Each address numbers its devices from the same start.
        self._name = re.sub(r"[^\w.:]+", "-", connection.address.netloc.decode() + path).strip("-")

    async def read(self) -> _Listing:
        reply = await self.connection.read(f"{self._api}/resources", {})
        body = self.connection.json(reply)
        if not isinstance(body, list):
            raise self.connection.unreadable(reply, "it is not a list")
        rows = [
            {key: str(value).strip() for key, value in row.items() if value not in (None, "")}
            for row in body
            if isinstance(row, dict)
        ]
        port_gids = {
            f"port-{row['Port#']}": row["Port_GID"]
            for row in rows
            if "Port#" in row and "Port_GID" in row and "Dev_GID" not in row
        }
        gpus, device_gids = [], {}
        for row in rows:
            if row.get("dev_type", "").upper() == "GPU" and "Dev_GID" in row:
                # Nobody has published the value for "unassigned", so it is any that names no port.
                host = f"port-{row.get('Host_Port#')}"
                gpu_id, uuid = f"{self._name}-{row['Dev_GID']}", row.get("OB_GPU_GUID")
                gpus.append(Gpu(gpu_id, nvidia_uuid(uuid), host if host in port_gids else None))
                device_gids[gpu_id] = row["Dev_GID"]
        self.listing = _Listing(gpus, device_gids, port_gids)
        return self.listing

    async def send(self, gpu: Gpu, host: str | None) -> str:
        body = {"gep": "0", "dev_gid": self.listing.device_gids[gpu.id]}
        if host:
            if host not in self.listing.port_gids:
                raise ChassisError(f"{self.connection.url}, which has this GPU, has no {host}.")
            body["port_gid"] = self.listing.port_gids[host]
        method = "POST" if host else "DELETE"
        reply = await self.connection.write(method, f"{self._api}/allocation", WRITE_HEADERS, body)
        if not reply.is_success:
            raise self.connection.refusal(reply)
        try:
            match self.connection.json(reply):
                case {"result": [True]}:
                    return ""
        except BadReplyError as error:
            raise InDoubtError(str(error)) from error
        # Most logged attaches said `false`, and every one of them had worked.
        raise DoubtfulFailureError(f"It reported failure. {self.connection.describe(reply)}")


class H3:
    """H3's `ProtocolAdapter`. Ports of one number, at whichever address, count as one host."""

    writes_are_independent = True

    def __init__(
        self, settings: ChassisSettings, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        if settings.username:
            raise ChassisSettingsError("H3's API has no login; unset chassis.username.")
        urls = dict.fromkeys(url.removesuffix(API) for url in settings.url)
        self._addresses = [_Address(Connection(url, settings, transport)) for url in urls]

    async def inventory(self) -> Inventory:
        """Reads every address, and fails if any does: its GPUs would otherwise seem to be gone."""
        gpus: list[Gpu] = []
        hosts: dict[str, str] = {}
        reads = (address.read() for address in self._addresses)
        for listing in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(listing, BaseException):
                raise listing
            gpus += listing.gpus
            hosts |= listing.port_gids
        return Inventory(tuple(gpus), tuple(hosts))

    async def send(self, gpu: Gpu, host: str | None) -> str:
        for address in self._addresses:
            if gpu.id in address.listing.device_gids:
                return await address.send(gpu, host)
        raise ChassisError("The chassis no longer lists it.")

    async def ports(self) -> list[PortCounters]:
        """None. H3's tools read ports through a binary library, and no HTTP route is known."""
        return []

    async def aclose(self) -> None:
        for address in self._addresses:
            await address.connection.aclose()
