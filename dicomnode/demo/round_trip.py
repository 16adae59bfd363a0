"""``dicomnode demo``, step by step."""

from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.console import Console

from dicomnode.demo.node import AE_TITLE, SCANNER, DemoNode
from dicomnode.demo.pacs import Pacs
from dicomnode.demo.scanner import Scanner
from dicomnode.records.report import audit_lines
from dicomnode.text import printable
from engine.errors import DicomnodeError
from engine.reading import read_dataset
from engine.reading.attributes import text

Row = dict[str, Any]


def round_trip(source: Path | None) -> None:
    """Send ``source``, or a phantom, through a node. Nothing but the picture stays on disk."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    with TemporaryDirectory(prefix="dicomnode-demo-") as temporary:
        scratch = Path(temporary)
        pacs = Pacs(scratch / "pacs")
        with pacs.listening(AE_TITLE) as address, DemoNode(scratch, address) as node:
            _step(console, f"1. Starting a node ({node.address}) and a PACS ({address})")
            scanner = Scanner(source or _phantom(scratch / "phantom"), scratch)
            node.wait_until_listening()
            what = source or "a simulated chest CT with a soft kernel"
            _step(console, f"2. Pushing {what} to the node, as the scanner {SCANNER}")
            status = _push_and_wait(console, scanner, node)
            rows = [row for row in node.audit_rows() if row["series_uid"] is not None]

            _step(console, "3. The node's audit trail")
            _details(console, audit_lines(_by_series(rows)))
            troubles = [*status["problems"], *pacs.refusals, *_failures(status)]
            if not pacs.images:
                reasons = troubles or [*_skips(rows), *scanner.reasons()]
                raise DicomnodeError("\n  ".join(["nothing came back:", *map(printable, reasons)]))
            _step(console, f"4. The PACS holds {len(pacs.images)} converted images")
            _details(console, [f"Before and after: {_picture(rows, scanner, pacs)}"])
    if troubles:
        raise DicomnodeError("\n  ".join(["not everything came back:", *map(printable, troubles)]))
    console.print(
        "\nNext: `dicomnode demo DIR` does this with your own CT, and `dicomnode init DIR` sets up a node."
        if source is None
        else "\nNext: `dicomnode convert` keeps the converted files, and `dicomnode init DIR` sets up a node."
    )


def _step(console: Console, title: str) -> None:
    console.print(printable(title), style="bold")


def _details(console: Console, lines: Iterable[str]) -> None:
    for line in lines:
        console.print(f"   {printable(line)}")


def _phantom(folder: Path) -> Path:
    from dicomnode.demo.phantom import write_phantom  # loads while the node starts

    write_phantom(folder)
    return folder


def _push_and_wait(console: Console, scanner: Scanner, node: DemoNode) -> Row:
    """Return the node's last status."""
    with console.status("") as spinner:
        pushed = 0
        for pushed, _ in enumerate(scanner.push(node.address), 1):
            spinner.update(f"pushed {pushed} of {len(scanner.files)}")
        _details(console, [f"{pushed} acknowledged", *(f"not sent: {why}" for why in scanner.reasons())])
        import_module("dicomnode.demo.picture")  # matplotlib loads while the node converts
        for status in node.statuses_until_idle():
            done = (
                f"{status['totals'].get(event, 0)} {event}" for event in ("received", "converted", "sent")
            )
            spinner.update(", ".join(done))
    return status


def _by_series(rows: list[Row]) -> list[Row]:
    """Series and stages overlap in time. For reading, each series' rows go together, stage by stage."""
    first: dict[object, int] = {}
    for row in rows:
        first.setdefault(row["series_uid"], row["id"])
        first.setdefault((row["series_uid"], row["event"]), row["id"])
    return sorted(rows, key=lambda row: (first[row["series_uid"]], first[row["series_uid"], row["event"]]))


def _failures(status: Row) -> list[str]:
    failed = (flag for flag in status["flagged"] if flag["kind"] in ("failed", "parked", "held"))
    return [f"series {flag['series_uid']} is {flag['kind']}: {flag['reason']}" for flag in failed]


def _skips(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(row["detail"]["reason"] for row in rows if row["detail"].get("reason")))


def _picture(rows: list[Row], scanner: Scanner, pacs: Pacs) -> Path:
    """Draw the middle image of the longest series that came back."""
    from dicomnode.demo import picture

    arrived = [row for row in rows if row["event"] == "converted" and row["derived_uid"] in pacs.images]
    ((longest, _),) = Counter(row["series_uid"] for row in arrived).most_common(1)
    of_series = [row for row in arrived if row["series_uid"] == longest]
    middle = of_series[len(of_series) // 2]
    namesakes = (read_dataset(path) for uid, path in scanner.files if uid == middle["sop_uid"])
    source = next(dataset for dataset in namesakes if text(dataset, "SeriesInstanceUID") == longest)
    return picture.save(picture.draw(source, read_dataset(pacs.images[middle["derived_uid"]])), Path.cwd())
