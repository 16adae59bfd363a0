"""What an administrator can do to the records. A running node notices within a second."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, exists, func, select

from dicomnode.jobs import lifecycle
from dicomnode.records import retention
from dicomnode.records.clock import timestamp
from dicomnode.records.database import NotPossible, Record, Transaction, read_facts
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import (
    CONVERTIBLE,
    UNSENT,
    DeliveryState,
    FetchState,
    ImageState,
    JobState,
    deliveries,
    destinations,
    fetches,
    images,
    jobs,
    series,
    subjects,
)
from dicomnode.records.words import counted
from dicomnode.selfcheck.kept import remove_unlisted

Source = str | int  # a series' UID, or the number of one patient's version of it


@dataclass(frozen=True)
class Changed:
    jobs: int
    deliveries: int

    def __str__(self) -> str:
        return f"{counted(self.jobs, 'conversion')} and {counted(self.deliveries, 'delivery')}"


@dataclass(frozen=True)
class Purged:
    studies: int
    unfinished: int  # studies that were left, as the node still has work to do on them


def retry(tx: Transaction, source: Source | None, destination: str | None, *, held: bool = False) -> Changed:
    """Give failed conversions and parked deliveries another try, and end each back-off."""
    chosen = select(series.c.id)
    if source is not None:
        chosen = chosen.where(series.c.id.in_([row.id for row in _versions(tx, source)]))
    else:
        _retry_fetches(tx, destination)
    reopened = []
    if destination is None:
        stopped = jobs.c.state.in_([JobState.FAILED, *([JobState.HELD] if held else [])])
        reopened = lifecycle.reopen(tx, stopped, jobs.c.series_id.in_(chosen))
    parked: list[ColumnElement[bool]] = [
        deliveries.c.state.in_([DeliveryState.PARKED, *([DeliveryState.HELD] if held else [])]),
        deliveries.c.series_id.in_(chosen),
    ]
    backing_off = destinations.update().values(next_try=None)
    if destination is not None:
        known = {*read_facts(tx.connection).get("node", {}).get("destinations", ())}
        known.update(tx.execute(select(destinations.c.name)).scalars())
        if destination not in known:
            raise NotPossible(f"found the destination {destination!r}; expected one of {sorted(known)}")
        parked.append(deliveries.c.destination == destination)
        backing_off = backing_off.where(destinations.c.name == destination)
    update = deliveries.update().where(*parked).values(state=DeliveryState.PENDING, tries=0, error=None)
    series_ids = tx.execute(update.returning(deliveries.c.series_id)).scalars().all()
    tx.execute(backing_off)
    for series_id in sorted({*series_ids, *(job.series_id for job in reopened)}):
        tx.audit(
            Event.RETRIED,
            lifecycle.series_row(tx, series_id),
            peer=destination,
            user=tx.user,
            held=held or None,
        )
    return Changed(len(reopened), len(series_ids))


def _retry_fetches(tx: Transaction, source: str | None) -> None:
    failed = fetches.update().where(fetches.c.state == FetchState.FAILED)
    if source is not None:
        failed = failed.where(fetches.c.source == source)
    if count := tx.execute(failed.values(state=FetchState.WAITING, tries=0, next_try=None)).rowcount:
        tx.audit(Event.RETRIED, peer=source, user=tx.user, fetches=count)


def request_rerun(tx: Transaction, source: Source) -> None:
    """Have the node convert a series again, as it was last received, under today's rules and model."""
    versions = {version.id: version for version in _versions(tx, source)}
    latest = select(images.c.series_id).where(images.c.series_id.in_(versions)).order_by(images.c.id.desc())
    row = versions[tx.execute(latest.limit(1)).scalar_one()]
    require_convertible(tx, row)
    lifecycle.update_series(tx, row.id, rerun_by=tx.user)


def require_convertible(tx: Transaction, row: Record) -> None:
    """A person may have a series converted anew only if it is all here, and its patient still stands."""
    if was_corrected(tx.connection, row):
        raise NotPossible(
            f"the images of series {row.uid} came again under another patient; choose the corrected series, "
            "or if this one is right, send it to the node again"
        )
    mine = (images.c.series_id == row.id, images.c.state.in_(CONVERTIBLE))
    total, kept = tx.execute(select(func.count(), func.count().filter(images.c.kept)).where(*mine)).one()
    if not total:
        raise NotPossible(f"series {row.uid} has no image that can be converted; `dicomnode audit` says why")
    if kept < total:
        raise NotPossible(
            f"retention has removed {total - kept} of the {total} images of series {row.uid}; "
            "send the series to the node again, then repeat this command"
        )


def was_corrected(connection: Connection, row: Record) -> bool:
    """Whether the last word on any of its images is another patient's."""
    mine, again = images.alias("mine"), images.alias("again")
    identity = connection.scalar(select(subjects.c.identity).where(subjects.c.id == row.subject_id))
    undone = exists().where(
        again.c.sop_uid == images.c.sop_uid, again.c.id > images.c.id, again.c.series_id + 0 == row.id
    )
    later = select(images.c.id).select_from(images.join(series).join(subjects))
    later = later.join(mine, mine.c.sop_uid == images.c.sop_uid).where(
        mine.c.series_id == row.id,
        images.c.state.in_([*CONVERTIBLE, ImageState.SKIPPED, ImageState.DUPLICATE]),
        images.c.id > mine.c.id,
        subjects.c.identity != identity,
        ~undone,
    )
    return connection.execute(later.limit(1)).first() is not None


def dismiss(tx: Transaction, source: Source) -> Changed:
    """Give up what is failed, held or parked in a series, and clear its flags. Work in progress goes on."""
    cancelled = dropped = 0
    for row in _versions(tx, source):
        stopped = (
            jobs.c.series_id == row.id,
            jobs.c.state.in_([JobState.FAILED, JobState.HELD, JobState.ESTIMATED]),
        )
        given_up = tx.execute(select(jobs).where(*stopped)).all()
        parked = (
            deliveries.c.series_id == row.id,
            deliveries.c.state.in_([DeliveryState.PARKED, DeliveryState.HELD]),
        )
        count = tx.execute(deliveries.delete().where(*parked)).rowcount
        for job in given_up:
            _give_up(tx, row, job)
        if given_up:
            lifecycle.free_images(tx, row, "its conversion was dismissed")
        if given_up or count or row.gaps or row.alert:
            lifecycle.update_series(tx, row.id, gaps=None, alert=None)
            tx.audit(Event.DISMISSED, row, user=tx.user, jobs=len(given_up), deliveries=count)
        cancelled, dropped = cancelled + len(given_up), dropped + count
    return Changed(cancelled, dropped)


def _give_up(tx: Transaction, row: Record, job: Record) -> None:
    waiting = select(deliveries.c.destination).where(
        deliveries.c.job_id == job.id, deliveries.c.state.in_(UNSENT)
    )
    if destination := tx.execute(waiting.limit(1)).scalar():
        raise NotPossible(
            f"what series {row.uid} had ready before it failed still waits for {destination}, and would be "
            "lost; dismiss the series once that is delivered"
        )
    lifecycle.cancel(tx, job)
    if job.state == JobState.HELD:  # or a late slice would draw them into a new job, under the wrong patient
        taken = (images.c.series_id == row.id, images.c.state == ImageState.TAKEN)
        values = {"state": ImageState.SKIPPED, "reason": "it was dismissed after its patient was corrected"}
        tx.execute(
            images.update().where(*taken, images.c.kernel == job.kernel, ~lifecycle.IN_A_JOB).values(values)
        )


def purge(tx: Transaction, folder: DataFolder, patient_id: str | None, before: datetime | None) -> Purged:
    """Remove patient identifiers, with the files that hold them. The audit rows stay, and still verify."""
    chosen = []
    if patient_id is not None:
        chosen.append(subjects.c.patient_id == patient_id)
    if before is not None:
        chosen.append(subjects.c.last_seen < timestamp(before))
    busy = exists().where(series.c.subject_id == subjects.c.id, ~retention.FINISHED)
    free = select(subjects.c.id).where(*chosen, ~busy).correlate(None)
    for row in tx.execute(
        select(series).where(series.c.subject_id.in_(free), series.c.touched.is_not(None))
    ).all():
        retention.remove_files(tx, folder, row, "its patient was purged")
    tx.execute(series.delete().where(series.c.subject_id.in_(free)))
    purged = tx.execute(subjects.delete().where(subjects.c.id.in_(free))).rowcount
    remove_unlisted(tx, folder)
    if purged:
        tx.audit(Event.PURGED, user=tx.user, studies=purged)
    return Purged(purged, tx.execute(select(func.count()).select_from(subjects).where(*chosen)).scalar_one())


def _versions(tx: Transaction, source: Source) -> list[Record]:
    named = series.c.id == source if isinstance(source, int) else series.c.uid == source
    rows = tx.execute(select(series).where(named).order_by(series.c.id)).all()
    if not rows:
        raise NotPossible(
            f"the node has received no series {source}; expected the Series Instance UID of a source "
            "series, as `dicomnode status` and `dicomnode audit` show it"
        )
    return list(rows)
