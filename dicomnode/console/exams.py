"""Finding exams, and how each of their series stands. An exam is one patient's version of a study."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum, auto

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, Connection, exists, func, or_, select, union

from dicomnode.records.actions import was_corrected
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record
from dicomnode.records.schema import (
    CONVERTIBLE,
    DeliveryState,
    JobState,
    deliveries,
    images,
    jobs,
    series,
    subjects,
    tasks,
)
from engine.errors import DicomnodeError

PAGE = 50


class NotFound(DicomnodeError):
    """The records have no such thing, or no longer."""


class State(StrEnum):
    """The gravest first. Those before ``receiving`` need a person."""

    ALERT = auto()
    FAILED = auto()
    HELD = auto()
    REFUSED = auto()
    GAPS = auto()
    RECEIVING = auto()
    CONVERTING = auto()
    SENDING = auto()
    CONVERTED = auto()
    CANCELLED = auto()
    SKIPPED = auto()


_OF_JOB = {
    JobState.OPEN: State.CONVERTING,
    JobState.RELEASED: State.CONVERTED,
    JobState.FAILED: State.FAILED,
    JobState.HELD: State.HELD,
    JobState.ESTIMATED: State.HELD,
    JobState.CANCELLED: State.CANCELLED,
    JobState.SKIPPED: State.SKIPPED,
}
_OF_DELIVERY = {
    DeliveryState.PENDING: State.SENDING,
    DeliveryState.UNCONFIRMED: State.SENDING,
    DeliveryState.PARKED: State.REFUSED,
    DeliveryState.HELD: State.HELD,
}


class Search(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    text: str = Field(
        default="", max_length=400, description="A whole accession number, patient ID or study UID."
    )
    day: date | None = Field(
        default=None, ge=date(1900, 1, 1), le=date(9000, 1, 1), description="Of the study, or of its arrival."
    )
    attention: bool = Field(default=False, description="Only exams that need a person.")
    before: int | None = Field(default=None, ge=0, lt=2**63, description="The `older` of the page before.")


@dataclass(frozen=True)
class Derived:
    """One converted series, made or still to be made."""

    id: int
    rule: str
    kernel: str
    target: str
    grade: str | None
    model: str
    destinations: list[str]
    state: State
    error: str | None
    images_to_convert: int


@dataclass(frozen=True)
class Waiting:
    destination: str
    state: DeliveryState
    images: int
    error: str | None


@dataclass(frozen=True)
class Series:
    id: int
    uid: str
    number: int | None
    description: str | None
    sender: str
    scanner: str | None
    images: int
    state: State
    warnings: list[str]
    viewable: bool
    conversions: list[Derived]
    outbox: list[Waiting]


@dataclass(frozen=True)
class Exam:
    id: int
    patient_name: str
    patient_id: str
    accession: str
    study_uid: str
    study_date: str | None
    description: str | None
    last_seen: str
    state: State
    series: list[Series]


@dataclass(frozen=True)
class Found:
    exams: list[Exam]  # the latest to have first arrived come first
    older: int | None  # where the next page starts, if there is one


def find_exams(connection: Connection, search: Search) -> Found:
    query = select(subjects).where(*_conditions(search)).order_by(subjects.c.id.desc()).limit(PAGE + 1)
    rows = connection.execute(query).all()
    return Found(_exams(connection, list(rows[:PAGE])), rows[PAGE - 1].id if len(rows) > PAGE else None)


def read_exam(connection: Connection, exam_id: int) -> Exam:
    if (row := connection.execute(select(subjects).where(subjects.c.id == exam_id)).first()) is None:
        raise NotFound("there is no such exam; its patient may have been purged")
    return _exams(connection, [row])[0]


def exam_of(connection: Connection, series_id: int) -> Exam:
    if (exam_id := connection.scalar(select(series.c.subject_id).where(series.c.id == series_id))) is None:
        raise NotFound("there is no such series; its patient may have been purged")
    return read_exam(connection, exam_id)


def corrected_series(connection: Connection, series_ids: list[int]) -> list[int]:
    """Those whose images came again under another patient. Dismissing their warnings does not change that."""
    rows = connection.execute(select(series).where(series.c.id.in_(series_ids))).all()
    return [row.id for row in rows if was_corrected(connection, row)]


def _conditions(search: Search) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if search.text:
        spellings = {search.text, search.text.upper(), search.text.lower()}
        columns = (subjects.c.accession, subjects.c.patient_id, subjects.c.study_uid)
        conditions.append(or_(*(column.in_(spellings) for column in columns)))
    if search.day is not None:
        start = datetime.combine(search.day, time())
        seen = subjects.c.last_seen
        arrived = (seen >= timestamp(start)) & (seen < timestamp(start + timedelta(days=1)))
        conditions.append(arrived | (subjects.c.study_date == f"{search.day:%Y%m%d}"))
    if search.attention:
        owner = select(series.c.subject_id)
        flagged = union(
            owner.where(series.c.alert.is_not(None)),
            owner.where(series.c.gaps.is_not(None)),
            owner.join(jobs).where(jobs.c.state.in_([JobState.FAILED, JobState.HELD, JobState.ESTIMATED])),
            owner.join(deliveries).where(deliveries.c.state.in_([DeliveryState.PARKED, DeliveryState.HELD])),
        )
        conditions.append(subjects.c.id.in_(flagged))
    if search.before is not None:
        conditions.append(subjects.c.id < search.before)
    return conditions


def _exams(connection: Connection, rows: list[Record]) -> list[Exam]:
    of_exam = _series(connection, [row.id for row in rows])
    return [
        Exam(
            id=row.id,
            patient_name=row.patient_name,
            patient_id=row.patient_id,
            accession=row.accession,
            study_uid=row.study_uid,
            study_date=row.study_date,
            description=row.description,
            last_seen=row.last_seen,
            state=_gravest([one.state for one in of_exam[row.id]]),
            series=of_exam[row.id],
        )
        for row in rows
    ]


def _series(connection: Connection, exam_ids: list[int]) -> dict[int, list[Series]]:
    chosen = series.c.subject_id.in_(exam_ids)
    conversions, outboxes = _conversions(connection, chosen), _outboxes(connection, chosen)
    kept = exists().where(images.c.series_id == series.c.id, images.c.state.in_(CONVERTIBLE), images.c.kept)
    viewable = (series.c.touched.is_not(None) & kept).label("viewable")
    found: dict[int, list[Series]] = defaultdict(list)
    query = select(series, viewable).where(chosen).order_by(series.c.number, series.c.id)
    for row in connection.execute(query):
        own = {
            State.ALERT: row.alert,
            State.GAPS: row.gaps,
            State.RECEIVING: row.deadline is not None,
            State.CONVERTING: row.rerun_by,
        }
        states = [
            *(state for state, holds in own.items() if holds),
            *(derived.state for derived in conversions[row.id]),
            *(_OF_DELIVERY[waiting.state] for waiting in outboxes[row.id]),
        ]
        found[row.subject_id].append(
            Series(
                id=row.id,
                uid=row.uid,
                number=row.number,
                description=row.description,
                sender=row.sender,
                scanner=row.scanner,
                images=row.image_count,
                state=_gravest(states),
                warnings=[text for text in (row.alert, row.gaps) if text],
                viewable=bool(row.viewable),
                conversions=conversions[row.id],
                outbox=outboxes[row.id],
            )
        )
    return found


def _conversions(connection: Connection, chosen: ColumnElement[bool]) -> dict[int, list[Derived]]:
    left = select(func.count()).where(tasks.c.job_id == jobs.c.id).scalar_subquery()
    query = select(jobs, left.label("left")).join(series).where(chosen).order_by(jobs.c.id)
    found: dict[int, list[Derived]] = defaultdict(list)
    for job in connection.execute(query):
        found[job.series_id].append(
            Derived(
                id=job.id,
                rule=job.rule,
                kernel=job.kernel,
                target=job.target,
                grade=job.grade,
                model=job.model,
                destinations=job.destinations,
                state=_OF_JOB[job.state],
                error=job.error,
                images_to_convert=job.left,
            )
        )
    return found


def _outboxes(connection: Connection, chosen: ColumnElement[bool]) -> dict[int, list[Waiting]]:
    group = (deliveries.c.series_id, deliveries.c.destination, deliveries.c.state)
    query = select(*group, func.count(), func.max(deliveries.c.error)).join(series).where(chosen)
    found: dict[int, list[Waiting]] = defaultdict(list)
    for series_id, destination, state, count, error in connection.execute(query.group_by(*group)):
        found[series_id].append(Waiting(destination, DeliveryState(state), count, error))
    return found


def _gravest(states: list[State]) -> State:
    return next((state for state in State if state in states), State.SKIPPED)
