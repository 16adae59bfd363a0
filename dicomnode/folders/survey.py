"""Sorting a folder's files into series to convert, from their headers alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage

from dicomnode.folders.outcomes import Failed, Outcome, Skipped
from engine.errors import NotConvertible, UnreadableImage
from engine.kernels.names import Kernel
from engine.pipeline import Plan
from engine.reading import convertible_frames, find_files, read_dataset, series_key, skipped_frames
from engine.reading.attributes import text
from engine.reading.frames import frame_count
from engine.reading.judging import is_cut_short
from engine.request import Request


class Source(NamedTuple):
    file: str  # a Path would be most of the memory that each image of a long series costs
    uid: str
    images: int


@dataclass
class Series:
    plan: Plan
    uid: str
    sources: list[Source] = field(default_factory=list)


class Survey:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._series: dict[tuple[str, Kernel], Series] = {}
        self._lost: list[tuple[Failed, str | None]] = []  # damaged CT headers, with any series key

    @property
    def series(self) -> list[Series]:
        return list(self._series.values())

    def scan(self, folder: Path, on_file: Callable[[], None]) -> Iterator[Outcome]:
        """Fill ``series``, and yield what will not be converted."""
        unlisted: list[OSError] = []
        for file in find_files([folder], unlisted.append):
            try:
                yield from self._add(file, read_dataset(file, pixels=False))
            except NotConvertible as reason:
                yield Skipped(file, str(reason))
            except UnreadableImage as error:
                if _announces_ct(file):
                    self._lost.append((Failed(file, str(error)), None))
                else:
                    yield Failed(file, str(error))
            except OSError as error:
                self._lost.append((Failed(file, f"it cannot be read: {error.strerror}"), None))
            on_file()
        for refusal in unlisted:
            yield Failed(Path(refusal.filename), f"the folder cannot be read: {refusal.strerror}")
        yield from self._hold_incomplete_series()

    def _add(self, file: Path, header: Dataset) -> Iterator[Skipped]:
        frames = convertible_frames(header)
        if is_cut_short(header):
            reason = "the file ends inside its header; copy or export it again"
            self._lost.append((Failed(file, reason), series_key(header)))
            return
        key = series_key(header), self._request.kernel(header)
        if key not in self._series:
            self._series[key] = Series(self._request.plan(header), text(header, "SeriesInstanceUID"))
        self._series[key].sources.append(Source(str(file), text(header, "SOPInstanceUID"), len(frames)))
        if len(frames) < frame_count(header):
            for number, why in skipped_frames(header).items():
                yield Skipped(file, f"frame {number}: {why}")

    def _hold_incomplete_series(self) -> Iterator[Failed]:
        """A damaged header fails its series: the one it names, or else the only one in its folder."""
        in_folder = defaultdict(set)
        for key, series in self._series.items() if self._lost else ():
            for source in series.sources:
                in_folder[Path(source.file).parent].add(key)
        for failure, named in self._lost:
            beside = in_folder[failure.file.parent]
            keys = [key for key in self._series if key[0] == named] or (beside if len(beside) == 1 else ())
            held = [self._series.pop(key) for key in keys if key in self._series]
            images = sum(source.images for series in held for source in series.sources)
            yield Failed(failure.file, failure.reason, images)


def _announces_ct(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return CTImageStorage.encode() in stream.read(512)
    return False
