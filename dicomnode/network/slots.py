"""The bounds on open connections, kept in such a way that stalled peers cannot use them up."""

import threading
import time
from collections import Counter

from dicomnode.network.errors import NetworkError
from dicomnode.network.link import STOPPING, Link

MAX_UNANNOUNCED = 256  # connections that have not been granted an association
STALLED_SECONDS = 1.0  # when every slot is taken, a sender gives way after this pause inside a message,
IDLE_SECONDS = 10.0  # or after this long between messages
_WAIT_STEP_SECONDS = 0.1


class Slots:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._unannounced: dict[Link, str] = {}  # with the peer's address, oldest first
        self._patience: dict[Link, float] = {}  # the open associations

    def enter(self, link: Link, address: str) -> None:
        """Admit a new connection. If there are too many, the address that has the most loses its oldest."""
        with self._changed:
            if len(self._unannounced) >= MAX_UNANNOUNCED:
                [(crowded, _)] = Counter(self._unannounced.values()).most_common(1)
                oldest = next(one for one, source in self._unannounced.items() if source == crowded)
                del self._unannounced[oldest]
                oldest.interrupt("closed to make room for newer connections")
            self._unannounced[link] = address

    def claim(self, link: Link, limit: int) -> bool:
        """Take an association's slot, waiting just long enough to tell a stalled holder from a busy one."""
        deadline = time.monotonic() + STALLED_SECONDS + _WAIT_STEP_SECONDS
        with self._changed:
            while link in self._unannounced:
                if len(self._patience) < limit:
                    del self._unannounced[link]
                    self._patience[link] = IDLE_SECONDS
                    return True
                overdue = {one: one.waited() - patience for one, patience in self._patience.items()}
                slowest = max(overdue, key=overdue.__getitem__)
                if overdue[slowest] > 0:
                    del self._patience[slowest]
                    slowest.interrupt("it had stalled, and its slot was needed for another sender")
                elif time.monotonic() < deadline:
                    self._changed.wait(_WAIT_STEP_SECONDS)
                else:
                    return False
        raise NetworkError("the connection was closed while it waited for a slot")

    def set_patience(self, link: Link, seconds: float) -> None:
        with self._changed:
            if link in self._patience:
                self._patience[link] = seconds

    def give_up(self, link: Link, address: str) -> None:
        """Free an association's slot while its connection is still closing."""
        with self._changed:
            if self._patience.pop(link, None) is not None:
                self.enter(link, address)
                self._changed.notify()

    def leave(self, link: Link) -> None:
        with self._changed:
            self._unannounced.pop(link, None)

    def interrupt_all(self) -> None:
        with self._changed:
            for link in [*self._unannounced, *self._patience]:
                link.interrupt(STOPPING)
            self._unannounced.clear()
