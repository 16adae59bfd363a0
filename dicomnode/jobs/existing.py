"""Not sending a target that the scanner has sent itself, for the same slices of the same acquisition.

In any doubt the conversion goes: a second series is a nuisance, and a missing one is a loss.
"""

import logging

from sqlalchemy import exists, select

from dicomnode.fetching.marks import was_fetched
from dicomnode.jobs import lifecycle
from dicomnode.records import pauses
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import (
    DeliveryState,
    FetchState,
    JobState,
    PairState,
    deliveries,
    destinations,
    fetches,
    jobs,
    outputs,
    pairs,
)
from dicomnode.selfcheck.pairing import Side, places, sides, study_sides
from dicomnode.settings import Settings
from engine.kernels.catalogue import stem
from engine.kernels.names import parse_kernel

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 120  # for the comparison of the pixels, which takes a second or two
_FETCH_PATIENCE_SECONDS = 3600


def stands_back(tx: Transaction, settings: Settings, job: Record) -> bool:
    """Whether a finished job is not to be released: it is skipped now, or its twin is still to be seen."""
    if not job.skip_existing or job.offered:
        return False
    mine = Side(job.series_id, job.kernel)
    row = lifecycle.series_row(tx, job.series_id)
    undecided = _more_is_being_fetched(tx, row)
    for real in study_sides(tx, row):
        if real.kernel == mine.kernel or not _is_target(settings, job, real.kernel):
            continue
        twin = lifecycle.series_row(tx, real.series_id)
        first, second = sorted((mine, real))
        pair = tx.execute(select(pairs).where(*sides(first, second))).first()
        if twin.to_pair:  # it is still arriving
            undecided |= bool(places(tx, mine).keys() & places(tx, real).keys())
        elif pair is not None and pair.state == PairState.FOUND:
            undecided |= tx.now < pair.found + _PATIENCE_SECONDS
        elif pair is not None and _covers(tx, pair, mine, real):
            return _skip(tx, job, twin.uid)
    return undecided


def _more_is_being_fetched(tx: Transaction, row: Record) -> bool:
    """A study is fetched series by series, and the real one may be the next."""
    to_come = (
        fetches.c.state == FetchState.WAITING,
        fetches.c.study_uid == row.study_uid,
        fetches.c.series_uid != row.uid,
    )
    patient = tx.now < (row.touched or 0) + _FETCH_PATIENCE_SECONDS
    return (
        patient and was_fetched(tx, row.uid) and bool(tx.execute(select(exists().where(*to_come))).scalar())
    )


def skip_waiting(tx: Transaction, settings: Settings, pair: Record) -> None:
    """A pair is confirmed: give up the conversions that are held, or of which nothing has left the node."""
    first, second = Side(pair.first_id, pair.first_kernel), Side(pair.second_id, pair.second_kernel)
    left_alone = select(destinations.c.name).where(destinations.c.next_try > tx.now)
    on_its_way = pauses.SENDABLE & deliveries.c.destination.not_in(left_alone)
    under_way = exists().where(
        deliveries.c.job_id == jobs.c.id, deliveries.c.state == DeliveryState.PENDING, on_its_way
    )
    states = (JobState.OPEN, JobState.ESTIMATED, JobState.RELEASED)
    for mine, real in ((first, second), (second, first)):
        query = select(jobs).where(
            jobs.c.series_id == mine.series_id,
            jobs.c.kernel == mine.kernel,
            jobs.c.state.in_(states),
            jobs.c.skip_existing,
            ~jobs.c.offered,
            ~under_way,
        )
        for job in tx.execute(query).all():
            if _is_target(settings, job, real.kernel) and _covers(tx, pair, mine, real):
                _skip(tx, job, lifecycle.series_row(tx, real.series_id).uid)


def _is_target(settings: Settings, job: Record, kernel: str) -> bool:
    """A site's own name for the target counts, and so does its form for another scan mode."""
    if job.target.startswith("beta "):
        return False
    catalogue = settings.catalogue
    return len({stem(catalogue.resolve(parse_kernel(name))) for name in (job.target, kernel)}) == 1


def _covers(tx: Transaction, pair: Record, mine: Side, real: Side) -> bool:
    """Whether every slice has a real one at its place, and each that was compared is of one acquisition."""
    if not (pair.first_covered if mine < real else pair.second_covered):
        return False
    theirs = places(tx, real)
    return all(len(names) <= len(theirs.get(place, ())) for place, names in places(tx, mine).items())


def _skip(tx: Transaction, job: Record, real_uid: str) -> bool:
    """Its tasks and outputs stay, so that a late slice with no real twin still brings the whole series."""
    reason = f"the scanner has sent {job.target} for the same slices, as series {real_uid}"
    tx.execute(deliveries.delete().where(deliveries.c.job_id == job.id))
    tx.execute(outputs.update().where(outputs.c.job_id == job.id).values(released=False))
    lifecycle.update_job(tx, job.id, state=JobState.SKIPPED, error=reason)
    row = lifecycle.series_row(tx, job.series_id)
    log.info("series %s: not sent, since %s", row.uid, reason)
    tx.audit(Event.SKIPPED, row, job, reason=reason)
    return True
