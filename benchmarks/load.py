"""Eight senders at once, then a million audit rows: python -m benchmarks.load [--images N] [--rows N]

A quarter of the images are one series. While that is being converted, an urgent study of 50 images comes in.
Needs DICOMNODE_TEST_DATA and DCMTK, and up to 2 MB of disk for each 512 x 512 image.
"""

import argparse
import json
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.series import write_series
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Database
from tests.support.node import SHARPEN, Node
from tests.support.peers import storescp, storescu

SENDERS, USUAL_SERIES, URGENT_IMAGES = 8, 300, 50
RULES = [SHARPEN | {"name": "urgent", "when": {"description": "stroke"}, "priority": 10}, SHARPEN]


def prepare(home, images, matrix):
    """A folder for each sender. The first has the one large series."""
    large = images // 4
    write_series(home / "sender0/large", large, matrix=matrix, SeriesInstanceUID="1.2.3.1")
    write_series(
        home / "urgent", URGENT_IMAGES, matrix=matrix, SeriesInstanceUID="1.2.3.2", SeriesDescription="stroke"
    )
    rest = images - large - URGENT_IMAGES
    size = min(USUAL_SERIES, rest // (SENDERS - 1))
    for number, start in enumerate(range(0, rest, size)):
        folder = home / f"sender{1 + number % (SENDERS - 1)}/{number}"
        write_series(folder, min(size, rest - start), matrix=matrix, PatientID=f"LOAD{number}")
    return large


def traffic(node, home, images, large):
    memory = defaultdict(lambda: [0] * 4)  # the peak of each process in each quarter of the conversions
    urgent_start = urgent_seconds = None
    start = time.perf_counter()
    with ThreadPoolExecutor(SENDERS + 1) as pool:
        pushes = [pool.submit(push, node, home / f"sender{number}") for number in range(SENDERS)]
        while not (
            (status := node.status())["idle"] and urgent_seconds and all(one.done() for one in pushes)
        ):
            assert not status["flagged"], status["flagged"]
            converted = status["totals"].get("converted", 0)
            for role, pid in status["processes"].items():
                quarter = min(3, 4 * converted // images)
                memory[role][quarter] = max(memory[role][quarter], psutil.Process(pid).memory_info().rss)
            if urgent_start is None and converted >= images - 0.8 * large:  # the large series goes last
                urgent_start = time.perf_counter()
                storescu(node.port, home / "urgent")
            elif (
                urgent_start
                and not urgent_seconds
                and len(node.audit("sent", series_uid="1.2.3.2")) == URGENT_IMAGES
            ):
                urgent_seconds, waiting = (
                    time.perf_counter() - urgent_start,
                    status["work"]["images_to_convert"],
                )
            time.sleep(0.1 if urgent_start and not urgent_seconds else 0.5)
        receiving = max(one.result() for one in pushes) - start
    total = time.perf_counter() - start
    print(f"{images} images from {SENDERS} senders, {large} of them in one series")
    print(f"  all acknowledged in {receiving:.0f} s, all delivered in {total:.0f} s")
    print(f"  urgent study delivered in {urgent_seconds:.1f} s, with {waiting} other images still to convert")
    print("  peak MB by quarter of the run (the large series is the last)")
    for role, peaks in memory.items():
        print(f"    {role:<10}", *(f"{peak / 1e6:>6.0f}" for peak in peaks))


def push(node, folder):
    for series in sorted(folder.iterdir()):
        storescu(node.port, series)
    return time.perf_counter()


def fill_audit(node, rows):
    """Add rows shaped like the real ones, through the real chain."""
    model = next(row for row in node.audit("converted", series_uid="1.2.3.2"))
    with closing(Database(node.folder)) as database:
        while (missing := rows - node.status()["audit_rows"]) > 0:
            with database.writing() as tx:
                for number in range(min(missing, 30_000)):
                    if number % 900 == 0:
                        shared = {key: f"2.25.{uuid.uuid4().int}" for key in ("study_uid", "series_uid")}
                    if number % 3 == 0:
                        shared |= {key: f"2.25.{uuid.uuid4().int}" for key in ("sop_uid", "derived_uid")}
                    event = ("received", "converted", "sent")[number % 3]
                    rest = {
                        "time": timestamp(),
                        "event": event,
                        "peer": "pacs",
                        "detail": json.dumps(model["detail"]),
                    }
                    tx.entries.append(shared | rest | {"rule": "sharpen", "model": model["model"]})
    return model


def commands(node, sample):
    print(f"seconds for a command, with {node.status()['audit_rows']} audit rows")
    for arguments in (
        "status",
        "audit",
        "audit --json",
        "audit --csv",
        "audit --patient LOAD1",
        f"audit --series {sample['series_uid']} --event sent",
        f"audit --image {sample['derived_uid']}",
        "audit --event received --event sent --since 2001-01-01",
        f"audit --model {sample['model'][:8]} --peer pacs",
        "audit --rule sharpen --peer pacs --event failed",
        "audit --event received --peer nobody --since 2001-01-01",
        f"audit --until {sample['time']} --event sent",
        "audit verify",
    ):
        start = time.perf_counter()
        node.command(*arguments.split())
        print(f"  {time.perf_counter() - start:5.2f}  {arguments}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--matrix", type=int, default=512, choices=(64, 128, 256, 512))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, storescp(Path(folder, "pacs")) as pacs:
        home = Path(folder)
        large = prepare(home, options.images, options.matrix)
        with Node(
            home / "node", {"pacs": pacs.port}, rules=RULES, quiet_seconds=1, retention="0s", device="auto"
        ) as node:
            traffic(node, home, options.images, large)
            lost = options.images - len(pacs.files())
            print(f"  lost: {lost}", flush=True)
            commands(node, fill_audit(node, options.rows))
    sys.exit(lost != 0)


if __name__ == "__main__":
    main()
