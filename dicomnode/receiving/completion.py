"""When a series is complete.

Each image stores the long wait for a resend, and only a release shortens it to the quiet time. So the rows
are right as they stand if an association aborts, or if the receiver or the whole node is killed.
"""

import logging
import math
from dataclasses import dataclass, field

from sqlalchemy import bindparam, func, select

from dicomnode.jobs.lifecycle import update_series
from dicomnode.receiving.gaps import find_gaps
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import CONVERTIBLE, images, series
from dicomnode.records.words import counted
from dicomnode.settings.node import NodeSection

log = logging.getLogger(__name__)

_BROKE_OFF = "its transfer broke off and no resend came, so its last slices may be missing"

_WAITING = (series.c.deadline.is_not(None), series.c.id.not_in(bindparam("sending", expanding=True)))
_DUE = select(series).where(*_WAITING, series.c.deadline <= bindparam("by"))
_EARLIEST = select(func.min(series.c.deadline)).where(*_WAITING)


@dataclass
class _Open:
    """An open association."""

    current: int  # the series that it is sending, which cannot complete meanwhile
    last_image: float = 0.0  # on the node's clock
    touched: set[int] = field(default_factory=set)


class Completion:
    def __init__(self) -> None:
        self.next_deadline = 0.0
        self._open: dict[str, _Open] = {}
        self._stored: tuple[float, int] | None = None  # the last `arrived`, so a batch writes its series once

    def resume(self, tx: Transaction, node: NodeSection) -> None:
        """No association outlives a receiver, and no sender could resend while there was none."""
        self._open.clear()
        waiting = (series.c.deadline.is_not(None), series.c.interrupted)
        tx.execute(series.update().where(*waiting).values(deadline=tx.now + node.resend_wait))

    def sent_by(self, association: str | None) -> int | None:
        return self._open[association].current if association in self._open else None

    def arrived(self, tx: Transaction, node: NodeSection, series_id: int, association: str | None) -> None:
        if association is not None:
            sending = self._open.setdefault(association, _Open(series_id))
            if sending.current != series_id:  # an association that never closes must not hold each series
                self._wait(tx, {sending.current}, node.resend_wait, interrupted=True)
            sending.current, sending.last_image = series_id, tx.now
            sending.touched.add(series_id)
        if self._stored != (tx.now, series_id):
            self._stored = (tx.now, series_id)
            update_series(tx, series_id, deadline=tx.now + node.resend_wait, interrupted=True, touched=tx.now)

    def ended(self, tx: Transaction, node: NodeSection, association: str, whole: bool) -> None:
        self._stored = None
        if (ended := self._open.pop(association, None)) is None:
            return
        if whole:
            elsewhere = {series_id for other in self._open.values() for series_id in other.touched}
            self._wait(tx, ended.touched - elsewhere, node.quiet_seconds, interrupted=False)
        else:
            self._wait(tx, ended.touched, node.resend_wait, interrupted=True)
            row = tx.execute(select(series).where(series.c.id == ended.current)).one()
            reason = f"the transfer broke off or was refused; waiting {node.resend_wait:g} s for a resend"
            log.warning("series %s from %s: %s", row.uid, row.sender, reason)
            tx.audit(Event.INTERRUPTED, row, peer=row.sender, reason=reason)

    def close_due(self, tx: Transaction, node: NodeSection, lag: float) -> None:
        """Complete each series whose time had come ``lag`` seconds ago: what came since is not yet known."""
        # C-ECHOs can keep an association open for ever. It holds a series little longer than an idle one.
        long_ago = tx.now - lag - node.limits.idle_seconds - node.limits.stall_seconds
        for association in [name for name, one in self._open.items() if one.last_image < long_ago]:
            self.ended(tx, node, association, whole=False)
        sending = {"sending": [one.current for one in self._open.values()]}
        for row in tx.execute(_DUE, sending | {"by": tx.now - lag}).all():
            self._close(tx, row)
        earliest = tx.execute(_EARLIEST, sending).scalar()
        self.next_deadline = math.inf if earliest is None else earliest

    def _close(self, tx: Transaction, row: Record) -> None:
        query = select(images.c.instance_number, images.c.position)
        slices = tx.execute(query.where(images.c.series_id == row.id, images.c.state.in_(CONVERTIBLE))).all()
        gaps = find_gaps((number, position) for number, position in slices)
        passed_over = any(row.id in sending.touched for sending in self._open.values())
        if slices and gaps is None and row.interrupted and not passed_over:
            gaps = _BROKE_OFF
        update_series(tx, row.id, deadline=None, gaps=gaps, touched=tx.now)
        for sending in self._open.values():
            sending.touched.discard(row.id)
        log.info("series %s from %s is complete: %s", row.uid, row.sender, counted(row.image_count, "image"))
        if slices:
            tx.audit(Event.COMPLETE, row, peer=row.sender, images=row.image_count)
        if gaps is not None:
            log.warning("series %s has gaps: %s", row.uid, gaps)
            tx.audit(Event.GAPS, row, peer=row.sender, reason=gaps)

    @staticmethod
    def _wait(tx: Transaction, ids: set[int], seconds: float, *, interrupted: bool) -> None:
        update = series.update().where(series.c.id.in_(ids), series.c.deadline.is_not(None))
        tx.execute(update.values(deadline=tx.now + seconds, interrupted=interrupted))
