"""What the node and the worker say to each other. This module imports no torch."""

from dataclasses import dataclass
from enum import Enum, auto

from dicomnode.records.folder import DataFolder


@dataclass(frozen=True)
class Setup:
    folder: DataFolder
    device: str
    models: tuple[str, ...]  # to load before the first series
    index: int = 0  # which of the node's workers this is; it picks the GPU
    workers: int | None = None  # how many the configuration asks for
    cluster: str | None = None  # the address of a Ray cluster to convert on


@dataclass(frozen=True)
class Ready:
    """Sent again whenever a cluster changes size or comes back."""

    device: str
    batch_size: int
    workers: int = 1  # how many workers the node should run, this one included
    ahead: int = 2  # how many messages of chunks this worker wants at a time, so that it never waits


@dataclass(frozen=True)
class Waiting:
    """The cluster is away. The worker keeps its chunks, and sends ``Ready`` when it can go on."""

    reason: str


@dataclass(frozen=True)
class CannotStart:
    reason: str


@dataclass(frozen=True)
class Chunk:
    """A few images of one job. Between chunks, a more urgent job can go first.

    Chunks with the same model and sources are sent as one tuple, and their images are then decoded once.
    Each is answered by itself.
    """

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
