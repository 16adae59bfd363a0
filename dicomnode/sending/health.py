"""How each destination is doing: its back-off, and when it counts as down or as back."""

import logging
from typing import Any

from sqlalchemy.dialects.sqlite import insert

from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import destinations
from dicomnode.settings.node import NodeSection

log = logging.getLogger(__name__)

DOWN_AFTER = 3  # failures in a row, so that one dropped connection alerts nobody


def note_success(tx: Transaction, name: str, sent: int) -> None:
    values: dict[str, Any] = {"failures": 0, "next_try": None, "error": None}
    if sent:
        values |= {"last_sent": timestamp(), "sent": destinations.c.sent + sent}
    if _update(tx, name, values).down:
        _update(tx, name, {"down": False})
        log.info("%s is back", name)
        tx.audit(Event.UP, peer=name)


def note_failure(tx: Transaction, node: NodeSection, name: str, cause: str) -> None:
    state = _update(tx, name, {"error": cause})
    if state.next_try is not None and state.next_try > tx.now:
        return  # another association has met the same trouble
    failures = state.failures + 1
    wait = min(node.max_retry_seconds, node.retry_seconds * 2 ** min(failures - 1, 40))
    down = state.down or failures >= DOWN_AFTER
    _update(tx, name, {"failures": failures, "next_try": tx.now + wait, "down": down})
    log.warning("cannot send to %s: %s; trying again in %g s", name, cause, wait)
    if down and not state.down:
        tx.audit(Event.DOWN, peer=name, reason=cause)


def _update(tx: Transaction, name: str, values: dict[str, Any]) -> Record:
    update = destinations.update().where(destinations.c.name == name).values(values).returning(destinations)
    if (state := tx.execute(update).first()) is not None:
        return state
    tx.execute(insert(destinations).values(name=name))
    return tx.execute(update).one()
