"""Converting each surveyed series: whole, or not at all."""

import filecmp
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dicomnode.folders.outcomes import Converted, Failed, Outcome, Skipped
from dicomnode.folders.survey import Series, Source
from dicomnode.folders.worker import FileFailed, Worker
from engine.errors import DicomnodeError
from engine.pipeline import Plan
from engine.reading import read_dataset
from engine.request import Request
from engine.writing.labels import target_name


def convert_series(
    series: Series, request: Request, worker: Worker, out: Path, on_image: Callable[[], None]
) -> Iterator[Outcome]:
    """Convert one series into a folder under ``out``, and images that conflict with it into further ones."""
    runs: dict[int, list[Source]] = defaultdict(list)
    by_uid: dict[str, list[Source]] = defaultdict(list)
    for source in series.sources:
        by_uid[source.uid].append(source)
    for copies in by_uid.values():
        distinct, left_out = _distinct(copies, worker)
        yield from left_out
        for run, source in enumerate(distinct):
            runs[run].append(source)

    for run, sources in runs.items():
        files, images = [source.file for source in sources], sum(source.images for source in sources)
        plan = request.plan(read_dataset(files[0], pixels=False), run) if run else series.plan
        folder = out / _folder_name(plan)
        try:
            with _staged(folder, images) as staging:
                device = worker.convert(plan, files, staging, on_image)
        except FileFailed as error:
            yield Failed(error.file, str(error), images)
            continue
        yield Converted(
            source=Path(files[0]).parent,
            folder=folder,
            images=images,
            source_kernel=str(plan.conversion.source_kernel),
            target=plan.conversion.target_kernel or f"beta {plan.conversion.beta:g}",
            body_part=plan.body_part,
            source_series_uid=series.uid,
            series_uid=plan.series_uid,
            series_number=plan.series_number,
            model_hash=plan.model_hash,
            device=device,
        )


def _distinct(copies: list[Source], worker: Worker) -> tuple[list[Source], list[Skipped]]:
    """Of files with one SOP Instance UID, those whose pixels differ, and why the others are left out."""
    first, *others = copies
    duplicate = "a duplicate of an image in another file"
    if all(filecmp.cmp(first.file, other.file, shallow=False) for other in others):
        return [first], [Skipped(Path(other.file), duplicate) for other in others]
    distinct: dict[str, Source] = {}
    left_out = []
    for source in copies:
        try:
            if distinct.setdefault(worker.digest(source.file), source) is not source:
                left_out.append(Skipped(Path(source.file), duplicate))
        except FileFailed as error:
            left_out.append(Skipped(error.file, f"a damaged copy of an image in another file: {error}"))
    # With no sound copy, converting the first fails the series.
    return (list(distinct.values()), left_out) if distinct else ([first], left_out[1:])


def _folder_name(plan: Plan) -> str:
    """Made of a number, the model's name for the target and our own UID; never of text in a source."""
    target = re.sub(r"[^A-Za-z0-9.]", "-", target_name(plan.conversion))[:32]
    return f"{plan.series_number}_{target}_{plan.series_uid[-12:]}"


@contextmanager
def _staged(folder: Path, images: int) -> Iterator[Path]:
    """A hidden folder to write into, whose files become ``*.dcm`` in ``folder`` once all are there."""
    staging = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
    staging.mkdir(parents=True)
    try:
        yield staging
        names = [file.name for file in staging.iterdir()]
        if len(names) != images:
            raise DicomnodeError(
                f"{staging} holds {len(names)} images, expected {images}; the sources changed meanwhile, "
                "or another command is writing the same series there"
            )
        ready = folder if folder.exists() else staging
        for name in names:
            (staging / name).replace(ready / f"{name}.dcm")
        ready.replace(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
