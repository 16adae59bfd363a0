"""The kinds of audit row."""

from enum import StrEnum, auto


class Event(StrEnum):
    RECEIVED = auto()
    DECIDED = auto()
    COMPLETE = auto()
    CONVERTED = auto()
    SENT = auto()
    FAILED = auto()
    REFUSED = auto()
    INTERRUPTED = auto()
    GAPS = auto()
    CONFLICT = auto()
    HELD = auto()
    ALERT = auto()
    RETRIED = auto()
    RERUN = auto()
    DISMISSED = auto()
    REMOVED = auto()
    PURGED = auto()
    STARTED = auto()
    STOPPED = auto()
    SETTINGS = auto()
    CLOCK = auto()
