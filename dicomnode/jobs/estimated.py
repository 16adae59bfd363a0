"""Letting held conversions go, once a model or a rule allows it. Nothing of them was converted before."""

import logging
import time
from collections import deque

from sqlalchemy import select

from dicomnode.jobs import lifecycle
from dicomnode.jobs.models import keep_model
from dicomnode.jobs.planning import convertible, plan_jobs
from dicomnode.receiving.arrival import read_arrival
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import JobState, audit, images, jobs
from dicomnode.settings import Settings
from engine.writing.plan import Plan

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.05  # weeks of held series must not stall the other stages


class Reconsidering:
    """Tries today's rules on each held conversion, after every change of the settings or the model."""

    def __init__(self, folder: DataFolder) -> None:
        self.waiting: deque[int] = deque()
        self._folder = folder

    def begin(self, tx: Transaction) -> None:
        held = select(jobs.c.id).where(jobs.c.state == JobState.ESTIMATED).order_by(jobs.c.id)
        self.waiting = deque(tx.execute(held).scalars())

    def step(self, tx: Transaction, settings: Settings) -> None:
        end = time.monotonic() + _TURN_SECONDS
        while self.waiting and time.monotonic() < end:
            held = select(jobs).where(jobs.c.id == self.waiting.popleft(), jobs.c.state == JobState.ESTIMATED)
            if job := tx.execute(held).first():
                self._reconsider(tx, settings, job)

    def _reconsider(self, tx: Transaction, settings: Settings, job: Record) -> None:
        """A rule that no longer asks for this target, or sends it nowhere, leaves it held."""
        row = lifecycle.series_row(tx, job.series_id)
        names = select(images.c.name).where(*convertible(row.id), images.c.kernel == job.kernel)
        # A rule picks a series by any one slice, so it is asked about the same one again.
        name = tx.execute(names.order_by(images.c.sop_uid != job.decided_by, images.c.id).limit(1)).scalar()
        if name is None:
            return
        arrival = read_arrival(self._folder.images / name)
        planned = plan_jobs(tx, settings, row, arrival, Plan.from_json(job.plan).run, any_age=True)
        cancelled = select(audit.c.peer).where(
            audit.c.series_uid == row.uid, audit.c.event == Event.CANCELLED, audit.c.time >= job.created
        )
        unwanted = set(tx.execute(cancelled).scalars()) - set(job.destinations)
        for columns in planned.jobs:
            columns["destinations"] = [name for name in columns["destinations"] if name not in unwanted]
            if columns["asked"] == job.asked and columns["withheld"] is None and columns["destinations"]:
                assert planned.model is not None
                keep_model(self._folder, planned.model)
                lifecycle.update_job(tx, job.id, **columns)
                log.info("series %s: rule %s lets its held conversion go", row.uid, columns["rule"])
                tx.audit(Event.DECIDED, row, peer=row.sender, **planned.detail, held_until_now=job.asked)
