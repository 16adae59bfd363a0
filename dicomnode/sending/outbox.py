"""The outboxes: what goes next to each destination, what it answered, and how long to leave it alone."""

import logging
import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.dialects.sqlite import insert

from dicomnode.jobs import lifecycle
from dicomnode.network.scu import Outcome, Result
from dicomnode.network.status import describe
from dicomnode.receiving.arrival import Arrival
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import DeliveryState, JobState, deliveries, destinations, jobs, series
from dicomnode.records.words import counted
from dicomnode.sending.sender import Answer, Batch, BatchDone, Recall
from dicomnode.service.children import Child
from dicomnode.settings import Settings
from dicomnode.settings.node import NodeSection

log = logging.getLogger(__name__)

_LARGEST_BATCH, _SMALLEST_SHARE = 500, 50  # a second association is not worth opening for fewer
_PATIENCE = 3  # a file that fails this often goes to the back, so that it cannot block an outbox
_BACK = 2**40

_NEXT = (
    select(deliveries, series.c.uid, series.c.study_uid, series.c.subject_id, jobs.c.rule, jobs.c.model)
    .select_from(deliveries.join(series).outerjoin(jobs, deliveries.c.job_id == jobs.c.id))
    .where(deliveries.c.state == DeliveryState.PENDING, deliveries.c.destination == bindparam("name"))
    .where(deliveries.c.id.not_in(bindparam("busy", expanding=True)))
    .order_by(deliveries.c.rank, deliveries.c.id)
    .limit(bindparam("most"))
)
_ADD = deliveries.insert()


def forward(tx: Transaction, settings: Settings, row: Record, arrival: Arrival) -> bool:
    """Queue an object unchanged, but never for the AE that sent it: that would go round for ever."""
    names = [
        name for name in settings.node.forward_to if settings.destinations[name].ae_title != arrival.sender
    ]
    for name in names:
        file = f"images/{arrival.path.name}"
        values = {
            "destination": name,
            "series_id": row.id,
            "file": file,
            "sop_uid": arrival.sop_uid,
            "rank": 0,
        }
        tx.execute(_ADD, values)
    return bool(names)


@dataclass
class _Flight:
    """A batch that the sender has."""

    destination: str
    rows: dict[int, Record]
    job_ids: set[int] = field(init=False)
    trouble: str | None = "the sender gave no answer"  # the last answer, if it was "try again"
    sent: int = 0

    def __post_init__(self) -> None:
        self.job_ids = {row.job_id for row in self.rows.values() if row.job_id is not None}


class Outbox:
    def __init__(self, folder: DataFolder, sender: Child) -> None:
        self.waiting: list[Answer | BatchDone] = []
        self.next_try = 0.0
        self._folder = folder
        self._sender = sender
        self._flights: dict[int, _Flight] = {}
        self._numbers = count()

    def resume(self, tx: Transaction) -> None:
        """There is a new sender. What the last one had is still pending, and may have arrived."""
        self._flights.clear()
        failing = select(destinations.c.name).where(destinations.c.failures > 0)
        pending = (deliveries.c.state == DeliveryState.PENDING, deliveries.c.destination.not_in(failing))
        perhaps_sent = jobs.c.id.in_(select(deliveries.c.job_id).where(*pending))
        tx.execute(jobs.update().where(perhaps_sent).values(offered=True))

    @staticmethod
    def end_back_off(tx: Transaction) -> None:
        tx.execute(destinations.update().values(next_try=None))

    def record(self, tx: Transaction, node: NodeSection) -> None:
        messages, self.waiting = self.waiting, []
        delivered: list[Record] = []
        offered: set[int] = set()
        for message in messages:
            flight = self._flights[message.batch]
            if isinstance(message, BatchDone):
                self._confirm(tx, delivered)
                self._land(tx, node, self._flights.pop(message.batch))
                continue
            row, outcome = flight.rows[message.delivery], message.outcome
            flight.trouble = _cause(outcome) if outcome.result == Result.TRY_AGAIN else None
            _audit_answer(tx, row, outcome)
            if outcome.delivered:
                delivered.append(row)
                flight.sent += 1
            else:
                _keep(tx, row, outcome)
            unanswered = outcome.result == Result.TRY_AGAIN and outcome.attempted and outcome.status is None
            if row.job_id is not None and (outcome.delivered or unanswered):
                offered.add(row.job_id)
        self._confirm(tx, delivered)
        if offered:
            update = jobs.update().where(jobs.c.id.in_(offered)).values(offered=True)
            for job in tx.execute(update.returning(jobs)).all():
                if job.state == JobState.HELD:
                    lifecycle.alert_wrong_patient(tx, job)

    def dispatch(self, tx: Transaction, settings: Settings) -> None:
        self._recall_stopped(tx)
        self.next_try = math.inf
        states = {row.name: row for row in tx.execute(select(destinations))}
        for name, destination in settings.destinations.items():
            state = states.get(name)
            if state is not None and state.next_try is not None and state.next_try > tx.now:
                self.next_try = min(self.next_try, state.next_try)
                continue
            flights = [flight for flight in self._flights.values() if flight.destination == name]
            lanes = (1 if state is not None and state.failures else destination.associations) - len(flights)
            if lanes <= 0 or not self._sender.running:
                continue
            busy = [number for flight in flights for number in flight.rows]
            rows = tx.execute(_NEXT, {"name": name, "busy": busy, "most": lanes * _LARGEST_BATCH}).all()
            share = max(_SMALLEST_SHARE, math.ceil(len(rows) / lanes))
            for start in range(0, len(rows), share):
                number, flight = (
                    next(self._numbers),
                    _Flight(name, {row.id: row for row in rows[start : start + share]}),
                )
                self._flights[number] = flight
                files = {key: self._folder.root / row.file for key, row in flight.rows.items()}
                batch = Batch(number, destination, settings.node.ae_title, files)
                tx.after_commit(partial(self._sender.send, batch))

    def _recall_stopped(self, tx: Transaction) -> None:
        for number, flight in self._flights.items():
            stopped = jobs.c.state.in_([JobState.HELD, JobState.CANCELLED])
            if tx.execute(select(jobs.c.id).where(jobs.c.id.in_(flight.job_ids), stopped)).first():
                self._sender.send(Recall(number))

    @staticmethod
    def _confirm(tx: Transaction, delivered: list[Record]) -> None:
        if not delivered:
            return
        tx.execute(deliveries.delete().where(deliveries.c.id.in_([row.id for row in delivered])))
        kept = (series.c.id.in_({row.series_id for row in delivered}), series.c.touched.is_not(None))
        tx.execute(series.update().where(*kept).values(touched=tx.now))
        for name, sent in Counter(row.destination for row in delivered).items():
            well = {"last_sent": timestamp(), "failures": 0, "next_try": None, "error": None}
            _update_destination(tx, name, well | {"sent": destinations.c.sent + sent})
        delivered.clear()

    @staticmethod
    def _land(tx: Transaction, node: NodeSection, flight: _Flight) -> None:
        if flight.sent:
            log.info("sent %s to %s", counted(flight.sent, "image"), flight.destination)
        if flight.trouble is not None:
            values = {"failures": destinations.c.failures + 1, "error": flight.trouble}
            failures = _update_destination(tx, flight.destination, values).failures
            wait = min(node.max_retry_seconds, node.retry_seconds * 2 ** min(failures - 1, 40))
            _update_destination(tx, flight.destination, {"next_try": tx.now + wait})
            log.warning(
                "cannot send to %s: %s; trying again in %g s", flight.destination, flight.trouble, wait
            )


def _update_destination(tx: Transaction, name: str, values: dict[str, Any]) -> Record:
    tx.execute(insert(destinations).values(name=name).on_conflict_do_nothing())
    update = destinations.update().where(destinations.c.name == name).values(values)
    return tx.execute(update.returning(destinations)).one()


def _cause(outcome: Outcome) -> str:
    """Without the destination's own comment, which may name the patient. A parked delivery keeps that."""
    return outcome.detail if outcome.status is None else f"status {describe(outcome.status)}"


def _audit_answer(tx: Transaction, row: Record, outcome: Outcome) -> None:
    tx.audit(
        Event.SENT if outcome.delivered else Event.FAILED,
        row,
        row,
        sop_uid=row.sop_uid,
        derived_uid=row.derived_uid,
        peer=row.destination,
        stage=None if outcome.delivered else "sending",
        status=None if outcome.status is None else f"{outcome.status:04X}",
        warning=_cause(outcome) if outcome.result == Result.WARNING else None,
        reason=None if outcome.delivered else _cause(outcome),
        parked=outcome.result == Result.REFUSED or None,
        forwarded=row.job_id is None or None,
    )


def _keep(tx: Transaction, row: Record, outcome: Outcome) -> None:
    values: dict[str, object] = {"error": outcome.detail}
    if outcome.result == Result.REFUSED:
        values["state"] = DeliveryState.PARKED
        log.error("%s refused an image of series %s: %s", row.destination, row.uid, _cause(outcome))
    elif outcome.attempted:
        values["tries"] = tries = row.tries + 1
        values["rank"] = _BACK + tries if tries >= _PATIENCE else row.rank
    pending = (deliveries.c.id == row.id, deliveries.c.state == DeliveryState.PENDING)
    tx.execute(deliveries.update().where(*pending).values(values))
