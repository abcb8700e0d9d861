"""Parameters that the flows share. Prefect checks them, and draws its form from them."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Channels(BaseModel):
    """How to read the data: the data options of `ctsid.read`."""

    model_config = ConfigDict(extra="forbid")

    output: str | list[str]
    input: str | list[str] = []
    time: str | None = None
    dt: float | None = None
    names: str | list[str] | None = None
    rows: str | None = None
    missing: float | str | list[float | str] | None = None
    by: str | None = None
    tags: str | None = None
    values: str | None = None
    unwrap: dict[str, float | str] | None = None
    resample: float | None = None


def arguments(channels: Channels, settings: dict[str, Any] | None) -> dict[str, Any]:
    return {**channels.model_dump(), **(settings or {})}
