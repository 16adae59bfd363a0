"""The convertible CT slices in folders of DICOM files."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.errors import NotConvertible, UnreadableImage
from engine.kernels.body_parts import find_body_part
from engine.kernels.names import kernel_of
from engine.reading import (
    Slice,
    convertible_frames,
    find_files,
    iter_slices,
    patient_identity,
    read_dataset,
    series_key,
)
from engine.reading.attributes import numbers, text
from trainer.data.store import Item, SliceStore
from trainer.errors import DataError

Say = Callable[[str], None]
GEOMETRY = {"ImagePositionPatient": 1, "PixelSpacing": 3, "SliceThickness": 1}  # and the decimals that count


@dataclass(frozen=True)
class Entry:
    """A slice, known by its header alone."""

    file: Path
    frame: int
    kernel: str
    patient: str
    study: str
    series: str
    body_part: str | None
    geometry: tuple[float, ...]

    def read(self, say: Say) -> Slice | None:
        """None for a damaged file: unlike a series for a reader, a training set can do without a slice."""
        try:
            dataset = read_dataset(self.file)
            return next(iter_slices(dataset, {self.frame: convertible_frames(dataset)[self.frame]}))
        except UnreadableImage as error:
            say(f"Left out {self.file}: {error}")
            return None


def scan(folders: Sequence[Path], say: Say) -> list[Entry]:
    """List the slices in order of patient and position, and say what else was passed over."""
    entries: dict[object, Entry] = {}
    skipped: Counter[str] = Counter()
    for folder in folders:
        if not folder.exists() and (unset := re.search(r"\$\{?(\w+)", str(folder))):
            raise DataError(
                f"the folder {folder} needs the environment variable {unset[1]}, which is not set"
            )
    for file in find_files(folders):
        try:
            entries.update(_entries(file))
        except NotConvertible as reason:
            skipped[str(reason).partition(";")[0]] += 1  # its advice is for converting
        except UnreadableImage as error:
            say(f"Left out {file}: {error}")
    reasons = "; ".join(f"{count} x {reason}" for reason, count in skipped.most_common(3))
    if not entries:
        raise DataError(
            f"found no axial CT images in {named(folders)}: {reasons or 'it is empty or damaged'}"
        )
    if skipped:
        say(f"Passed over {skipped.total()} files in {named(folders)}: {reasons}")
    return sorted(entries.values(), key=lambda entry: (entry.patient, entry.series, entry.geometry))


def _entries(file: Path) -> Iterator[tuple[object, Entry]]:
    """Each slice under a key that a second copy of the file shares."""
    dataset = read_dataset(file, pixels=False)
    frames = convertible_frames(dataset)
    kernel, study, series = str(kernel_of(dataset)), text(dataset, "StudyInstanceUID"), series_key(dataset)
    patient = patient_identity(dataset) + ("" if text(dataset, "PatientID") else study)
    part = find_body_part(dataset).primary
    for frame, header in frames.items():
        place = [
            round(value, places) for keyword, places in GEOMETRY.items() for value in numbers(header, keyword)
        ]
        entry = Entry(
            file, frame, kernel, patient, study, series, part, (dataset.Rows, dataset.Columns, *place)
        )
        yield (series, kernel, text(dataset, "SOPInstanceUID") or file, frame), entry


def only_kernel(entries: Sequence[Entry], folders: Sequence[Path]) -> str:
    counts = Counter(entry.kernel for entry in entries)
    if len(counts) > 1:
        found = ", ".join(
            f"{kernel} ({count} images, such as {next(e.file for e in entries if e.kernel == kernel)})"
            for kernel, count in counts.most_common()
        )
        raise DataError(
            f"found mixed kernels in {named(folders)}: {found}; expected one kernel in each domain"
        )
    return entries[0].kernel


def load(entries: Sequence[Entry], store: SliceStore, say: Say) -> list[Item]:
    slices = ((entry, entry.read(say)) for entry in entries)
    items = [store.add([one.hu], one.padding, one.spacing, entry.patient) for entry, one in slices if one]
    if not items:
        raise DataError(f"none of the {len(entries)} {entries[0].kernel} images can be decoded")
    return items


def named(folders: Sequence[Path]) -> str:
    return " and ".join(map(str, folders))
