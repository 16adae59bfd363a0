"""How the node stands, from its records alone. No query here grows with the audit trail."""

import hashlib
from typing import Any

from sqlalchemy import Connection, func, select

from dicomnode.records.clock import NodeClock
from dicomnode.records.database import read_facts, reading
from dicomnode.records.folder import DataFolder
from dicomnode.records.pauses import paused
from dicomnode.records.schema import (
    DeliveryState,
    FetchState,
    JobState,
    PairState,
    audit,
    deliveries,
    destinations,
    fetches,
    jobs,
    pairs,
    series,
    tasks,
    totals,
)
from dicomnode.selfcheck import history
from engine.models.info import SHIPPED_MODEL

_MOST_FLAGS = 200  # of each kind, the newest
_FULL_BYTES = 2**20


def read_status(folder: DataFolder) -> dict[str, Any]:
    """The object that ``status --json`` prints."""
    claimant = folder.claimant()
    unread = sum(1 for _ in folder.inbox.glob("*.dcm"))  # before the records, as files move into them
    with reading(folder) as connection:
        facts = read_facts(connection)
        node = facts.get("node", {})
        now = NodeClock(facts.get("clock")).now()
        work = _work(connection) | {"unread": unread}
        outboxes = _outboxes(connection, node.get("destinations", []), now)
        flags, pauses, checks = _flags(connection), paused(connection), history.summary(connection)
        counts = {row.event: row.total for row in connection.execute(select(totals))}
        last = connection.execute(
            select(audit.c.id, audit.c.hash).order_by(audit.c.id.desc()).limit(1)
        ).first()
    current = claimant == str(node.get("processes", {}).get("node"))  # and not left by the node before
    problems = list(node["problems"]) if current else []
    problems += [
        f"{waiting} images wait for {box['name']}, which is no longer among the destinations; put it back"
        + (", without `commitment` if it cannot confirm" if box["unconfirmed"] else "")
        for box in outboxes
        if (waiting := box["pending"] + box["unconfirmed"]) and not box["configured"]
    ]
    problems += [
        f"the self-check's error has risen: {history.in_words(check)}; "
        "calibrate, or `dicomnode self-check --accept`"
        for check in checks
        if check["risen"]
    ]
    free = folder.free_bytes() if folder.root.is_dir() else None
    if free is not None and free < _FULL_BYTES:  # then the node cannot record a problem itself
        problems.append("the disk is full, so nothing is received, converted or sent until there is room")
    busy = ("unread", "series_receiving", "reruns", "jobs_open", "fetches_due", "exams_to_check")
    return {
        "running": claimant is not None,
        "ready": current and node["ready"],
        "idle": not any(work[key] for key in busy)
        and not any(box["pending"] or box["unconfirmed"] for box in outboxes),
        **{key: node.get(key) for key in ("ae_title", "host", "port", "started", "models")},
        "processes": node["processes"] if current else {},
        "console": node.get("console") if current else None,
        "model": _model(folder, facts),
        "paused": pauses,
        "self_check": checks,
        "device": facts.get("device"),
        "data_dir": str(folder.root),
        "free_bytes": free,
        "work": work,
        "destinations": outboxes,
        "problems": problems,
        "flagged": flags,
        "totals": counts,
        "audit_rows": last.id if last else 0,
        "audit_hash": last.hash if last else None,
    }


def _model(folder: DataFolder, facts: dict[str, Any]) -> dict[str, str | None]:
    """The shipped model is news unless it was here already when a person last chose one."""
    chosen, shipped = folder.chosen_hash(), hashlib.sha256(SHIPPED_MODEL.read_bytes()).hexdigest()
    newer = chosen is not None and shipped not in (chosen, facts.get("shipped_at_switch"))
    return {"hash": chosen, "newer": shipped if newer else None}


def _work(connection: Connection) -> dict[str, int]:
    count = select(func.count())
    queries = {
        "series_receiving": count.where(series.c.deadline.is_not(None)),
        "reruns": count.where(series.c.rerun_by.is_not(None)),
        "images_to_convert": count.select_from(jobs.join(tasks)).where(jobs.c.state == JobState.OPEN),
        **{
            f"jobs_{state}": count.where(jobs.c.state == state)
            for state in (JobState.OPEN, JobState.FAILED, JobState.HELD, JobState.ESTIMATED)
        },
        "jobs_with_hours": count.where(jobs.c.state == JobState.OPEN, jobs.c.hours.is_not(None)),
        "fetches_waiting": count.where(fetches.c.state == FetchState.WAITING),
        "fetches_due": count.where(fetches.c.state == FetchState.WAITING, fetches.c.hours.is_(None)),
        "exams_to_check": count.where(pairs.c.state.in_([PairState.FOUND, PairState.CONFIRMED])),
    }
    return {name: connection.execute(query).scalar_one() for name, query in queries.items()}


def _outboxes(connection: Connection, configured: list[str], now: float) -> list[dict[str, Any]]:
    group = (deliveries.c.state, deliveries.c.destination)
    counts = {
        (state, name): n
        for state, name, n in connection.execute(select(*group, func.count()).group_by(*group))
    }
    states = {row.name: row._asdict() for row in connection.execute(select(destinations))}
    boxes = []
    for name in dict.fromkeys([*configured, *(name for _, name in counts)]):
        state = states.get(name, {})
        next_try = state.get("next_try")
        boxes.append(
            {
                "name": name,
                "configured": name in configured,
                **{str(kind): counts.get((kind, name), 0) for kind in DeliveryState},
                "sent": state.get("sent", 0),
                "last_sent": state.get("last_sent"),
                "failures": state.get("failures", 0),
                "next_try_seconds": None if next_try is None else round(max(0.0, next_try - now), 1),
                "error": state.get("error"),
            }
        )
    return boxes


def _flags(connection: Connection) -> list[dict[str, Any]]:
    """The series that need a person, the gravest first."""
    about = select(series.c.uid, series.c.study_uid, series.c.sender)
    with_job = about.add_columns(jobs.c.error).join(jobs)
    refusal = deliveries.c.destination + ": " + func.max(deliveries.c.error)
    queries = {
        "alert": about.add_columns(series.c.alert).where(series.c.alert.is_not(None)),
        "failed": with_job.where(jobs.c.state == JobState.FAILED),
        "held": with_job.where(jobs.c.state == JobState.HELD),
        "estimated": with_job.where(jobs.c.state == JobState.ESTIMATED),
        "parked": about.add_columns(refusal)
        .join(deliveries)
        .where(deliveries.c.state == DeliveryState.PARKED)
        .group_by(series.c.id, deliveries.c.destination),
        "gaps": about.add_columns(series.c.gaps).where(series.c.gaps.is_not(None)),
    }
    queries = {kind: query.order_by((series.c.id + 0).desc()) for kind, query in queries.items()}
    failed_fetches = select(fetches.c.series_uid, fetches.c.study_uid, fetches.c.source, fetches.c.reason)
    queries["fetch"] = failed_fetches.where(fetches.c.state == FetchState.FAILED).order_by(
        fetches.c.id.desc()
    )
    return [
        {"kind": kind, "series_uid": uid, "study_uid": study_uid, "sender": sender, "reason": reason}
        for kind, query in queries.items()
        for uid, study_uid, sender, reason in connection.execute(query.limit(_MOST_FLAGS))
    ]
