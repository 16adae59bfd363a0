"""What the node and the worker say to each other. This module imports no torch."""

from dataclasses import dataclass
from enum import Enum, auto

from dicomnode.records.folder import DataFolder


@dataclass(frozen=True)
class Setup:
    folder: DataFolder
    device: str
    models: tuple[str, ...]  # to load before the first series


@dataclass(frozen=True)
class Ready:
    device: str
    batch_size: int


@dataclass(frozen=True)
class CannotStart:
    reason: str


@dataclass(frozen=True)
class Chunk:
    """A few images of one job. Between chunks, a more urgent job can go first."""

    number: int
    job_id: int
    model: str
    plan: str
    sources: dict[int, str]  # the names in images/, by the number of the image


@dataclass(frozen=True)
class Started:
    chunk: int


@dataclass(frozen=True)
class Output:
    image_id: int
    source_digest: str
    file: str  # from the data folder
    derived_uid: str
    derived_series_uid: str


@dataclass(frozen=True)
class Converted:
    """Every output of the chunk is safely on disk."""

    chunk: int
    outputs: list[Output]
    device: str
    seconds: float


class Trouble(Enum):
    CERTAIN = auto()  # another try would end the same way
    PERHAPS_PASSING = auto()
    NO_SPACE = auto()


@dataclass(frozen=True)
class ChunkFailed:
    chunk: int
    trouble: Trouble
    reason: str
    image_id: int | None = None
