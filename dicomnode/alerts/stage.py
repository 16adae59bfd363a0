"""The node's side of the webhook. It follows the audit, so an alert outlasts a restart or an outage."""

import logging
import math
import threading
from concurrent.futures import Future

from sqlalchemy import bindparam, func, select

from dicomnode.alerts.messages import EVENTS, Alert, alerts_for
from dicomnode.network.errors import Declined, NetworkError
from dicomnode.records.database import Transaction, read_facts
from dicomnode.records.schema import audit
from dicomnode.settings import Settings
from dicomnode.settings.pacs import Webhook

log = logging.getLogger(__name__)

_FACT = "alerted"  # the last audit row that the webhook has been told of; null while there is no webhook
# Between looks. The time grows while one alert follows another, so that a flood of failures makes few.
_GATHER_SECONDS, _GROWTH, _LONGEST_GATHER = 1.0, 1.25, 60.0
_MOST_ROWS = 50_000  # looked at in one go
_BUSY_SECONDS = 0.2

_LAST = select(func.coalesce(func.max(audit.c.id), 0))
_NEWS = (
    select(audit.c.id, audit.c.time, audit.c.event, audit.c.peer, audit.c.rule, audit.c.detail)
    .where(audit.c.id > bindparam("after"), audit.c.id <= bindparam("last"), audit.c.event.in_(EVENTS))
    .order_by(audit.c.id)
)


class Alerts:
    def __init__(self) -> None:
        self.next_deadline = math.inf
        self.problem: str | None = None
        self._seen: int | None = None
        self._unsent: list[Alert] = []
        self._posting: Future[str | None] | None = None
        self._settings: Settings | None = None
        self._not_before = 0.0
        self._gap = _GATHER_SECONDS
        self._failures = 0

    def step(self, tx: Transaction, settings: Settings) -> None:
        """Call this last in a step, as it looks at the audit rows that the step has made."""
        if settings is not self._settings:
            self._settings, self._not_before = settings, 0.0
            self._follow(tx, settings.webhook)
        if settings.webhook is None or self._seen is None:
            return
        if self._posting and self._posting.done():
            self._landed(tx, settings, self._posting.result())
        if not self._posting and tx.now >= self._not_before:
            if not self._unsent:
                self._gather(tx, self._seen, settings.node.ae_title)
            if self._unsent:
                self._posting = Future()
                arguments = (settings.webhook, self._unsent, self._posting)
                threading.Thread(target=_post_all, args=arguments, daemon=True).start()
        if self._posting:
            self.next_deadline = tx.now + _BUSY_SECONDS
        elif self._unsent or tx.entries or self._seen < tx.execute(_LAST).scalar_one():
            self.next_deadline = max(self._not_before, tx.now + _BUSY_SECONDS)
        else:
            self.next_deadline = math.inf

    def _follow(self, tx: Transaction, webhook: Webhook | None) -> None:
        """A new webhook hears of what happens from now on."""
        told = read_facts(tx.connection).get(_FACT, {}).get("row")
        if webhook is None:
            self._seen, self._unsent, self._posting, self.problem = None, [], None, None
            self.next_deadline = math.inf
        elif self._seen is None:
            self._seen = tx.execute(_LAST).scalar_one() if told is None else told
        if (told is None) != (webhook is None):
            tx.set_fact(_FACT, {"row": self._seen})

    def _gather(self, tx: Transaction, after: int, node: str) -> None:
        self._seen = min(tx.execute(_LAST).scalar_one(), after + _MOST_ROWS)
        self._unsent = alerts_for(tx.execute(_NEWS, {"after": after, "last": self._seen}), node)
        flood = self._unsent and tx.now < self._not_before + self._gap
        self._gap = min(_GROWTH * self._gap, _LONGEST_GATHER) if flood else _GATHER_SECONDS
        self._not_before = tx.now + self._gap
        if not self._unsent and self._seen > after:
            tx.set_fact(_FACT, {"row": self._seen})

    def _landed(self, tx: Transaction, settings: Settings, failure: str | None) -> None:
        self._posting = None
        problem = failure and f"the webhook cannot be told: {failure}"
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
        if self._unsent:
            node = settings.node
            self._not_before = tx.now + min(node.max_retry_seconds, node.retry_seconds * 2**self._failures)
            self._failures = min(self._failures + 1, 40)
        else:
            self._failures = 0
            tx.set_fact(_FACT, {"row": self._seen})


def _post_all(webhook: Webhook, unsent: list[Alert], result: "Future[str | None]") -> None:
    """On a thread of its own, which has the list to itself until it gives its result."""
    from dicomnode.alerts.posting import post  # slow to import

    failure = None
    try:
        while unsent:
            try:
                post(webhook, unsent[0])
            except Declined as error:
                failure = str(error)
            del unsent[0]
    except NetworkError as error:
        failure = str(error)
    finally:
        result.set_result(failure)
