"""Real faults: signals, a held device, a dead store, bad models, a full disk and a hung folder.

They reach only this process's own descendants and its own site's files. The mounts are made in a
namespace that only the drill's site can see.
"""

import asyncio
import contextlib
import ctypes
import os
import shutil
import signal
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

import psutil

from gputide.base.errors import GputideError
from gputide.base.processes.kept import KeptProcess
from gputide.base.sqlite import Connection
from gputide.models.registry.metadata import ModelFacts
from gputide.models.registry.versions import Registry

_HOLDER = "import sys, signal; device = open(sys.argv[1]); signal.pause()"
# Only a ranker's process is shown a GPU, real or simulated.
_TOO_LARGE_FOR_A_GPU = """
import os, torch

class Model(torch.nn.Module):
    def __init__(self, items):
        super().__init__()
        if os.environ.get("CUDA_VISIBLE_DEVICES"):
            raise RuntimeError("CUDA out of memory, as the drill pretends")
        self.scores = torch.nn.Parameter(torch.zeros(items))

    def forward(self, histories):
        return self.scores.expand(len(histories), -1)
"""

_DISK_MB = 512
_REFILL_S = 0.05
# From the kernel's sched.h and mount.h.
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE, _MNT_DETACH = 0x4000, 0x80000, 2


def send(number: signal.Signals, pid: int) -> None:
    process = psutil.Process(pid)
    if os.getpid() not in (parent.pid for parent in process.parents()):
        raise GputideError(f"process {pid} is not part of the drill's site, so it is left alone")
    process.send_signal(number)


def replica_in(lease_pid: int) -> int:
    """The ranker, among the processes of its lease."""
    if pid := _descendant(lease_pid, "ray::ServeReplica"):
        return pid
    raise GputideError(f"the lease with process {lease_pid} runs no ranker")


def head_among(lease_pids: Iterable[int]) -> int:
    """The head of a loan's Ray cluster, among the processes of its leases."""
    for lease_pid in lease_pids:
        if pid := _descendant(lease_pid, "gcs_server"):
            return pid
    raise GputideError("no training lease runs a Ray head")


def _descendant(ancestor: int, program: str) -> int | None:
    for process in psutil.Process(ancestor).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(Path(name).name.startswith(program) for name in process.cmdline()[:1]):
                return process.pid
    return None


def has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.asynccontextmanager
async def held_open(device: Path, logs: Path) -> AsyncIterator[int]:
    """Yields the id of a stray process that has the device open."""
    command = [sys.executable, "-c", _HOLDER, str(device)]
    holder = await asyncio.to_thread(KeptProcess, command, log=logs / "holder.log", cwd=logs)
    try:
        while str(device) not in (file.path for file in psutil.Process(holder.pid).open_files()):
            await asyncio.sleep(0.05)
        yield holder.pid
    finally:
        await asyncio.to_thread(holder.stop)


@contextlib.contextmanager
def store_down(events: Path) -> Iterator[None]:
    """SQLite has no server to stop. With its tables out of reach, reads fail and writes hang."""
    with contextlib.closing(Connection(events / "events.sqlite", timeout_s=30)) as connection:
        own = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        tables = [name for (name,) in connection.execute(own)]
        hide = "".join(f"ALTER TABLE {name} RENAME TO gone_{name};" for name in tables)
        show = "".join(f"ALTER TABLE gone_{name} RENAME TO {name};" for name in tables)
        connection.executescript(f"BEGIN IMMEDIATE; {hide} COMMIT; BEGIN IMMEDIATE;")
        try:
            yield
        finally:
            connection.executescript(f"BEGIN IMMEDIATE; {show} COMMIT;")


def add_corrupt_model(models: Path) -> str:
    """The live model's files, cut short before their checksums were taken. Returns its version."""
    registry = Registry(models)
    files = registry.read_files(str(registry.live_version()))
    return _add_like_live(registry, {name: data[: len(data) // 2] for name, data in files.items()})


def add_cpu_only_model(models: Path) -> str:
    """A model of the live one's items that loads on the CPU, but on no ranker."""
    # These load torch, which no other scenario needs.
    from gputide.models.custom.code import ModelCode
    from gputide.models.custom.model import CustomModel, construct
    from gputide.models.network.model import TrainedModel

    registry = Registry(models)
    live = TrainedModel.from_files(registry.read_files(str(registry.live_version())))
    code = ModelCode("drill_model.py", "Model", {"drill_model.py": _TOO_LARGE_FOR_A_GPU})
    network = construct(code, len(live.vocabulary.item_ids))
    model = CustomModel(live.vocabulary, live.counts.recent, code, network)
    return _add_like_live(registry, model.to_files())


def _add_like_live(registry: Registry, files: dict[str, bytes]) -> str:
    info = registry.info(str(registry.live_version()))
    facts = ModelFacts(uuid.uuid4().hex, info.synthetic, info.events, info.items, True, None)
    return registry.add(facts, files).version


def enter_namespace() -> None:
    """Gives this process, and all that it starts, mounts of their own.

    Unless we are root, that takes a user namespace, which a process with threads cannot enter.
    """
    uid, gid = os.geteuid(), os.getegid()
    with _needing("a mount namespace"):
        _libc("unshare", _CLONE_NEWNS | (_CLONE_NEWUSER if uid else 0))
        if uid:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
            Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        # This keeps our mounts from spreading to the rest of the machine.
        _libc("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)


@contextlib.contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    """Puts an empty folder on a disk of its own. Afterwards, it has what was written there."""
    with _needing("to mount a tmpfs"):
        _libc("mount", b"drill", bytes(folder), b"tmpfs", 0, f"size={_DISK_MB}m,mode=700".encode())
    try:
        yield
    finally:
        copy = tempfile.mkdtemp(dir=folder.parent)
        shutil.copytree(folder, copy, symlinks=True, dirs_exist_ok=True)
        _libc("umount2", bytes(folder), _MNT_DETACH)
        Path(copy).replace(folder)


@contextlib.asynccontextmanager
async def filled(folder: Path) -> AsyncIterator[None]:
    """Takes all the room on a `small_disk`, and whatever is freed meanwhile."""
    if not folder.is_mount():  # noqa: ASYNC240
        raise GputideError(f"{folder} is not on a disk of the drill's own, so it is not filled")

    def fill() -> None:
        with contextlib.suppress(OSError):
            if free := shutil.disk_usage(folder).free:
                os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, free)

    async def keep_full() -> None:
        while True:
            await asyncio.sleep(_REFILL_S)
            fill()

    with tempfile.TemporaryFile(dir=folder) as ballast:
        await asyncio.to_thread(fill)
        filling = asyncio.create_task(keep_full())
        try:
            yield
        finally:
            filling.cancel()


@contextlib.contextmanager
def hung(folder: Path) -> Iterator[None]:
    """Covers the folder with a FUSE mount whose server never answers.

    Every call on a path in it then blocks, as on an NFS mount whose server is gone. Files that were
    open go on working. In the end the blocked calls fail, and the folder is as it was.
    """
    with _needing("to mount a FUSE file system"):
        server = os.open("/dev/fuse", os.O_RDWR)
    try:
        options = f"fd={server},rootmode=40000,user_id={os.geteuid()},group_id={os.getegid()}"
        with _needing("to mount a FUSE file system"):
            _libc("mount", b"drill", bytes(folder), b"fuse", 0, options.encode())
        try:
            yield
        finally:
            _libc("umount2", bytes(folder), _MNT_DETACH)
    finally:
        os.close(server)


@contextlib.contextmanager
def _needing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GputideError(
            f"the scenarios full-disk and hung-folder need {what}, which this machine refuses "
            f"({error.strerror}); run the drill as root, or name the others with --only"
        ) from None


def _libc(function: str, *arguments: bytes | int | None) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
