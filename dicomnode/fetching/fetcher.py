"""The fetcher's process. It works through the queue, one series at a time, and writes as a command does."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select

from dicomnode.fetching import pacing, queue, search
from dicomnode.fetching.transfer import NoRoom, Transfer, WrongSeries, move_hint
from dicomnode.network.archive import Finder
from dicomnode.network.errors import Declined, NetworkError, Unreachable
from dicomnode.network.link import STOPPING
from dicomnode.network.session import log_fault
from dicomnode.receiving import inbox
from dicomnode.records.actions import request_rerun
from dicomnode.records.database import Database, NotPossible, Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import FetchState, series
from dicomnode.records.words import counted
from dicomnode.service.child import Link
from dicomnode.settings.network import Destination
from dicomnode.settings.node import NodeSection
from dicomnode.settings.pacs import Fetch, ScheduledFetch, first_day

log = logging.getLogger(__name__)

TRIES = 3
_POLL_SECONDS = 0.5
_SEARCH_AGAIN_SECONDS = 900
_INTAKE_SECONDS = 60


@dataclass(frozen=True)
class Orders:
    folder: DataFolder
    node: NodeSection
    sources: Mapping[str, Destination]
    fetch: Fetch


def run_name(entry: ScheduledFetch, now: datetime) -> str:
    """The same throughout one opening of the hours, even over midnight."""
    opened = now.date() - timedelta(days=now.time() < entry.hours.start)
    return f"{entry.source} since {entry.since}, {opened} {entry.hours}"


class Fetcher:
    def __init__(self, link: Link, orders: Orders, stop: threading.Event) -> None:
        self.orders = orders
        self._link = link
        self._stop = stop
        self._next_search: dict[str, float] = {}
        self._resting: dict[str, tuple[int, float]] = {}  # sources out of reach: failures, and until when
        self._moving: set[str] = set()  # sources at which C-MOVE worked last
        self._not_before: dict[str | None, float] = {}  # by the throttle's request; None for the node's

    def work(self) -> None:
        with closing(Database(self.orders.folder)) as self._database:
            while not self._stop.is_set():
                self._search_on_schedule()
                before = time.thread_time()
                if not self._take_one():  # a long queue costs more to look at, and is looked at less often
                    self._stop.wait(max(_POLL_SECONDS, 100 * (time.thread_time() - before)))

    def _search_on_schedule(self) -> None:
        orders, now = self.orders, datetime.now()
        for entry in orders.fetch.schedule:
            name = run_name(entry, now)
            if not entry.hours.contains(now) or time.monotonic() < self._next_search.get(name, 0):
                continue
            self._next_search[name] = float("inf")
            with self._database.writing() as tx:
                if queue.was_made(tx, name):
                    continue
            try:
                with closing(
                    Finder(orders.sources[entry.source], orders.node.ae_title, self._stop)
                ) as finder:
                    studies = search.by_date(finder, first_day(entry.since, now.date()), now.date())
            except NetworkError as error:
                self._next_search[name] = time.monotonic() + _SEARCH_AGAIN_SECONDS
                self._note_outage(entry.source, str(error))
                continue
            with self._database.writing() as tx:
                queue.add(tx, queue.Request(name, entry.source, None, str(entry.hours)), studies)

    def _take_one(self) -> bool:
        orders, now = self.orders, time.monotonic()
        with self._database.writing() as tx:
            row = queue.next_row(tx, [name for name, (_, until) in self._resting.items() if now < until])
            if row is None or now < self._not_before.get(_throttle(row), 0):
                return False
            if row.source not in orders.sources:
                _give_up(tx, row, f"{row.source} is no longer among the DICOM destinations")
                return True
            if row.series_uid:
                if reason := queue.reason_to_skip(tx, row.series_uid, row.images, scheduled=not row.user):
                    return queue.update(tx, row, state=FetchState.SKIPPED, reason=reason)
                if reason := pacing.reason_to_wait(tx, orders.folder, orders.node.min_free_space):
                    if reason != row.reason:
                        queue.update(tx, row, reason=reason)
                    return False
            space = pacing.space_to_leave(tx, orders.node.min_free_space)
        source = orders.sources[row.source]
        try:
            if row.series_uid:
                self._bring(row, source, space)
            else:
                self._list(row, source)
            self._resting.pop(row.source, None)
        except (Unreachable, NoRoom) as error:
            self._rest(row, f"{source}: {error}")
        except (NetworkError, WrongSeries) as error:
            self._failed(row, f"{source}: {error}", for_good=isinstance(error, WrongSeries))
        return True

    def _list(self, row: Record, source: Destination) -> None:
        with closing(Finder(source, self.orders.node.ae_title, self._stop)) as finder:
            found = search.series_of(finder, row.study_uid)
        if not found:
            raise Declined("it lists no series in this study")
        with self._database.writing() as tx:
            queue.expand(tx, row, found)

    def _bring(self, row: Record, source: Destination, space: int) -> None:
        orders, started = self.orders, time.monotonic()
        rate, uids = row.rate or orders.fetch.images_per_second, (row.study_uid, row.series_uid)
        transfer = Transfer(
            orders.folder, orders.node, source, *uids, row.images, rate, space, self._link.send, self._stop
        )
        service = transfer.run(move_first=row.source in self._moving and not rate)  # only C-GET can be slowed
        self._moving.discard(row.source)
        if service == "C-MOVE":
            self._expect_arrival(row)
            self._moving.add(row.source)
        count = transfer.received or row.images or 0
        self._not_before[_throttle(row)] = started + count / rate if rate else 0
        log.info("fetched series %s from %s: %s", row.series_uid, row.source, counted(count, "image"))
        with self._database.writing() as tx:
            again = queue.needs_rerun(tx, row)
        if again and not self._taken_in():
            raise Unreachable(STOPPING)
        with self._database.writing(row.user) as tx:
            if again and queue.needs_rerun(tx, row):  # unless the images have mended or begun a job
                with suppress(NotPossible):  # nothing of it converts, as the audit says
                    request_rerun(tx, row.series_uid)
            queue.update(tx, row, state=FetchState.DONE, images=count, reason=None)
            queue.audit(tx, Event.FETCHED, row, images=count, service=service)

    def _taken_in(self) -> bool:
        """Wait until the node has recorded what is in the inbox now. False if it stops first."""
        folder, end = self.orders.folder.inbox, time.monotonic() + _INTAKE_SECONDS
        unread = set(inbox.waiting(folder))
        while unread.intersection(inbox.waiting(folder)) and time.monotonic() < end:
            if self._stop.wait(_POLL_SECONDS / 5):
                return False
        return True

    def _expect_arrival(self, row: Record) -> None:
        """A C-MOVE also succeeds when the archive has another machine under the node's AE title."""
        if not self._taken_in():
            raise Unreachable(STOPPING)
        with self._database.writing() as tx:
            if not tx.execute(select(series.c.id).where(series.c.uid == row.series_uid)).first():
                raise Declined(
                    f"C-MOVE: it reported success, and nothing came; {move_hint(self.orders.node)}"
                )

    def _pause(self, failures: int) -> float:
        node = self.orders.node
        return float(min(node.max_retry_seconds, node.retry_seconds * 5 ** min(failures, 20)))

    def _rest(self, row: Record, reason: str) -> None:
        """The fault is not the study's, so it costs none of its tries."""
        failures = self._resting.get(row.source, (0, 0))[0] + 1
        self._resting[row.source] = (failures, time.monotonic() + self._pause(failures))
        if failures == TRIES:
            self._note_outage(row.source, reason)
        if not self._stop.is_set():
            with self._database.writing() as tx:
                queue.update(tx, row, reason=reason)

    def _note_outage(self, source: str, reason: str) -> None:
        if not self._stop.is_set():
            log.warning("cannot fetch from %s: %s", source, reason)
            with self._database.writing() as tx:
                tx.audit(Event.FAILED, peer=source, stage="fetching", reason=reason)

    def _failed(self, row: Record, reason: str, *, for_good: bool) -> None:
        if self._stop.is_set():
            return
        with self._database.writing() as tx:
            if for_good or row.tries + 1 >= TRIES:
                _give_up(tx, row, reason)
            else:
                queue.update(
                    tx, row, tries=row.tries + 1, next_try=tx.now + self._pause(row.tries + 1), reason=reason
                )


def _throttle(row: Record) -> str | None:
    return str(row.request) if row.rate else None


def _give_up(tx: Transaction, row: Record, reason: str) -> None:
    if queue.update(tx, row, state=FetchState.FAILED, reason=reason):
        log.error("cannot fetch %s: %s", row.series_uid or row.study_uid, reason)
        queue.audit(tx, Event.FAILED, row, stage="fetching", reason=reason)


def run(link: Link) -> None:
    messages, stop = iter(link), threading.Event()
    if (orders := next(messages, None)) is None:
        return
    fetcher = Fetcher(link, orders, stop)

    def listen() -> None:
        for fetcher.orders in messages:
            pass
        stop.set()

    threading.Thread(target=listen, daemon=True).start()
    try:
        fetcher.work()
    except Exception as error:  # noqa: BLE001 - the process boundary; the node starts another
        log_fault("fetching", error)
        os._exit(1)
