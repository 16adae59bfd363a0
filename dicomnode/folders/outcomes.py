"""What became of the files in a folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Converted:
    source: Path  # the folder of the series' first file
    folder: Path
    images: int
    images_kept: int  # of those, from an earlier run
    source_kernel: str
    target: str
    grade: str
    caution: str | None
    body_part: str | None
    source_series_uid: str
    series_uid: str
    series_number: int
    model_hash: str
    device: str | None  # none if every image was kept


@dataclass(frozen=True)
class Skipped:
    file: Path
    reason: str


@dataclass(frozen=True)
class Failed:
    file: Path
    reason: str
    images_held: int = 0  # the size of the series that was not written because of it


Outcome = Converted | Skipped | Failed
