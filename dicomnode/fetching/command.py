"""What ``dicomnode fetch`` does: it searches, queues the studies for the node, and follows their progress."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime

from dicomnode.fetching import queue
from dicomnode.fetching.search import Study
from dicomnode.network.archive import Finder
from dicomnode.network.errors import NetworkError
from dicomnode.records.database import Database, Record, reading, writing
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import FetchState, fetches
from dicomnode.records.words import counted
from dicomnode.settings import Settings
from dicomnode.settings.network import Destination
from dicomnode.settings.pacs import not_a_source
from engine.errors import DicomnodeError

_POLL_SECONDS = 0.3


def source_of(settings: Settings, name: str) -> Destination:
    source = settings.destinations.get(name)
    if not isinstance(source, Destination):
        raise DicomnodeError(f"found the source {name!r}; {not_a_source(name, settings.destinations)}")
    return source


def find(settings: Settings, name: str, search: Callable[[Finder], list[Study]]) -> list[Study]:
    source = source_of(settings, name)
    try:
        with closing(Finder(source, settings.node.ae_title)) as finder:
            return search(finder)
    except NetworkError as error:
        raise NetworkError(f"cannot search {source}: {error}") from None


def enqueue(
    folder: DataFolder, source: str, studies: list[Study], hours: str | None, rate: float | None
) -> str:
    """Return the name of the request."""
    if not folder.database.exists():  # no node has run here yet
        folder.create()
        with folder.claim():
            Database(folder, upgrade=True).close()
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    with writing(folder) as tx:
        queue.add(tx, queue.Request(name, source, tx.user, hours, rate), studies)
    return name


def cancel(folder: DataFolder, source: str) -> int:
    with writing(folder) as tx:
        return queue.cancel(tx, fetches.c.source == source, user=tx.user)


class Progress:
    """Follows one request until nothing of it waits, or the node stops."""

    def __init__(self, folder: DataFolder, name: str) -> None:
        self.totals: Counter[str] = Counter()
        self.waiting = 1
        self._folder = folder
        self._name = name

    def lines(self) -> Iterator[str]:
        ended: set[int] = set()
        last_wait, cost = None, 0.0
        while self.waiting and self._folder.claimant():
            time.sleep(max(_POLL_SECONDS, 30 * cost))  # a long queue costs more to look at
            with reading(self._folder) as connection:
                before = time.thread_time()
                rows, self.waiting = queue.progress(connection, self._name, ended)
                cost = time.thread_time() - before
            for row in rows:
                if row.state != FetchState.WAITING:
                    ended.add(row.id)
                    self.totals[row.state] += 1
                    yield _line(row)
            wait = next((row.reason for row in rows if row.state == FetchState.WAITING), last_wait)
            if wait != last_wait:
                last_wait = wait
                yield f"waiting: {wait}"

    def summary(self) -> str:
        done, skipped, failed = (
            self.totals[state] for state in (FetchState.DONE, FetchState.SKIPPED, FetchState.FAILED)
        )
        text = f"Fetched {done} series and skipped {skipped}."
        if failed:
            text += f" {failed} failed; `dicomnode retry` tries again."
        if self.waiting:
            text += " The node has stopped; it fetches the rest when it is started."
        return text + (" The rules now decide; `dicomnode audit` shows what they did." if done else "")


def _line(row: Record) -> str:
    what = f"series {row.series_uid}" if row.series_uid else f"study {row.study_uid}"
    if row.state == FetchState.DONE:
        return f"{what}: fetched {counted(row.images, 'image')}"
    return f"{what}: {row.state}" + ("" if row.state == FetchState.CANCELLED else f": {row.reason}")
