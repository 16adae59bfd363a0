"""Removing the files of series that are finished. Undelivered work is never removed."""

import logging
import shutil
import time

from sqlalchemy import exists, select

from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import JobState, deliveries, images, jobs, outputs, series, tasks

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.5
_OVER = (JobState.RELEASED, JobState.CANCELLED, JobState.SKIPPED)

# Complete, with each of its jobs released or given up, and nothing in any outbox or unconfirmed.
FINISHED = (
    series.c.deadline.is_(None)
    & series.c.rerun_by.is_(None)
    & ~exists().where(jobs.c.series_id == series.c.id, jobs.c.state.not_in(_OVER))
    & ~exists().where(deliveries.c.series_id == series.c.id)
)


def sweep(tx: Transaction, folder: DataFolder, retention: float, wanted_space: int) -> None:
    """Remove what has been kept long enough, and more, oldest first, while the disk is short of space."""
    end = time.monotonic() + _TURN_SECONDS
    old_enough = tx.now - retention
    while time.monotonic() < end:
        limit = tx.now if folder.free_bytes() < wanted_space else old_enough
        query = select(series).where(series.c.touched <= limit, FINISHED).order_by(series.c.touched).limit(1)
        if (row := tx.execute(query).first()) is None:
            return
        early = row.touched > old_enough
        remove_files(
            tx, folder, row, "the disk was short of space" if early else "its retention time is over"
        )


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
