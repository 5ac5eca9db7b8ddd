"""The `[storage]` section of the configuration."""

from pathlib import Path

from pydantic import BaseModel, Field


class StorageSettings(BaseModel, frozen=True, extra="forbid"):
    url: str | None = Field(
        None,
        description="S3 for models and retrainings' checkpoints, such as s3://BUCKET/PREFIX. "
        "Unset, they stay where they are, at first in the state folder.",
    )
    endpoint: str | None = Field(
        None, description="The S3 server, such as https://s3.shop.example. By default, Amazon's."
    )
    region: str = Field("us-east-1", description="The bucket's region.")
    credentials_file: Path | None = Field(
        None, description="Holds the S3 key. Unset, AWS_ACCESS_KEY_ID and its secret do."
    )
