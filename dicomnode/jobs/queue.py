"""The queue of conversions: which chunk the worker gets next, and what became of each."""

import logging
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import count

from sqlalchemy import bindparam, exists, func, select

from dicomnode.jobs import lifecycle
from dicomnode.jobs.chunks import Chunk, ChunkFailed, Converted, Ready, Started, Trouble
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import JobState, images, jobs, outputs, series, tasks
from dicomnode.rules.hours import Hours
from dicomnode.service.children import Child, Exited

log = logging.getLogger(__name__)

MOST_CRASHES = 3  # in a row, on one job
_CHUNKS_AHEAD = 2  # so the worker never waits for a commit
_BATCHES_A_CHUNK = 4
_CHUNK_BYTES = 64 * 2**20  # a multi-frame image is a chunk by itself
_SPACE_FOR_RECORDS = 32 * 2**20
_NO_SPACE_SECONDS = 2

_OPEN_HOURS = select(jobs.c.hours).where(jobs.c.state == JobState.OPEN, jobs.c.hours.is_not(None)).distinct()
_NEXT_JOBS = (
    select(jobs)
    .join(series)
    .where(jobs.c.state == JobState.OPEN, exists().where(tasks.c.job_id == jobs.c.id))
    .where(func.coalesce(jobs.c.hours, "").not_in(bindparam("closed", expanding=True)))
    .order_by(jobs.c.priority.desc(), series.c.image_count, jobs.c.id)
    .limit(2 * _CHUNKS_AHEAD)
)
_NEXT_IMAGES = (
    select(images.c.id, images.c.name, images.c.sop_uid, images.c.size)
    .join(tasks)
    .where(tasks.c.job_id == bindparam("job"), tasks.c.image_id.not_in(bindparam("busy", expanding=True)))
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


@dataclass(frozen=True)
class _Flight:
    job_id: int
    images: dict[int, Record]


def owed_bytes(tx: Transaction) -> int:
    """The disk space that the conversions still to do will need."""
    return tx.execute(_OWED).scalar_one()  # type: ignore[no-any-return]


class Queue:
    def __init__(self, folder: DataFolder, worker: Child) -> None:
        self.waiting: list[Ready | Started | Converted | ChunkFailed | Exited] = []
        self._folder = folder
        self._worker = worker
        self._chunk_size = 0  # until the worker is ready
        self._flights: dict[int, _Flight] = {}
        self._started: int | None = None
        self._paused_until = 0.0
        self._numbers = count()

    @property
    def worker_ready(self) -> bool:
        return self._chunk_size > 0

    def record(self, tx: Transaction) -> None:
        messages, self.waiting = self.waiting, []
        for message in messages:
            match message:
                case Ready(device, batch_size):
                    self._chunk_size = _BATCHES_A_CHUNK * batch_size
                    tx.set_fact("device", device)
                case Started(number):
                    self._started = number
                case Converted():
                    self._converted(tx, self._flights.pop(message.chunk), message)
                case ChunkFailed():
                    self._failed(tx, self._flights.pop(message.chunk), message)
                case Exited():
                    if self._started in self._flights:
                        self._crashed(tx, self._flights[self._started], f"the worker died ({message})")
                    self._flights.clear()
                    self._chunk_size = 0

    def dispatch(self, tx: Transaction) -> None:
        if not self.worker_ready or len(self._flights) >= _CHUNKS_AHEAD or tx.now < self._paused_until:
            return
        now = datetime.now()
        closed = [text for text in tx.execute(_OPEN_HOURS).scalars() if not Hours.parse(text).contains(now)]
        for job in tx.execute(_NEXT_JOBS, {"closed": closed}).all():
            while len(self._flights) < _CHUNKS_AHEAD and (rows := self._next_images(tx, job)):
                if self._folder.free_bytes() < _SPACE_FOR_RECORDS + sum(row.size for row in rows):
                    return
                number = next(self._numbers)
                self._flights[number] = _Flight(job.id, {row.id: row for row in rows})
                chunk = Chunk(number, job.id, job.model, job.plan, {row.id: row.name for row in rows})
                tx.after_commit(partial(self._worker.send, chunk))

    def _next_images(self, tx: Transaction, job: Record) -> list[Record]:
        busy = [key for flight in self._flights.values() if flight.job_id == job.id for key in flight.images]
        rows, size = [], 0
        for row in tx.execute(_NEXT_IMAGES, {"job": job.id, "busy": busy, "most": self._chunk_size}).all():
            if size < _CHUNK_BYTES:
                rows.append(row)
                size += row.size
        return rows

    def _converted(self, tx: Transaction, flight: _Flight, result: Converted) -> None:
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
                device=result.device,
                seconds=round(result.seconds / len(result.outputs), 4),
            )
        tx.execute(outputs.insert(), values)
        digests = {output.image_id: output.source_digest for output in made}
        tx.execute(_SET_DIGEST, [{"image": image, "pixels": digest} for image, digest in digests.items()])
        if job.crashes:
            lifecycle.update_job(tx, job.id, crashes=0)

    def _failed(self, tx: Transaction, flight: _Flight, failure: ChunkFailed) -> None:
        if failure.trouble == Trouble.NO_SPACE:
            self._paused_until = tx.now + _NO_SPACE_SECONDS
            log.warning("conversion waits for disk space: %s", failure.reason)
        elif failure.trouble == Trouble.PERHAPS_PASSING:
            self._crashed(tx, flight, failure.reason)
        elif job := _still_wanted(tx, flight, failure.image_id):
            sop_uid = None if failure.image_id is None else flight.images[failure.image_id].sop_uid
            lifecycle.fail(tx, job, failure.reason, sop_uid)

    @staticmethod
    def _crashed(tx: Transaction, flight: _Flight, reason: str) -> None:
        if (job := _still_wanted(tx, flight)) is None:
            return
        if job.crashes + 1 >= MOST_CRASHES:
            lifecycle.fail(tx, job, f"{reason}, {MOST_CRASHES} times in a row on this series")
        else:
            lifecycle.update_job(tx, job.id, crashes=job.crashes + 1)
            row = lifecycle.series_row(tx, job.series_id)
            log.warning("series %s: %s; trying again", row.uid, reason)
            tx.audit(Event.INTERRUPTED, row, job, reason=f"{reason}; trying again")


def _still_wanted(tx: Transaction, flight: _Flight, image_id: int | None = None) -> Record | None:
    """The job of a chunk that failed, unless it has been stopped, or mended by a resend, since."""
    ids = list(flight.images) if image_id is None else [image_id]
    pending = exists().where(tasks.c.job_id == jobs.c.id, tasks.c.image_id.in_(ids))
    return tx.execute(
        select(jobs).where(jobs.c.id == flight.job_id, jobs.c.state == JobState.OPEN, pending)
    ).first()
