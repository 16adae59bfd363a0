"""Passing received objects on unchanged, and keeping them from going round when the PACS routes them back."""

import logging
from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, exists, func, select

from dicomnode.receiving.arrival import Arrival
from dicomnode.receiving.digests import same_bytes
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import DeliveryState, audit, deliveries, images
from dicomnode.settings import Settings
from dicomnode.settings.network import Destination

log = logging.getLogger(__name__)

# A day's passes of one UID to one destination. An operator resends a few times; a loop never stops.
_MOST_REPEATS, _MOST_VERSIONS = 5, 20

_ADD = deliveries.insert()
_COPIES = (
    select(images.c.name)
    .where(images.c.sop_uid == bindparam("uid"), images.c.kept)
    .order_by(images.c.id.desc())
    .limit(_MOST_REPEATS)
)
_MADE_HERE = select(exists().where(audit.c.derived_uid == bindparam("uid")))
_SENT = select(func.count()).where(
    audit.c.sop_uid == bindparam("uid"),
    audit.c.derived_uid.is_(None),
    audit.c.event == Event.SENT,
    audit.c.peer == bindparam("name"),
    audit.c.time > bindparam("since"),
)
_QUEUED = select(func.count()).where(
    deliveries.c.series_id == bindparam("series"),
    deliveries.c.job_id.is_(None),
    deliveries.c.sop_uid == bindparam("uid"),
    deliveries.c.destination == bindparam("name"),
    deliveries.c.state == DeliveryState.PENDING,
)


def forward(tx: Transaction, settings: Settings, folder: DataFolder, row: Record, arrival: Arrival) -> bool:
    """Queue an object for each destination of ``forward_to`` that should get it. False if none should."""
    names = [name for name in settings.node.forward_to if not _came_from(settings, name, arrival)]
    key = {"uid": arrival.sop_uid}
    if not names or arrival.fetched or (arrival.is_own and tx.execute(_MADE_HERE, key).scalar()):
        return False
    copies = tx.execute(_COPIES, key).scalars().all()
    known = any(_is_copy(folder, name, arrival) for name in copies)
    queued = False
    for name in names:
        if copies and (reason := _going_round(tx, row, arrival, name, known)):
            log.info("image %s is not forwarded to %s: %s", arrival.sop_uid, name, reason)
            tx.audit(Event.UNFORWARDED, row, sop_uid=arrival.sop_uid, peer=name, reason=reason)
            continue
        values = {"destination": name, "series_id": row.id, "sop_uid": arrival.sop_uid, "rank": 0}
        tx.execute(_ADD, values | {"file": f"images/{arrival.path.name}"})
        queued = True
    return queued


def _came_from(settings: Settings, name: str, arrival: Arrival) -> bool:
    destination = settings.destinations[name]
    return isinstance(destination, Destination) and destination.ae_title == arrival.sender


def _is_copy(folder: DataFolder, name: str, arrival: Arrival) -> bool:
    homes = (folder.images / name, folder.inbox / name)  # it moves on commit
    return any(path.exists() and same_bytes(path, arrival.path) for path in homes)


def _going_round(tx: Transaction, row: Record, arrival: Arrival, name: str, known: bool) -> str | None:
    """Why an object that has been here before should stop. ``known`` says that no byte has changed."""
    since = timestamp(datetime.now(UTC) - timedelta(days=1))
    keys = {"uid": arrival.sop_uid, "name": name, "series": row.id, "since": since}
    passes = sum(tx.execute(query, keys).scalar_one() for query in (_SENT, _QUEUED))
    if passes and known and arrival.sender != row.sender:
        return f"it has gone there already, and came back unchanged from {arrival.sender}"
    if passes >= (_MOST_REPEATS if known else _MOST_VERSIONS):
        return f"it has gone there {passes} times in a day, so it is probably being routed back"
    return None
