"""One exam's audit rows as a few steps: the thousand rows of one push or one delivery become one."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, func, select

from dicomnode.records.events import Event
from dicomnode.records.report import summary
from dicomnode.records.schema import audit

_LONGEST_PAUSE = timedelta(minutes=15)  # within one step


@dataclass
class Step:
    event: str
    series_uid: str | None
    first: str  # UTC
    last: str
    count: int  # of audit rows, which for images received, converted and sent is one each
    text: str
    user: str | None


def read_timeline(connection: Connection, exam_id: int) -> list[Step]:
    """Oldest first."""
    detail = func.json_remove(audit.c.detail, "$.seconds")  # all that differs between a series' conversions
    alike = (audit.c.event, audit.c.series_uid, audit.c.peer, audit.c.rule, audit.c.model, detail)
    query = select(audit.c.time, *alike).where(audit.c.subject_id == exam_id).order_by(audit.c.id)
    steps: list[Step] = []
    growing: dict[tuple[str, ...], Step] = {}
    for row in connection.execute(query):
        time, key = row[0], row[1:]
        if (step := growing.get(key)) is not None and _follows(step, time):
            step.last, step.count = time, step.count + 1
            continue
        step = _step(time, *key)
        steps.append(step)
        if step.event == Event.RETRIED or (step.user and step.event != Event.VIEWED):
            growing.clear()  # what follows an action is its result, and must stand after it
        else:
            growing[key] = step
    return steps


def _follows(step: Step, time: str) -> bool:
    return datetime.fromisoformat(time) - datetime.fromisoformat(step.last) < _LONGEST_PAUSE


def _step(time: str, event: str, series_uid: str, peer: str, rule: str, model: str, stored: str) -> Step:
    detail = json.loads(stored)
    user = detail.pop("user", None)
    if event in (Event.SENT, Event.FAILED):  # it is said where the image was converted
        detail.pop("grade", None)
    _, text = summary({"event": event, "peer": peer, "rule": rule, "model": model, "detail": detail})
    return Step(event, series_uid, time, time, 1, text, user)
