"""Images per second over DICOM on loopback, beside Orthanc and DCMTK in the same run.

This is the network layer alone: it writes and syncs each file and its folder, and keeps no database.
Needs DICOMNODE_TEST_DATA, DCMTK and Orthanc.
"""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pydicom
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from dicomnode.network.scu import send
from tests.support.needs import ct_folder
from tests.support.peers import orthanc, storescp, storescu
from tests.support.wire import receiving


def make_series(folder, count):
    dataset = pydicom.dcmread(min((ct_folder() / "train/ge-e0001/STANDARD").iterdir()))
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    files = [folder / f"{number}.dcm" for number in range(count)]
    for path in files:
        dataset.SOPInstanceUID = generate_uid()
        dataset.save_as(path, enforce_file_format=True)
    return files


def measure(peer, work, files, scratch):
    """Return images per second, and this process's CPU milliseconds for each."""
    with peer(scratch / "peer") as running:
        wall, cpu = time.perf_counter(), time.process_time()
        work(running, files)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    shutil.rmtree(scratch / "peer")
    return len(files) / wall, 1000 * cpu / len(files)


def with_storescu(peer, files, senders=1, nagle=False):
    def push(first):
        storescu(peer.port, *files[first::senders], called=peer.ae_title, nagle=nagle)

    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(push, range(senders)))


def with_dicomnode(peer, files):
    assert all(outcome.delivered for outcome in send(peer.destination(), "KERNELNODE", files))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=300)
    count = parser.parse_args().images
    node = partial(receiving, sync=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = make_series(scratch, count)
        few = files[: max(1, count // 6)]  # for runs in which the other program waits on Nagle's algorithm

        def row(label, ours, other, other_files):
            rate, cpu = measure(*ours, files, scratch)
            baseline, _ = measure(*other, other_files, scratch)
            print(f"{label:34}{rate:10.0f}{baseline:10.0f}{rate / baseline:7.1f}{cpu:14.2f}", flush=True)

        print(f"{'receiving from':34}{'dicomnode':>10}{'Orthanc':>10}{'ratio':>7}{'CPU ms/image':>14}")
        for label, senders, nagle in (
            ("storescu", 1, False),
            ("storescu, Nagle on", 1, True),
            ("8 x storescu", 8, False),
        ):
            work = partial(with_storescu, senders=min(senders, count), nagle=nagle)
            row(label, (node, work), (orthanc, work), few if nagle else files)

        print(f"\n{'sending to':34}{'dicomnode':>10}{'storescu':>10}{'ratio':>7}{'CPU ms/image':>14}")
        for label, peer, nagle in (
            ("storescp", storescp, False),
            ("storescp, Nagle on", partial(storescp, nagle=True), True),
            ("storescp, Implicit VR only", lambda folder: storescp(folder, "+xi"), False),
            ("Orthanc", orthanc, False),
            ("Orthanc, Nagle on", partial(orthanc, nagle=True), True),
        ):
            row(label, (peer, with_dicomnode), (peer, with_storescu), few if nagle else files)


if __name__ == "__main__":
    main()
