"""The node's side of the self-check. The checker's process runs only while there are pairs to look at."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select

from dicomnode.jobs import existing, lifecycle
from dicomnode.jobs.models import keep_model
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import PairState, jobs, pairs
from dicomnode.selfcheck import history, kept
from dicomnode.selfcheck.messages import Direction, Error, Findings, Task, spread
from dicomnode.selfcheck.pairing import Side, find_pairs, places
from dicomnode.service.children import Child, Exited, Post
from dicomnode.settings import Settings
from engine.errors import NotConvertible
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire

log = logging.getLogger(__name__)

_COMPARED_PLACES, _KEPT_PLACES = 5, 8
_IDLE_SECONDS = 300  # then the checker ends, and gives its memory back
_LEAST_DIFFERENCE_HU = 0.01  # below this, one reconstruction has been sent under two names

_NEXT = (
    select(pairs)
    .where(pairs.c.state.in_([PairState.FOUND, PairState.CONFIRMED]))
    .order_by(pairs.c.state != PairState.FOUND, pairs.c.id)  # a release may be waiting for a found one
    .limit(1)
)


@dataclass(frozen=True)
class _Flight:
    pair: Record
    task: Task
    models: tuple[str, ...]  # the hash for each direction


class SelfCheck:
    def __init__(self, folder: DataFolder, claim: int, post: Post, wake: Callable[[], None]) -> None:
        self._child = Child(
            "dicomnode.selfcheck.checker", claim, lambda news: post(partial(self._hear, news))
        )
        self._folder = folder
        self._wake = wake
        self._flight: _Flight | None = None
        self._findings: Findings | None = None
        self._idle_since = 0.0
        self._ending = False
        self._keeping: int | None = None  # the bound that the kept exams were last trimmed to

    def step(self, tx: Transaction, settings: Settings, *, converting: bool) -> None:
        if self._flight is not None and self._findings is not None:
            self._record(tx, settings, self._flight, self._findings)
            self._flight, self._findings, self._idle_since = None, None, tx.now
        find_pairs(tx)
        if self._flight is not None:
            return
        if self._keeping != settings.self_check.keep_exams:
            self._keeping = settings.self_check.keep_exams
            kept.trim(tx, self._folder, self._keeping)
        pair = tx.execute(_NEXT).first()
        if pair is None or self._ending:
            if self._child.running and tx.now > self._idle_since + _IDLE_SECONDS:
                self._ending = True
                self._child.send(None)
        elif pair.state == PairState.FOUND or not converting:  # a measurement waits for a free moment
            self._flight = self._prepare(tx, settings, pair)
            tx.after_commit(partial(self._send, self._flight.task))

    def stop(self) -> None:
        self._flight = None
        self._child.stop()

    def _send(self, task: Task) -> None:
        if not self._child.running:
            self._child.start()
        self._child.send(task)

    def _hear(self, message: object) -> None:
        if isinstance(message, Exited):
            self._child.forget()
            self._ending, message = False, Findings(trouble=f"the checker died ({message})")
        if self._flight is not None and self._findings is None and isinstance(message, Findings):
            self._findings = message
        self._wake()

    def _prepare(self, tx: Transaction, settings: Settings, pair: Record) -> _Flight:
        both = _sides(pair)
        first, second = (places(tx, side) for side in both)
        wanted, measuring = settings.self_check, pair.state == PairState.CONFIRMED
        keeping = measuring and wanted.keep_exams > 0
        count = max(wanted.slices, _KEPT_PLACES if keeping else 0) if measuring else _COMPARED_PLACES
        images = self._folder.images
        chosen = [
            ([images / name for name in first[place]], [images / name for name in second[place]])
            for place in spread([place for place in first if place in second], count)
        ]
        ways = [
            self._direction(tx, settings, both, source) for source in (0, 1) if measuring and wanted.enabled
        ]
        directions = dict(way for way in ways if way is not None)
        keep_in = self._folder.pairs / str(pair.id) if keeping else None
        task = Task(chosen, count, tuple(directions), wanted.slices, keep_in)
        return _Flight(pair, task, tuple(directions.values()))

    def _direction(
        self, tx: Transaction, settings: Settings, both: tuple[Side, Side], source: int
    ) -> tuple[Direction, str] | None:
        """With the model of the rule that took the source, or else the first one that has this conversion."""
        used = set(
            tx.execute(select(jobs.c.rule).where(jobs.c.series_id == both[source].series_id)).scalars()
        )
        known = [rule.repertoire for rule in settings.rules if rule.name in used]
        known += [
            Repertoire(settings.model, settings.catalogue),
            *(rule.repertoire for rule in settings.rules),
        ]
        for one in {one.model.hash: one for one in known}.values():
            with suppress(NotConvertible):
                conversion = one.between(
                    parse_kernel(both[source].kernel), parse_kernel(both[1 - source].kernel)
                )
                keep_model(self._folder, one.model)
                return Direction(source, self._folder.model(one.model.hash), conversion), one.model.hash
        return None

    def _record(self, tx: Transaction, settings: Settings, flight: _Flight, findings: Findings) -> None:
        pair = tx.execute(select(pairs).where(pairs.c.id == flight.pair.id)).first()
        self._keeping = None
        if pair is None or pair.found != flight.pair.found:  # purged meanwhile, or more slices have come
            return
        if findings.trouble is not None:
            log.warning("the self-check could not look at an exam: %s", findings.trouble)
            tx.audit(Event.CHECKED, lifecycle.series_row(tx, pair.first_id), reason=findings.trouble)
        update = pairs.update().where(pairs.c.id == pair.id)
        if pair.state == PairState.FOUND:
            wanted = not pair.measured and (settings.self_check.enabled or settings.self_check.keep_exams)
            state = PairState.CONFIRMED if wanted else PairState.CHECKED
            first, second = findings.covered
            update = update.values(
                state=state if findings.matches else PairState.REJECTED,
                first_covered=first,
                second_covered=second,
            )
            existing.skip_waiting(tx, settings, tx.execute(update.returning(pairs)).one())
            return
        copied = flight.task.keep_in is not None and findings.matches > 0
        tx.execute(update.values(state=PairState.CHECKED, measured=True, kept=copied))
        for direction, model, error in zip(
            flight.task.directions, flight.models, findings.errors, strict=False
        ):
            _report(tx, _sides(pair)[direction.source], _sides(pair)[1 - direction.source], model, error)


def _sides(pair: Record) -> tuple[Side, Side]:
    return Side(pair.first_id, pair.first_kernel), Side(pair.second_id, pair.second_kernel)


def _report(tx: Transaction, source: Side, target: Side, model: str, error: Error | str) -> None:
    row = lifecycle.series_row(tx, source.series_id)
    if isinstance(error, str):
        about = {"scanner": row.scanner or row.sender, "source": source.kernel, "target": target.kernel}
        log.error("the self-check from %s to %s failed: %s", source.kernel, target.kernel, error)
        tx.audit(Event.DRIFT, row, model=model, reason=error, **about)
    elif error.unconverted_rmse > _LEAST_DIFFERENCE_HU:
        history.record(tx, row, source.kernel, target.kernel, model, error.rmse, error.unconverted_rmse)
