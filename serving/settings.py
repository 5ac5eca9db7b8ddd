"""The `[slo]` and `[ranker]` sections of the configuration."""

from typing import Literal

from pydantic import BaseModel, Field


class SloSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    threshold_ms: float = Field(
        100, ge=1, le=10_000, description="A good answer comes within this time of its arrival."
    )
    target: float = Field(
        0.99, ge=0.5, le=0.99999, description="The share of requests that must get a good answer."
    )


class RankerSettings(BaseModel, frozen=True, extra="forbid"):
    backend: Literal["torch"] = Field("torch", description="What runs the model on a GPU.")
