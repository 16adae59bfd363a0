"""The queue of conversions: which chunk each worker gets next, and what became of each."""

import logging
from collections import defaultdict, deque
from datetime import datetime
from functools import partial
from itertools import count, islice

from sqlalchemy import bindparam, exists, func, select

from dicomnode.jobs import lifecycle
from dicomnode.jobs.chunks import Chunk, ChunkFailed, Converted, Trouble
from dicomnode.jobs.crew import Crash, Crew, Flight, Hand
from dicomnode.records import pauses
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import JobState, images, jobs, outputs, series, tasks
from dicomnode.rules.hours import Hours

log = logging.getLogger(__name__)

MOST_CRASHES = 3  # in a row, on one job
_BATCHES_A_CHUNK = 4
_CHUNK_BYTES = 64 * 2**20  # a multi-frame image is a chunk by itself
_SPACE_FOR_RECORDS = 32 * 2**20
_NO_SPACE_SECONDS = 2
_MOST_TARGETS = 8  # of one series that are decoded together

_OPEN_HOURS = select(jobs.c.hours).where(jobs.c.state == JobState.OPEN, jobs.c.hours.is_not(None)).distinct()
_NEXT_JOBS = (
    select(jobs)
    .join(series)
    .where(jobs.c.state == JobState.OPEN, pauses.RUNNING, exists().where(tasks.c.job_id == jobs.c.id))
    .where(func.coalesce(jobs.c.hours, "").not_in(bindparam("closed", expanding=True)))
    .order_by(jobs.c.priority.desc(), series.c.image_count, series.c.id, jobs.c.id)
    .limit(bindparam("most"))
)
_NEXT_IMAGES = (
    select(images.c.id, images.c.name, images.c.sop_uid, images.c.size)
    .join(tasks)
    .where(tasks.c.job_id == bindparam("job"))
    .order_by(tasks.c.image_id)
    .limit(bindparam("most"))
)
_FINISH_TASKS = (
    tasks.delete()
    .where(tasks.c.job_id == bindparam("job"), tasks.c.image_id.in_(bindparam("ids", expanding=True)))
    .returning(tasks.c.image_id)
)
_SET_DIGEST = images.update().where(images.c.id == bindparam("image")).values(digest=bindparam("pixels"))
_OWED = (
    select(func.coalesce(func.sum(images.c.size), 0))
    .select_from(jobs.join(tasks).join(images, tasks.c.image_id == images.c.id))
    .where(jobs.c.state == JobState.OPEN)
)


def owed_bytes(tx: Transaction) -> int:
    """The disk space that the conversions still to do will need."""
    return tx.execute(_OWED).scalar_one()  # type: ignore[no-any-return]


class Queue:
    def __init__(self, folder: DataFolder, crew: Crew) -> None:
        self._folder = folder
        self._crew = crew
        self._device: str | None = None
        self._paused_until = 0.0
        self._numbers = count()

    def record(self, tx: Transaction) -> None:
        news, self._crew.news = self._crew.news, []
        for item in news:
            match item:
                case Crash(flight, reason):
                    self._crashed(tx, flight, reason)
                case (flight, Converted() as result):
                    self._converted(tx, flight, result)
                case (flight, ChunkFailed() as failure):
                    self._failed(tx, flight, failure)
        if (device := self._crew.device) not in (None, self._device):
            self._device = device
            tx.set_fact("device", device)

    def dispatch(self, tx: Transaction) -> None:
        hands = self._crew.hands
        room = sum(max(hand.room, 0) for hand in hands)
        if not room or tx.now < self._paused_until:
            return
        busy: defaultdict[int, set[int]] = defaultdict(set)
        for flight in (flight for hand in hands for flight in hand.flights.values()):
            busy[flight.job_id].update(flight.images)
        now = datetime.now()
        closed = [text for text in tx.execute(_OPEN_HOURS).scalars() if not Hours.parse(text).contains(now)]
        due = tx.execute(_NEXT_JOBS, {"closed": closed, "most": len(busy) + room + _MOST_TARGETS}).all()
        most = room * max(map(_chunk_size, hands))
        backlogs: dict[int, deque[Record]] = {}

        def backlog(job: Record) -> deque[Record]:
            if job.id not in backlogs:
                rows = tx.execute(_NEXT_IMAGES, {"job": job.id, "most": len(busy[job.id]) + most})
                backlogs[job.id] = deque(row for row in rows if row.id not in busy[job.id])
            return backlogs[job.id]

        for job in due:
            while (hand := max(hands, key=lambda hand: hand.room)).room > 0 and backlog(job):
                rows = _first_chunk(backlog(job), _chunk_size(hand))
                # The other targets of these images go along, so that they are decoded once.
                alike = [one for one in due if (one.series_id, one.model) == (job.series_id, job.model)]
                together = [one for one in alike if _first_chunk(backlog(one), len(rows)) == rows]
                if self._folder.free_bytes() < _SPACE_FOR_RECORDS + len(together) * sum(r.size for r in rows):
                    return
                for one in together:
                    for _ in rows:
                        backlog(one).popleft()
                self._send(tx, hand, together, rows)

    def _send(self, tx: Transaction, hand: Hand, together: list[Record], rows: list[Record]) -> None:
        message, sources = next(self._numbers), {row.id: row.name for row in rows}
        chunks = tuple(Chunk(next(self._numbers), job.id, job.model, job.plan, sources) for job in together)
        for chunk in chunks:
            hand.flights[chunk.number] = Flight(chunk.job_id, {row.id: row for row in rows}, message)
        tx.after_commit(partial(hand.child.send, chunks))

    def _converted(self, tx: Transaction, flight: Flight, result: Converted) -> None:
        # A task is gone if its job was cancelled, or its image replaced, while the worker had it.
        wanted = set(tx.execute(_FINISH_TASKS, {"job": flight.job_id, "ids": list(flight.images)}).scalars())
        made = [output for output in result.outputs if output.image_id in wanted]
        if not made:
            return
        job = lifecycle.job_row(tx, flight.job_id)
        row = lifecycle.series_row(tx, job.series_id)
        values = []
        for output in made:
            uids = {"sop_uid": flight.images[output.image_id].sop_uid, "derived_uid": output.derived_uid}
            values.append({"job_id": job.id, "file": output.file, **uids})
            tx.audit(
                Event.CONVERTED,
                row,
                job,
                sop_uid=uids["sop_uid"],
                derived_uid=output.derived_uid,
                derived_series_uid=output.derived_series_uid,
                target=job.target,
                grade=job.grade,
                device=result.device,
                seconds=round(result.seconds / len(result.outputs), 4),
            )
        tx.execute(outputs.insert(), values)
        digests = {output.image_id: output.source_digest for output in made}
        tx.execute(_SET_DIGEST, [{"image": image, "pixels": digest} for image, digest in digests.items()])
        if job.crashes:
            lifecycle.update_job(tx, job.id, crashes=0)

    def _failed(self, tx: Transaction, flight: Flight, failure: ChunkFailed) -> None:
        if failure.trouble == Trouble.NO_SPACE:
            self._paused_until = tx.now + _NO_SPACE_SECONDS
            log.warning("conversion waits for disk space: %s", failure.reason)
        elif failure.trouble == Trouble.PERHAPS_PASSING:
            self._crashed(tx, flight, failure.reason)
        elif job := _still_wanted(tx, flight, failure.image_id):
            sop_uid = None if failure.image_id is None else flight.images[failure.image_id].sop_uid
            lifecycle.fail(tx, job, failure.reason, sop_uid)

    @staticmethod
    def _crashed(tx: Transaction, flight: Flight, reason: str) -> None:
        if (job := _still_wanted(tx, flight)) is None:
            return
        if job.crashes + 1 >= MOST_CRASHES:
            lifecycle.fail(tx, job, f"{reason}, {MOST_CRASHES} times in a row on this series")
        else:
            lifecycle.update_job(tx, job.id, crashes=job.crashes + 1)
            row = lifecycle.series_row(tx, job.series_id)
            log.warning("series %s: %s; trying again", row.uid, reason)
            tx.audit(Event.INTERRUPTED, row, job, reason=f"{reason}; trying again")


def _chunk_size(hand: Hand) -> int:
    return _BATCHES_A_CHUNK * hand.ready.batch_size if hand.ready else 0


def _first_chunk(backlog: deque[Record], most: int) -> list[Record]:
    rows, size = [], 0
    for row in islice(backlog, most):
        if size >= _CHUNK_BYTES:
            break
        rows.append(row)
        size += row.size
    return rows


def _still_wanted(tx: Transaction, flight: Flight, image_id: int | None = None) -> Record | None:
    """The job of a chunk that failed, unless it has been stopped, or mended by a resend, since."""
    ids = list(flight.images) if image_id is None else [image_id]
    pending = exists().where(tasks.c.job_id == jobs.c.id, tasks.c.image_id.in_(ids))
    return tx.execute(
        select(jobs).where(jobs.c.id == flight.job_id, jobs.c.state == JobState.OPEN, pending)
    ).first()
