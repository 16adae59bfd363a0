"""The sender's process: one thread for each batch, so no destination waits for another."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from dicomnode.network.scu import Outcome, Result, send
from dicomnode.service.child import Link
from dicomnode.settings.network import Destination

_FAILURES_IN_A_ROW = 3  # then the destination is in trouble, not the image
_BATCH_SECONDS = 5  # then the outbox chooses again, in case something more urgent has come
_LAST_ANSWER_SECONDS = (
    1.5  # at a stop; then the associations are aborted, and their images audited as unanswered
)


@dataclass(frozen=True)
class Batch:
    """Files to send over one association."""

    number: int
    destination: Destination
    calling_ae: str
    files: dict[int, Path]  # by the number of the delivery


@dataclass(frozen=True)
class Recall:
    """End a batch after the file that is on its way."""

    number: int


@dataclass(frozen=True)
class Answer:
    batch: int
    delivery: int
    outcome: Outcome


@dataclass(frozen=True)
class BatchDone:
    batch: int


def _send(link: Link, batch: Batch, recalled: threading.Event, stop: threading.Event) -> None:
    failures, end = 0, time.monotonic() + _BATCH_SECONDS
    try:
        with closing(send(batch.destination, batch.calling_ae, batch.files.values(), stop)) as outcomes:
            for delivery, outcome in zip(batch.files, outcomes, strict=False):
                again = outcome.result == Result.TRY_AGAIN
                if again and failures and not outcome.attempted:
                    break  # the association broke on the file before, which has been reported
                link.send(Answer(batch.number, delivery, outcome))
                failures = failures + 1 if again else 0
                in_trouble = failures == _FAILURES_IN_A_ROW or (again and not outcome.attempted)
                if in_trouble or recalled.is_set() or time.monotonic() > end:
                    break
    finally:
        link.send(BatchDone(batch.number))


def run(link: Link) -> None:
    running: dict[int, tuple[threading.Thread, threading.Event]] = {}
    stop = threading.Event()
    for message in link:
        running = {number: pair for number, pair in running.items() if pair[0].is_alive()}
        if isinstance(message, Batch):
            recalled = threading.Event()
            thread = threading.Thread(target=_send, args=(link, message, recalled, stop), daemon=True)
            running[message.number] = (thread, recalled)
            thread.start()
        elif message.number in running:
            running[message.number][1].set()
    for _, recalled in running.values():
        recalled.set()
    threading.Timer(_LAST_ANSWER_SECONDS, stop.set).start()
    for thread, _ in running.values():
        thread.join()
