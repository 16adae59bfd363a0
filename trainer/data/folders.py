"""The convertible CT slices in folders of DICOM files."""

import math
import random
import re
import time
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
from engine.reading.attributes import text
from trainer.data.matching import Acquisition, geometry
from trainer.data.store import Item, SliceStore
from trainer.errors import DataError

Say = Callable[[str], None]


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
    acquisition: Acquisition
    scanner: str

    def read(self, say: Say) -> Slice | None:
        """None for a damaged file: unlike a series for a reader, a training set can do without a slice."""
        try:
            dataset = read_dataset(self.file)
            return next(iter_slices(dataset, {self.frame: convertible_frames(dataset)[self.frame]}))
        except UnreadableImage as error:
            say(f"Left out {self.file}: {error}")
            return None


def scan(folders: Sequence[Path], say: Say, seconds: float = math.inf) -> list[Entry]:
    """List the slices in order of patient and position, and say what else was passed over.

    What cannot be read within ``seconds`` is left out, so a large folder gives a random sample.
    """
    deadline = time.monotonic() + seconds
    entries: dict[object, Entry] = {}
    skipped: Counter[str] = Counter()
    for folder in folders:
        if not folder.exists() and (unset := re.search(r"\$\{?(\w+)", str(folder))):
            raise DataError(
                f"the folder {folder} needs the environment variable {unset[1]}, which is not set"
            )
    files = list(find_files(folders))
    if seconds < math.inf:
        random.Random(0).shuffle(files)
    for count, file in enumerate(files):
        if entries and time.monotonic() > deadline:
            say(f"Read a random {count} of the {len(files)} files in {named(folders)}, to keep to the time.")
            break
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
    scanner = f"{text(dataset, 'Manufacturer')} {text(dataset, 'ManufacturerModelName')}".strip()
    for frame, header in frames.items():
        place, scan = geometry(header), Acquisition.of(header)
        entry = Entry(file, frame, kernel, patient, study, series, part, place, scan, scanner)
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
