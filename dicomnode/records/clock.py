"""The node's own clock, which setting the wall clock does not move."""

import time
from datetime import UTC, datetime


class NodeClock:
    """Seconds that only go forward, and that carry on across restarts from a stored reading."""

    def __init__(self, reading: dict[str, float] | None = None) -> None:
        start = 0.0
        if reading is not None:  # only the wall clock knows how long the node was stopped
            start = reading["node"] + max(0.0, time.time() - reading["wall"])
        self._offset = start - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def reading(self) -> dict[str, float]:
        return {"node": self.now(), "wall": time.time()}


def timestamp(moment: datetime | None = None) -> str:
    """Wall-clock time as it is stored: UTC, in text that sorts. A time without a zone is local."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds")
