"""Status and audit rows for a terminal or a spreadsheet. A peer's text stays text in both."""

import csv
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import Any, TextIO

from dicomnode.records.search import COLUMNS
from dicomnode.text import csv_cell, printable

_FOR_EACH_IMAGE = (
    "sop_class",
    "address",
    "derived_series_uid",
    "seconds",
)  # detail that a summary leaves out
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
    towards = "to" if row["event"] == "sent" or row["detail"].get("stage") == "sending" else "from"
    parts = [f"{towards} {row['peer']}"] if row["peer"] else []
    if row["rule"] and row["event"] != "sent":
        parts.append(f"rule {row['rule']}")
    if row["event"] == "converted":
        parts.append(f"model {row['model'][:12]}")
    for key, value in row["detail"].items():
        if value and (key not in _FOR_EACH_IMAGE or row["event"] == "refused" or row["series_uid"] is None):
            parts.append(key if value is True else _plain(value) if key == "reason" else _plain({key: value}))
    return row["event"], "; ".join(parts)


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(
            f"{key.replace('_', ' ')} {_plain(item)}" for key, item in value.items() if item is not None
        )
    return ", ".join(map(_plain, value)) if isinstance(value, list) else str(value)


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
        yield f"Engine     {status['device'] or 'loading'}; models {', '.join(m[:12] for m in status['models']) or 'none'}"
    else:
        yield f"Node       {'starting' if status['running'] else 'not running'}"
    free = "not made yet" if status["free_bytes"] is None else f"{status['free_bytes'] / 1e9:.1f} GB free"
    yield f"Data       {status['data_dir']}, {free}"
    yield f"Receiving  {work['series_receiving']} series"
    limited = f", {work['jobs_with_hours']} of them limited to set hours" if work["jobs_with_hours"] else ""
    yield f"Converting {work['images_to_convert']} images in {work['jobs_open']} jobs{limited}"
    for box in status["destinations"]:
        counts = [
            f"{box[key]} {key}" for key in ("sent", "pending", "parked", "held") if box[key] or key == "sent"
        ]
        yield f"Outbox     {box['name']}: {', '.join(counts)}"
        if box["failures"]:
            wait = f"; next try in {box['next_try_seconds']:.0f} s" if box["next_try_seconds"] else ""
            yield f"           failed {box['failures']} times in a row: {box['error']}{wait}"
    yield "In all     " + ", ".join(f"{totals.get(e, 0)} {e}" for e in ("received", "converted", "sent"))
    for problem in status["problems"]:
        yield f"PROBLEM    {problem}"
    for kind, flags in groupby(status["flagged"], lambda flag: flag["kind"]):
        for flag in flags:
            yield f"{kind.upper():<10} series {flag['series_uid'] or 'with no UID'} from {flag['sender']}: {flag['reason']}"
        yield f"           to clear: {_CURES[kind]}"
