"""Images received, converted and sent in each of the last hours. Each audit row is counted only once."""

import threading
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, func, select

from dicomnode.records.clock import timestamp
from dicomnode.records.events import Event
from dicomnode.records.schema import audit

HOURS = 24
_EVENTS = (Event.RECEIVED, Event.CONVERTED, Event.SENT)
_HOUR = len("2000-01-01T00")


@dataclass(frozen=True)
class Hour:
    start: str
    received: int
    converted: int
    sent: int


class Throughput:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()  # by hour and event
        self._counted_to = 0  # the id of an audit row
        self._lock = threading.Lock()

    def hours(self, connection: Connection) -> list[Hour]:
        """Oldest first, up to the hour that is running."""
        now = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        starts = [timestamp(now - timedelta(hours=back)) for back in reversed(range(HOURS))]
        last = connection.scalar(select(func.max(audit.c.id))) or 0

        def time_of(row: int) -> str:
            return str(connection.scalar(select(audit.c.time).where(audit.c.id >= row).limit(1)))

        with self._lock:
            first = bisect_left(range(last + 1), starts[0], self._counted_to + 1, key=time_of)
            hour = func.substr(audit.c.time, 1, _HOUR)
            counts = (func.count().filter(audit.c.event == event) for event in _EVENTS)
            query = select(hour, *counts).where(audit.c.id.between(first, last)).group_by(hour)
            for name, *numbers in connection.execute(query):
                self._counts.update({(name, event): n for event, n in zip(_EVENTS, numbers, strict=True)})
            self._counted_to = max(last, self._counted_to)
            return [Hour(start, *(self._counts[start[:_HOUR], e] for e in _EVENTS)) for start in starts]
