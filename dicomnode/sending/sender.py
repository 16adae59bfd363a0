"""The sender's process: one thread for each batch or request, so no destination waits for another."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dicomnode.network import commitment
from dicomnode.network.errors import NetworkError, Unreachable
from dicomnode.network.outgoing import Carrier, Outcome
from dicomnode.network.scu import DicomCarrier
from dicomnode.network.session import log_fault
from dicomnode.network.status import Result
from dicomnode.sending.folder import FolderCarrier
from dicomnode.service.child import Link
from dicomnode.settings.network import Destination
from dicomnode.settings.pacs import AnyDestination, FolderDestination

_FAILURES_IN_A_ROW = 3  # then the destination is in trouble, not the image
_BATCH_SECONDS = 5  # then the outbox chooses again, in case something more urgent has come
_LAST_ANSWER_SECONDS = 1.5  # at a stop; then the associations are aborted, and audited as unanswered


class Item(NamedTuple):
    delivery: int
    file: str
    forwarded: bool
    study: str
    series: str  # the same for the files of one series, derived or received


@dataclass(frozen=True)
class Batch:
    """Files to send over one connection."""

    number: int
    destination: AnyDestination
    calling_ae: str
    items: list[Item]


@dataclass(frozen=True)
class Ask:
    """A request for storage commitment. Its report comes back as a message of its own."""

    number: int
    destination: Destination
    calling_ae: str
    transaction_uid: str
    objects: list[tuple[str, str]]


@dataclass(frozen=True)
class Recall:
    """End a batch after the file that is on its way, or stop listening for a report."""

    number: int


@dataclass(frozen=True)
class Answer:
    batch: int
    delivery: int
    outcome: Outcome


@dataclass(frozen=True)
class BatchDone:
    batch: int


@dataclass(frozen=True)
class Asked:
    number: int
    failure: str | None
    reached: bool  # the failure is about the request, and not about the way to the destination


def _carrier(batch: Batch, paths: list[Path], stop: threading.Event) -> Carrier:
    if isinstance(batch.destination, Destination):
        return DicomCarrier(batch.destination, batch.calling_ae, stop)
    if isinstance(batch.destination, FolderDestination):
        places = {path: (item.study, item.series) for path, item in zip(paths, batch.items, strict=True)}
        return FolderCarrier(batch.destination, places, stop)
    from dicomnode.network.stow import WebCarrier  # slow to import

    return WebCarrier(batch.destination, stop)


def _send(link: Link, batch: Batch, recalled: threading.Event, stop: threading.Event) -> None:
    failures, end = 0, math.inf
    try:
        paths = [Path(item.file) for item in batch.items]
        unchanged = {path for path, item in zip(paths, batch.items, strict=True) if item.forwarded}
        with closing(_carrier(batch, paths, stop).send(paths, unchanged)) as outcomes:
            for item, outcome in zip(batch.items, outcomes, strict=False):
                again = outcome.result == Result.TRY_AGAIN
                if again and failures and not outcome.attempted:
                    break  # the association broke on the file before, which has been reported
                link.send(Answer(batch.number, item.delivery, outcome))
                failures = failures + 1 if again else 0
                end = min(end, time.monotonic() + _BATCH_SECONDS)  # it may have had to wait for its turn
                in_trouble = failures == _FAILURES_IN_A_ROW or (again and not outcome.attempted)
                if in_trouble or recalled.is_set() or time.monotonic() > end:
                    break
    except Exception as error:  # noqa: BLE001 - the boundary of the thread; the files stay in the outbox
        log_fault(f"sending to {batch.destination}", error)
    finally:
        link.send(BatchDone(batch.number))


def _ask(link: Link, ask: Ask, recalled: threading.Event, stop: threading.Event) -> None:
    result = Asked(ask.number, "the sender gave no answer", reached=True)
    try:
        commitment.ask(
            ask.destination, ask.calling_ae, ask.transaction_uid, ask.objects, link.send, recalled, stop
        )
        result = Asked(ask.number, None, reached=True)
    except NetworkError as error:
        reached = not (isinstance(error, Unreachable) or stop.is_set())
        result = Asked(ask.number, f"{ask.destination}: {error}", reached)
    finally:
        link.send(result)


def run(link: Link) -> None:
    running: dict[int, tuple[threading.Thread, threading.Event]] = {}
    stop = threading.Event()
    work: dict[type, Callable[[Link, Any, threading.Event, threading.Event], None]] = {
        Batch: _send,
        Ask: _ask,
    }
    for message in link:
        running = {number: pair for number, pair in running.items() if pair[0].is_alive()}
        if not isinstance(message, Recall):
            recalled = threading.Event()
            thread = threading.Thread(
                target=work[type(message)], args=(link, message, recalled, stop), daemon=True
            )
            running[message.number] = (thread, recalled)
            thread.start()
        elif message.number in running:
            running[message.number][1].set()
    for _, recalled in running.values():
        recalled.set()
    threading.Timer(_LAST_ANSWER_SECONDS, stop.set).start()
    for thread, _ in running.values():
        thread.join()
