"""Who is logged in, and who must wait before trying again. Both live in memory and end with the process."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from dicomnode.console.exams import Search

Clock = Callable[[], float]

_FREE_TRIES = {"user": 5, "address": 20}  # a whole ward can share one address
_FIRST_WAIT, _LONGEST_WAIT, _FORGOTTEN_AFTER = 15, 300, 3600  # seconds
_SESSIONS_PER_USER = 100


@dataclass
class Session:
    user: str
    password_hash: str  # as it was at login: a new password ends the session
    started: float
    used: float
    searches: dict[str, Search] = field(default_factory=dict)  # so that an address need not hold one
    audited: dict[Hashable, float] = field(default_factory=dict)  # when each view was last recorded


class Sessions:
    def __init__(self, clock: Clock = time.time) -> None:
        self.clock = clock
        self._open: dict[bytes, Session] = {}
        self._lock = threading.Lock()

    def start(self, user: str, password_hash: str) -> str:
        token, now = secrets.token_urlsafe(32), self.clock()
        with self._lock:
            theirs = [key for key, session in self._open.items() if session.user == user]
            if len(theirs) >= _SESSIONS_PER_USER:  # as from a script that never logs out
                del self._open[min(theirs, key=lambda key: self._open[key].used)]
            self._open[_key(token)] = Session(user, password_hash, now, now)
        return token

    def find(self, token: str, idle_timeout: float, limit: float) -> Session | None:
        session, now = self._open.get(_key(token)), self.clock()
        if session is None or (now - session.used < idle_timeout and now - session.started < limit):
            return session
        self.end(token)
        return None

    def end(self, token: str) -> None:
        with self._lock:
            self._open.pop(_key(token), None)


class Throttle:
    """After a few wrong passwords for one name, or from one address, each try waits twice as long."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self.clock = clock
        self._failures: dict[tuple[str, str], tuple[int, float]] = {}  # how many, and the time of the last

    def wait(self, user: str, address: str) -> float:
        """The seconds until another try is allowed."""
        return max(self._wait(("user", user)), self._wait(("address", address)))

    def failed(self, user: str, address: str) -> None:
        now = self.clock()
        recent = {key: value for key, value in self._failures.items() if now - value[1] < _FORGOTTEN_AFTER}
        for key in ("user", user), ("address", address):
            recent[key] = (recent.get(key, (0, now))[0] + 1, now)
        self._failures = recent

    def succeeded(self, user: str) -> None:
        self._failures.pop(("user", user), None)

    def _wait(self, key: tuple[str, str]) -> float:
        count, last = self._failures.get(key, (0, 0.0))
        if (excess := count - _FREE_TRIES[key[0]]) < 0:
            return 0.0
        return max(0.0, last + min(_FIRST_WAIT << excess, _LONGEST_WAIT) - self.clock())


def _key(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
