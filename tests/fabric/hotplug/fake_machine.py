"""A kernel, a driver and their commands, in virtual time, over a FakeTree.

It refuses steps out of order, blocks the removal of an open GPU, gives out the lowest free minor,
keeps drain states by address, and knows no UUID until a GPU has been started. As in NVIDIA's
source, `nvidia_drm` with modeset holds every GPU, `drain -r` shuts the port's link down, and
nvidia-persistenced knows only the GPUs that were there when it started.
"""

import itertools
import json
import os
import shutil
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

from gputide.fabric.hardware.commands import CommandResult, OverdueError
from gputide.fabric.hardware.nvml_probe import probe
from gputide.fabric.hardware.pcie import PcieHardware
from tests.fabric.hotplug.fake_nvml import FakeNvml
from tests.fabric.hotplug.fake_tree import FakeTree, address_in, gpu_resources, link


class Crash(BaseException):
    """The agent dies."""


@dataclass
class Card:
    uuid: str
    slot: int
    path: Path
    minor: int | None = None
    width: int = 16
    has_sensors: bool = True
    lost: bool = False
    persistent: bool = False
    computing: list[int] = field(default_factory=list)
    # By the kernel, or from another PID namespace: no search finds it.
    held_unseen: bool = False
    # How long it takes to open without persistence.
    cold_open_s: float = 3
    mig: bool = False
    compute_mode: int = 0
    ecc_errors: int = 0

    @property
    def address(self):
        return self.path.name


class FakeMachine(FakeTree):
    def __init__(self, root, *uuids, ports=3, hotplug=True):
        super().__init__(root, ports, hotplug=hotplug)
        self.now_s = 1000.0
        self.cards = {}
        self.draining = set()
        self.steps = []
        self.nvml_open = False
        # The addresses that NVML has opened, and what the opening took in the present command.
        self.opened = set()
        self.opening_s = 0
        self.daemon_knows = None
        self.dead_slots = set()
        self._one_command = threading.RLock()
        self._bindings = itertools.count()
        self.before = lambda step: None
        self.refuses = None
        self.hangs = None
        self._later = []
        self._stuck_locks = []
        for module in ("nvidia", "nvidia_uvm", "nvidia_drm"):
            (root / "sys/module" / module).mkdir()
        self.set_modeset("Y")
        self.write(root / "dev", {"nvidiactl": "", "nvidia-uvm": ""})
        for slot, uuid in enumerate(uuids):
            self.appear(self.attach(uuid, slot))
        self.start_cards()
        for card in self.cards.values():
            self.node(card).touch()
            self._persist(card, on=True)

    def agent(self, wait_s=60):
        """A newly started agent's hardware."""
        return PcieHardware(self.root, self.run, lambda: self.now_s, self.sleep, None, wait_s)

    def sleep(self, seconds):
        self.now_s += seconds
        for entry in [entry for entry in self._later if entry[0] <= self.now_s]:
            self._later.remove(entry)
            entry[1]()

    def after(self, seconds, action):
        self._later.append((self.now_s + seconds, action))

    # The chassis

    def attach(self, uuid, slot, **traits):
        self.cards[uuid] = Card(uuid, slot, self.ports[slot] / address_in(slot), **traits)
        return self.cards[uuid]

    def detach(self, uuid):
        assert not self.cards.pop(uuid).path.exists(), f"{uuid} was pulled while on the bus"

    # The kernel

    def at(self, address):
        return next((c for c in self._on_bus() if c.address == address), None)

    def node(self, card):
        return self.root / f"dev/nvidia{card.minor}"

    def set_modeset(self, value):
        self.write(self.root / "sys/module/nvidia_drm", {"parameters/modeset": value})

    def start_persistenced(self):
        self.daemon_knows = set(self.cards)
        for card in self.cards.values():
            self._persist(card, on=True)

    def hang(self, card):
        """From driver 580 on, a read of its `information` calls the GPU, and so never returns."""
        (file := self._procfs(card) / "information").unlink()
        os.mkfifo(file)
        card.cold_open_s = float("inf")
        card.persistent = False

    def appear(self, card):
        if card.slot in self.dead_slots:
            return
        files = {"vendor": "0x10de", "class": "0x030200", "remove": "", "config": b"\xde\x10"}
        self.add_device(card.path, files | link(card.width) | {"resource": gpu_resources()})
        if self.loaded("nvidia"):
            self._bind(card)

    def unbind(self, card):
        (card.path / "driver").unlink(missing_ok=True)
        shutil.rmtree(self._procfs(card), ignore_errors=True)
        self._persist(card, on=False)
        card.minor = None

    def fall_off_bus(self, card):
        card.lost = True
        self.write(card.path, {"config": b"\xff\xff"})
        self._describe(card, "GPU-????")

    def start_cards(self):
        for card in self._on_bus():
            if card.minor is not None and card.address not in self.draining and not card.lost:
                self._describe(card, card.uuid)

    def loaded(self, module):
        return (self.root / "sys/module" / module).exists()

    def unstick(self):
        for card in self._on_bus():
            if not (card.path / "remove").exists():
                self._finish_removal(card)
        while self._stuck_locks:
            os.close(self._stuck_locks.pop())

    def in_service(self, uuid):
        card = self.cards[uuid]
        usable = self.node(card).exists() and card.address not in self.draining
        return usable and card.persistent and self.loaded("nvidia_uvm")

    def _on_bus(self):
        return [card for card in list(self.cards.values()) if card.path.exists()]

    def _procfs(self, card):
        return self.root / "proc/driver/nvidia/gpus" / card.address

    def _bind(self, card):
        card.minor = min(set(range(9)) - {other.minor for other in self.cards.values()})
        (card.path / "driver").symlink_to("../drivers/nvidia")
        # sysfs never gives a link's inode number to the next one, but this disk may.
        os.utime(card.path / "driver", (0, next(self._bindings)), follow_symlinks=False)
        self._describe(card, "GPU-????")

    def _describe(self, card, uuid):
        text = f"Model: \t A100\nGPU UUID: \t {uuid}\nDevice Minor: \t {card.minor}"
        if not (self._procfs(card) / "information").is_fifo():
            self.write(self._procfs(card), {"information": text})

    def _persist(self, card, *, on):
        card.persistent = on
        self.end_process(500 + card.slot)
        if on and self.daemon_knows is not None:
            self.add_process(500 + card.slot, "nvidia-persiste", opens=self.node(card))

    def _remove(self, card):
        (card.path / "remove").unlink()
        last = len(self._on_bus()) == 1 and card.minor is not None
        pinned = last and (self.loaded("nvidia_uvm") or self.loaded("nvidia_drm"))
        pinned |= card.minor is not None and self._modeset()
        if card.held_unseen or card.persistent or self.nvml_open or pinned:
            (card.path / "driver").unlink()
            shutil.rmtree(self._procfs(card))
            raise TimeoutError
        self._finish_removal(card)

    def _modeset(self):
        file = self.root / "sys/module/nvidia_drm/parameters/modeset"
        return file.exists() and file.read_text() == "Y\n"

    def _finish_removal(self, card):
        self.unbind(card)
        self.drop_device(card.path)

    # Commands

    def run(self, argv, timeout_s, locks=()):
        if argv[0] == "cat":
            return self._read(Path(argv[1]), locks)
        if argv[0] == sys.executable:
            step, act = "nvml", lambda: self._probe(argv[3:], timeout_s)
        elif argv[0] == "sh":
            file = Path(argv[-1])
            step, act = f"{file.name} {file.parent.name}", lambda: self._trigger(file)
        else:
            step, act = " ".join(argv), lambda: self._command(*argv)
        self.before(step)
        self.steps.append(step)
        if self.refuses and self.refuses in step:
            return CommandResult(3, "Not Supported")
        try:
            if step == self.hangs:
                raise TimeoutError
            with self._one_command:
                out = act()
        except TimeoutError:
            self._stuck_locks += [os.dup(lock) for lock in locks]
            self.now_s += 0 if step == "nvml" else timeout_s  # polls run side by side
            raise OverdueError(f"{step} did not finish") from None
        return out if isinstance(out, CommandResult) else CommandResult(0, out or "")

    def _read(self, file, locks):
        if file.is_fifo():
            self.steps.append("hung read")
            self._stuck_locks += [os.dup(lock) for lock in locks]
            raise OverdueError("cat did not finish")
        with self._one_command:
            return CommandResult(0, file.read_text()) if file.exists() else CommandResult(1)

    def _probe(self, addresses, timeout_s):
        self.opening_s = 0
        found = probe(FakeNvml(self), addresses)
        if self.opening_s == float("inf"):
            raise TimeoutError
        if self.opening_s > timeout_s:
            raise OverdueError("nvml did not finish")
        return json.dumps(found)

    def _trigger(self, file):
        if file.name == "remove":
            card = self.at(file.parent.name)
            return self._remove(card) if card else self.drop_device(file.parent)
        for card in self.cards.values():
            if not card.path.exists() and file.parent.name in ("pci", card.address[:7]):
                self.appear(card)
        return None

    def _command(self, *argv):
        match argv:
            case "nvidia-smi", "drain", "-p", address, *action:
                return self._drain(self.at(address), action)
            case "nvidia-smi", "-i", uuid, "-pm", mode:
                if self.cards[uuid].address in self.draining:
                    return CommandResult(6, "No devices were found")
                if self.daemon_knows is not None and uuid not in self.daemon_knows:
                    return CommandResult(255, "Unable to set persistence mode: Unknown Error")
                self._persist(self.cards[uuid], on=mode == "1")
            case "rmmod", module:
                shutil.rmtree(self.root / "sys/module" / module)
            case "modprobe", module:
                (self.root / "sys/module" / module).mkdir()
                for card in self._on_bus() if module == "nvidia" else []:
                    self._bind(card)
            case "nvidia-modprobe", *flags, "-c", minor:
                name = "-uvm" if flags == ["-u"] else "ctl" if minor == "255" else minor
                (self.root / f"dev/nvidia{name}").touch()
            case _:
                raise AssertionError(f"unknown command {argv}")
        return None

    def _drain(self, card, action):
        draining = card.address in self.draining
        match action:
            case ["-q"]:
                return f"GPU {card.address} is: {'draining' if draining else 'not draining'}."
            case ["-m", "0"]:
                self.draining.discard(card.address)
            case ["-m", "1"] if not card.persistent:
                self.draining.add(card.address)
            case ["-r"] if draining and len(self._on_bus()) > 1:
                self._remove(card)
                self.dead_slots.add(card.slot)
            case _:
                return CommandResult(19, "In use by another client")
        return None
