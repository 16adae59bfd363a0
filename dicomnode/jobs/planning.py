"""From the rules' decision to jobs.

A rule picks a series, not single slices: once one image matches, every convertible image of that series and
kernel belongs to the same jobs, whether it came earlier or comes days later.
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import bindparam, exists, literal, select

from dicomnode.fetching.marks import BACKGROUND, was_fetched
from dicomnode.jobs import lifecycle
from dicomnode.jobs.models import keep_model
from dicomnode.receiving.arrival import Arrival, explain, read_arrival
from dicomnode.records.clock import timestamp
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
    outputs,
    series,
    tasks,
)
from dicomnode.rules import Decision, Outcome, decide
from dicomnode.rules.facts import Facts
from dicomnode.selfcheck.places import place_of
from dicomnode.settings import Settings
from engine.models.info import ModelInfo
from engine.writing.plan import Plan, plan_series

log = logging.getLogger(__name__)

_ADD_IMAGE = images.insert()
_ADD_TASK = tasks.insert()
_SAME_REASON = select(
    exists().where(images.c.series_id == bindparam("id"), images.c.reason == bindparam("why"))
)
_HAS_WORK = exists().where(tasks.c.job_id == jobs.c.id) | exists().where(outputs.c.job_id == jobs.c.id)
_RESUMABLE = (jobs.c.state == JobState.RELEASED) | ((jobs.c.state == JobState.SKIPPED) & _HAS_WORK)
_GIVEN_UP = (JobState.CANCELLED, JobState.SKIPPED)
_ITS_JOBS = select(jobs.c.id, jobs.c.state, _RESUMABLE.label("resumable")).where(
    jobs.c.series_id == bindparam("id"), jobs.c.kernel == bindparam("kernel")
)
_ANY_TAKEN = select(
    exists().where(
        images.c.series_id == bindparam("id"),
        images.c.kernel == bindparam("kernel"),
        images.c.state == ImageState.TAKEN,
    )
)
_RERUNS = select(series).where(series.c.rerun_by.is_not(None))


class Planner:
    """Decides for the objects of one transaction."""

    def __init__(self, tx: Transaction, settings: Settings, folder: DataFolder) -> None:
        self._tx = tx
        self._settings = settings
        self._folder = folder
        self._last: Decision | None = None
        self._unwanted: dict[tuple[int, object], tuple[Facts, str]] = {}  # what the rules asked, and said
        self._jobs: dict[tuple[int, str], list[int] | None] = {}  # None while no rule has taken them

    def add(self, row: Record, arrival: Arrival, values: dict[str, Any]) -> None:
        """Record a convertible image, given as its columns, with the conversions that it needs."""
        key = (row.id, arrival.kernel)
        values = values | {"place": place_of(arrival.header)}
        if key not in self._jobs:
            self._jobs[key] = self._join(row, arrival.kernel)
            lifecycle.update_series(self._tx, row.id, to_pair=True)
        if self._jobs[key] is None:
            self._jobs[key], reason = self._decide(row, arrival, row.run)
            if reason is not None:
                self._tx.execute(_ADD_IMAGE, values | {"reason": reason})
                return
        image_id = self._tx.execute(_ADD_IMAGE, values | {"state": ImageState.TAKEN}).lastrowid
        if job_ids := self._jobs[key]:
            self._tx.execute(_ADD_TASK, [{"job_id": job_id, "image_id": image_id} for job_id in job_ids])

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
            stopped = jobs.c.state.in_([JobState.FAILED, JobState.ESTIMATED, JobState.SKIPPED])
            stale = stopped | ((jobs.c.state == JobState.OPEN) & unsent)
            superseded = self._tx.execute(select(jobs).where(jobs.c.series_id == row.id, stale)).all()
            started: set[str] = set()
            query = select(images.c.name, images.c.kernel).where(*convertible(row.id)).order_by(images.c.id)
            last = None
            for name, kernel in self._tx.execute(query).all():
                if kernel not in started:
                    job_ids, last = self._decide(
                        row, read_arrival(self._folder.images / name), run, rerun=True
                    )
                    started |= {kernel} if job_ids else set()
            for job in superseded:
                if job.kernel in started:
                    lifecycle.cancel(self._tx, job)
            if not started:
                self._tx.audit(Event.DECIDED, row, peer=row.sender, reason=last)

    def _join(self, row: Record, kernel: str) -> list[int] | None:
        """The jobs that a series has already. Those that were finished are opened for the late slice.

        A series whose jobs were all cancelled has none, and gets none: the rest of it is not wanted either.
        A skipped job stays so once retention has taken its work, since it could no longer be sent whole.
        """
        key = {"id": row.id, "kernel": kernel}
        found = self._tx.execute(_ITS_JOBS, key).all()
        if resumed := [job.id for job in found if job.resumable]:
            lifecycle.reopen(self._tx, jobs.c.id.in_(resumed))
        live = [job.id for job in found if job.resumable or job.state not in _GIVEN_UP]
        return live if live or (found and self._tx.execute(_ANY_TAKEN, key).scalar()) else None

    def _decide(
        self, row: Record, arrival: Arrival, run: int, *, rerun: bool = False
    ) -> tuple[list[int] | None, str | None]:
        """Return the new jobs, or the reason for none."""
        if (known := self._unwanted.get((row.id, arrival.likeness))) is not None:
            facts, reason = known
            if facts.agree(replace(facts, header=arrival.header)):
                return None, reason
        planned = plan_jobs(self._tx, self._settings, row, arrival, run, any_age=rerun, before=self._last)
        self._last = planned.decision
        if planned.model is None:
            if not rerun:
                self.skipped(row, arrival, str(planned.reason), **planned.detail)
            if planned.decision and planned.decision.facts:
                self._unwanted[row.id, arrival.likeness] = (planned.decision.facts, str(planned.reason))
            return None, planned.reason
        keep_model(self._folder, planned.model)
        log.info("series %s: rule %s applies", row.uid, planned.detail["rule"])
        self._tx.audit(Event.DECIDED, row, sop_uid=arrival.sop_uid, peer=arrival.sender, **planned.detail)
        added = [add_job(self._tx, row, arrival.kernel, columns) for columns in planned.jobs]
        for job in (job for job in added if job.withheld):
            log.warning("series %s is held: %s", row.uid, job.withheld)
            self._tx.audit(Event.HELD, row, job, grade=job.grade, reason=job.withheld)
        return [job.id for job in added], None


@dataclass(frozen=True)
class Planned:
    detail: dict[str, Any]  # for the audit
    reason: str | None = None  # why there is no job
    model: ModelInfo | None = None  # of the jobs
    jobs: tuple[dict[str, Any], ...] = ()  # the columns of each
    decision: Decision | None = None


def plan_jobs(
    tx: Transaction,
    settings: Settings,
    row: Record,
    arrival: Arrival,
    run: int,
    *,
    any_age: bool,
    before: Decision | None = None,
) -> Planned:
    """What today's rules want for an image's series."""
    fetched = was_fetched(tx, row.uid)
    try:
        decision = decide(settings, arrival.header, arrival.sender, any_age=any_age or fetched, before=before)
        columns = tuple(_job_columns(arrival, decision, one, run, fetched) for one in decision.conversions)
    except Exception as error:  # noqa: BLE001 - a peer chose this header, and it must not stop the node
        return Planned({}, explain(error))
    detail = decision.as_json() | {"scanner": row.scanner}
    del detail["reason"]
    return Planned(detail, decision.reason, decision.model if columns else None, columns, decision)


def conversion_columns(plan: Plan) -> dict[str, Any]:
    conversion = plan.conversion
    target = conversion.target_kernel or f"beta {conversion.beta:g}"
    return {"model": plan.model_hash, "target": target, "grade": conversion.grade, "plan": plan.to_json()}


def add_job(tx: Transaction, row: Record, kernel: str, columns: dict[str, Any]) -> Record:
    """Add a job, with a task for each image of that kernel that the series has so far."""
    earlier = (*convertible(row.id), images.c.kernel == kernel)
    tx.execute(images.update().where(*earlier).values(state=ImageState.TAKEN, reason=None))
    values = columns | {"series_id": row.id, "kernel": kernel, "created": timestamp()}
    job = tx.execute(jobs.insert().values(values).returning(jobs)).one()
    rows = select(literal(job.id), images.c.id).where(*earlier)
    tx.execute(tasks.insert().from_select(["job_id", "image_id"], rows))
    return job


def convertible(series_id: int) -> tuple[Any, ...]:
    return images.c.series_id == series_id, images.c.state.in_(CONVERTIBLE), images.c.kept


def _job_columns(
    arrival: Arrival, decision: Decision, outcome: Outcome, run: int, fetched: bool
) -> dict[str, Any]:
    assert decision.model is not None
    assert outcome.conversion is not None
    plan = plan_series(
        arrival.header, decision.model, outcome.conversion, body_part=decision.body_part, run=run
    )
    return conversion_columns(plan) | {
        "rule": decision.rule,
        "priority": decision.priority - (BACKGROUND if fetched else 0),
        "hours": decision.hours and str(decision.hours),
        "destinations": list(decision.send_to),
        "asked": str(outcome.target),
        "decided_by": arrival.sop_uid,
        "skip_existing": decision.skip_existing and bool(decision.send_to),
        "state": JobState.ESTIMATED if outcome.held else JobState.OPEN,
        "withheld": outcome.held,
        "error": outcome.held,
    }
