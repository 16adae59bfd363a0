"""The whole node beside Orthanc, in the same run: python -m benchmarks.node [--images N]

DCMTK's storescu pushes one series of real 512 x 512 CT, and its storescp is the PACS. Orthanc only relays
the series; the node converts it, with a quiet time of 1 s. Needs DICOMNODE_TEST_DATA, DCMTK and Orthanc.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from tests.support.needs import ct_folder
from tests.support.node import SHARPEN, Node
from tests.support.peers import HOST, orthanc, storescp, storescu, wait_until

RELAY = "function OnStoredInstance(id, tags, metadata, origin) SendToModality(id, 'pacs') end"


def write_series(folder, count, *, step=1, **attributes):
    """A series of any length, made by going round the slices of a real one. `step` thins the matrix."""
    slices = [pydicom.dcmread(path) for path in sorted((ct_folder() / "train/ge-e0001/STANDARD").iterdir())]
    shared = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), **attributes}
    for image in slices:
        pixels = image.pixel_array[::step, ::step]
        image.update(shared | {"PixelData": pixels.tobytes(), "Rows": len(pixels), "Columns": len(pixels)})
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    folder.mkdir(parents=True)
    for number in range(count):
        image = slices[number % len(slices)]
        image.SOPInstanceUID, image.InstanceNumber = generate_uid(), number + 1
        image.ImagePositionPatient[2] = -number
        image.save_as(folder / f"{number:05}.dcm", enforce_file_format=True)
    return sorted(folder.iterdir())


def timed(port, called, files, pacs=None):
    """Seconds until the last image is acknowledged, or, with a PACS, until that has as many more."""
    wanted = len(pacs.files()) + len(files) if pacs else 0
    os.sync()
    start = time.perf_counter()
    storescu(port, *files, called=called)
    wait_until(lambda: not pacs or len(os.listdir(pacs.folder)) >= wanted, "delivery", 1200)  # noqa: PTH208
    return time.perf_counter() - start


def cpu_seconds(node):
    return {
        role: sum(psutil.Process(pid).cpu_times()[:2]) for role, pid in node.status()["processes"].items()
    }


def run_orthanc(home, files, warm_up, pacs):
    script = home.with_suffix(".lua")
    script.write_text(RELAY)
    relay = (
        {"LuaScripts": [str(script)], "DicomModalities": {"pacs": ["PACS", HOST, pacs.port]}} if pacs else {}
    )
    with orthanc(home, **relay) as peer:
        timed(peer.port, "PACS", warm_up, pacs)
        return timed(peer.port, "PACS", files, pacs)


def run_node(home, files, warm_up, pacs, cpu):
    rule = SHARPEN if pacs else SHARPEN | {"when": {"body_part": "head"}}
    with Node(
        home, {"pacs": pacs.port if pacs else 104}, rules=[rule], quiet_seconds=1, device="auto"
    ) as node:
        timed(node.port, "KERNELNODE", warm_up, pacs)
        node.wait_for(lambda: node.status()["device"])
        node.settle()
        before = cpu_seconds(node)
        seconds = timed(node.port, "KERNELNODE", files, pacs)
        node.settle()
        for role, after in cpu_seconds(node).items():
            cpu[role].append(1000 * (after - before[role]) / len(files))
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.images} images, median of {options.repeats}; rates in images/s")
    print(f"{'':<34}{'dicomnode':>10}{'Orthanc':>9}{'ratio':>7}   CPU ms an image")
    for name, delivering in (
        ("receiving, no rule matching", False),
        ("first pushed to last delivered", True),
    ):
        ours, theirs, cpu = [], [], defaultdict(list)
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as folder, storescp(Path(folder, "pacs")) as pacs:
                home, end = Path(folder), pacs if delivering else None
                files, warm_up = write_series(home / "series", options.images), write_series(home / "warm", 4)
                theirs.append(len(files) / run_orthanc(home / "orthanc", files, warm_up, end))
                for file in pacs.files():
                    file.unlink()
                ours.append(len(files) / run_node(home / "node", files, warm_up, end, cpu))
        node, peer = statistics.median(ours), statistics.median(theirs)
        costs = ", ".join(f"{role} {statistics.median(values):.1f}" for role, values in cpu.items())
        print(f"{name:<34}{node:>10.0f}{peer:>9.0f}{node / peer:>7.2f}   {costs}", flush=True)


if __name__ == "__main__":
    main()
