"""The queue of what is to be fetched. It is a table, so a fetch goes on after a restart."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, exists, func, select

from dicomnode.fetching.search import Series, Study
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import FetchState, JobState, fetches, jobs, series
from dicomnode.rules.hours import Hours

_OWN_DESCRIPTION = "SYNTHETIC "  # how the description of every derived series starts
_WAITING = fetches.c.state == FetchState.WAITING
_LIVE = jobs.c.state.not_in([JobState.CANCELLED, JobState.FAILED])
_FOR_DELIVERY = _LIVE & (func.json_array_length(jobs.c.destinations) > 0)  # and no trial
_INHERITED = ("request", "time", "user", "source", "study_uid", "hours", "rate")


@dataclass(frozen=True)
class Request:
    name: str
    source: str
    user: str | None  # None for a scheduled run
    hours: str | None = None
    rate: float | None = None  # images a second


def add(tx: Transaction, request: Request, studies: Sequence[Study]) -> None:
    if request.user is None:
        studies = [study for study in studies if not _seen_before(tx, request.source, study)]
    shared = {
        "request": request.name,
        "time": timestamp(),
        "user": request.user,
        "source": request.source,
        "state": FetchState.WAITING,
        "hours": request.hours,
        "rate": request.rate,
    }
    if studies:
        tx.execute(
            fetches.insert(), [shared | {"study_uid": one.uid, "images": one.images} for one in studies]
        )
    tx.audit(Event.FETCH, peer=request.source, user=request.user, request=request.name, studies=len(studies))


def was_made(tx: Transaction, name: str) -> bool:
    return bool(tx.execute(select(exists().where(fetches.c.request == name))).scalar())


def cancel(tx: Transaction, *conditions: ColumnElement[bool], user: str | None = None) -> int:
    """Give up what is waiting or has failed. A series that is on its way still comes whole."""
    unfinished = fetches.c.state.in_([FetchState.WAITING, FetchState.FAILED])
    update = fetches.update().where(unfinished, *conditions).values(state=FetchState.CANCELLED)
    if count := tx.execute(update).rowcount:
        tx.audit(Event.FETCH, user=user, cancelled=count)
    return count


def within_hours(tx: Transaction) -> ColumnElement[bool]:
    """The waiting rows that may be fetched at this time of day."""
    now = datetime.now()
    named = select(fetches.c.hours).where(_WAITING, fetches.c.hours.is_not(None)).distinct()
    opened = [text for text in tx.execute(named).scalars() if Hours.parse(text).contains(now)]
    return _WAITING & (fetches.c.hours.is_(None) | fetches.c.hours.in_(opened))


def next_row(tx: Transaction, resting: Sequence[str]) -> Record | None:
    """A person's newest request goes first, and a study that has been begun is finished."""
    due = func.coalesce(fetches.c.next_try, 0) <= tx.now
    query = select(fetches).where(within_hours(tx), due, fetches.c.source.not_in(resting))
    order = (fetches.c.user.is_(None), fetches.c.time.desc(), fetches.c.series_uid.is_(None), fetches.c.id)
    return tx.execute(query.order_by(*order).limit(1)).first()


def expand(tx: Transaction, study: Record, found: Sequence[Series]) -> None:
    """Put a row for each of its series in the place of a study."""
    if not update(tx, study, state=FetchState.DONE, reason=None):
        return
    if study.user is None:  # or each night would leave another set of rows
        idle = (fetches.c.state == FetchState.SKIPPED) | (
            fetches.c.series_uid.is_(None) & (fetches.c.state == FetchState.DONE)
        )
        earlier = (fetches.c.study_uid == study.study_uid, fetches.c.user.is_(None), fetches.c.id < study.id)
        tx.execute(fetches.delete().where(*earlier, idle))
    for one in found:
        reason = _not_wanted(one) or reason_to_skip(tx, one.uid, one.images, scheduled=study.user is None)
        state = FetchState.SKIPPED if reason else FetchState.WAITING
        values = {"series_uid": one.uid, "images": one.images, "state": state, "reason": reason}
        tx.execute(fetches.insert(), values | {column: getattr(study, column) for column in _INHERITED})


def reason_to_skip(tx: Transaction, uid: str, images: int | None, *, scheduled: bool) -> str | None:
    """A series is fetched again if the archive has more of it, or if a person asks and it was not sent."""
    here = select(series.c.image_count).where(series.c.uid == uid)
    whole = series.c.image_count >= images if images else series.c.gaps.is_(None)
    live = _LIVE if scheduled else _FOR_DELIVERY
    if tx.execute(here.where(whole, exists().where(jobs.c.series_id == series.c.id, live))).first():
        return "it is converted already, or on its way"
    done = (fetches.c.state == FetchState.DONE, func.coalesce(fetches.c.images, 0) >= (images or 0))
    if scheduled and tx.execute(select(fetches.c.id).where(fetches.c.series_uid == uid, *done)).first():
        return "it was fetched before"
    return None


def needs_rerun(tx: Transaction, row: Record) -> bool:
    """Whether a person wants a series that was only tried, or given up. A resend would not convert it."""
    its_jobs = select(jobs.c.id).join(series).where(series.c.uid == row.series_uid)
    settled = its_jobs.where(_FOR_DELIVERY | (jobs.c.created > row.time))
    return bool(row.user and tx.execute(its_jobs).first() and not tx.execute(settled).first())


def update(tx: Transaction, row: Record, **values: object) -> bool:
    """False if the row has been cancelled meanwhile."""
    return bool(tx.execute(fetches.update().where(fetches.c.id == row.id, _WAITING).values(values)).rowcount)


def audit(tx: Transaction, event: Event, row: Record, **detail: object) -> None:
    tx.audit(event, peer=row.source, user=row.user, request=row.request, **detail)  # type: ignore[arg-type]
    tx.entries[-1] |= {"study_uid": row.study_uid, "series_uid": row.series_uid}


def progress(connection: Connection, name: str, known: set[int]) -> tuple[list[Record], int]:
    """The rows of a request that have news and are not ``known``, and how many of its rows wait."""
    mine = fetches.c.request == name
    told = fetches.c.reason.is_not(None) | (~_WAITING & fetches.c.series_uid.is_not(None))
    ids = set(connection.execute(select(fetches.c.id).where(mine, told)).scalars()) - known
    rows = [connection.execute(select(fetches).where(fetches.c.id == one)).one() for one in sorted(ids)]
    return rows, connection.execute(select(func.count()).where(mine, _WAITING)).scalar_one()


def _not_wanted(found: Series) -> str | None:
    if found.modality not in ("CT", ""):
        return "it is not CT"
    return "it was made by dicomnode" if found.description.startswith(_OWN_DESCRIPTION) else None


def _seen_before(tx: Transaction, source: str, study: Study) -> bool:
    """Whether a scheduled run can pass over a study: it is in the queue, or has not grown since its turn."""
    rows = tx.execute(
        select(fetches).where(fetches.c.study_uid == study.uid, fetches.c.source == source)
    ).all()
    if any(row.state == FetchState.WAITING for row in rows):
        return True
    turns = [row for row in rows if row.series_uid is None and row.state == FetchState.DONE]
    finished = all(row.state != FetchState.CANCELLED for row in rows if turns and row.id > turns[-1].id)
    return bool(turns and finished and study.images and turns[-1].images == study.images)
