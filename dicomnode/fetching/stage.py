"""The node's side of fetching. The fetcher's process runs only while it has something to do."""

import logging
import math
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import func, select, tuple_

from dicomnode.fetching import queue
from dicomnode.fetching.fetcher import Orders
from dicomnode.fetching.marks import is_fetching
from dicomnode.receiving.receiver import Arrived, Ended
from dicomnode.records.database import Transaction
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import FetchState, fetches
from dicomnode.service.children import Child, Exited
from dicomnode.settings import Settings
from dicomnode.settings.network import Destination

log = logging.getLogger(__name__)

_PATIENCE = 3  # seconds
_LINGER_SECONDS = 60  # after the last work, in case more is asked for
_LOOK_SECONDS = 5  # while it runs

_ANY_WAITING = select(fetches.c.id).where(fetches.c.state == FetchState.WAITING).limit(1)


class Fetching:
    """``take`` gets what the fetcher has put in the inbox, and ``lost`` is called if it may have put more."""

    def __init__(
        self,
        folder: DataFolder,
        claim: int,
        post: Callable[[Callable[[], None]], None],
        take: Callable[[Arrived | Ended], None],
        lost: Callable[[], None],
    ) -> None:
        self.child = Child("dicomnode.fetching.fetcher", claim, lambda news: post(partial(self._hear, news)))
        self._folder = folder
        self._take = take
        self._lost = lost
        self._settings: Settings | None = None
        self._needed = -math.inf  # when there was last work

    def step(self, tx: Transaction, settings: Settings) -> None:
        if settings is not self._settings:
            self._settings = settings
            self._drop_unscheduled(tx, settings)
            self.child.send(self._orders(settings))
        if self.child.running and tx.now < self._needed + _LOOK_SECONDS:
            return
        if self._has_work(tx, settings):
            self._needed = tx.now
            if self.child.due:
                self.child.start()
                self.child.send(self._orders(settings))
        elif tx.now > self._needed + _LINGER_SECONDS:
            self.child.send(None)

    def stop(self) -> None:
        self.child.stop(_PATIENCE)

    @staticmethod
    def _has_work(tx: Transaction, settings: Settings) -> bool:
        if any(entry.hours.contains(datetime.now()) for entry in settings.fetch.schedule):
            return True
        if not is_fetching(tx):
            return False
        return tx.execute(_ANY_WAITING.where(queue.within_hours(tx))).first() is not None

    @staticmethod
    def _drop_unscheduled(tx: Transaction, settings: Settings) -> None:
        """Taking an entry out of the schedule also ends what it had queued."""
        kept = [(entry.source, str(entry.hours)) for entry in settings.fetch.schedule]
        entry = tuple_(fetches.c.source, func.coalesce(fetches.c.hours, ""))
        queue.cancel(tx, fetches.c.user.is_(None), entry.not_in(kept))

    def _orders(self, settings: Settings) -> Orders:
        sources = {name: one for name, one in settings.destinations.items() if isinstance(one, Destination)}
        return Orders(self._folder, settings.node, sources, settings.fetch)

    def _hear(self, message: Any) -> None:
        if not isinstance(message, Exited):
            self._take(message)
            return
        if message.code and self.child.running:
            log.warning("the fetcher died (%s); starting another", message)
            self._lost()
        self.child.forget()
