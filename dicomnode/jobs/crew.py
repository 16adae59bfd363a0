"""The node's workers: how many run, what each has in hand, and what is wrong with them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from dicomnode.jobs.chunks import CannotStart, ChunkFailed, Converted, Ready, Setup, Started, Waiting
from dicomnode.records.database import Record
from dicomnode.records.folder import DataFolder
from dicomnode.service.children import Child, Exited, Post
from dicomnode.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flight:
    """A chunk that a worker has."""

    job_id: int
    images: dict[int, Record]
    message: int  # shared by the chunks that were sent together


@dataclass
class Hand:
    """One worker."""

    name: str
    child: Child = field(init=False)
    ready: Ready | None = None
    flights: dict[int, Flight] = field(default_factory=dict)
    started: int | None = None  # the message that it began last
    problem: str | None = None

    @property
    def room(self) -> int:
        """How many more messages it wants."""
        if self.ready is None:
            return 0
        return self.ready.ahead - len({flight.message for flight in self.flights.values()})


@dataclass(frozen=True)
class Crash:
    flight: Flight
    reason: str


class Crew:
    def __init__(self, folder: DataFolder, claim: int, post: Post, wake: Callable[[], None]) -> None:
        self.hands: list[Hand] = []
        self.news: list[tuple[Flight, Converted | ChunkFailed] | Crash] = []  # for the queue to record
        self._folder = folder
        self._claim = claim
        self._post = post
        self._wake = wake
        self._stopping = False
        self._hire()

    @property
    def device(self) -> str | None:
        return ", ".join(dict.fromkeys(hand.ready.device for hand in self.hands if hand.ready)) or None

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(hand.problem for hand in self.hands if hand.problem))

    @property
    def busy(self) -> bool:
        return any(hand.flights for hand in self.hands)

    def start(self, settings: Settings) -> None:
        """Start each worker that is due."""
        node = settings.node
        for index, hand in enumerate(self.hands):
            if hand.child.due:
                models = tuple(dict.fromkeys(rule.model.hash for rule in settings.rules))
                hand.child.start()
                hand.child.send(Setup(self._folder, node.device, models, index, node.workers, node.cluster))

    def stop(self) -> None:
        """Their unfinished chunks are simply done again."""
        self._stopping = True
        for hand in self.hands:
            hand.child.stop()

    def _hire(self) -> None:
        hand = Hand(f"worker {len(self.hands) + 1}" if self.hands else "worker")
        hand.child = Child(
            "dicomnode.jobs.worker", self._claim, lambda news: self._post(partial(self._hear, hand, news))
        )
        self.hands.append(hand)

    def _hear(self, hand: Hand, message: object) -> None:
        match message:
            case Started(chunk):
                hand.started = hand.flights[chunk].message if chunk in hand.flights else None
                return
            case Converted() | ChunkFailed():
                self.news.append((hand.flights.pop(message.chunk), message))
            case Ready():
                hand.ready, hand.problem = message, None
                hand.child.trust()
                while len(self.hands) < message.workers:
                    self._hire()
            case Waiting(reason):
                hand.problem = f"conversions wait: {reason}"
                log.error("%s", hand.problem)
            case CannotStart(reason):
                hand.problem = f"the engine cannot start: {reason}"
                log.error("%s", hand.problem)
            case Exited() if not self._stopping:
                self._bury(hand, message)
        self._wake()

    def _bury(self, hand: Hand, how: Exited) -> None:
        if hand.ready is None and hand.problem is None:
            hand.problem = f"the worker died while starting ({how}); the log may say why"
        log.warning("the worker died (%s); starting another", how)
        begun = [flight for flight in hand.flights.values() if flight.message == hand.started]
        self.news += [Crash(flight, f"the worker died ({how})") for flight in begun]
        hand.ready = hand.started = None
        hand.flights.clear()
        hand.child.forget()
