"""Removing the files of series that are finished. What is on its way to a destination is never removed."""

import logging
import shutil
import time

from sqlalchemy import ColumnElement, exists, select

from dicomnode.jobs import lifecycle
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import JobState, deliveries, images, jobs, outputs, series, tasks

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.5
_OVER = (JobState.RELEASED, JobState.CANCELLED, JobState.SKIPPED)
_SHORT = "the disk was short of space"


def _at_rest(*states: JobState) -> ColumnElement[bool]:
    """Complete, with each of its jobs in one of these states, and nothing in any outbox or unconfirmed."""
    return (
        series.c.deadline.is_(None)
        & series.c.rerun_by.is_(None)
        & ~exists().where(jobs.c.series_id == series.c.id, jobs.c.state.not_in(states))
        & ~exists().where(deliveries.c.series_id == series.c.id)
    )


FINISHED = _at_rest(*_OVER)
_FINISHED_OR_ESTIMATED = _at_rest(*_OVER, JobState.ESTIMATED)


def sweep(tx: Transaction, folder: DataFolder, retention: float, wanted_space: int) -> None:
    """Remove what has been kept long enough, and more, oldest first, while the disk is short of space.

    At a new site most series are held as estimated. They give way before a scanner has to be refused: first
    those that are past the retention time, and the others only when no finished series is left.
    """
    end = time.monotonic() + _TURN_SECONDS
    old_enough = series.c.touched <= tx.now - retention
    turns = [
        (old_enough & FINISHED, "its retention time is over"),
        (old_enough & _FINISHED_OR_ESTIMATED, _SHORT),
        (FINISHED, _SHORT),
        (_FINISHED_OR_ESTIMATED, _SHORT),
    ]
    for which, reason in turns:
        query = select(series).where(series.c.touched <= tx.now, which).order_by(series.c.touched).limit(1)
        while True:
            if time.monotonic() > end or (reason == _SHORT and folder.free_bytes() >= wanted_space):
                return
            if (row := tx.execute(query).first()) is None:
                break
            remove_files(tx, folder, row, reason)
            _give_up_estimated(tx, row)


def _give_up_estimated(tx: Transaction, row: Record) -> None:
    reason = f"{_SHORT}, so its held conversion was given up; a resend or `dicomnode fetch` brings it back"
    held = tx.execute(
        select(jobs).where(jobs.c.series_id == row.id, jobs.c.state == JobState.ESTIMATED)
    ).all()
    for job in held:
        lifecycle.cancel(tx, job)
        tx.audit(Event.CANCELLED, row, job, target=job.target, reason=reason, disk=True)
    if held:
        log.warning("series %s: %s", row.uid, reason)
        lifecycle.free_images(tx, row, reason)


def remove_files(tx: Transaction, folder: DataFolder, row: Record, reason: str) -> None:
    """The files go before the rows: that needs no free space, and a crash in between leaves none behind."""
    kept = (images.c.series_id == row.id, images.c.kept)
    names = tx.execute(select(images.c.name).where(*kept)).scalars().all()
    for name in names:
        (folder.images / name).unlink(missing_ok=True)
    job_ids = tx.execute(select(jobs.c.id).where(jobs.c.series_id == row.id)).scalars().all()
    for job_id in job_ids:
        if folder.outputs(job_id).exists():
            shutil.rmtree(folder.outputs(job_id))
    tx.execute(images.update().where(*kept).values(kept=False))
    tx.execute(tasks.delete().where(tasks.c.job_id.in_(job_ids)))  # a skipped job leaves some
    tx.execute(outputs.delete().where(outputs.c.job_id.in_(job_ids)))
    tx.execute(series.update().where(series.c.id == row.id).values(touched=None))
    if names:
        log.info("removed the files of series %s: %s", row.uid, reason)
        tx.audit(Event.REMOVED, row, images=len(names), reason=reason)
