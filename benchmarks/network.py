"""Images a second into and out of a real node on loopback, each beside a peer in the same run.

Receiving: DCMTK's storescu pushes a series that no rule matches, to the node and to Orthanc. The clock stops
at the last acknowledgement, for which the node has synced the file and its folder.
Sending: to `storescp --fork` as it comes, from the node's outbox and from stock pynetdicom. The node's clock
runs from the first file in the PACS's folder to the last image in its audit.
Needs DICOMNODE_TEST_DATA, DCMTK and Orthanc.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pynetdicom import AE
from sqlalchemy import func, select

from dicomnode.records import pauses
from dicomnode.records.database import reading, writing
from dicomnode.records.schema import deliveries
from dicomnode.settings import load_settings
from tests.support.needs import ct_folder
from tests.support.node import Node
from tests.support.peers import HOST, orthanc, storescp, storescu, wait_until

STOCK_IMAGES = 60  # stock pynetdicom waits on Nagle's algorithm for each, so more would only take longer


def make_series(folder, count):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    dataset = pydicom.dcmread(min((ct_folder() / "train/ge-e0001/STANDARD").iterdir()))
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SeriesInstanceUID = generate_uid()
    files = [folder / f"{number:05}.dcm" for number in range(count)]
    for number, path in enumerate(files):
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), number + 1
        dataset.save_as(path, enforce_file_format=True)
    return files


def timed(work, *arguments, **keywords):
    start = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - start


@contextmanager
def cpu_of(node, roles, count, spent):
    """Put the CPU milliseconds that each of the node's processes spends on an image into ``spent``."""
    processes = {role: psutil.Process(node.status()["processes"][role]) for role in roles}
    before = {role: sum(process.cpu_times()[:2]) for role, process in processes.items()}
    yield
    for role, process in processes.items():
        spent[role] = 1000 * (sum(process.cpu_times()[:2]) - before[role]) / count


def in_outbox(node):
    with reading(node.folder) as connection:
        return connection.scalar(select(func.count()).select_from(deliveries))


def receiving(node, files, scratch):
    spent = {}
    os.sync()  # so that neither pays for writing out what came before
    with cpu_of(node, ("receiver", "node"), len(files), spent):
        ours = timed(storescu, node.port, *files)
        node.settle()
    with orthanc(scratch / "orthanc") as peer:
        os.sync()
        theirs = timed(storescu, peer.port, *files, called=peer.ae_title)
    shutil.rmtree(scratch / "orthanc")
    return len(files) / ours, len(files) / theirs, *spent.values()


def stock_pynetdicom(port, datasets):
    entity = AE()
    entity.add_requested_context(CTImageStorage, ExplicitVRLittleEndian)
    association = entity.associate(HOST, port, ae_title="PACS")
    statuses = [association.send_c_store(dataset).get("Status") for dataset in datasets]
    association.release()
    assert statuses == [0] * len(datasets)


def sending(node, pacs, files):
    with writing(node.folder) as tx:
        pauses.pause(tx, load_settings(node.config), "destination", "pacs")
    storescu(node.port, *files)
    node.wait_for(lambda: in_outbox(node) == len(files) and not node.status()["work"]["series_receiving"])
    spent = {}
    with cpu_of(node, ("sender", "node"), len(files), spent):
        with writing(node.folder) as tx:
            pauses.resume(tx, "destination", "pacs")
        already = len(wait_until(pacs.files))
        ours = timed(wait_until, lambda: not in_outbox(node))
    assert len(pacs.files()) == len(files)
    datasets = [pydicom.dcmread(path) for path in files[:STOCK_IMAGES]]
    theirs = timed(stock_pynetdicom, pacs.port, datasets)
    for path in pacs.files():
        path.unlink()
    return (len(files) - already) / ours, len(datasets) / theirs, *spent.values()


def show(label, peer, runs):
    ours, theirs, child, main = (statistics.median(column) for column in zip(*runs, strict=True))
    ratio = statistics.median(run[0] / run[1] for run in runs)
    print(f"{label:10}{ours:10.0f}{theirs:7.0f} {peer:17}{ratio:6.1f}{child:10.2f} + {main:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--runs", type=int, default=3, help="the median is shown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        series = (make_series(scratch / "series", options.images) for _ in range(2 * options.runs))
        with (
            storescp(scratch / "pacs", "--fork", nagle=True) as pacs,
            Node(scratch / "node", {"pacs": pacs.port}, rules=[]) as node,
        ):
            node.wait_for(lambda: node.status()["device"], "the worker, whose start would take a core")
            print(f"{'images/s':10}{'dicomnode':>10}{'peer':>7}{'ratio':>24}   CPU ms/image: child + main")
            show(
                "receiving", "Orthanc", [receiving(node, next(series), scratch) for _ in range(options.runs)]
            )
            node.edit(node={"forward_to": "pacs"})
            show("sending", "stock pynetdicom", [sending(node, pacs, files) for files in series])


if __name__ == "__main__":
    main()
