"""Telling the user what became of each file: a short list, or JSON Lines."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from dicomnode.folders.outcomes import Converted, Failed, Outcome, Skipped
from dicomnode.text import printable


class Report:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._totals = {"series": 0, "images": 0, "skipped": 0, "failed": 0}
        self._skips: Counter[tuple[Path, str]] = Counter()  # by folder and reason
        self._first_skipped: dict[tuple[Path, str], Path] = {}
        self._waited_for: str | None = None

    @property
    def succeeded(self) -> bool:
        return self._totals["images"] > 0 and not self._totals["failed"]

    def add(self, *outcomes: Outcome) -> None:
        for outcome in outcomes:
            self._add(outcome)

    def waiting(self, reason: str) -> None:
        if reason != self._waited_for:
            self._waited_for = reason
            print(printable(f"waiting: {reason}. Stop with Ctrl-C; the next run resumes."), file=sys.stderr)

    def _add(self, outcome: Outcome) -> None:
        event = type(outcome).__name__.lower()
        if isinstance(outcome, Converted):
            self._totals["series"] += 1
            self._totals["images"] += outcome.images
        else:
            self._totals[event] += 1

        if self._as_json:
            print(json.dumps({"event": event, **asdict(outcome)}, default=str), flush=True)
        elif isinstance(outcome, Skipped):
            key = outcome.file.parent, outcome.reason
            self._skips[key] += 1
            self._first_skipped.setdefault(key, outcome.file)
        else:
            print(printable(_line(outcome)), flush=True)
            if isinstance(outcome, Converted) and outcome.caution:
                print(f"  grade {outcome.grade}: {outcome.caution}", flush=True)

    def finish(self) -> None:
        if self._as_json:
            print(json.dumps({"event": "summary", **self._totals}))
            return
        for key, count in self._skips.items():
            others = f" and {count - 1} more in its folder" if count > 1 else ""
            print(printable(f"skipped {self._first_skipped[key]}{others}: {key[1]}"))
        series, images, skipped, failed = self._totals.values()
        converted = f"{_images(images)} converted in {series} series" if images else "Nothing was converted"
        print(f"{converted}; {skipped} skipped, {failed} failed.")


def _line(outcome: Converted | Failed) -> str:
    if isinstance(outcome, Converted):
        kept = f" ({outcome.images_kept} kept from an earlier run)" if outcome.images_kept else ""
        return (
            f"converted {_images(outcome.images)}{kept} in {outcome.source} "
            f"from {outcome.source_kernel} to {outcome.target} ({outcome.grade}): {outcome.folder}"
        )
    held = f". Its series ({_images(outcome.images_held)}) was not written" if outcome.images_held else ""
    return f"failed {outcome.file}: {outcome.reason}{held}"


def _images(count: int) -> str:
    return f"{count} image{'' if count == 1 else 's'}"
