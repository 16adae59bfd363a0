"""Converting each surveyed series: whole, or not at all, and never twice."""

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dicomnode.converting.parcels import Parcel
from dicomnode.folders.outcomes import Converted, Failed, Outcome, Skipped
from dicomnode.folders.pools import Pool
from dicomnode.folders.staging import Staging
from dicomnode.folders.survey import Series, Source
from dicomnode.folders.worker import FileFailed
from engine.pipeline import Plan
from engine.reading import read_dataset
from engine.request import Request

_CPU_PARCEL = 8  # images; few, so that the workers end together and an interruption loses little
_BATCHES_A_PARCEL = 4  # for a GPU or a cluster
_CHECKED_TOGETHER = 32

Done = dict[tuple[Path, int], Path]  # outputs, by source and frame


@dataclass(frozen=True)
class Conversions:
    request: Request
    out: Path
    readers: Pool  # on this machine
    converters: Pool
    advance: Callable[[int], None]  # the progress, by a number of images

    def convert(self, series: Series) -> list[Outcome]:
        """Convert one series into a folder under ``out``, and images that conflict with it into others."""
        runs: dict[int, list[Source]] = defaultdict(list)
        by_uid: dict[str, list[Source]] = defaultdict(list)
        outcomes: list[Outcome] = []
        for source in series.sources:
            by_uid[source.uid].append(source)
        for copies in by_uid.values():
            distinct, left_out = self._distinct(copies)
            outcomes += left_out
            for run, source in enumerate(distinct):
                runs[run].append(source)
        for run, sources in runs.items():
            first = Path(sources[0].file)
            plan = self.request.plan(read_dataset(first, pixels=False), run) if run else series.plan
            outcomes.append(self._convert_run(series, plan, sources))
        return outcomes

    def _convert_run(self, series: Series, plan: Plan, sources: list[Source]) -> Converted | Failed:
        staging, images = Staging.of(self.out, plan), sum(source.images for source in sources)
        staging.hidden.mkdir(parents=True, exist_ok=True)
        try:
            done = self._finished(plan, sources, staging)
            self.advance(len(done))
            made = _results(
                [
                    self.converters.submit(
                        "convert", parcel.files[0], parcel, staging, on_image=lambda: self.advance(1)
                    )
                    for parcel in self._parcels(plan, sources, done)
                ]
            )
            files = [*done.values(), *(file for written, _ in made for file in written)]
            if (found := len(set(files))) != images:
                reason = f"its series gave {found} images, expected {images}; the sources changed meanwhile"
                raise FileFailed(reason, Path(sources[0].file))
        except FileFailed as error:
            staging.discard()
            return Failed(error.file, str(error), images)
        staging.release(files)
        conversion = plan.conversion
        return Converted(
            source=Path(sources[0].file).parent,
            folder=staging.folder,
            images=images,
            images_kept=len(done),
            source_kernel=str(conversion.source_kernel),
            target=conversion.target_kernel or f"beta {conversion.beta:g}",
            grade=conversion.grade,
            caution=conversion.caution,
            body_part=plan.body_part,
            source_series_uid=series.uid,
            series_uid=plan.series_uid,
            series_number=plan.series_number,
            model_hash=plan.model_hash,
            device=", ".join(sorted({device for _, device in made})) or None,
        )

    def _finished(self, plan: Plan, sources: list[Source], staging: Staging) -> Done:
        numbers = staging.numbers_present()
        likely = [one for one in sources if numbers and (one.images > 1 or one.number % 10**6 in numbers)]
        checks = [
            self.readers.submit("finished", files[0], files, plan, staging)
            for files in map(_files, _groups(likely, _CHECKED_TOGETHER))
        ]
        return {key: output for found in _results(checks) for key, output in found.items()}

    def _parcels(self, plan: Plan, sources: list[Source], done: Done) -> Iterator[Parcel]:
        counts = Counter(str(file) for file, _ in done)
        left = [source for source in sources if counts[source.file] < source.images]
        if not left:
            return
        capacity = self.converters.capacity
        size = _BATCHES_A_PARCEL * capacity.batch_size
        if capacity.device == "cpu":
            size = min(_CPU_PARCEL, -(-len(left) // capacity.workers))
        for group in _groups(left, size):
            files = _files(group)
            begun = {file: index for index, file in enumerate(files) if counts[str(file)]}
            frames = frozenset(
                (begun[file], frame) for file, frame in (done if begun else ()) if file in begun
            )
            # One worker has all the frames of an object, so it borrows the cores of the others.
            cores = (os.cpu_count() or 1) if any(source.images > size for source in group) else 1
            yield Parcel(self.request.model.file, (plan,), files, frames, cores)

    def _distinct(self, copies: list[Source]) -> tuple[list[Source], list[Skipped]]:
        """Of files with one SOP Instance UID, those whose pixels differ, and why the others are left out."""
        first, *others = copies
        duplicate = "a duplicate of an image in another file"
        if all(filecmp.cmp(first.file, other.file, shallow=False) for other in others):
            return [first], [Skipped(Path(other.file), duplicate) for other in others]
        distinct: dict[str, Source] = {}
        left_out = []
        for source, file in zip(copies, _files(copies), strict=True):
            try:
                if (
                    distinct.setdefault(self.readers.submit("digest", file, file).result(), source)
                    is not source
                ):
                    left_out.append(Skipped(file, duplicate))
            except FileFailed as error:
                left_out.append(Skipped(error.file, f"a damaged copy of an image in another file: {error}"))
        # With no sound copy, converting the first fails the series.
        return (list(distinct.values()), left_out) if distinct else ([first], left_out[1:])


def _files(sources: Sequence[Source]) -> tuple[Path, ...]:
    return tuple(Path(source.file) for source in sources)


def _groups(sources: list[Source], size: int) -> Iterator[list[Source]]:
    """Runs of sources with about ``size`` images."""
    group, images = [], 0
    for source in sources:
        group.append(source)
        if (images := images + source.images) >= size:
            yield group
            group, images = [], 0
    if group:
        yield group


def _results(futures: list[Future[Any]]) -> list[Any]:
    """After a failure, nothing is still writing when this raises."""
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])
