"""How the rest of the node knows a series that was fetched, and not sent by a scanner."""

from sqlalchemy import bindparam, exists, select

from dicomnode.records.database import Transaction
from dicomnode.records.schema import FetchState, fetches

BACKGROUND = 2**32  # taken off the priority of a fetched series, so that all live traffic goes first

_FETCHED = select(
    exists().where(fetches.c.series_uid == bindparam("uid"), fetches.c.state != FetchState.SKIPPED)
)
_FETCHING = select(exists().where(fetches.c.state == FetchState.WAITING))


def was_fetched(tx: Transaction, series_uid: str) -> bool:
    return bool(tx.execute(_FETCHED, {"uid": series_uid}).scalar())


def is_fetching(tx: Transaction) -> bool:
    return bool(tx.execute(_FETCHING).scalar())
