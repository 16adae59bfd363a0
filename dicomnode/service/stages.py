"""The stages between the inbox and the outboxes, moved on together, one commit at a time.

Nothing here is the only copy of anything. If a commit fails, the node drops this object and makes another.
"""

import logging
from functools import partial
from typing import Any

from dicomnode.alerts.stage import Alerts
from dicomnode.fetching.stage import Fetching
from dicomnode.jobs import existing, lifecycle
from dicomnode.jobs.crew import Crew
from dicomnode.jobs.estimated import Reconsidering
from dicomnode.jobs.models import keep_model
from dicomnode.jobs.planning import Planner
from dicomnode.jobs.queue import Queue
from dicomnode.network.commitment import Report
from dicomnode.receiving.completion import Completion
from dicomnode.receiving.digests import Digests
from dicomnode.receiving.intake import Intake
from dicomnode.receiving.receiver import Arrived, Ended, Refused
from dicomnode.records.database import Transaction
from dicomnode.records.folder import DataFolder
from dicomnode.selfcheck.stage import SelfCheck
from dicomnode.sending.outbox import Outbox
from dicomnode.sending.sender import Answer
from dicomnode.service.children import Child, Exited, Post
from dicomnode.settings import Settings

log = logging.getLogger(__name__)

_SENDER_PATIENCE = 3  # seconds; it gives up on a silent destination sooner


class Stages:
    def __init__(self, folder: DataFolder, claim: int, post: Post) -> None:
        self.crew = Crew(folder, claim, post, self._wake)
        self.sender = Child(
            "dicomnode.sending.sender", claim, lambda news: post(partial(self._from_sender, news))
        )
        self.digests = Digests(claim)
        self.fetching = Fetching(folder, claim, post, self.from_receiver, self.receiver_lost)
        self.alerts = Alerts()
        self.urgent = True  # something should not wait for the next tick
        self._folder = folder
        self._completion = Completion()
        self._intake = Intake(folder, self.digests, self._completion)
        self._queue = Queue(folder, self.crew)
        self._reconsidering = Reconsidering(folder)
        self._self_check = SelfCheck(folder, claim, post, self._wake)
        self._outbox = Outbox(folder, self.sender)
        self._settings: Settings | None = None
        self._new_sender = True
        self._stopping = False
        self.receiver_lost()

    @property
    def next_deadline(self) -> float:
        """When the next step is wanted, on the node's clock."""
        if self._intake.waiting or self._outbox.waiting or self._reconsidering.waiting:
            return 0.0
        return min(self._completion.next_deadline, self._outbox.next_try, self.alerts.next_deadline)

    def from_receiver(self, message: Arrived | Ended | Refused | Report) -> None:
        if isinstance(message, Report):
            self._outbox.waiting.append(message)
        else:
            self._intake.add(message)
        self.urgent |= isinstance(message, Ended | Report)

    def receiver_lost(self) -> None:
        self._intake.scan()

    def start_children(self, settings: Settings) -> None:
        if self.sender.due and not self._new_sender:
            self.sender.start()
            self.urgent = True
        self.crew.start(settings)

    def step(self, tx: Transaction, settings: Settings) -> None:
        if settings is not self._settings:
            self._settings = settings
            for model in {rule.model.hash: rule.model for rule in settings.rules}.values():
                keep_model(self._folder, model)
            self._reconsidering.begin(tx)
            self._outbox.end_back_off(tx)  # the edit may be the cure
        self._outbox.record(tx, settings)
        if self._new_sender:
            self._outbox.resume(tx)
            self._new_sender = False
        self._queue.record(tx)
        self._intake.record(tx, settings)
        self.urgent = bool(self._intake.waiting)
        if self._stopping:
            return
        Planner(tx, settings, self._folder).start_reruns()
        self._reconsidering.step(tx, settings)
        if not self._intake.scanning:
            self._completion.close_due(tx, settings.node, self._intake.lag)
        self._queue.dispatch(tx)
        self._self_check.step(tx, settings, converting=self.crew.busy)
        lifecycle.release_finished(tx, partial(existing.stands_back, tx, settings))
        self._outbox.dispatch(tx, settings)
        self.fetching.step(tx, settings)
        self.alerts.step(tx, settings)

    def stop_children(self) -> None:
        """The sender gets to hear its last answers."""
        self._stopping = True
        self.fetching.stop()
        self.crew.stop()
        self._self_check.stop()
        self.sender.stop(_SENDER_PATIENCE)
        self.digests.stop()

    def _wake(self) -> None:
        self.urgent = True

    def _from_sender(self, message: Any) -> None:
        if not isinstance(message, Exited):
            self._outbox.waiting.append(message)
            self.urgent |= not isinstance(message, Answer)
            self.sender.trust()
        elif not self._stopping:
            log.warning("the sender died (%s); starting another", message)
            self.sender.forget()
            self._new_sender = self.urgent = True
