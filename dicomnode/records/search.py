"""Looking things up in the audit trail. Every filter but the user has an index."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, or_, select, tuple_

from dicomnode.records.clock import timestamp
from dicomnode.records.events import Event
from dicomnode.records.schema import audit, series, subjects

_SHOWN = [column for column in audit.c if column.name != "subject_id"]
_IDENTIFIERS = [subjects.c.patient_id, subjects.c.patient_name, subjects.c.accession]
COLUMNS = [column.name for column in (*_SHOWN, *_IDENTIFIERS)]


@dataclass(frozen=True, kw_only=True)
class Filters:
    events: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None
    patient_id: str | None = None
    accession: str | None = None
    study_uid: str | None = None
    series_uid: str | None = None
    series_id: int | None = None  # one patient's version of a series
    scanner: str | None = None  # its name in the images, or the AE title that sent them
    user: str | None = None
    image_uid: str | None = None  # of a source or of a derived image
    peer: str | None = None
    rule: str | None = None
    model: str | None = None  # a hash, or the start of one

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = []
        for column, value in (
            (subjects.c.patient_id, self.patient_id),
            (subjects.c.accession, self.accession),
        ):
            if value is not None:
                conditions.append(
                    audit.c.subject_id.in_(select(subjects.c.id).where(column == value).correlate(None))
                )
        for column, value in ((audit.c.study_uid, self.study_uid), (audit.c.series_uid, self.series_uid)):
            if value is not None:
                conditions.append(column == value)
        if self.image_uid is not None:
            conditions.append(or_(audit.c.sop_uid == self.image_uid, audit.c.derived_uid == self.image_uid))
        if self.events:
            conditions.append(audit.c.event.in_(self.events))
        if self.since is not None:
            conditions.append(audit.c.time >= timestamp(self.since))
        if self.until is not None:
            conditions.append(audit.c.time < timestamp(self.until))
        conditions += [
            column == value
            for column, value in ((audit.c.peer, self.peer), (audit.c.rule, self.rule))
            if value
        ]
        if self.model is not None:
            conditions.append(hash_starts(audit.c.model, self.model))
        return conditions + self._further_conditions()

    def _further_conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = []
        if self.series_id is not None:
            row = select(series.c.uid, series.c.subject_id).where(series.c.id == self.series_id)
            conditions.append(tuple_(audit.c.series_uid, audit.c.subject_id).in_(row.correlate(None)))
        if self.scanner is not None:  # from the audit itself, which outlasts a purge
            decided = audit.alias("decided")
            named = func.json_extract(decided.c.detail, "$.scanner") == self.scanner
            theirs = (decided.c.event == Event.DECIDED, (decided.c.peer == self.scanner) | named)
            conditions.append(audit.c.series_uid.in_(select(decided.c.series_uid).where(*theirs)))
        if self.user is not None:
            conditions.append(func.json_extract(audit.c.detail, "$.user") == self.user)
        return conditions


def hash_starts(column: ColumnElement[str], start: str) -> ColumnElement[bool]:
    return column.between(start.lower(), f"{start.lower()}~")


@dataclass(frozen=True)
class Found:
    rows: Iterator[dict[str, Any]]  # oldest first
    more: bool  # whether the limit left older rows out


def search(connection: Connection, filters: Filters, limit: int | None) -> Found:
    """The newest ``limit`` rows that match, or all of them."""
    query = select(*_SHOWN, *_IDENTIFIERS).outerjoin(subjects, subjects.c.id == audit.c.subject_id)
    more = False
    if limit is None:
        query = query.where(*filters.conditions())
    else:
        newest = select(audit.c.id).where(*filters.conditions()).order_by(audit.c.id.desc()).limit(limit + 1)
        ids = connection.scalars(newest).all()
        more = len(ids) > limit
        listed = select(func.json_each(json.dumps(ids[:limit])).table_valued("value").c.value)
        query = query.where(audit.c.id.in_(listed))
    result = connection.execute(query.order_by(audit.c.id)).yield_per(1000)
    rows = (dict(zip(COLUMNS, row, strict=True)) | {"detail": json.loads(row.detail)} for row in result)
    return Found(rows, more)
