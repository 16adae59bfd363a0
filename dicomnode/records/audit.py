"""The audit trail: one hash chain, to which rows are only ever added."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select, text
from sqlalchemy.dialects.sqlite import insert

from dicomnode.records.schema import audit, totals
from engine.errors import DicomnodeError

# What a row's hash covers, in order. This is part of the stored format.
CHAINED = (
    "id",
    "time",
    "event",
    "subject_id",
    "study_uid",
    "series_uid",
    "sop_uid",
    "derived_uid",
    "peer",
    "rule",
    "model",
    "detail",
)
_FIRST = "0" * 64

_LAST_HASH = select(audit.c.hash).order_by(audit.c.id.desc()).limit(1)
_LAST_ID = text("SELECT seq FROM sqlite_sequence WHERE name = 'audit'")  # deleting rows does not lower it
_ADD_ROWS = audit.insert()
_ADD_TOTALS = insert(totals).on_conflict_do_update(
    index_elements=[totals.c.event], set_={"total": totals.c.total + insert(totals).excluded.total}
)


class BrokenChain(DicomnodeError):
    """The audit trail is not as the node wrote it."""


@dataclass(frozen=True)
class ChainEnd:
    rows: int
    hash: str


def _link(previous: str, values: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps([previous, *values], default=repr).encode()).hexdigest()


def append(connection: Connection, entries: Sequence[Mapping[str, Any]]) -> None:
    """Add rows, each given as its columns but for ``id`` and ``hash``."""
    previous = connection.scalar(_LAST_HASH) or _FIRST
    rows = []
    for number, entry in enumerate(entries, (connection.scalar(_LAST_ID) or 0) + 1):
        row = {column: entry.get(column) for column in CHAINED} | {"id": number}
        previous = row["hash"] = _link(previous, list(row.values()))
        rows.append(row)
    connection.execute(_ADD_ROWS, rows)
    counts = Counter(entry["event"] for entry in entries)
    connection.execute(_ADD_TOTALS, [{"event": event, "total": total} for event, total in counts.items()])


def verify(connection: Connection, expected_hash: str | None = None) -> ChainEnd:
    """Check every link. ``expected_hash``, noted down earlier, also shows a chain that was written anew."""
    previous, count, found = _FIRST, 0, expected_hash in (None, _FIRST)
    query = select(*(audit.c[column] for column in CHAINED), audit.c.hash).order_by(audit.c.id)
    for count, (*values, stored) in enumerate(connection.execute(query).yield_per(1000), 1):
        if values[0] != count:
            raise BrokenChain(f"audit row {count} is missing: the next row is number {values[0]}")
        previous = _link(previous, values)
        if stored != previous:
            raise BrokenChain(f"audit row {count} does not match its hash: it was changed or damaged")
        found = found or stored == expected_hash
    written = connection.scalar(_LAST_ID) or 0
    if written != count:
        raise BrokenChain(f"the audit ends at row {count}, but {written} were written: its end was removed")
    if not found:
        raise BrokenChain(
            f"no audit row has the hash {expected_hash}: the trail was cut short or written anew, "
            "or the hash is from another node"
        )
    return ChainEnd(count, previous)
