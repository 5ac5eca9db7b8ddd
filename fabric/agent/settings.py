"""The `[agent]` section of the configuration."""

from pathlib import Path

from pydantic import BaseModel, Field, field_validator


class AgentSettings(BaseModel, frozen=True, extra="forbid"):
    user: str | None = Field(
        None, description="Whom Ray, gateways and jobs run as. An agent on real hardware needs it."
    )
    port: int = Field(8101, ge=1, le=65535, description="Where each host's agent listens.")
    data_dirs: tuple[Path, ...] = Field(
        (), description="Folders on the training host's own disks. Data is staged to the fastest."
    )

    @field_validator("data_dirs", mode="before")
    @classmethod
    def _one_or_many(cls, folders: object) -> object:
        return [folders] if isinstance(folders, str | Path) else folders
