"""The stages between the inbox and the outboxes, moved on together, one commit at a time.

Nothing here is the only copy of anything. If a commit fails, the node drops this object and makes another.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from dicomnode.jobs import lifecycle
from dicomnode.jobs.chunks import CannotStart, Ready, Setup, Started
from dicomnode.jobs.models import keep_model
from dicomnode.jobs.planning import Planner
from dicomnode.jobs.queue import Queue
from dicomnode.receiving.completion import Completion
from dicomnode.receiving.digests import Digests
from dicomnode.receiving.intake import Intake
from dicomnode.receiving.receiver import Arrived, Ended, Refused
from dicomnode.records.database import Transaction
from dicomnode.records.folder import DataFolder
from dicomnode.sending.outbox import Outbox
from dicomnode.sending.sender import BatchDone
from dicomnode.service.children import Child, Exited
from dicomnode.settings import Settings

log = logging.getLogger(__name__)

Post = Callable[[Callable[[], None]], None]  # runs a function on the node's main thread

_SENDER_PATIENCE = 3  # seconds; it gives up on a silent destination sooner


class Stages:
    def __init__(self, folder: DataFolder, claim: int, post: Post) -> None:
        self.worker = Child(
            "dicomnode.jobs.worker", claim, lambda news: post(partial(self._from_worker, news))
        )
        self.sender = Child(
            "dicomnode.sending.sender", claim, lambda news: post(partial(self._from_sender, news))
        )
        self.digests = Digests(claim)
        self.worker_problem: str | None = None
        self.urgent = True  # something should not wait for the next tick
        self._folder = folder
        self._completion = Completion()
        self._intake = Intake(folder, self.digests, self._completion)
        self._queue = Queue(folder, self.worker)
        self._outbox = Outbox(folder, self.sender)
        self._settings: Settings | None = None
        self._new_sender = True
        self._stopping = False
        self.receiver_lost()

    def has_work(self, now: float) -> bool:
        deadline = min(self._completion.next_deadline, self._outbox.next_try)
        return bool(self._intake.waiting or self._outbox.waiting) or now >= deadline

    def from_receiver(self, message: Arrived | Ended | Refused) -> None:
        self._intake.add(message)
        self.urgent |= isinstance(message, Ended)

    def receiver_lost(self) -> None:
        self._intake.scan()

    def start_children(self, settings: Settings) -> None:
        if self.sender.due and not self._new_sender:
            self.sender.start()
            self.urgent = True
        if self.worker.due:
            self.worker.start()
            models = {rule.model.hash: None for rule in settings.rules}
            self.worker.send(Setup(self._folder, settings.node.device, tuple(models)))

    def step(self, tx: Transaction, settings: Settings) -> None:
        if settings is not self._settings:
            self._settings = settings
            for rule in settings.rules:
                keep_model(self._folder, rule.model)
            self._outbox.end_back_off(tx)  # the edit may be the cure
        self._outbox.record(tx, settings.node)
        if self._new_sender:
            self._outbox.resume(tx)
            self._new_sender = False
        self._queue.record(tx)
        self._intake.record(tx, settings)
        self.urgent = bool(self._intake.waiting)
        if self._stopping:
            return
        Planner(tx, settings, self._folder).start_reruns()
        if not self._intake.scanning:
            self._completion.close_due(tx, settings.node, self._intake.lag)
        lifecycle.release_finished(tx)
        self._queue.dispatch(tx)
        self._outbox.dispatch(tx, settings)

    def stop_children(self) -> None:
        """The worker's unfinished chunks are simply done again. The sender gets to hear its last answers."""
        self._stopping = True
        self.worker.stop()
        self.sender.stop(_SENDER_PATIENCE)
        self.digests.stop()

    def _from_worker(self, message: Any) -> None:
        if isinstance(message, CannotStart):
            self.worker_problem = f"the engine cannot start: {message.reason}"
            log.error("%s", self.worker_problem)
            return
        if isinstance(message, Ready):
            self.worker_problem = None
            self.worker.trust()
        elif isinstance(message, Exited):
            if self._stopping:
                return
            if not self._queue.worker_ready and self.worker_problem is None:
                self.worker_problem = f"the worker died while starting ({message}); the log may say why"
            log.warning("the worker died (%s); starting another", message)
            self.worker.forget()
        self._queue.waiting.append(message)
        self.urgent |= not isinstance(message, Started)

    def _from_sender(self, message: Any) -> None:
        if not isinstance(message, Exited):
            self._outbox.waiting.append(message)
            self.urgent |= isinstance(message, BatchDone)
            self.sender.trust()
        elif not self._stopping:
            log.warning("the sender died (%s); starting another", message)
            self.sender.forget()
            self._new_sender = self.urgent = True
