"""From the rules' decision to jobs.

A rule picks a series, not single slices: once one image matches, every convertible image of that series and
kernel belongs to the same jobs, whether it came earlier or comes days later.
"""

import logging
from typing import Any

from sqlalchemy import bindparam, exists, literal, select

from dicomnode.jobs import lifecycle
from dicomnode.jobs.models import keep_model
from dicomnode.receiving.arrival import Arrival, explain, read_arrival
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import (
    CONVERTIBLE,
    ImageState,
    JobState,
    deliveries,
    images,
    jobs,
    series,
    tasks,
)
from dicomnode.rules import Decision, decide
from dicomnode.settings import Settings
from engine.writing.plan import Plan, plan_series

log = logging.getLogger(__name__)

_ADD_IMAGE = images.insert()
_ADD_TASK = tasks.insert()
_SAME_REASON = select(
    exists().where(images.c.series_id == bindparam("id"), images.c.reason == bindparam("why"))
)
_RERUNS = select(series).where(series.c.rerun_by.is_not(None))


class Planner:
    """Decides for the objects of one transaction."""

    def __init__(self, tx: Transaction, settings: Settings, folder: DataFolder) -> None:
        self._tx = tx
        self._settings = settings
        self._folder = folder
        self._jobs: dict[tuple[int, str], list[int]] = {}

    def add(self, row: Record, arrival: Arrival, values: dict[str, Any]) -> None:
        """Record a convertible image, given as its columns, with the conversions that it needs."""
        key = (row.id, arrival.kernel)
        if key not in self._jobs:
            self._jobs[key] = self._join(row, arrival.kernel)
        if not self._jobs[key]:
            self._jobs[key], reason = self._decide(row, arrival, row.run)
            if reason is not None:
                self._tx.execute(_ADD_IMAGE, values | {"reason": reason})
                return
        image_id = self._tx.execute(_ADD_IMAGE, values | {"state": ImageState.TAKEN}).lastrowid
        self._tx.execute(_ADD_TASK, [{"job_id": job_id, "image_id": image_id} for job_id in self._jobs[key]])

    def skipped(self, row: Record, arrival: Arrival, reason: str, **detail: Any) -> None:
        """Audit a reason once for each series, not once for each of its thousand slices."""
        if not self._tx.execute(_SAME_REASON, {"id": row.id, "why": reason}).scalar():
            log.info("series %s: skipped: %s", row.uid, reason)
            self._tx.audit(
                Event.DECIDED, row, sop_uid=arrival.sop_uid, peer=arrival.sender, reason=reason, **detail
            )

    def start_reruns(self) -> None:
        for row in self._tx.execute(_RERUNS).all():
            run = lifecycle.next_run(self._tx, row.uid)
            lifecycle.update_series(self._tx, row.id, rerun_by=None, run=run, touched=self._tx.now)
            self._tx.audit(Event.RERUN, row, user=row.rerun_by, run=run)
            unsent = ~jobs.c.offered & ~exists().where(deliveries.c.job_id == jobs.c.id)
            stale = (jobs.c.state == JobState.FAILED) | ((jobs.c.state == JobState.OPEN) & unsent)
            superseded = self._tx.execute(select(jobs).where(jobs.c.series_id == row.id, stale)).all()
            started: set[str] = set()
            query = select(images.c.name, images.c.kernel).where(*_convertible(row)).order_by(images.c.id)
            last = None
            for name, kernel in self._tx.execute(query).all():
                if kernel not in started:
                    job_ids, last = self._decide(
                        row, read_arrival(self._folder.images / name), run, quiet=True
                    )
                    started |= {kernel} if job_ids else set()
            for job in superseded:
                if job.kernel in started:
                    lifecycle.cancel(self._tx, job)
            if not started:
                self._tx.audit(Event.DECIDED, row, peer=row.sender, reason=last)

    def _join(self, row: Record, kernel: str) -> list[int]:
        """The jobs that a series has already. Those that were finished are opened for the late slice."""
        mine = (jobs.c.series_id == row.id, jobs.c.kernel == kernel)
        self._tx.execute(
            jobs.update().where(*mine, jobs.c.state == JobState.RELEASED).values(state=JobState.OPEN)
        )
        return list(
            self._tx.execute(select(jobs.c.id).where(*mine, jobs.c.state != JobState.CANCELLED)).scalars()
        )

    def _decide(
        self, row: Record, arrival: Arrival, run: int, *, quiet: bool = False
    ) -> tuple[list[int], str | None]:
        """Return the new jobs, or the reason for none."""
        detail: dict[str, Any]
        try:
            decision = decide(self._settings, arrival.header, arrival.sender)
            plans = _plans(arrival, decision, run)
            reason, detail = decision.reason, decision.as_json()
        except Exception as error:  # noqa: BLE001 - a peer chose this header, and it must not stop the node
            plans, reason, detail = [], explain(error), {}
        detail.pop("reason", None)
        if not plans:
            if not quiet:
                self.skipped(row, arrival, str(reason), **detail)
            return [], reason
        assert decision.model is not None
        keep_model(self._folder, decision.model)
        log.info("series %s: rule %s applies", row.uid, decision.rule)
        self._tx.audit(Event.DECIDED, row, sop_uid=arrival.sop_uid, peer=arrival.sender, **detail)
        values = {
            "series_id": row.id,
            "kernel": arrival.kernel,
            "rule": decision.rule,
            "priority": decision.priority,
            "hours": decision.hours and str(decision.hours),
            "model": decision.model.hash,
            "destinations": list(decision.send_to),
            "state": JobState.OPEN,
        }
        earlier = (*_convertible(row), images.c.kernel == arrival.kernel)
        self._tx.execute(images.update().where(*earlier).values(state=ImageState.TAKEN, reason=None))
        job_ids = []
        for target, plan in plans:
            job_id = self._tx.execute(
                jobs.insert().values(values | {"target": target, "plan": plan.to_json()})
            ).lastrowid
            rows = select(literal(job_id), images.c.id).where(*earlier)
            self._tx.execute(tasks.insert().from_select(["job_id", "image_id"], rows))
            job_ids.append(job_id)
        return job_ids, None


def _convertible(row: Record) -> tuple[Any, ...]:
    return images.c.series_id == row.id, images.c.state.in_(CONVERTIBLE), images.c.kept


def _plans(arrival: Arrival, decision: Decision, run: int) -> list[tuple[str, Plan]]:
    """The target and the plan of each derived series."""
    plans = []
    for outcome in decision.outcomes:
        if decision.model is not None and outcome.conversion is not None:
            plan = plan_series(
                arrival.header, decision.model, outcome.conversion, body_part=decision.body_part, run=run
            )
            target = outcome.conversion.target_kernel or f"beta {outcome.conversion.beta:g}"
            plans.append((target, plan))
    return plans
