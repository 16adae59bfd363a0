"""The changes of a job's state, each with its audit row. Commands use these too, so they import no DICOM."""

import logging
from collections.abc import Callable

from sqlalchemy import ColumnElement, bindparam, case, exists, func, literal, select

from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import (
    UNSENT,
    DeliveryState,
    ImageState,
    JobState,
    audit,
    deliveries,
    images,
    jobs,
    outputs,
    series,
    tasks,
)
from dicomnode.records.words import counted

log = logging.getLogger(__name__)

DAMAGE = "an image is damaged"  # how a series' alert starts while one of its headers cannot be read
_CORRECTED = "its images came again under another patient"

IN_A_JOB = exists().where(  # of an image
    jobs.c.series_id == images.c.series_id,
    jobs.c.kernel == images.c.kernel,
    jobs.c.state != JobState.CANCELLED,
)
_SERIES, _JOB = (select(table).where(table.c.id == bindparam("row")) for table in (series, jobs))
_SET_SERIES, _SET_JOB = (table.update().where(table.c.id == bindparam("row")) for table in (series, jobs))
_FINISHED = (
    select(jobs)
    .join(series)
    .where(jobs.c.state == JobState.OPEN, series.c.deadline.is_(None))
    .where(~exists().where(tasks.c.job_id == jobs.c.id))
    .order_by(jobs.c.id)
)


def series_row(tx: Transaction, series_id: int) -> Record:
    return tx.execute(_SERIES, {"row": series_id}).one()


def job_row(tx: Transaction, job_id: int) -> Record:
    return tx.execute(_JOB, {"row": job_id}).one()


def update_job(tx: Transaction, job_id: int, **values: object) -> None:
    tx.execute(_SET_JOB, {"row": job_id, **values})


def update_series(tx: Transaction, series_id: int, **values: object) -> None:
    tx.execute(_SET_SERIES, {"row": series_id, **values})


def next_run(tx: Transaction, series_uid: str) -> int:
    """A run number that no version of this series has had."""
    query = select(func.coalesce(func.max(series.c.run) + 1, 0)).where(series.c.uid == series_uid)
    return tx.execute(query).scalar_one()  # type: ignore[no-any-return]


def release_finished(tx: Transaction, stands_back: Callable[[Record], bool]) -> None:
    """Put a job's outputs in the outboxes once its series is complete and every slice is converted."""
    for job in tx.execute(_FINISHED).all():
        if damaged := _first_damaged(tx, job.series_id):
            fail(tx, job, damaged.reason, damaged.sop_uid)
            continue
        if stands_back(job):
            continue
        unreleased = (outputs.c.job_id == job.id, ~outputs.c.released)
        for destination in job.destinations:
            deliver(tx, job, destination, ~outputs.c.released)
        count = tx.execute(outputs.update().where(*unreleased).values(released=True)).rowcount
        update_job(tx, job.id, state=JobState.RELEASED)
        update_series(tx, job.series_id, touched=tx.now)
        where = ", ".join(job.destinations) or "no destination"
        uid = series_row(tx, job.series_id).uid
        log.info("series %s: %s as %s ready for %s", uid, counted(count, "image"), job.target, where)


def deliver(tx: Transaction, job: Record, destination: str, which: ColumnElement[bool]) -> None:
    """Put some of a job's outputs in one outbox."""
    fixed = {"destination": destination, "series_id": job.series_id, "rank": -job.priority}
    copied = [outputs.c.job_id, outputs.c.file, outputs.c.sop_uid, outputs.c.derived_uid]
    rows = select(*map(literal, fixed.values()), *copied).where(outputs.c.job_id == job.id, which)
    names = [*fixed, *(column.name for column in copied)]
    tx.execute(deliveries.insert().from_select(names, rows.order_by(outputs.c.id)))


def fail(tx: Transaction, job: Record, reason: str, sop_uid: str | None = None) -> None:
    """Hold back all that a job has not released yet."""
    row = series_row(tx, job.series_id)
    update_job(tx, job.id, state=JobState.FAILED, error=reason)
    log.error("series %s is held as failed: %s", row.uid, reason)
    tx.audit(Event.FAILED, row, job, sop_uid=sop_uid, stage="converting", reason=reason)


def reopen(tx: Transaction, *conditions: ColumnElement[bool]) -> list[Record]:
    """Let jobs go on. One whose grade is not allowed goes back to being held for that."""
    state = case((jobs.c.withheld.is_(None), JobState.OPEN), else_=JobState.ESTIMATED)
    update = jobs.update().where(*conditions).values(state=state, crashes=0, error=jobs.c.withheld)
    return list(tx.execute(update.returning(jobs)))


def cancel(tx: Transaction, job: Record) -> int:
    """Drop what a job has not sent, and return how many deliveries that was. Retention removes its files."""
    tx.execute(tasks.delete().where(tasks.c.job_id == job.id))
    update_job(tx, job.id, state=JobState.CANCELLED)
    return tx.execute(deliveries.delete().where(*_unsent(job))).rowcount


def free_images(tx: Transaction, row: Record, reason: str) -> None:
    """After jobs were given up: a resend of their images is judged anew, and reuses no UID."""
    freed = images.update().where(images.c.series_id == row.id, images.c.state == ImageState.TAKEN, ~IN_A_JOB)
    tx.execute(freed.values(state=ImageState.UNMATCHED, reason=reason))
    update_series(tx, row.id, run=next_run(tx, row.uid))


def _unsent(job: Record) -> tuple[ColumnElement[bool], ...]:
    return deliveries.c.job_id == job.id, deliveries.c.state.in_(UNSENT)


def note_damage(tx: Transaction, row: Record, sop_uid: str, reason: str) -> None:
    log.error("image %s of series %s is damaged: %s", sop_uid, row.uid or "unknown", reason)
    tx.audit(Event.FAILED, row, sop_uid=sop_uid, peer=row.sender, stage="reading", reason=reason)
    unflagged = series.update().where(series.c.id == row.id, series.c.alert.is_(None))
    tx.execute(unflagged.values(alert=f"{DAMAGE}: {reason}"))


def note_repair(tx: Transaction, series_id: int, sop_uid: str) -> None:
    """A resend has replaced an image that could not be read, so its series gets another try."""
    for job in reopen(tx, jobs.c.series_id == series_id, jobs.c.state == JobState.FAILED):
        reason = "a resend replaced an image that could not be read"
        tx.audit(Event.RETRIED, series_row(tx, series_id), job, sop_uid=sop_uid, reason=reason)
    if not _first_damaged(tx, series_id):
        flagged = series.update().where(series.c.id == series_id, series.c.alert.startswith(DAMAGE))
        tx.execute(flagged.values(alert=None))


def hold_for_correction(tx: Transaction, series_id: int) -> None:
    """Stop what was made under the earlier patient, and raise an alert if some of it has gone out."""
    update_series(tx, series_id, rerun_by=None)
    not_held = (jobs.c.series_id == series_id, jobs.c.state != JobState.HELD)
    for job in tx.execute(select(jobs).where(*not_held)).all():
        if job.state != JobState.CANCELLED:  # one that was given up may still have sent something
            _hold(tx, job)
        if job.offered:
            alert_wrong_patient(tx, job)


def _hold(tx: Transaction, job: Record) -> None:
    row = series_row(tx, job.series_id)
    update_job(tx, job.id, state=JobState.HELD, error=_CORRECTED)
    waiting = deliveries.update().where(*_unsent(job)).values(state=DeliveryState.HELD)
    if tx.execute(waiting).rowcount or job.state not in (JobState.RELEASED, JobState.SKIPPED):
        log.warning("series %s is held: %s", row.uid, _CORRECTED)
        tx.audit(Event.HELD, row, job, reason=_CORRECTED)


def alert_wrong_patient(tx: Transaction, job: Record) -> None:
    row = series_row(tx, job.series_id)
    sent = (audit.c.series_uid == row.uid, audit.c.event == Event.SENT, audit.c.rule == job.rule)
    reached = tx.execute(select(audit.c.peer).where(*sent).distinct()).scalars()  # one may be cancelled since
    where = ", ".join(dict.fromkeys([*job.destinations, *reached]))
    alert = f"{_CORRECTED} after its conversion was sent; check {where} for a series under the wrong patient"
    if row.alert != alert:
        update_series(tx, row.id, alert=alert)
        log.error("series %s: %s", row.uid, alert)
        tx.audit(Event.ALERT, row, job, reason=alert)


def _first_damaged(tx: Transaction, series_id: int) -> Record | None:
    damaged = (
        images.c.series_id == series_id,
        images.c.reason.is_not(None),
        images.c.state == ImageState.DAMAGED,
    )
    return tx.execute(select(images.c.sop_uid, images.c.reason).where(*damaged).limit(1)).first()
