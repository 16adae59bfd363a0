"""When fetching must wait: for the node to catch up, and for room on the disk."""

from sqlalchemy import func, select

from dicomnode.fetching.marks import BACKGROUND
from dicomnode.jobs.queue import owed_bytes
from dicomnode.records.database import Transaction
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import DeliveryState, JobState, deliveries, jobs, tasks

MOST_IN_HAND = 1000  # fetched images that are still to be converted or sent

# Retention keeps 1.25 times the space free at which the receiver refuses. Fetching stops in between, so it
# goes on as retention makes room, and never causes a scanner to be refused.
_SPACE_MARGIN = 1.2

_FETCHED = jobs.c.priority < -BACKGROUND // 2
_TO_CONVERT = (
    select(func.count()).select_from(jobs.join(tasks)).where(jobs.c.state == JobState.OPEN, _FETCHED)
)
_TO_SEND = select(func.count()).select_from(deliveries.join(jobs))
_TO_SEND = _TO_SEND.where(deliveries.c.state == DeliveryState.PENDING, _FETCHED)


def space_to_leave(tx: Transaction, min_free_space: int) -> int:
    return round(_SPACE_MARGIN * (min_free_space + owed_bytes(tx)))


def reason_to_wait(tx: Transaction, folder: DataFolder, min_free_space: int) -> str | None:
    """Live traffic is converted first, so the more of it there is, the longer fetching waits."""
    unread = sum(1 for _ in folder.inbox.glob("*.dcm"))
    if unread + sum(tx.execute(query).scalar_one() for query in (_TO_CONVERT, _TO_SEND)) >= MOST_IN_HAND:
        return "the node is still converting or sending what was fetched before"
    if folder.free_bytes() < space_to_leave(tx, min_free_space):
        return "the disk is short of space, which is kept for live traffic"
    return None
