"""`jobs submit|list|show|logs|download|cancel`, and how jobs read on a terminal."""

import codecs
import os
import re
import shlex
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from gputide.admin.offline import StoredSite
from gputide.api.client import AdminClient, SiteDownError
from gputide.api.jobs import Job, Submission
from gputide.base.errors import GputideError, UsageError
from gputide.base.wording import count
from gputide.cli.common import Context, Owner, owner_or_login
from gputide.cli.downloading import Download, download_run
from gputide.cli.packing import FolderTooLargeError, pack, packed_names
from gputide.cli.requirements import read_requirements
from gputide.config.credentials import secret_files
from gputide.config.periods import read_duration
from gputide.tools.text import local_time, printable, table

JobId = Annotated[str, typer.Argument(metavar="JOB", help="Such as job-1.")]
Gpus = Annotated[
    str, typer.Option(metavar="MIN:MAX", help="How many GPUs, such as 4, 2:8, 1:all or all.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Show the job's output until it ends.")]

_POLL_S = 1
# How long the site may be down while we follow a job: enough for a controller's restart.
_OUTAGE_S = 30
_REPEAT_REASON_S = 15

_MOST_PATHS = 10
_WIDEST_COMMAND = 60
_TRANSPORTS = {"rdma": "RDMA", "sockets": "sockets"}


def submit(
    context: Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    gpus: Gpus = "1:1",
    working_dir: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            metavar="DIR",
            help="The command runs in a copy of this folder. [default: the current one]",
        ),
    ] = None,
    requirements: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            metavar="FILE",
            help="The job's own packages, as for `pip install -r`. They are built before the loan.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="A label for `jobs list`.")] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="Higher goes first.")] = 0,
    time_limit: Annotated[
        str | None, typer.Option(metavar="TIME", help="Running time in all, such as 90m or 12h.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="A variable. NAME alone takes this shell's."),
    ] = None,
    with_ignored: Annotated[
        bool, typer.Option("--with-ignored", help="Also copy what .gitignore leaves out.")
    ] = False,
    owner: Owner = None,
    wait: Wait = False,
) -> None:
    """Queue a command to run on lent GPUs. A site that has no GPU refuses it."""
    submission = make_submission(
        context,
        gpus,
        command,
        owner,
        name=name,
        priority=priority,
        time_limit_s=None if time_limit is None else _seconds(time_limit),
        env=dict(map(_variable, env or ())),
    )
    site = context.site()
    folder, secrets = working_dir or Path.cwd(), secret_files(context.config)
    with tempfile.TemporaryFile() as archive:
        try:
            if left_out := pack(folder, archive, secrets, gitignore=not with_ignored):
                print(_by_reason("Left out of the job's folder:", left_out), file=sys.stderr)
        except FolderTooLargeError as error:
            if working_dir:
                raise
            print(f"Warning: the job starts in an empty folder, as {error}", file=sys.stderr)
            tarfile.open(fileobj=archive, mode="w").close()
            archive.seek(0)
        if requirements:
            _add_packages(submission, requirements, folder, packed_names(archive))
        submission.upload = site.upload(archive)
    job = site.submit(submission)
    if wait:
        job = wait_for(context, site, job)
    context.report(job, _job_outcome(job))
    if wait and job.state != "succeeded":
        raise typer.Exit(1)


def _add_packages(submission: Submission, file: Path, folder: Path, sent: set[str]) -> None:
    packages = read_requirements(file, folder, sent, submission.env)
    if packages.lines:
        submission.requirements, submission.packages = printable(str(file)), packages
    else:
        print(f"Warning: {file} names no package, so the job gets only gputide's.", file=sys.stderr)


def list_jobs(context: Context) -> None:
    """List all jobs, oldest first."""
    found = context.site_or_folder().jobs()
    context.report({"jobs": found}, jobs_table(found))


def show(context: Context, job_id: JobId) -> None:
    """Show a job's state, and why it waits."""
    job = context.site_or_folder().job(job_id)
    context.report(job, job_details(job))


def logs(
    context: Context,
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
) -> None:
    """Print a job's output."""
    site = context.site_or_folder()
    parts: list[str] = []
    reader = _LogReader(site, job_id, parts.append if context.json else _printer(context))
    job = _follow(site, reader, lambda _: None) if follow else site.job(job_id)
    reader.catch_up()
    if context.json:
        context.report({"id": job.id, "state": job.state, "output": "".join(parts)}, "")


def download(
    context: Context,
    job_id: JobId,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if need be.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files in DIR that differ from the job's.")
    ] = False,
) -> None:
    """Copy a job's run folder, with its checkpoints and results, to this machine."""
    done = download_run(context.site_or_folder(), job_id, folder, overwrite=overwrite)
    for warning in _download_warnings(done):
        print(warning, file=sys.stderr)
    what = f"{count(len(done.files), 'file')} of {done.id}, {done.size_bytes / 1e6:,.1f} MB"
    context.report(done, f"{done.folder} has {what}." if done.files else f"{done.id} has no files.")
    if done.unreadable:
        raise GputideError(
            f"the job has closed {_some(done.unreadable)} to other users. Its host opens them "
            "just after it ends, so download again then; or, as the job's user, run "
            f"`chmod -R g+rX` on jobs/{done.id}/run in the shared folder"
        )


def _download_warnings(done: Download) -> Iterator[str]:
    if done.left_out:
        reasons = dict.fromkeys(done.left_out.values())
        paths = {why: [p for p, its in done.left_out.items() if its == why] for why in reasons}
        yield _by_reason("Left out:", paths)
    if done.changed:
        yield f"Warning: {done.id} was writing {_some(done.changed)}, which may be incomplete here."
    if done.state in ("queued", "running"):
        yield f"{done.id} has not ended. For its later files, download again with --overwrite."


def cancel(context: Context, job_id: JobId, owner: Owner = None) -> None:
    """Take a job out of the queue, or kill it if it runs."""
    job = context.site().cancel(job_id, owner_or_login(owner))
    context.report(job, f"{job.id} {job.reason}")


def make_submission(
    context: Context, gpus: str, command: list[str] | None, owner: str | None = None, **more: Any
) -> Submission:
    try:
        return Submission(command=command, owner=owner_or_login(owner), **_size(gpus), **more)
    except ValidationError as error:  # Its own text would show the values of variables.
        first = error.errors()[0]
        field, *where = first["loc"]
        what = "the command" if field == "command" else f"--{field}"
        which = f" {where[0]!r}" if field == "env" else ""
        rule = first["msg"].removeprefix("Value error, ")
        raise UsageError(f"{what}{which} is not allowed: {rule}") from None


def _seconds(limit: str) -> float:
    try:
        return read_duration(limit).total_seconds()
    except UsageError as error:
        raise UsageError(str(error).replace("--for", "--time-limit", 1)) from None


def _variable(given: str) -> tuple[str, str]:
    name, has_value, value = given.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # The error does not repeat the text, which may be a secret given in place of its name.
        raise UsageError("--env takes NAME or NAME=VALUE, with only letters, digits and _ in NAME")
    if not has_value and name not in os.environ:
        raise UsageError(f"--env {name}: this shell has no such variable; export it, or add =VALUE")
    return name, value if has_value else os.environ[name]


def _size(gpus: str) -> dict[str, Any]:
    if gpus.strip() == "all":
        return {"min_gpus": "all"}
    match = re.fullmatch(r"0*([1-9][0-9]{0,5})(?::0*([1-9][0-9]{0,5}|all))?", gpus.strip())
    if not match:
        raise UsageError(f"--gpus {gpus} is not MIN:MAX with both from 1 up; try 4, 2:8 or all")
    least = int(match[1])
    most = None if match[2] == "all" else int(match[2] or least)
    if most and most < least:
        raise UsageError(f"--gpus {gpus} has MIN above MAX; did you mean {most}:{least}?")
    return {"min_gpus": least, "max_gpus": most}


def wait_for(context: Context, site: AdminClient, job: Job) -> Job:
    context.say(f"{job.id} {job.reason}. Ctrl-C stops the waiting, not the job.")
    said_state, said_at = job.state, time.monotonic() - _REPEAT_REASON_S + 2 * _POLL_S

    def explain(job: Job) -> None:
        nonlocal said_state, said_at
        overdue = job.state == "queued" and time.monotonic() - said_at > _REPEAT_REASON_S
        if job.state != said_state or overdue:
            context.say(f"{job.id} is {job.state}: {job.reason}")
            said_state, said_at = job.state, time.monotonic()

    return _follow(site, _LogReader(site, job.id, _printer(context)), explain)


class _LogReader:
    """Reads a job's output from where it last stopped."""

    def __init__(
        self, site: AdminClient | StoredSite, job_id: str, write: Callable[[str], None]
    ) -> None:
        self.job_id = job_id
        self._site = site
        self._write = write
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def catch_up(self) -> None:
        while chunk := self._site.log(self.job_id, self._offset):
            self._offset = chunk.next_offset
            self._write(self._decoder.decode(chunk))


def _follow(
    site: AdminClient | StoredSite, reader: _LogReader, explain: Callable[[Job], None]
) -> Job:
    """Prints a job's output until the job ends. It waits out a restart of the controller."""
    heard_at = time.monotonic()
    while True:
        try:
            job = site.job(reader.job_id)
            reader.catch_up()
        except SiteDownError as error:
            if time.monotonic() - heard_at > _OUTAGE_S:
                raise GputideError(f"{error} {reader.job_id} stays queued.") from None
        else:
            if job.finished or isinstance(site, StoredSite):
                return job
            heard_at = time.monotonic()
            explain(job)
        time.sleep(_POLL_S)


def _printer(context: Context) -> Callable[[str], None]:
    stream = sys.stderr if context.json else sys.stdout
    return lambda output: print(output, end="", file=stream, flush=True)


def jobs_table(found: Sequence[Job]) -> str:
    header = ("ID", "STATE", "GPUS", "HOSTS", "PRIORITY", "SUBMITTED", "NAME", "COMMAND")
    rows = [
        (
            job.id,
            job.state,
            _size_text(job),
            _where(job),
            job.priority,
            local_time(job.submitted),
            job.name or "-",
            _shortened(_what(job)),
        )
        for job in found
    ]
    return table([header, *rows]) if rows else "No jobs."


def _where(job: Job) -> str:
    """A running job's hosts, in few words. `jobs show` names them all."""
    if job.state != "running" or not job.hosts:
        return "-"
    return ",".join(job.hosts) if len(job.hosts) <= 2 else f"{job.hosts[0]} +{len(job.hosts) - 1}"


def _shortened(command: str) -> str:
    return command if len(command) <= _WIDEST_COMMAND else f"{command[: _WIDEST_COMMAND - 3]}..."


def job_details(found: Job) -> str:
    limit = f" of at most {_span(found.time_limit_s)}" if found.time_limit_s else ""
    steps = "" if found.lost_steps is None else f", about {count(found.lost_steps, 'step')}"
    times = {
        "Submitted": found.submitted,
        "May start": found.may_start,
        "Data as of": found.data_as_of,
        "Started": found.started,
        "Ended": found.ended,
    }
    rows = [
        ("Job", found.id),
        ("Name", found.name),
        ("State", found.state),
        ("Reason", found.reason),
        ("Command", _what(found)),
        ("Requirements", found.requirements),
        ("Variables", ", ".join(found.env_names) or None),
        ("GPUs", _size_text(found) if found.max_gpus else "none: it runs on the CPU"),
        ("Hosts" if len(found.hosts) > 1 else "Host", ", ".join(found.hosts) or None),
        ("Transport", _transport(found)),
        ("Priority", found.priority or None),
        *((label, local_time(time)) for label, time in times.items() if time),
        ("Attempts", found.attempts),
        ("Ran for", _span(found.ran_s) + limit if found.ran_s or limit else None),
        ("Work lost", _span(found.lost_s) + steps if found.lost_s else None),
        ("Exit code", found.exit_code),
        ("Signal", found.signal),
    ]
    return table(row for row in rows if row[1] is not None) + _error(found)


def _transport(job: Job) -> str | None:
    if len(job.hosts) < 2:
        return None
    return _TRANSPORTS[job.transport] if job.transport else "not known: NCCL has named none"


def _job_outcome(found: Job) -> str:
    return printable(f"{found.id} {found.reason}") + _error(found)


def _error(found: Job) -> str:
    lines = (found.error or "").expandtabs().splitlines()
    return "\n" + "".join(f"\n  {printable(line)}" for line in lines) if lines else ""


def _size_text(job: Job) -> str:
    if not job.max_gpus:
        return "CPU"
    return str(job.gpus) if job.gpus else f"{job.min_gpus}:{job.max_gpus}"


def _what(job: Job) -> str:
    return shlex.join(job.command) if job.command else "(retraining)"


def _span(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _by_reason(title: str, paths_by_reason: Mapping[str, Sequence[str]]) -> str:
    lines = (f"  {printable(why)}: {_some(paths)}" for why, paths in paths_by_reason.items())
    return "\n".join([title, *lines])


def _some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_PATHS:,} more" if len(paths) > _MOST_PATHS else ""
    return printable(f"{', '.join(paths[:_MOST_PATHS])}{more}")
