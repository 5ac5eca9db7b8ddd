"""Opens a job's results to the controller, where jobs have a user of their own.

Some libraries, such as safetensors, write files that only their owner can read, and `jobs download`
reads as the controller's user. That user is in the job's group.
"""

import logging
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from gputide.base.errors import HostError
from gputide.base.logs.log import Log
from gputide.base.processes.account import Account
from gputide.base.processes.kept import KeptProcess

log = logging.getLogger(__name__)

_TIME_LIMIT_S = 600


@dataclass(frozen=True)
class ResultSharer:
    """Runs `chmod` as the job's user, since root must not walk a folder that a job has filled."""

    jobs: Path
    log: Log
    job_user: Account | None
    log_account: Account | None

    def __call__(self, job: str) -> None:
        """Returns at once, as the shared folder may hang."""
        if self.job_user:
            threading.Thread(target=self._share, args=(job,), daemon=True).start()

    def _share(self, job: str) -> None:
        # It is silent about the folder itself, which is the controller's.
        command = ["chmod", "--recursive", "--silent", "g+rX", str(self.jobs / job / "run")]
        give_up_at_s = time.monotonic() + _TIME_LIMIT_S
        try:
            process = KeptProcess(
                command,
                log=self.log,
                cwd=Path("/"),
                account=self.job_user,
                log_account=self.log_account,
            )
            while process.exit_code is None and time.monotonic() < give_up_at_s:
                time.sleep(0.1)
            process.stop()
        except HostError as error:
            log.warning("the results of %s may stay closed to `jobs download`: %s", job, error)
