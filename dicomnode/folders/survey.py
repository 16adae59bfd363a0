"""Sorting a folder's files into series to convert, from their headers alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydicom.uid import CTImageStorage

from dicomnode.folders.outcomes import Failed, Skipped
from engine.errors import NotConvertible, UnreadableImage
from engine.kernels.names import Kernel
from engine.pipeline import Plan
from engine.reading import convertible_frames, read_dataset, series_key, skipped_frames
from engine.reading.attributes import integer, text
from engine.reading.frames import frame_count
from engine.reading.judging import is_cut_short
from engine.request import Request

Key = tuple[str, Kernel]


class Source(NamedTuple):
    file: str  # a Path would be most of the memory that each image of a long series costs
    uid: str
    images: int
    number: int  # the InstanceNumber of its first image


@dataclass
class Series:
    plan: Plan
    uid: str
    sources: list[Source] = field(default_factory=list)


class Image(NamedTuple):
    source: Source
    key: Key
    series_uid: str
    plan: Plan | str  # or why there is none
    frames_left_out: list[Skipped]


class Lost(NamedTuple):
    """A damaged CT header."""

    failure: Failed
    series_key: str | None


Finding = Image | Lost | Skipped | Failed


def examine(files: Iterable[Path], request: Request) -> list[Finding]:
    """What the header of each file says. Any process can do this."""
    plans: dict[Key, Plan] = {}
    findings: list[Finding] = []
    for file in files:
        try:
            findings.append(_examine(file, request, plans))
        except NotConvertible as reason:
            findings.append(Skipped(file, str(reason)))
        except UnreadableImage as error:
            failure = Failed(file, str(error))
            findings.append(Lost(failure, None) if _announces_ct(file) else failure)
        except OSError as error:
            findings.append(Lost(Failed(file, f"it cannot be read: {error.strerror}"), None))
    return findings


def _examine(file: Path, request: Request, plans: dict[Key, Plan]) -> Image | Lost:
    header = read_dataset(file, pixels=False)
    frames = convertible_frames(header)
    if is_cut_short(header):
        reason = "the file ends inside its header; copy or export it again"
        return Lost(Failed(file, reason), series_key(header))
    key = series_key(header), request.kernel(header)
    plan: Plan | str
    try:
        plan = plans[key] = plans.get(key) or request.plan(header)
    except NotConvertible as refusal:
        plan = str(refusal)
    left_out = skipped_frames(header) if len(frames) < frame_count(header) else {}
    first_number = integer(frames[min(frames)], "InstanceNumber", 0)
    return Image(
        Source(str(file), text(header, "SOPInstanceUID"), len(frames), first_number),
        key,
        text(header, "SeriesInstanceUID"),
        plan,
        [Skipped(file, f"frame {number}: {why}") for number, why in left_out.items()],
    )


class Survey:
    def __init__(self) -> None:
        self._series: dict[str, Series] = {}  # by the UID of the derived series, which two kernels may share
        self._uids: dict[Key, str] = {}
        self._lost: list[Lost] = []

    @property
    def series(self) -> list[Series]:
        return list(self._series.values())

    def add(self, finding: Finding) -> Sequence[Skipped | Failed]:
        """Return what will not be converted."""
        if isinstance(finding, Lost):
            self._lost.append(finding)
            return []
        if not isinstance(finding, Image):
            return [finding]
        if finding.key not in self._uids:
            if isinstance(plan := finding.plan, str):
                return [Skipped(Path(finding.source.file), plan)]
            self._uids[finding.key] = plan.series_uid
            self._series.setdefault(plan.series_uid, Series(plan, finding.series_uid))
        self._series[self._uids[finding.key]].sources.append(finding.source)
        return finding.frames_left_out

    def hold_incomplete_series(self) -> Iterator[Failed]:
        """A damaged header fails its series: the one it names, or else the only one in its folder."""
        in_folder = defaultdict(set)
        for uid, series in self._series.items() if self._lost else ():
            for source in series.sources:
                in_folder[Path(source.file).parent].add(uid)
        for failure, named in self._lost:
            beside = in_folder[failure.file.parent]
            uids = [uid for uid, series in self._series.items() if series.plan.source_key == named]
            suspects = uids or (beside if len(beside) == 1 else ())
            held = [self._series.pop(uid) for uid in suspects if uid in self._series]
            images = sum(source.images for series in held for source in series.sources)
            yield Failed(failure.file, failure.reason, images)


def _announces_ct(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return CTImageStorage.encode() in stream.read(512)
    return False
