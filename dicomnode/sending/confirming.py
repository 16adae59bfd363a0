"""The end of a delivery: at once, or when its destination has committed to it.

An unconfirmed delivery with no transaction is to be asked about at its deadline. One with a transaction has
been asked about, and its deadline ends the wait for the report.
"""

import logging
import math
from collections import Counter
from collections.abc import Sequence

from pydicom.uid import generate_uid
from sqlalchemy import ColumnElement, bindparam, func, select

from dicomnode.jobs.lifecycle import series_row
from dicomnode.network.commitment import Report
from dicomnode.network.part10 import FileMeta
from dicomnode.records import pauses
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import DeliveryState, JobState, deliveries, jobs, series
from dicomnode.records.words import counted
from dicomnode.settings import Settings
from dicomnode.settings.network import Commitment, Destination

log = logging.getLogger(__name__)

_LARGEST_REQUEST = 1000
_UNCONFIRMED = deliveries.c.state == DeliveryState.UNCONFIRMED
_UNASKED = deliveries.c.transaction_uid.is_(None)
_WAITING_FOR = select(deliveries.c.destination).where(_UNCONFIRMED).distinct()
_ROWS = select(deliveries, jobs.c.state.label("job_state"), jobs.c.destinations).select_from(
    deliveries.outerjoin(jobs)
)
_KEEP = (
    deliveries.update()
    .where(deliveries.c.id == bindparam("row"))
    .values(state=DeliveryState.UNCONFIRMED, transaction_uid=None, error=None, tries=0)
    .values(stored_class=bindparam("sop_class"), stored_uid=bindparam("instance"))
)


def terms_of(settings: Settings, name: str) -> Commitment | None:
    destination = settings.destinations.get(name)
    return destination.commitment if isinstance(destination, Destination) else None


def stored(tx: Transaction, settings: Settings, name: str, sent: Sequence[tuple[Record, FileMeta]]) -> None:
    if (terms := terms_of(settings, name)) is None:
        _finish(tx, [row for row, _ in sent])
        return
    values = [
        {"row": row.id, "sop_class": one.sop_class_uid, "instance": one.sop_instance_uid} for row, one in sent
    ]
    tx.execute(_KEEP, values)
    together = deliveries.c.series_id.in_({row.series_id for row, _ in sent})  # one request for a series
    update = deliveries.update().where(_UNCONFIRMED, _UNASKED, together, deliveries.c.destination == name)
    tx.execute(update.values(deadline=tx.now + terms.delay_seconds))


def ask_again(tx: Transaction, transaction_uid: str | None = None) -> None:
    """For a request that never left or, with none named, for all: their reports may have found nobody."""
    which = ~_UNASKED if transaction_uid is None else deliveries.c.transaction_uid == transaction_uid
    tx.execute(deliveries.update().where(_UNCONFIRMED, which).values(transaction_uid=None, deadline=tx.now))


def follow_up(tx: Transaction, settings: Settings) -> tuple[set[str], float]:
    """Deal with silence. Return the destinations that are due a request, and the next deadline."""
    due, next_deadline = set(), math.inf
    for name in tx.execute(_WAITING_FOR).scalars().all():
        mine = (_UNCONFIRMED, deliveries.c.destination == name)
        if (terms := terms_of(settings, name)) is None:
            if name in settings.destinations:  # commitment was turned off, so being stored is enough
                _finish(tx, _rows(tx, *mine))
            continue
        latest = tx.now + max(terms.delay_seconds, settings.node.max_retry_seconds)  # an edit can shorten it
        tx.execute(
            deliveries.update().where(*mine, _UNASKED, deliveries.c.deadline > latest).values(deadline=latest)
        )
        passed = deliveries.c.deadline <= tx.now
        silence = f"no commitment report came in {terms.wait:g} s; it must be able to reach this node's port"
        _fail(tx, settings, _rows(tx, *mine, ~_UNASKED, passed), silence, resend=True)
        if tx.execute(select(deliveries.c.id).where(*mine, _UNASKED, passed).limit(1)).first():
            due.add(name)
        earliest = tx.execute(select(func.min(deliveries.c.deadline)).where(*mine, ~passed)).scalar()
        next_deadline = min(next_deadline, earliest or math.inf)
    return due, next_deadline


def start_request(tx: Transaction, name: str, terms: Commitment) -> tuple[str, list[tuple[str, str]]]:
    """A new transaction, and the classes and instances that it is about. There may be none."""
    due = (_UNCONFIRMED, _UNASKED, deliveries.c.destination == name, deliveries.c.deadline <= tx.now)
    chosen = select(deliveries.c.id).where(*due, pauses.SENDABLE).limit(_LARGEST_REQUEST)
    transaction_uid = str(generate_uid(None))
    update = deliveries.update().where(deliveries.c.id.in_(tx.execute(chosen).scalars().all()))
    update = update.values(transaction_uid=transaction_uid, deadline=tx.now + terms.wait)
    rows = tx.execute(update.returning(deliveries.c.stored_class, deliveries.c.stored_uid))
    return transaction_uid, sorted({(row.stored_class, row.stored_uid) for row in rows})


def declined(tx: Transaction, settings: Settings, transaction_uid: str, reason: str) -> None:
    rows = _rows(tx, _UNCONFIRMED, deliveries.c.transaction_uid == transaction_uid)
    _fail(tx, settings, rows, f"commitment could not be asked for: {reason}", resend=False)


def take_report(tx: Transaction, settings: Settings, report: Report) -> None:
    """A confirmation counts even if it comes late. An object that it does not name goes on waiting."""
    rows = _rows(tx, deliveries.c.transaction_uid == report.transaction_uid)
    safe = [row for row in rows if row.stored_uid in report.committed]
    _finish(tx, safe)
    for (series_id, name), count in Counter((row.series_id, row.destination) for row in safe).items():
        log.info("%s has committed to %s", name, counted(count, "image"))
        about = series_row(tx, series_id)
        tx.audit(Event.COMMITTED, about, peer=name, images=count, transaction_uid=report.transaction_uid)
    waiting = [row for row in rows if row.state == DeliveryState.UNCONFIRMED]
    for reason in sorted(set(report.failed.values())):
        lost = [row for row in waiting if report.failed.get(row.stored_uid) == reason]
        _fail(tx, settings, lost, f"it stored the image, and would not commit to it ({reason})", resend=True)


def _rows(tx: Transaction, *conditions: ColumnElement[bool]) -> Sequence[Record]:
    return tx.execute(_ROWS.where(*conditions)).all()


def _finish(tx: Transaction, rows: Sequence[Record]) -> None:
    """Retention may now take the files, and counts from here."""
    if rows:
        tx.execute(
            deliveries.delete().where(deliveries.c.id == bindparam("row")), [{"row": r.id} for r in rows]
        )
        kept = (series.c.id.in_({row.series_id for row in rows}), series.c.touched.is_not(None))
        tx.execute(series.update().where(*kept).values(touched=tx.now))


def _withdrawn(row: Record) -> bool:
    """Whether its job was cancelled after it was sent, so that it must not be sent again."""
    return row.job_id is not None and (
        row.job_state == JobState.CANCELLED or row.destination not in row.destinations
    )


def _fail(tx: Transaction, settings: Settings, rows: Sequence[Record], reason: str, *, resend: bool) -> None:
    """Send again or ask again, and park what has had all its tries."""
    counts: Counter[tuple[int, str, bool]] = Counter()
    _finish(tx, [row for row in rows if _withdrawn(row)])
    for row in rows:
        parked = row.asks + 1 >= (terms_of(settings, row.destination) or Commitment()).tries
        values: dict[str, object] = {"asks": 0 if parked else row.asks + 1, "error": reason}
        if row.job_state == JobState.HELD:  # its patient was corrected while it was on its way
            values["state"] = DeliveryState.HELD
        elif parked or resend:
            values["state"] = DeliveryState.PARKED if parked else DeliveryState.PENDING
        else:
            values |= {"transaction_uid": None, "deadline": tx.now + settings.node.max_retry_seconds}
        tx.execute(deliveries.update().where(deliveries.c.id == row.id), values)
        counts[row.series_id, row.destination, parked] += 1
    for (series_id, name, parked), count in counts.items():
        about = series_row(tx, series_id)
        log.warning("series %s: %s at %s: %s", about.uid, counted(count, "image"), name, reason)
        tx.audit(
            Event.FAILED,
            about,
            peer=name,
            stage="committing",
            images=count,
            reason=reason,
            parked=parked or None,
        )
