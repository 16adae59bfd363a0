"""Status and audit rows for a terminal or a spreadsheet. A peer's text stays text in both."""

import csv
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import Any, TextIO

from dicomnode.records.events import Event
from dicomnode.records.search import COLUMNS
from dicomnode.records.words import counted
from dicomnode.text import csv_cell, printable

_UNSHOWN = {Event.RECEIVED: ("sop_class", "address"), Event.FAILED: ("status",)}  # --json has these
_CURES = {
    "alert": "dicomnode dismiss --series UID, once it is dealt with",
    "failed": "send the series again, or dicomnode retry",
    "held": "dicomnode dismiss --series UID",
    "parked": "dicomnode retry, once the destination will take it",
    "gaps": "send the missing images, or dicomnode dismiss --series UID",
}


def write_csv(rows: Iterable[dict[str, Any]], stream: TextIO) -> None:
    writer = csv.writer(stream)
    writer.writerow(COLUMNS)
    for row in rows:
        writer.writerow(
            map(csv_cell, (row | {"detail": json.dumps(row["detail"], ensure_ascii=False)}).values())
        )


def audit_lines(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """The trail for people: a heading for each series, and one line for a run of like events."""
    for _, of_series in groupby(rows, lambda row: (row["series_uid"], row["patient_id"])):
        for index, (summary, alike) in enumerate(groupby(of_series, _summary)):
            first, *rest = alike
            if index == 0:
                yield _heading(first)
            what = f"{len(rest) + 1} x " if rest else ""
            image = (
                f"; image {first['sop_uid']}"
                if first["event"] == "failed" and first["sop_uid"] and not rest
                else ""
            )
            yield printable(f"  {_local(first['time'])}  {first['event']:<11} {what}{summary[1]}{image}")


def _heading(row: dict[str, Any]) -> str:
    if row["series_uid"] is None:
        return "node"
    labels = {"series_uid": "series", "patient_id": "patient", "accession": "accession"}
    return printable(
        "  ".join(f"{label} {row[key]}" for key, label in labels.items() if row[key]) or "unknown series"
    )


def _summary(row: dict[str, Any]) -> tuple[str, str]:
    event, detail = row["event"], row["detail"]
    towards = "to" if event in (Event.SENT, Event.RETRIED) or detail.get("stage") == "sending" else "from"
    parts = [f"{towards} {row['peer']}"] if row["peer"] and event != Event.DECIDED else []
    if event == Event.DECIDED:
        return event, _decision(row["rule"], detail)
    if event == Event.CONVERTED:
        return event, f"to {detail['target']}; model {row['model'][:12]}; on {detail['device']}"
    for key, value in detail.items():
        if key == "reason":
            parts.append(value)
        elif key not in _UNSHOWN.get(event, ()) and value is not False:
            shown = ", ".join(value) if isinstance(value, list) else value
            parts.append(key.replace("_", " ") + ("" if value is True else f" {shown}"))
    return event, "; ".join(parts)


def _decision(rule: str | None, detail: dict[str, Any]) -> str:
    if "reason" in detail:
        return f"skipped{f' by rule {rule}' if rule else ''}: {detail['reason']}"
    targets = [
        f"{one['target']} (skipped: {one['skipped']})" if "skipped" in one else one["kernel"] or one["target"]
        for one in detail["targets"]
    ]
    part = f"; {detail['body_part']}, by {detail.get('body_part_evidence')}" if "body_part" in detail else ""
    hours = f"; during {detail['hours']}" if "hours" in detail else ""
    where = ", ".join(detail["send_to"]) or "no destination"
    return f"rule {rule}: {detail['kernel']} to {', '.join(targets)}, for {where}{part}{hours}"


def _local(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S}"


def status_lines(status: dict[str, Any]) -> Iterator[str]:
    return map(printable, _status_lines(status))


def _status_lines(status: dict[str, Any]) -> Iterator[str]:
    work, totals = status["work"], status["totals"]
    if status["processes"]:
        state = "running" if status["ready"] else "not listening yet"
        address = f"{status['ae_title']} at {status['host']}:{status['port']}"
        yield f"Node       {state}: {address}, since {_local(status['started'])}"
        models = ", ".join(model[:12] for model in status["models"]) or "none"
        yield f"Engine     {status['device'] or 'loading'}; models {models}"
    else:
        yield f"Node       {'starting' if status['running'] else 'not running'}"
    free = "not made yet" if status["free_bytes"] is None else f"{status['free_bytes'] / 1e9:.1f} GB free"
    yield f"Data       {status['data_dir']}, {free}"
    yield f"Receiving  {work['series_receiving']} series"
    limited = f", {work['jobs_with_hours']} of them limited to set hours" if work["jobs_with_hours"] else ""
    jobs = counted(work["jobs_open"], "job")
    yield f"Converting {counted(work['images_to_convert'], 'image')} in {jobs}{limited}"
    for box in status["destinations"]:
        counts = [
            f"{box[key]} {key}" for key in ("sent", "pending", "parked", "held") if box[key] or key == "sent"
        ]
        yield f"Outbox     {box['name']}: {', '.join(counts)}"
        if box["failures"]:
            wait = f"; next try in {box['next_try_seconds']:.0f} s" if box["next_try_seconds"] else ""
            yield f"           {counted(box['failures'], 'failure')} in a row: {box['error']}{wait}"
    yield "In all     " + ", ".join(f"{totals.get(e, 0)} {e}" for e in ("received", "converted", "sent"))
    for problem in status["problems"]:
        yield f"PROBLEM    {problem}"
    for kind, flags in groupby(status["flagged"], lambda flag: flag["kind"]):
        for flag in flags:
            series = flag["series_uid"] or '""'
            yield f"{kind.upper():<10} series {series} from {flag['sender']}: {flag['reason']}"
        yield f"           to clear: {_CURES[kind]}"
