"""Which slices a series has for the viewer, whose they are, and what has been made from them."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, func, select

from dicomnode.console.exams import NotFound, corrected_series
from dicomnode.jobs.requests import beta_conversion
from dicomnode.records.database import Record
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import CONVERTIBLE, JobState, images, jobs, outputs
from dicomnode.settings.model import Settings
from engine.errors import DicomnodeError
from engine.kernels.conversion import Conversion
from engine.models.info import ModelInfo, read_model_info
from engine.reading import convertible_frames, read_dataset
from engine.reading.attributes import text
from engine.writing.plan import Plan

_SHOWN = (images.c.state.in_(CONVERTIBLE), images.c.kept)
_GONE = "the node no longer has this image: retention has removed it, or a resend has replaced it"


@dataclass(frozen=True)
class Slider:
    """The path that beta moves along."""

    kernels: dict[str, float]  # each kernel's beta, from sharp (0) to soft (1)
    alpha: float  # the source's own beta
    beta: float  # where the slider starts
    grade: str
    model: str


@dataclass(frozen=True)
class Stack:
    series_id: int
    conversion_id: int | None  # whose model and path the slider follows; None for today's
    birth_date: str
    sex: str
    corrected: bool  # its images came again under another patient
    kernel: str
    body_part: str | None
    slices: list[tuple[int, int]]  # image and frame
    slider: Slider | None
    reason: str | None  # why there is no slider


def read_stack(
    connection: Connection, settings: Settings, folder: DataFolder, series_id: int, job_id: int | None
) -> Stack:
    """With no job named, the series' latest that was not cancelled, if it has any."""
    if job_id is None:
        live = (jobs.c.series_id == series_id, jobs.c.state != JobState.CANCELLED)
        job_id = connection.scalar(select(func.max(jobs.c.id)).where(*live))
    job = None if job_id is None else _job(connection, series_id, job_id)
    rows = _images(connection, series_id, job)
    header = read_dataset(folder.images / rows[0].name, pixels=False)
    plan = None if job is None else Plan.from_json(job.plan)
    slider, reason = None, None
    try:
        model, conversion = conversion_at(connection, settings, folder, series_id, job_id, None)
        positions = conversion.path.positions
        slider = Slider(positions, conversion.alpha, conversion.beta, conversion.grade, model.hash)
    except DicomnodeError as error:
        reason = str(error)
    return Stack(
        series_id=series_id,
        conversion_id=job_id,
        birth_date=text(header, "PatientBirthDate"),
        sex=text(header, "PatientSex"),
        corrected=bool(corrected_series(connection, [series_id])),
        kernel=rows[0].kernel,
        body_part=None if plan is None else plan.body_part,
        slices=[(row.id, frame) for row in rows for frame in _frames(folder, row)],
        slider=slider,
        reason=reason,
    )


def conversion_at(
    connection: Connection,
    settings: Settings,
    folder: DataFolder,
    series_id: int,
    job_id: int | None,
    beta: float | None,
) -> tuple[ModelInfo, Conversion]:
    """What sending this beta would use. With no beta: the job's own, or else the middle of the path."""
    if beta is None and job_id is not None:
        job = _job(connection, series_id, job_id)
        return read_model_info(folder.model(job.model)), Plan.from_json(job.plan).conversion
    return beta_conversion(connection, settings, folder, series_id, 0.5 if beta is None else beta, job_id)


def source_image(connection: Connection, series_id: int, image_id: int) -> Record:
    query = select(images).where(images.c.id == image_id, images.c.series_id == series_id, *_SHOWN)
    if (row := connection.execute(query).first()) is None:
        raise NotFound(_GONE)
    return row


def stored_output(
    connection: Connection, folder: DataFolder, image: Record, frame: int, job_id: int, beta: float
) -> Path | None:
    """The job's own image of this frame, if that is the beta asked for and the file is there."""
    job = _job(connection, image.series_id, job_id)
    if job.kernel != image.kernel:
        raise NotFound("this image has another kernel than the conversion was made for")
    if beta != Plan.from_json(job.plan).conversion.beta:
        return None
    of_frame = outputs.c.file.endswith(f"/{image.id}-{frame}.dcm")
    file = connection.scalar(select(outputs.c.file).where(outputs.c.job_id == job_id, of_frame))
    return folder.root / file if file and (folder.root / file).exists() else None


def _job(connection: Connection, series_id: int, job_id: int) -> Record:
    query = select(jobs).where(jobs.c.id == job_id, jobs.c.series_id == series_id)
    if (job := connection.execute(query).first()) is None:
        raise NotFound("this series has no such conversion")
    return job


def _images(connection: Connection, series_id: int, job: Record | None) -> list[Record]:
    """Those of one kernel, in the scanner's order, which keeps the phases of a series apart."""
    mine = (images.c.series_id == series_id, *_SHOWN)
    first = select(images.c.kernel).where(*mine).order_by(images.c.id).limit(1)
    kernel = connection.scalar(first) if job is None else job.kernel
    query = select(images.c.id, images.c.name, images.c.kernel, images.c.instance_number)
    order = (images.c.instance_number, images.c.position, images.c.id)
    if not (rows := connection.execute(query.where(*mine, images.c.kernel == kernel).order_by(*order)).all()):
        raise NotFound("this series has no images to show: it is not axial CT, or retention has removed them")
    return list(rows)


def _frames(folder: DataFolder, row: Record) -> list[int]:
    if row.instance_number is not None:  # only a single-frame image has one in the records
        return [1]
    return list(convertible_frames(read_dataset(folder.images / row.name, pixels=False)))
