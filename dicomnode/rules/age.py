"""How old a study is."""

import re
from contextlib import suppress
from datetime import datetime

from pydicom.dataset import Dataset

from engine.reading.attributes import text


def study_moment(header: Dataset) -> datetime | None:
    """The latest moment that the header allows for its study: a date alone is the end of that day."""
    zone = text(header, "TimezoneOffsetFromUTC")
    zone = zone if re.fullmatch(r"[+-](0[0-9]|1[0-4])[0-5][0-9]", zone) else ""
    for kind in ("Study", "Series", "Acquisition", "Content"):
        day = text(header, f"{kind}Date").replace(".", "")
        clock = text(header, f"{kind}Time").replace(":", "")[:4]
        clock = clock if re.fullmatch(r"([01][0-9]|2[0-3])([0-5][0-9])?", clock) else "23"
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(f"{day}T{clock[:2]}{clock[2:] or 59}59{zone}").astimezone()
    return None


def in_words(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds % length == 0:
            return f"{seconds / length:g}{unit}"
    return f"{seconds:g}s"
