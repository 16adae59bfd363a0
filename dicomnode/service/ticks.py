"""The periodic ticks, from APScheduler, kept going through changes of the wall clock."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from enum import Enum

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

_JUMP_SECONDS = 2.0


class Tick(Enum):
    """Each value is the period in seconds."""

    WATCH = 0.5  # the settings, the disk, dead children, and whether a command has changed the records
    RETENTION = 2.0  # also a step, for what the time of day decides


class _After(BaseTrigger):  # type: ignore[misc]
    """Counts from now. The stock interval would list each tick that a jump forward has skipped."""

    def __init__(self, seconds: float) -> None:
        self._period = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self._period


class Ticks:
    def __init__(self, deliver: Callable[[Tick], None]) -> None:
        defaults = {"misfire_grace_time": None, "max_instances": 10}
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults=defaults)
        self._jobs = [self._scheduler.add_job(deliver, _After(tick.value), args=[tick]) for tick in Tick]
        self._offset = time.time() - time.monotonic()
        self._scheduler.start()

    def follow_clock(self) -> float | None:
        """Return how far the wall clock has jumped, if it has. A jump back would otherwise stop the ticks."""
        previous, self._offset = self._offset, time.time() - time.monotonic()
        if abs(self._offset - previous) < _JUMP_SECONDS:
            return None
        for job in self._jobs:
            job.reschedule(job.trigger)
        return self._offset - previous

    def stop(self) -> None:
        self._scheduler.shutdown()
