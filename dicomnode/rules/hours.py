"""A daily window of local time, such as 22:00-06:00."""

import re
from dataclasses import dataclass
from datetime import datetime, time

_CLOCK = r"(\d{1,2})[:.](\d\d)(?::00)?"
_WINDOW = re.compile(rf"{_CLOCK}\s*(?:-|\u2013|\u2014|to)\s*{_CLOCK}")
_EXPECTED = "expected a start and a different end on the 24-hour clock, such as 22:00-06:00"


@dataclass(frozen=True)
class Hours:
    """From ``start`` up to but not including ``end``, over midnight if ``end`` comes first."""

    start: time
    end: time  # equal to start only for 00:00-24:00, the whole day

    @classmethod
    def parse(cls, text: str) -> "Hours":
        parts = _WINDOW.fullmatch(text.strip())
        if parts is None:
            raise ValueError(_EXPECTED)
        start, end = (int(parts[1]), int(parts[2])), (int(parts[3]), int(parts[4]))
        if start == end or start >= (24, 0) or end > (24, 0) or max(start[1], end[1]) > 59:
            raise ValueError(_EXPECTED)
        return cls(time(*start), time(end[0] % 24, end[1]))

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{'24:00' if self.end == time() else format(self.end, '%H:%M')}"

    def contains(self, moment: datetime) -> bool:
        now = (moment if moment.tzinfo is None else moment.astimezone()).time()
        if self.start < self.end:
            return self.start <= now < self.end
        return now >= self.start or now < self.end
