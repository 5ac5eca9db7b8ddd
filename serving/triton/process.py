"""A tritonserver that cannot outlive the process that started it."""

import hashlib
import logging
import subprocess
import threading
from pathlib import Path
from typing import IO

from gputide.serving.triton.installation import Installation, environment

# Standard input is a lifeline, which the kernel closes even if its owner gets `kill -9`. A watcher
# then kills the process group: the server, and the stubs that hold the GPU.
_TIED = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL 0) & exec "$@" 3<&-'
_SHARED_MEMORY = Path("/dev/shm")
_LONGEST_LINE = 16_000


class TritonProcess:
    """Listens on no port, but on a socket in `folder`, which only this user may enter."""

    def __init__(self, triton: Installation, folder: Path) -> None:
        self.repository = folder / "models"
        # Triton joins its address and port with a colon, and gRPC takes all that for the path.
        self.socket = folder / "grpc:0"
        self._regions = f"gputide-triton-{hashlib.sha256(bytes(folder)).hexdigest()[:12]}-"
        folder.mkdir(mode=0o700)
        self.repository.mkdir()
        command = [
            str(triton.server),
            f"--backend-directory={triton.backends}",
            f"--backend-config=python,shm-region-prefix-name={self._regions}",
            f"--model-repository={self.repository}",
            "--model-control-mode=explicit",
            "--disable-auto-complete-config",
            f"--grpc-address=unix:{folder / 'grpc'}",
            "--grpc-port=0",
            "--allow-http=false",
            "--allow-metrics=false",
            # They would keep every GPU of the host open.
            "--allow-gpu-metrics=false",
            # Only the stubs use the GPU.
            "--cuda-memory-pool-byte-size=0:0",
            "--pinned-memory-pool-byte-size=0",
            "--log-info=false",
        ]
        # Not a session of its own, which would escape the lease's share of the CPU.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _TIED, "sh", *command],
            env=environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        threading.Thread(target=_log_output, args=(self._process.stdout,), daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def kill(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

    def unlink_shared_memory(self) -> None:
        """Call it between loads. A killed Triton would leave its regions until the next boot."""
        for region in _SHARED_MEMORY.glob(f"{self._regions}*"):
            region.unlink(missing_ok=True)


def _log_output(output: IO[bytes]) -> None:
    """Triton prints only its warnings and errors."""
    with output:
        while line := output.readline(_LONGEST_LINE):
            logging.getLogger("triton").warning("%s", line.decode(errors="replace").rstrip())
