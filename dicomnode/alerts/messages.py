"""From audit rows to alerts. An alert is made of fixed words, counts and names from the configuration.

A row's reason and its UIDs can lead to a patient, so they stay behind; `audit_id` says where to look.
"""

import json
from collections.abc import Iterable
from typing import Any

from dicomnode.records.database import Record
from dicomnode.records.events import Event

TEXTS = {
    "destination_down": "{destination} is down. Its images are kept, and the node keeps trying.",
    "destination_up": "{destination} is back.",
    "delivery_refused": "{destination} has refused images. They are parked for `dicomnode retry`.",
    "commitment_failed": "{destination} has not committed to images. They are parked for `dicomnode retry`.",
    "conversion_failed": "A series could not be converted, and is held.",
    "image_damaged": "A damaged image was received.",
    "fetch_failed": "Fetching from {destination} has failed.",
    "series_held": "A series is held for a person to decide on.",
    "held_given_up": "The disk is short of space, so conversions that were held as estimated are given up.",
    "series_incomplete": "A series came with slices missing.",
    "patient_corrected": "A patient was corrected after a converted series was sent. Check the archive.",
    "self_check_risen": "The error of the self-check has risen on a scanner.",
    "storage_failed": "The node is refusing images, because its disk is full or cannot be written.",
}
_BY_EVENT = {
    Event.DOWN: "destination_down",
    Event.UP: "destination_up",
    Event.HELD: "series_held",
    Event.GAPS: "series_incomplete",
    Event.ALERT: "patient_corrected",
    Event.DRIFT: "self_check_risen",
}
_BY_STAGE = {"converting": "conversion_failed", "reading": "image_damaged", "fetching": "fetch_failed"}
_WHEN_PARKED = {"sending": "delivery_refused", "committing": "commitment_failed"}  # else it is tried again
_WHEN_DISK = {
    Event.REFUSED: "storage_failed",
    Event.CANCELLED: "held_given_up",
}  # else a peer's or a person's

EVENTS = (*_BY_EVENT, *_WHEN_DISK, Event.FAILED)

Alert = dict[str, Any]


def alerts_for(rows: Iterable[Record], node: str) -> list[Alert]:
    """Rows that say the same become one alert with their count. Downs and ups keep their order."""
    alerts: dict[tuple[object, ...], Alert] = {}
    for row in rows:
        if (kind := _kind(row)) is None:
            continue
        destination = row.peer if "{destination}" in TEXTS[kind] else None
        alert = {
            "event": kind,
            "text": f"{node}: {TEXTS[kind].format(destination=destination)}",
            "node": node,
            "time": row.time,
            "destination": destination,
            "rule": row.rule,
            "count": 0,
            "audit_id": row.id,
        }
        key = (row.id,) if row.event in (Event.DOWN, Event.UP) else (kind, destination, row.rule)
        alerts.setdefault(key, alert)["count"] += 1
    return list(alerts.values())


def _kind(row: Record) -> str | None:
    detail = json.loads(row.detail)
    if row.event in _WHEN_DISK:
        return _WHEN_DISK[row.event] if detail.get("disk") else None
    if row.event == Event.FAILED:
        return (_WHEN_PARKED if detail.get("parked") else _BY_STAGE).get(detail.get("stage"))
    return _BY_EVENT[row.event]
