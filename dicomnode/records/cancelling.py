"""After an incident: what has gone out, what has not yet, and giving up the rest.

Only derived series are ever cancelled. A forwarded object may be the only copy.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, func, select

from dicomnode.jobs import lifecycle
from dicomnode.records.actions import Changed
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import (
    UNSENT,
    JobState,
    audit,
    deliveries,
    jobs,
    outputs,
    series,
    subjects,
    tasks,
)
from dicomnode.records.search import Filters, hash_starts

_UNSENT = (deliveries.c.job_id == jobs.c.id, deliveries.c.state.in_(UNSENT))
_UNFINISHED = jobs.c.state.in_([JobState.OPEN, JobState.FAILED, JobState.ESTIMATED])
_SHOWN = (
    "series_uid",
    "derived_series_uid",
    "target",
    "grade",
    "rule",
    "model",
    "scanner",
    "patient_id",
    "accession",
)
COLUMNS = ("sent", "time", "destination", "images", *_SHOWN)
_OF_JOB = jobs.join(series).join(subjects)


def cancel(tx: Transaction, filters: Filters) -> Changed:
    """Drop the unsent work that matches. With a destination as the peer, the others still get theirs."""
    stopped = dropped = 0
    for job in _matching(tx.connection, filters):
        if filters.peer in job.destinations and len(job.destinations) > 1:
            only = (deliveries.c.job_id == job.id, deliveries.c.destination == filters.peer)
            count = tx.execute(deliveries.delete().where(*only, deliveries.c.state.in_(UNSENT))).rowcount
            lifecycle.update_job(
                tx, job.id, destinations=[name for name in job.destinations if name != filters.peer]
            )
        else:
            count = lifecycle.cancel(tx, job)
        stopped, dropped = stopped + 1, dropped + count
        peer = filters.peer if filters.peer in job.destinations else None
        row = lifecycle.series_row(tx, job.series_id)
        tx.audit(Event.CANCELLED, row, job, peer=peer, user=tx.user, target=job.target, deliveries=count)
    return Changed(stopped, dropped)


def unsent(connection: Connection, filters: Filters) -> list[dict[str, Any]]:
    """What ``cancel`` would drop: one entry for each derived series and destination."""
    entries = []
    for job in _matching(connection, filters):
        count = select(func.count())
        to_come = connection.scalar(count.where(tasks.c.job_id == job.id)) or 0
        to_come += connection.scalar(count.where(outputs.c.job_id == job.id, ~outputs.c.released)) or 0
        for name in [filters.peer] if filters.peer in job.destinations else job.destinations or [None]:
            waiting = (deliveries.c.job_id == job.id, deliveries.c.destination == name)
            images = to_come + (connection.scalar(count.where(*waiting, deliveries.c.state.in_(UNSENT))) or 0)
            if images:
                about = {key: getattr(job, key) for key in _SHOWN}
                entries.append(
                    {"sent": False, "time": job.created, "destination": name, "images": images, **about}
                )
    return entries


def sent(connection: Connection, filters: Filters) -> list[dict[str, Any]]:
    """From the audit: one entry for each derived series and destination, with the time of its last image."""
    made = audit.alias("made")
    facts = [
        func.json_extract(made.c.detail, f"$.{key}").label(key)
        for key in ("derived_series_uid", "target", "grade")
    ]
    scanner = select(func.coalesce(series.c.scanner, series.c.sender)).where(
        series.c.uid == audit.c.series_uid
    )
    query = (
        select(
            func.max(audit.c.time).label("time"),
            audit.c.peer.label("destination"),
            func.count(audit.c.derived_uid.distinct()).label("images"),
            audit.c.series_uid,
            *facts,
            audit.c.rule,
            audit.c.model,
            scanner.limit(1).scalar_subquery().label("scanner"),
            subjects.c.patient_id,
            subjects.c.accession,
        )
        .join_from(
            audit, made, (made.c.derived_uid == audit.c.derived_uid) & (made.c.event == Event.CONVERTED)
        )
        .outerjoin(subjects, subjects.c.id == audit.c.subject_id)
        .where(audit.c.event == Event.SENT, *filters.conditions())
        .group_by("derived_series_uid", audit.c.peer)
        .order_by(func.max(audit.c.id))
    )
    return [{"sent": True, **row._asdict()} for row in connection.execute(query)]


def _matching(connection: Connection, filters: Filters) -> list[Record]:
    query = select(
        jobs,
        series.c.uid.label("series_uid"),
        func.json_extract(jobs.c.plan, "$.series_uid").label("derived_series_uid"),
        func.coalesce(series.c.scanner, series.c.sender).label("scanner"),
        subjects.c.patient_id,
        subjects.c.accession,
    ).select_from(_OF_JOB)
    # A job that is held for a corrected patient may have been delivered whole, and then has nothing to drop.
    unmade = exists().where(tasks.c.job_id == jobs.c.id) | exists().where(
        outputs.c.job_id == jobs.c.id, ~outputs.c.released
    )
    unfinished = _UNFINISHED | ((jobs.c.state == JobState.HELD) & unmade)
    waiting = exists().where(*_UNSENT)
    if filters.peer:
        named = func.json_each(jobs.c.destinations).table_valued("value")
        for_peer = exists().select_from(named).where(named.c.value == filters.peer)
        waiting_for_peer = exists().where(*_UNSENT, deliveries.c.destination == filters.peer)
        query = query.where((for_peer & unfinished) | waiting_for_peer)
    return list(
        connection.execute(query.where(unfinished | waiting, *_conditions(filters)).order_by(jobs.c.id))
    )


def _conditions(filters: Filters) -> list[ColumnElement[bool]]:
    equal = (
        (subjects.c.patient_id, filters.patient_id),
        (subjects.c.accession, filters.accession),
        (series.c.study_uid, filters.study_uid),
        (series.c.uid, filters.series_uid),
        (series.c.id, filters.series_id),
        (jobs.c.rule, filters.rule),
    )
    conditions = [column == value for column, value in equal if value is not None]
    if filters.scanner is not None:
        conditions.append((series.c.scanner == filters.scanner) | (series.c.sender == filters.scanner))
    if filters.model is not None:
        conditions.append(hash_starts(jobs.c.model, filters.model))
    if filters.since is not None:
        conditions.append(jobs.c.created >= timestamp(filters.since))
    if filters.until is not None:
        conditions.append(jobs.c.created < timestamp(filters.until))
    return conditions
