"""The files of a host with one PCIe switch, as the kernel and NVIDIA's driver lay them out."""

import shutil

GIB = 2**30
_NONE = "0x0 0x0 0x0"


def _range(size, flags):
    return f"{2**40:#x} {2**40 + size - 1:#x} {flags:#x}"


def bridge_resources(window, low=2**24):
    """`window` is prefetchable, and `low` is not. An empty hot-plug port gets 2 MiB of each."""
    return "\n".join([*[_NONE] * 14, _range(low, 0x200), _range(window, 0x102201), _NONE])


def gpu_resources(*, assigned=True):
    """An A100 40GB's."""
    large = _range(64 * GIB, 0x14220C) if assigned else _NONE
    return "\n".join([_range(2**24, 0x40200), large, _NONE, _range(2**25, 0x14220C), *[_NONE] * 9])


def link(width=16, speed=16):
    return {
        "current_link_width": str(width),
        "max_link_width": "16",
        "current_link_speed": f"{speed}.0 GT/s PCIe",
        "max_link_speed": "16.0 GT/s PCIe",
    }


def address_in(slot):
    return f"0000:{0x1A + slot:02x}:00.0"


class FakeTree:
    def __init__(self, root, ports, *, hotplug):
        self.root = root
        self.root_port = root / "sys/devices/pci0000:00/0000:00:01.0"
        self.uplink = self.root_port / "0000:01:00.0"
        self.ports = [self.uplink / f"0000:02:{slot:02x}.0" for slot in range(ports)]
        for folder in ("sys/bus/pci/devices", "sys/module", "proc", "dev"):
            (root / folder).mkdir(parents=True)
        self.write(root, {"sys/bus/pci/rescan": ""})
        for bridge in (self.root_port, self.uplink, *self.ports):
            self.add_device(bridge, {"class": "0x060400"})
        for slot, port in enumerate(self.ports):
            (port / "pci_bus" / address_in(slot)[:7]).mkdir(parents=True)
            if hotplug:
                files = {"address": address_in(slot)[:-2], "adapter": "1"}
                self.write(root / f"sys/bus/pci/slots/{slot}", files)

    def write(self, folder, files):
        for name, content in files.items():
            path = folder / name
            if not path.parent.exists():
                path.parent.mkdir(parents=True)
            path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def add_device(self, path, files):
        self.write(path, files)
        (self.root / "sys/bus/pci/devices" / path.name).symlink_to(path)

    def drop_device(self, path):
        (self.root / "sys/bus/pci/devices" / path.name).unlink()
        shutil.rmtree(path)

    def add_process(self, pid, name, *, opens=None, maps=None):
        process = self.root / f"proc/{pid}"
        mapped = f"7f00-7f10 rw-s 00000000 00:05 77   {maps}" if maps else ""
        self.write(process, {"comm": name, "cmdline": f"{name}\0--token=hush", "maps": mapped})
        (process / "fd").mkdir()
        if opens:
            (process / "fd/3").symlink_to(opens)

    def end_process(self, pid):
        shutil.rmtree(self.root / f"proc/{pid}", ignore_errors=True)
