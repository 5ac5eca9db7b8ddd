"""How commands talk to a running site's admin API."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import httpx
import msgspec
from pydantic import TypeAdapter, ValidationError

from gputide.api.diagnosis import Diagnosis
from gputide.api.jobs import Job, RunListing, Submission
from gputide.api.models import ModelAdded, ModelChange, ModelList, NewModel
from gputide.api.overrides import Override, OverrideEnding, OverrideRequest
from gputide.api.report import LendingReport
from gputide.api.site_record import read_record
from gputide.api.status import Entry, Status, Telemetry
from gputide.base.errors import GputideError, UsageError
from gputide.base.logs.job_output import Chunk
from gputide.config.credentials import read_token, trusting
from gputide.config.state import StateFolder
from gputide.models.custom.shop_summary import ShopSummary
from gputide.models.registry.metadata import AN_OPERATOR

_NOT_RUNNING = "is `gputide up` or `gputide controller` running?"
_NO_TRUST = "set tls.ca_file to the authority that signed its certificate"
# To add a model, the site reads all its events, tries the model, and may have to send it to S3.
_MODEL_TIMEOUT_S = 900
# Longer than the site waits for its shared folder, so that it can say when that hangs.
_RUN_FOLDER_TIMEOUT_S = 150


class SiteDownError(GputideError):
    """No site runs on the state folder, or its controller does not answer."""


class AdminClient:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    @classmethod
    def find(
        cls, state: StateFolder, admin_url: str | None = None, ca_file: Path | None = None
    ) -> "AdminClient":
        """Connects to `admin_url`, or else to the site that runs on the state folder."""
        record = read_record(state)
        if not (url := admin_url or (record and record.admin_url)):
            raise SiteDownError(
                f"no site is running on the state folder {state.root}; start one with `gputide up`"
            )
        token = os.getenv("GPUTIDE_TOKEN", "").strip()
        # The folder's token goes only to the folder's own site.
        if record and record.admin_url == url.rstrip("/"):
            token, ca_file = token or read_token(state.admin_token), ca_file or record.ca_file
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(f"{url} needs a token; set GPUTIDE_TOKEN to that site's admin.token")
        try:
            if httpx.URL(url).scheme not in ("http", "https"):
                raise httpx.InvalidURL("it must start with http:// or https://")
        except httpx.InvalidURL as error:
            raise UsageError(f"--admin-url {url} is not a valid address: {error}") from None
        return cls.connect(url, token, ca_file)

    @classmethod
    def connect(cls, url: str, token: str, ca_file: Path | None = None) -> "AdminClient":
        headers = {"authorization": f"Bearer {token.strip()}"}
        verify = trusting(ca_file) if url.startswith("https:") else False
        return cls(
            httpx.Client(base_url=url, headers=headers, timeout=10, trust_env=False, verify=verify)
        )

    def status(self) -> Status:
        return Status.model_validate(self._json("GET", "/status"))

    def telemetry(self) -> Telemetry:
        return Telemetry.model_validate(self._json("GET", "/telemetry"))

    def history(self, limit: int, after: int = 0) -> list[Entry]:
        reply = self._json("GET", "/history", params={"limit": limit, "after": after})
        return [Entry.model_validate(entry) for entry in reply["entries"]]

    def report(self, since: str | None, until: str | None) -> LendingReport:
        period = {"since": since, "until": until}
        given = {name: time for name, time in period.items() if time is not None}
        return LendingReport.model_validate(self._json("GET", "/report", params=given, timeout=120))

    def upload(self, archive: IO[bytes]) -> str:
        return str(self._json("POST", "/uploads", content=archive, timeout=120)["upload"])

    def submit(self, submission: Submission) -> Job:
        return Job.model_validate(self._json("POST", "/jobs", json=submission.model_dump()))

    def jobs(self) -> list[Job]:
        return [Job.model_validate(job) for job in self._json("GET", "/jobs")["jobs"]]

    def job(self, job_id: str) -> Job:
        return Job.model_validate(self._json("GET", _job_path(job_id)))

    def log(self, job_id: str, offset: int) -> Chunk:
        reply = self._call("GET", f"{_job_path(job_id)}/log", params={"offset": offset})
        return Chunk(reply.content, int(reply.headers["x-gputide-log-next"]))

    def run_listing(self, job_id: str) -> RunListing:
        reply = self._json("GET", f"{_job_path(job_id)}/files", timeout=_RUN_FOLDER_TIMEOUT_S)
        try:
            return RunListing.model_validate(reply)
        except ValidationError:
            raise GputideError(f"{self._http.base_url} sent no valid list of files") from None

    @contextlib.contextmanager
    def run_file(self, job_id: str, name: str) -> Iterator[Iterator[bytes] | None]:
        """A file of the job's run folder in pieces, or None if it is gone."""
        path, query = f"/api/v1{_job_path(job_id)}/file", {"path": name}
        try:
            with self._http.stream(
                "GET", path, params=query, timeout=_RUN_FOLDER_TIMEOUT_S
            ) as reply:
                if reply.is_success:
                    yield reply.iter_bytes()
                elif reply.status_code == httpx.codes.NOT_FOUND:
                    yield None
                else:
                    reply.read()
                    raise self._refusal(reply)
        except httpx.HTTPError as error:
            raise SiteDownError(
                f"the download of {name!r} broke off ({error}); run the command again to go on"
            ) from None

    def diagnosis(self, job_id: str) -> Diagnosis:
        reply = self._json("GET", f"{_job_path(job_id)}/diagnosis", timeout=120)
        return Diagnosis.model_validate(reply)

    def cancel(self, job_id: str, owner: str | None = None) -> Job:
        asked = {"owner": owner} if owner else None
        return Job.model_validate(self._json("POST", f"{_job_path(job_id)}/cancel", json=asked))

    def models(self) -> ModelList:
        return ModelList.model_validate(self._json("GET", "/models", timeout=120))

    def shop_summary(self) -> ShopSummary:
        reply = self._json("GET", "/models/shop-summary", timeout=_MODEL_TIMEOUT_S)
        return TypeAdapter(ShopSummary).validate_python(reply)

    def add(self, model: NewModel, author: str) -> ModelAdded:
        body = msgspec.msgpack.encode(model)
        reply = self._json(
            "POST", "/models", content=body, params={"owner": author}, timeout=_MODEL_TIMEOUT_S
        )
        return ModelAdded.model_validate(reply)

    def promote(self, version: str, reason: str, author: str = AN_OPERATOR) -> ModelChange:
        asked = {"version": version, "reason": reason, "owner": author}
        reply = self._json("POST", "/models/promote", json=asked, timeout=_MODEL_TIMEOUT_S)
        return ModelChange.model_validate(reply)

    def rollback(self, author: str = AN_OPERATOR) -> ModelChange:
        reply = self._json(
            "POST", "/models/rollback", params={"owner": author}, timeout=_MODEL_TIMEOUT_S
        )
        return ModelChange.model_validate(reply)

    def add_override(self, request: OverrideRequest) -> Override:
        return Override.model_validate(self._json("POST", "/overrides", json=request.model_dump()))

    def end_overrides(self, asked: OverrideEnding) -> list[Override]:
        reply = self._json("POST", "/overrides/end", json=asked.model_dump())
        return [Override.model_validate(override) for override in reply["ended"]]

    def _json(self, method: str, path: str, **options: Any) -> Any:
        try:
            return self._call(method, path, **options).json()
        except ValueError:
            raise GputideError(f"{self._http.base_url} is not a gputide admin API") from None

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, f"/api/v1{path}", **options)
        except httpx.HTTPError as error:
            raise SiteDownError(
                f"the controller at {self._http.base_url} does not answer ({error}); "
                f"{_NO_TRUST if 'CERTIFICATE_VERIFY_FAILED' in str(error) else _NOT_RUNNING}"
            ) from None
        if reply.is_success:
            return reply
        raise self._refusal(reply)

    def _refusal(self, reply: httpx.Response) -> GputideError:
        try:
            message = reply.json()["error"]["message"]
        except (ValueError, KeyError, TypeError):
            return GputideError(f"{reply.url} answered {reply.status_code}")
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            return GputideError(
                f"{self._http.base_url} refused the token; GPUTIDE_TOKEN, if set, must hold "
                "that site's admin.token"
            )
        failed = reply.is_server_error or reply.status_code in (403, 409)
        return GputideError(message) if failed else UsageError(message)


def _job_path(job_id: str) -> str:
    if not job_id.replace("-", "").isalnum():
        raise UsageError(f"there is no job {job_id!r}; ids look like job-1")
    return f"/jobs/{job_id}"
