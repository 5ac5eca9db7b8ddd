"""CPU shares in a delegated cgroup, on a fake tree that keeps the kernel's rules."""

import errno

import pytest

from gputide.base.processes.cgroups import Cgroups
from gputide.base.processes.kept import KeptProcess, Priority

UNIT = "system.slice/gputide-agent.service"
AGENT, GATEWAY, JOB = 10, 11, 12


class FakeKernel:
    def __init__(self, root):
        self.root, self.unit = root, root / "sys/fs/cgroup" / UNIT
        self.marks = {"user.delegate": b"1"}
        self.writes, self.groups, self.weights = [], {}, {}
        self.unit.mkdir(parents=True)
        (root / "proc/self").mkdir(parents=True)
        (self.unit / "cgroup.controllers").write_text("cpu memory pids\n")
        self.start(AGENT, 1, "/opt/gputide/bin/python", "/opt/gputide/bin/gputide", "agent")
        self.start(GATEWAY, AGENT, "ray::ServeReplica")
        self.start(JOB, AGENT, "python", "train.py")
        self.cgroups = Cgroups(root, self._write, self._read_attribute)

    def start(self, pid, parent, *command):
        (process := self.root / f"proc/{pid}").mkdir(exist_ok=True)
        (process / "stat").write_text(f"{pid} (a name) with) S {parent} 1 1")
        (process / "cmdline").write_text("\0".join(command))
        self._put(pid, self.groups.get(parent, self.unit))

    def weight_of(self, pid):
        return self.weights.get(self.groups[pid], 100)

    def _put(self, pid, group):
        self.groups[pid] = group
        own = [str(pid) for pid, its in self.groups.items() if its == self.unit]
        (self.unit / "cgroup.procs").write_text("\n".join(own))
        path = self.groups[AGENT].relative_to(self.root / "sys/fs/cgroup")
        (self.root / "proc/self/cgroup").write_text(f"0::/{path}\n")

    def _read_attribute(self, path, name):
        if path != self.unit or name not in self.marks:
            raise OSError(errno.ENODATA, "No data available")
        return self.marks[name]

    def _write(self, file, text):
        assert file.is_relative_to(self.unit)
        assert file.parent.is_dir()
        self.writes.append(file.name)
        match file.name:
            case "cgroup.procs" if int(text) in self.groups:
                self._put(int(text), file.parent)
            case "cgroup.procs":
                raise ProcessLookupError
            case "cgroup.subtree_control" if self.unit in self.groups.values():
                self.writes.pop()
                raise OSError(errno.EBUSY, "Device or resource busy")
            case "cpu.weight" if "cgroup.subtree_control" in self.writes:
                self.weights[file.parent] = int(text)
            case "cpu.weight":
                raise PermissionError


@pytest.fixture
def kernel(tmp_path):
    return FakeKernel(tmp_path)


@pytest.mark.parametrize("mark", ["user.delegate", "trusted.delegate"])
def test_a_job_gets_the_least_weight_beside_the_gateway_and_can_get_its_share_back(kernel, mark):
    kernel.marks = {mark: b"1"}
    assert kernel.cgroups.place(lambda: [JOB, 999], background=True)  # One has ended.
    assert [kernel.weight_of(pid) for pid in (AGENT, GATEWAY, JOB)] == [100, 100, 1]
    assert kernel.groups[JOB].parent == kernel.groups[GATEWAY].parent

    assert kernel.cgroups.place(lambda: [JOB], background=False)
    assert kernel.groups[JOB] == kernel.groups[GATEWAY]


def test_a_child_that_is_forked_during_the_move_goes_too(kernel):
    def tree():
        if 13 in kernel.groups:
            return [JOB, 13]
        kernel.start(13, JOB, "worker")
        return [JOB]

    kernel.cgroups.place(tree, background=True)
    assert kernel.weight_of(13) == 1


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda it: it.marks.clear(), id="not delegated"),
        pytest.param(lambda it: it.marks.update({"trusted.delegate": b"0"}), id="marked as not"),
        pytest.param(lambda it: (it.unit / "cgroup.controllers").write_text("pids"), id="no cpu"),
        pytest.param(lambda it: it.start(20, 1, "/usr/bin/ci-runner"), id="another's"),
        pytest.param(lambda it: (it.root / "proc/self/cgroup").write_text("1:cpu:/a"), id="v1"),
        pytest.param(lambda it: (it.root / "proc/self/cgroup").write_text("0::/"), id="the root"),
    ],
)
def test_a_cgroup_that_is_not_ours_is_left_as_it_is(kernel, change):
    change(kernel)
    before = sorted(kernel.root.rglob("*"))
    assert not kernel.cgroups.place(lambda: [JOB], background=True)
    assert (kernel.writes, sorted(kernel.root.rglob("*"))) == ([], before)


def test_a_kept_process_is_placed_with_its_whole_tree(kernel, tmp_path):
    process = KeptProcess(["sleep", "60"], log=tmp_path / "log", cwd=tmp_path)
    try:
        kernel.start(process.pid, AGENT, "sleep")
        process.set_priority(Priority.BACKGROUND, kernel.cgroups)
        assert (kernel.weight_of(process.pid), kernel.weight_of(GATEWAY)) == (1, 100)
    finally:
        process.stop()
