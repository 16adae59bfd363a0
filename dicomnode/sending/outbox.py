"""The outboxes: what goes next to each destination, over how many connections, and what it answered."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from sqlalchemy import bindparam, select

from dicomnode.jobs import lifecycle
from dicomnode.network.commitment import Report
from dicomnode.network.outgoing import Outcome
from dicomnode.network.part10 import FileMeta
from dicomnode.network.status import Result, describe
from dicomnode.records import pauses
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import DeliveryState, JobState, deliveries, destinations, jobs, series
from dicomnode.records.words import counted
from dicomnode.sending import confirming, health
from dicomnode.sending.sender import Answer, Ask, Asked, Batch, BatchDone, Item, Recall
from dicomnode.service.children import Child
from dicomnode.settings import Settings
from dicomnode.settings.network import Destination

log = logging.getLogger(__name__)

_LARGEST_BATCH, _SMALLEST_SHARE = 500, 50  # a second association is not worth opening for fewer
_NARROW_SECONDS = 300  # how long a destination that turned one association away is offered fewer
_PATIENCE = 3  # a file that fails this often goes to the back, so that it cannot block an outbox
_BACK = 2**40

_PENDING = deliveries.c.state == DeliveryState.PENDING
_NEXT = (
    select(deliveries, series.c.uid, series.c.study_uid, series.c.subject_id)
    .add_columns(jobs.c.rule, jobs.c.model, jobs.c.grade)
    .select_from(deliveries.join(series).outerjoin(jobs, deliveries.c.job_id == jobs.c.id))
    .where(_PENDING, deliveries.c.destination == bindparam("name"), pauses.SENDABLE)
    .where(deliveries.c.id.not_in(bindparam("busy", expanding=True)))
    .order_by(deliveries.c.rank, deliveries.c.id)
    .limit(bindparam("most"))
)
_STILL_SENDABLE = select(deliveries.c.state).where(
    deliveries.c.id.in_(bindparam("ids", expanding=True)), pauses.SENDABLE
)
_STATES = select(destinations)


@dataclass
class _Flight:
    """A connection that the sender has: a batch, or a request for commitment."""

    destination: str
    unanswered: dict[int, Record] = field(default_factory=dict)
    transaction_uid: str | None = None
    trouble: str | None = "the sender gave no answer"  # the last answer, if it was "try again"
    sent: int = 0
    turned_away: bool = False


class Outbox:
    def __init__(self, folder: DataFolder, sender: Child) -> None:
        self.waiting: list[Answer | BatchDone | Asked | Report] = []
        self.next_try = 0.0
        self._folder = folder
        self._sender = sender
        self._flights: dict[int, _Flight] = {}
        self._narrowed: dict[str, tuple[int, float]] = {}  # how many associations, and until when
        self._numbers = count()

    def resume(self, tx: Transaction) -> None:
        """There is a new sender. What the last one had is still pending, and may have arrived."""
        self._flights.clear()
        failing = select(destinations.c.name).where(destinations.c.failures > 0)
        pending = (_PENDING, deliveries.c.destination.not_in(failing), pauses.SENDABLE)
        perhaps_sent = tx.execute(select(deliveries.c.job_id).where(*pending).distinct()).scalars().all()
        tx.execute(jobs.update().where(jobs.c.id.in_(perhaps_sent)).values(offered=True))
        confirming.ask_again(tx)

    @staticmethod
    def end_back_off(tx: Transaction) -> None:
        tx.execute(destinations.update().values(next_try=None))

    def record(self, tx: Transaction, settings: Settings) -> None:
        messages, self.waiting = self.waiting, []
        answers: list[tuple[Record, Outcome]] = []
        for message in messages:
            if isinstance(message, Answer):
                answers += self._note(message)
                continue
            _record_answers(tx, settings, answers)
            answers = []
            if isinstance(message, BatchDone):
                self._land(tx, settings, self._flights.pop(message.batch))
            elif isinstance(message, Asked):
                self._asked(tx, settings, self._flights.pop(message.number), message)
            else:
                self._reported(tx, settings, message)
        _record_answers(tx, settings, answers)

    def dispatch(self, tx: Transaction, settings: Settings) -> None:
        self._recall_stopped(tx)
        to_ask, self.next_try = confirming.follow_up(tx, settings)
        states = {row.name: row for row in tx.execute(_STATES)}
        for name, destination in settings.destinations.items():
            state = states.get(name)
            if state is not None and state.next_try is not None and state.next_try > tx.now:
                self.next_try = min(self.next_try, state.next_try)
                continue
            most = 1 if state is not None and state.failures else destination.associations
            narrow, until = self._narrowed.get(name, (most, 0))
            lanes = (min(most, narrow) if tx.now < until else most) - len(self._towards(name))
            if lanes > 0 and self._sender.running and name in to_ask and isinstance(destination, Destination):
                lanes -= self._ask(tx, name, destination, settings.node.ae_title)
            if lanes > 0 and self._sender.running:
                self._launch(tx, settings, name, lanes)

    def _towards(self, name: str) -> list[_Flight]:
        return [flight for flight in self._flights.values() if flight.destination == name]

    def _launch(self, tx: Transaction, settings: Settings, name: str, lanes: int) -> None:
        busy = [number for flight in self._towards(name) for number in flight.unanswered]
        rows = tx.execute(_NEXT, {"name": name, "busy": busy, "most": lanes * _LARGEST_BATCH}).all()
        lanes = min(lanes, max(len(rows) // _SMALLEST_SHARE, 0 if busy else 1), len(rows))
        for lane in range(lanes):
            share, number = rows[lane::lanes], next(self._numbers)  # so the most urgent are first in each
            self._flights[number] = _Flight(name, {row.id: row for row in share})
            items = [
                Item(
                    row.id,
                    f"{self._folder.root}/{row.file}",
                    row.job_id is None,
                    row.study_uid,
                    f"{row.uid} {row.series_id} {row.job_id}",
                )
                for row in share
            ]
            batch = Batch(number, settings.destinations[name], settings.node.ae_title, items)
            tx.after_commit(partial(self._sender.send, batch))

    def _ask(self, tx: Transaction, name: str, destination: Destination, calling_ae: str) -> bool:
        if destination.commitment is None or any(flight.transaction_uid for flight in self._towards(name)):
            return False
        transaction_uid, objects = confirming.start_request(tx, name, destination.commitment)
        if objects:
            number = next(self._numbers)
            self._flights[number] = _Flight(name, transaction_uid=transaction_uid)
            self.next_try = min(self.next_try, tx.now + destination.commitment.wait)
            tx.after_commit(
                partial(self._sender.send, Ask(number, destination, calling_ae, transaction_uid, objects))
            )
        return bool(objects)

    def _recall_stopped(self, tx: Transaction) -> None:
        """End each batch in which something has been held, paused or cancelled."""
        for number, flight in self._flights.items():
            ids = list(flight.unanswered)
            states = list(tx.execute(_STILL_SENDABLE, {"ids": ids}).scalars())
            if states.count(DeliveryState.PENDING) < len(ids):
                self._sender.send(Recall(number))

    def _note(self, answer: Answer) -> list[tuple[Record, Outcome]]:
        flight, outcome = self._flights[answer.batch], answer.outcome
        row = flight.unanswered.pop(answer.delivery)
        flight.trouble = _cause(outcome) if outcome.result == Result.TRY_AGAIN else None
        flight.sent += outcome.delivered
        return [] if not outcome.attempted and self._one_too_many(flight) else [(row, outcome)]

    def _one_too_many(self, flight: _Flight) -> bool:
        """A connection that cannot be opened beside others is no outage: many archives allow only a few."""
        flight.turned_away = any(
            one is not flight and not one.turned_away for one in self._towards(flight.destination)
        )
        return flight.turned_away

    def _land(self, tx: Transaction, settings: Settings, flight: _Flight) -> None:
        name = flight.destination
        if flight.sent:
            log.info("sent %s to %s", counted(flight.sent, "image"), name)
        if flight.turned_away:
            others = sum(not one.turned_away for one in self._towards(name))
            self._narrowed[name] = (max(1, others), tx.now + _NARROW_SECONDS)
        elif flight.trouble is not None:
            self._narrowed.pop(name, None)
            health.note_failure(tx, settings.node, name, flight.trouble)

    def _asked(self, tx: Transaction, settings: Settings, flight: _Flight, result: Asked) -> None:
        name, transaction_uid = flight.destination, str(flight.transaction_uid)
        if not result.reached:
            confirming.ask_again(tx, transaction_uid)
            flight.trouble = result.failure
            self._one_too_many(flight)
            self._land(tx, settings, flight)
            return
        if result.failure is not None:
            confirming.declined(tx, settings, transaction_uid, result.failure)
        if not tx.execute(
            _NEXT, {"name": name, "busy": [], "most": 1}
        ).first():  # or storing has the last word
            health.note_success(tx, name, 0)

    def _reported(self, tx: Transaction, settings: Settings, report: Report) -> None:
        confirming.take_report(tx, settings, report)
        for number, flight in self._flights.items():
            if flight.transaction_uid == report.transaction_uid:
                self._sender.send(Recall(number))


def _record_answers(tx: Transaction, settings: Settings, answers: list[tuple[Record, Outcome]]) -> None:
    stored: dict[str, list[tuple[Record, FileMeta]]] = defaultdict(list)
    offered: set[int] = set()
    for row, outcome in answers:
        _audit_answer(tx, row, outcome)
        if outcome.delivered and outcome.sent:
            stored[row.destination].append((row, outcome.sent))
        else:
            _keep(tx, row, outcome)
        unanswered = outcome.result == Result.TRY_AGAIN and outcome.attempted and outcome.status is None
        if row.job_id is not None and (outcome.delivered or unanswered):
            offered.add(row.job_id)
    for name, sent in stored.items():
        confirming.stored(tx, settings, name, sent)
        health.note_success(tx, name, len(sent))
    if offered:
        update = jobs.update().where(jobs.c.id.in_(offered)).values(offered=True)
        for job in tx.execute(update.returning(jobs)).all():
            if job.state == JobState.HELD:
                lifecycle.alert_wrong_patient(tx, job)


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
        grade=row.grade,
    )


def _keep(tx: Transaction, row: Record, outcome: Outcome) -> None:
    values: dict[str, object] = {"error": outcome.detail}
    if outcome.result == Result.REFUSED:
        values["state"] = DeliveryState.PARKED
        log.error("%s refused an image of series %s: %s", row.destination, row.uid, _cause(outcome))
    elif outcome.attempted:
        values["tries"] = tries = row.tries + 1
        values["rank"] = _BACK + tries if tries >= _PATIENCE else row.rank
    tx.execute(deliveries.update().where(deliveries.c.id == row.id, _PENDING).values(values))
