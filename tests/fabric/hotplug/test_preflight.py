import json
import shutil
import sys

import pynvml
import pytest

from gputide.base.processes.account import Account
from gputide.fabric.hardware.commands import NOT_INSTALLED, CommandResult, OverdueError
from gputide.fabric.preflight.checks import CHECKS, check_host
from gputide.fabric.preflight.cuda_probe import read_modes
from tests.fabric.hotplug.fake_machine import FakeMachine
from tests.fabric.hotplug.fake_nvml import FakeNvml
from tests.fabric.hotplug.fake_tree import GIB, bridge_resources, gpu_resources, link
from tests.paths import ROOT

VERSION = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}  Tue Sep 23 10:11:16 UTC 2025"


def bridge_config(acs_control):
    error_reporting = (0x148 << 20 | 0x10001).to_bytes(4, "little").ljust(0x48, b"\0")
    acs = (0x1000D).to_bytes(4, "little") + b"\x1f\0" + acs_control.to_bytes(2, "little")
    return (bytes(0x100) + error_reporting + acs).ljust(0x1000, b"\0")


class Site(FakeMachine):
    """A well set up host that holds one GPU, and has room for two."""

    def __init__(self, root):
        super().__init__(root, "GPU-a", ports=2)
        self.card = self.cards["GPU-a"]
        self.answers = {"timedatectl": CommandResult(0, "yes\n")}
        self.write(root, {"proc/driver/nvidia/version": VERSION.format("580.95.05")})
        self.write(self.root_port, {"resource": bridge_resources(256 * GIB, 2**27)})
        self.write(root, {"proc/cmdline": "ro pci=realloc,hpmmiosize=16M,hpmmioprefsize=128G"})
        self.set_modeset("N")
        self.cuda_starts = []
        self.write(self.uplink, {"config": bridge_config(0), **link()})
        for port in self.ports:
            self.write(port, {"resource": bridge_resources(96 * GIB), "config": bridge_config(0)})

    def check(self, gpus=("GPU-a",), most_gpus=2, *, is_root=True, **options):
        found = check_host(gpus, most_gpus, self.root, self._answer, is_root, lambda: 13, **options)
        return {finding.check: finding for finding in found}

    def troubles(self, *arguments, **options):
        found = self.check(*arguments, **options).values()
        return {f.check: f"{f.status}: {f.detail} {f.fix}" for f in found if f.status != "ok"}

    def _answer(self, argv, timeout_s, locks=()):
        if argv[0] == "cat":
            return self.run(argv, timeout_s, locks)
        if argv[0] == sys.executable and "modes" in argv:
            return CommandResult(0, json.dumps(read_modes(FakeNvml(self))))
        if argv[0] == sys.executable:
            self.cuda_starts.append(argv[argv.index("start") + 1 :])
            return self.answers.get("cuda", CommandResult(0))
        answer = self.answers.get(argv[0], CommandResult(0))
        if answer is None:
            raise OverdueError(f"{argv[0]} did not finish")
        return answer


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def assert_troubles(found, **expected):
    expected = {name.replace("_", "-"): words for name, words in expected.items()}
    assert set(found) == set(expected)
    for name, (status, words) in expected.items():
        assert found[name].startswith(status)
        assert words in found[name]


def test_a_good_host_passes_and_is_left_as_it_was(site):
    before = sorted(site.root.rglob("*"))
    assert site.troubles() == {}
    assert "up to 2 share uplink 0000:01:00.0 (x16 at 16 GT/s)" in site.check()["topology"].detail
    assert sorted(site.root.rglob("*")) == before


def test_faults_of_software_are_found_with_their_fixes(site):
    site.write(site.root, {"proc/driver/nvidia/version": VERSION.format("535.54.03")})
    site.add_process(41, "nv-hostengine")
    site.add_process(42, "Xorg", opens=site.node(site.card))
    site.add_process(43, "gnome-shell")  # on another card
    site.answers = {
        "nvidia-smi": CommandResult(
            18, "Failed to initialize NVML: Driver/library version mismatch"
        ),
        "nvidia-modprobe": CommandResult(NOT_INSTALLED),
        "timedatectl": CommandResult(0, "no\n"),
    }
    assert_troubles(
        site.troubles(),
        driver=("failed", "Install driver 580"),
        nvidia_smi=("failed", "version mismatch"),
        nvidia_modprobe=("failed", "Install the package"),
        holders=("warning", "nv-hostengine (pid 41), Xorg (pid 42)."),
        clock_sync=("warning", "chrony"),
    )


def test_faults_of_the_bus_are_found_with_their_fixes(site):
    shutil.rmtree(site.root / "sys/bus/pci/slots")
    (site.root / "sys/bus/pci/rescan").unlink()
    site.write(site.root, {"proc/cmdline": "ro pcie_ports=compat"})
    site.write(site.ports[0], {"config": bridge_config(0x1D)})
    site.write(site.card.path, {"iommu_group/type": "DMA-FQ", **link(width=8)})
    site.write(site.uplink, link(speed=8))
    site.answers["dmesg"] = CommandResult(
        0, "pci 0000:1b:00.0: BAR 1: no space for [mem size 0x10 pref]"
    )
    assert_troubles(
        site.troubles(most_gpus=8),
        hotplug=("warning", "Take `pcie_ports=compat` off"),
        bus_control=("failed", "sys/bus/pci/rescan"),
        bar_space=("failed", "8 GPUs need 512 GiB and 128 MiB that is not prefetchable"),
        kernel_log=("warning", "0000:1b:00.0: BAR 1"),
        acs=("warning", "setpci -s 0000:02:00.0"),
        iommu=("warning", "iommu=pt"),
        links=("warning", "8 of 16 lanes; uplink 0000:01:00.0 runs at x16 at 8 GT/s"),
    )


def test_a_small_port_is_a_warning_and_a_bar_without_an_address_a_failure(site):
    site.write(site.ports[1], {"resource": bridge_resources(2**21)})
    assert_troubles(site.troubles(), bar_space=("warning", "hpmmioprefsize=128G"))

    site.write(site.card.path, {"resource": gpu_resources(assigned=False)})
    site.unbind(site.card)
    assert_troubles(
        site.troubles(),
        bar_space=("failed", "BAR without an address"),
        gpus=("warning", "no UUID at 0000:1a:00.0 (driver: none)"),
        gpu_modes=("skipped", "no GPU"),
        cuda=("skipped", "no GPU"),
    )


def test_gpus_under_two_switches_and_a_lost_one(site):
    far = site.root_port.with_name("0000:00:02.0") / "0000:30:00.0/0000:31:00.0/0000:32:00.0"
    card = site.attach("GPU-b", 1)
    card.path = far
    site.appear(card)
    site.fall_off_bus(card)
    assert_troubles(
        site.troubles(),
        hotplug=("warning", "0000:32:00.0 is in no hot-plug slot"),
        topology=("warning", "under 2 switches"),
        gpus=("failed", "Lost, or stuck in removal: 0000:32:00.0"),
        links=("failed", "0000:32:00.0 is down"),
        acs=("skipped", "Cannot read"),
    )


def test_harmless_signs_raise_no_alarm(site):
    site.write(site.card.path, {"iommu_group/type": "identity", **link(speed=2)})  # idle
    site.answers["dmesg"] = CommandResult(
        0, "pci 0000:02:01.0: BAR 13: no space for [io  size 0x1000]"
    )
    assert site.troubles() == {}


def test_what_cannot_be_told_is_skipped_with_the_reason(site):
    site.write(site.uplink, {"config": bytes(64)})
    site.write(site.card.path, {"resource": "what is this"})
    site.answers = {"dmesg": CommandResult(1, err="Operation not permitted"), "timedatectl": None}
    assert_troubles(
        site.troubles(is_root=False),
        bus_control=("skipped", "Only root"),
        holders=("skipped", "Only root"),
        acs=("skipped", "takes root"),
        kernel_log=("skipped", "not permitted"),
        bar_space=("skipped", "Cannot tell"),
        clock_sync=("skipped", "did not finish"),
    )


def lend(site):
    site.unbind(site.card)
    site.drop_device(site.card.path)


def test_modeset_fails_where_gpus_move(site):
    site.set_modeset("Y")
    assert_troubles(site.troubles(), modeset=("failed", "options nvidia_drm modeset=0"))


def test_the_persistence_daemon_is_warned_of_where_gpus_move(site):
    site.start_persistenced()
    assert_troubles(site.troubles(), persistence=("warning", "disable --now nvidia-persistenced"))


def test_a_port_needs_room_for_the_registers_too(site):
    site.write(site.ports[1], {"resource": bridge_resources(96 * GIB, low=2**21)})
    assert_troubles(site.troubles(), bar_space=("warning", "hpmmiosize=16M,hpmmioprefsize=128G"))

    site.write(site.root_port, {"resource": bridge_resources(256 * GIB, low=2**24)})
    assert_troubles(site.troubles(), bar_space=("failed", "32 MiB that is not prefetchable"))


def test_a_serving_host_must_have_room_even_if_it_boots_while_its_gpu_is_lent(site):
    assert site.troubles(most_gpus=1) == {}
    site.write(site.root, {"proc/cmdline": "ro pci=hpmmioprefsize=128G"})
    assert_troubles(site.troubles(most_gpus=1), bar_space=("warning", "boots while a GPU is lent"))

    lend(site)
    assert site.check([], 1)["bar-space"].status == "ok"
    for port in site.ports:
        site.write(port, {"resource": bridge_resources(96 * GIB, low=2**21)})
    finding = site.check([], 1)["bar-space"]
    assert (finding.status, "hpmmiosize=16M" in finding.fix) == ("warning", True)


@pytest.mark.parametrize(
    ("trait", "value", "status", "words"),
    [
        ("mig", True, "failed", "nvidia-smi -i GPU-a -mig 0"),
        ("compute_mode", pynvml.NVML_COMPUTEMODE_PROHIBITED, "failed", "-c DEFAULT"),
        ("compute_mode", pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, "warning", "-c DEFAULT"),
        ("ecc_errors", 2, "warning", "2 uncorrected ECC errors"),
    ],
)
def test_modes_that_keep_cuda_from_starting_are_found(site, trait, value, status, words):
    setattr(site.card, trait, value)
    assert_troubles(site.troubles(), gpu_modes=(status, words))


def test_a_card_without_those_modes_passes(site):
    site.card.has_sensors = False
    assert site.troubles() == {}


def test_cuda_is_started_once_as_the_user_on_a_gpu_that_is_not_in_use(site):
    site.appear(site.attach("GPU-b", 1))
    site.start_cards()
    site.card.computing = [41]
    user = Account("ray", 900, 900, (), "/")
    site.answers["cuda"] = CommandResult(1, err="CUDA error: no kernel image is available")
    found = site.troubles(most_gpus=2, account=user)
    assert_troubles(found, cuda=("failed", "on GPU-b as ray: CUDA error: no kernel image"))
    assert site.cuda_starts == [("GPU-b", user.packed())]


def test_cuda_is_not_started_beside_a_job_that_has_filled_the_gpu(site):
    site.card.computing = [41]
    assert_troubles(site.troubles(), cuda=("skipped", "in use"))
    assert site.cuda_starts == []


def test_a_fixed_gpu_needs_no_hot_plug_and_may_drive_a_display(site):
    shutil.rmtree(site.root / "sys/bus/pci/slots")
    site.set_modeset("Y")
    site.start_persistenced()
    site.add_process(42, "Xorg", opens=site.node(site.card))
    site.answers["nvidia-modprobe"] = CommandResult(NOT_INSTALLED)
    assert site.troubles(most_gpus=1, is_root=False, moves_gpus=False) == {}
    assert_troubles(
        site.troubles(["GPU-a", "GPU-b"], 1, moves_gpus=False), gpus=("failed", "not list GPU-b")
    )


def test_only_the_fixed_gpus_that_the_site_uses_are_judged(site):
    site.appear(site.attach("GPU-b", 1, mig=True))
    assert site.troubles(["GPU-a"], 1, moves_gpus=False) == {}
    assert_troubles(site.troubles([], 1, moves_gpus=False), gpu_modes=("failed", "GPU-b"))


def test_a_host_whose_gpu_is_lent_does_not_fail(site):
    lend(site)
    shutil.rmtree(site.root / "proc/driver")
    site.answers |= {
        "modinfo": CommandResult(0, "580.95.05\n"),
        "nvidia-smi": CommandResult(9, "no driver"),
    }
    assert {finding.status for finding in site.check(["GPU-a"], 1).values()} == {"ok", "skipped"}


def test_the_manual_lists_every_check():
    manual = (ROOT / "docs/hardware.md").read_text()
    assert [name for name in CHECKS if f"| `{name}` |" not in manual] == []
