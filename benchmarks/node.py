"""The whole node beside its peers, in the same run: python -m benchmarks.node [--images N]

DCMTK's storescu pushes one series of real 512 x 512 CT, and its storescp is the PACS, with TCP_NODELAY=1 for
every peer. Orthanc only relays the series; the node converts it, with a quiet time of 1 s.
Then a series comes at a scanner's pace, and the wait after its last slice is set against the least possible:
the quiet time, plus the time that storescu takes to send such a series to the same PACS.
`benchmarks.network` times receiving and sending by themselves. Needs DICOMNODE_TEST_DATA, DCMTK and Orthanc.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.network import cpu_of
from benchmarks.series import write_series
from tests.support.node import Node
from tests.support.peers import HOST, orthanc, storescp, storescu, wait_until

RELAY = "function OnStoredInstance(id, tags, metadata, origin) SendToModality(id, 'pacs') end"
QUIET_SECONDS = 1
PACED_IMAGES, PACED_RATE, PACED_BURST = 200, 25, 10


def await_delivery(pacs, count):
    """Returns when the PACS had them all, and empties it."""
    wait_until(lambda: len(os.listdir(pacs.folder)) >= count, "delivery", 1200)  # noqa: PTH208
    delivered = time.perf_counter()
    for file in pacs.files():
        file.unlink()
    return delivered


def delivery_seconds(port, called, files, pacs, images=None, options=()):
    """From the first sent to the last delivered."""
    os.sync()
    start = time.perf_counter()
    storescu(port, *files, called=called, options=options)
    return await_delivery(pacs, images or len(files)) - start


def paced_wait(node, files, pacs):
    """Seconds from the last slice sent to the last delivered."""
    start = time.perf_counter()
    for first in range(0, len(files), PACED_BURST):
        time.sleep(max(start + first / PACED_RATE - time.perf_counter(), 0))
        storescu(node.port, *files[first : first + PACED_BURST])
    last = time.perf_counter()
    return await_delivery(pacs, len(files)) - last


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--runs", type=int, default=3, help="the median is shown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, storescp(Path(folder, "pacs")) as pacs:
        home = Path(folder)

        def series(count):
            shutil.rmtree(home / "series", ignore_errors=True)
            return write_series(home / "series", count)

        (home / "relay.lua").write_text(RELAY)
        relay = {
            "LuaScripts": [str(home / "relay.lua")],
            "DicomModalities": {"pacs": ["PACS", HOST, pacs.port]},
        }
        with (
            Node(home / "node", {"pacs": pacs.port}, quiet_seconds=QUIET_SECONDS, device="auto") as node,
            orthanc(home / "orthanc", **relay) as peer,
        ):

            def both(files, spent):
                theirs = delivery_seconds(peer.port, "PACS", files, pacs)
                with cpu_of(node, node.status()["processes"], len(files), spent):
                    ours = delivery_seconds(node.port, "KERNELNODE", files, pacs)
                    node.settle()
                return len(files) / ours, len(files) / theirs, theirs / ours

            node.wait_for(lambda: node.status()["device"], "the worker")
            both(series(4), spent := {})
            runs = [both(series(options.images), spent) for _ in range(options.runs)]
            ours, theirs, ratio = map(statistics.median, zip(*runs, strict=True))
            print(f"{options.images} images, first sent to last delivered, median of {options.runs}")
            print(
                f"  dicomnode {ours:.0f} images/s, Orthanc relaying {theirs:.0f} images/s, ratio {ratio:.2f}"
            )
            print(
                "  CPU ms an image:",
                ", ".join(f"{role} {cost:.1f}" for role, cost in spent.items()),
                flush=True,
            )

            files = series(min(PACED_IMAGES, options.images))
            least = QUIET_SECONDS + delivery_seconds(pacs.port, "PACS", files, pacs)
            wait = paced_wait(node, files, pacs)
            print(f"{len(files)} images at {PACED_RATE} a second, last sent to last delivered")
            print(f"  dicomnode {wait:.2f} s, the least {least:.2f} s, ratio {wait / least:.2f}")


if __name__ == "__main__":
    main()
