"""Status and audit rows for a terminal or a spreadsheet. A peer's text stays text in both."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, TextIO

from dicomnode.records.events import Event
from dicomnode.records.words import counted
from dicomnode.selfcheck.history import in_words
from dicomnode.text import csv_cell, printable

_UNSHOWN = {
    Event.RECEIVED: ("sop_class", "address"),
    Event.FAILED: ("status",),
    Event.DRIFT: ("scanner", "source", "target"),
}  # --json has these
_OUTWARD = (Event.SENT, Event.RETRIED, Event.REQUESTED, Event.CANCELLED, Event.ECHOED)
_OF_A_DESTINATION = (Event.PAUSED, Event.RESUMED, Event.DOWN, Event.UP, Event.COMMITTED)
_CURES = {
    "alert": "dicomnode dismiss --series UID, once it is dealt with",
    "failed": "send the series again, or dicomnode retry",
    "held": "dicomnode dismiss --series UID",
    "estimated": "calibrate and dicomnode model use FILE, or allow_estimated, or dicomnode cancel",
    "fetch": "dicomnode retry, once the source will give it",
    "parked": "dicomnode retry, once the destination will take it",
    "gaps": "send the missing images, or dicomnode dismiss --series UID",
}


def write_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]], stream: TextIO) -> None:
    writer = csv.writer(stream)
    writer.writerow(columns)
    for row in rows:
        values = (row[column] for column in columns)
        writer.writerow(
            csv_cell(json.dumps(one, ensure_ascii=False) if isinstance(one, dict) else one) for one in values
        )


def delivery_lines(entries: Iterable[dict[str, Any]]) -> Iterator[str]:
    for one in entries:
        when = _local(one["time"]) if one["time"] else ""
        grade = f" ({one['grade']})" if one["grade"] else ""
        yield _heading(one)
        yield printable(
            f"  {when}  {'sent' if one['sent'] else 'NOT SENT':<11} {counted(one['images'], 'image')} as "
            f"{one['target']}{grade} for {one['destination'] or 'the viewer'}; rule {one['rule']}; model "
            f"{one['model'][:12]}; scanner {one['scanner'] or 'purged'}; "
            f"derived series {one['derived_series_uid']}"
        )


def check_lines(checks: Iterable[dict[str, Any]]) -> Iterator[str]:
    for check in checks:
        yield f"{in_words(check)} ({counted(check['checks'], 'exam')}){'; RISEN' if check['risen'] else ''}"


def audit_lines(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """The trail for people: a heading for each series, and one line for a run of like events."""
    for _, of_series in groupby(rows, lambda row: (row["series_uid"], row["patient_id"])):
        for index, ((_, sentence), alike) in enumerate(groupby(of_series, summary)):
            first, *rest = alike
            if index == 0:
                yield _heading(first)
            what = f"{len(rest) + 1} x " if rest else ""
            image = (
                f"; image {first['sop_uid']}"
                if first["event"] == "failed" and first["sop_uid"] and not rest
                else ""
            )
            yield printable(f"  {_local(first['time'])}  {first['event']:<11} {what}{sentence}{image}")


def _heading(row: dict[str, Any]) -> str:
    if row["series_uid"] is None:
        return "node"
    labels = {"series_uid": "series", "patient_id": "patient", "accession": "accession"}
    return printable(
        "  ".join(f"{label} {row[key]}" for key, label in labels.items() if row[key]) or "unknown series"
    )


def summary(row: dict[str, Any]) -> tuple[str, str]:
    """A row's event, and a sentence about it."""
    event, detail = row["event"], row["detail"]
    towards = "to" if event in _OUTWARD or detail.get("stage") == "sending" else "from"
    towards = "destination" if event in _OF_A_DESTINATION else towards
    parts = [f"{towards} {row['peer']}"] if row["peer"] and event != Event.DECIDED else []
    if event == Event.DECIDED:
        return event, _decision(row["rule"], detail)
    if event == Event.CONVERTED:
        grade = f" ({detail['grade']})" if "grade" in detail else ""
        return event, f"to {detail['target']}{grade}; model {row['model'][:12]}; on {detail['device']}"
    if event in (Event.PAUSED, Event.RESUMED) and row["rule"]:
        parts.append(f"rule {row['rule']}")
    if event in (Event.STARTED, Event.MODEL, Event.CHECKED, Event.DRIFT) and row["model"]:
        parts.append(f"model {row['model'][:12]}")
    for key, value in detail.items():
        if key == "reason":
            parts.append(value)
        elif key not in _UNSHOWN.get(event, ()) and value is not False:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else value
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
    grades = " and ".join(dict.fromkeys(one["grade"] for one in detail["targets"] if one.get("grade")))
    grade = f"; grade {grades}" if grades else ""
    freed = f"; {detail['held_until_now']} is no longer held" if "held_until_now" in detail else ""
    return f"rule {rule}: {detail['kernel']} to {', '.join(targets)}, for {where}{part}{hours}{grade}{freed}"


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
    if status["console"]:
        yield f"Console    {status['console']}"
    if model := status["model"]["hash"]:
        yield f"Model      {model[:12]}"
    if newer := status["model"]["newer"]:
        yield f"           a newer model is here, {newer[:12]}; to switch: dicomnode model use shipped"
    free = "not made yet" if status["free_bytes"] is None else f"{status['free_bytes'] / 1e9:.1f} GB free"
    yield f"Data       {status['data_dir']}, {free}"
    yield f"Receiving  {work['series_receiving']} series"
    limited = f", {work['jobs_with_hours']} of them limited to set hours" if work["jobs_with_hours"] else ""
    jobs = counted(work["jobs_open"], "job")
    yield f"Converting {counted(work['images_to_convert'], 'image')} in {jobs}{limited}"
    if work["fetches_waiting"]:
        yield f"Fetching   {work['fetches_waiting']} studies and series to come"
    for box in status["destinations"]:
        yield from _outbox_lines(box)
    yield from (f"Self-check {line}" for line in check_lines(status["self_check"]))
    yield "In all     " + ", ".join(f"{totals.get(e, 0)} {e}" for e in ("received", "converted", "sent"))
    yield from _attention_lines(status)


def _outbox_lines(box: dict[str, Any]) -> Iterator[str]:
    kinds = ("sent", "pending", "unconfirmed", "parked", "held")
    yield f"Outbox     {box['name']}: " + ", ".join(
        f"{box[key]} {key}" for key in kinds if box[key] or key == "sent"
    )
    if box["failures"]:
        wait = f"; next try in {box['next_try_seconds']:.0f} s" if box["next_try_seconds"] else ""
        yield f"           {counted(box['failures'], 'failure')} in a row: {box['error']}{wait}"


def _attention_lines(status: dict[str, Any]) -> Iterator[str]:
    for one in status["paused"]:
        yield f"PAUSED     {one['kind']} {one['name']}, by {one['user']} since {_local(one['since'])}"
    for problem in status["problems"]:
        yield f"PROBLEM    {problem}"
    for kind, flags in groupby(status["flagged"], lambda flag: flag["kind"]):
        for flag in flags:
            what = (
                f"study {flag['study_uid']}"
                if flag["series_uid"] is None
                else "series " + (flag["series_uid"] or '""')
            )
            held = "held, since " if kind == "estimated" else ""
            yield f"{kind.upper():<10} {what} from {flag['sender']}: {held}{flag['reason']}"
        yield f"           to clear: {_CURES[kind]}"
