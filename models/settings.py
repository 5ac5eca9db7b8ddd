"""The `[training]` and `[model]` sections of the configuration."""

from pydantic import BaseModel, ConfigDict, Field


class TrainingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int = Field(default=25, ge=1, le=1000, description="Passes over the stored events.")
    max_steps: int = Field(
        default=20_000,
        ge=1,
        le=1_000_000_000,
        description="Most optimiser steps in a run, whatever the epochs.",
    )
    batch_size: int = Field(
        default=1024, ge=1, le=65_536, description="Orders per step, over all GPUs together."
    )
    learning_rate: float = Field(
        default=0.006, gt=0, le=1, description="The optimiser's learning rate."
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Fixes the first weights, the batches and the dropout.",
    )
    warm_start: bool = Field(
        default=True,
        description="Start from the live model's weights if sound, with a fifth of the epochs.",
    )
    mixed_precision: bool = Field(
        default=True, description="Compute in bfloat16 on GPUs that have it."
    )
    checkpoint_every_s: float = Field(
        default=15, ge=0, le=86_400, description="Time between checkpoints: what a kill can cost."
    )


class ModelSettings(BaseModel, frozen=True, extra="forbid", populate_by_name=True):
    class_: str | None = Field(
        None,
        alias="class",
        description="Your own torch module to train and serve, as FILE.py:Class or module:Class.",
    )
